"""Loads the competition's files, and validates them individually and against each other."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from kaggle_digits.arrays import Images, Indices, Texts, compute_hash, hash_rows
from kaggle_digits.code_hash import hash_code
from kaggle_digits.data.dataset import Dataset, FoldIndex, TrainingData
from kaggle_digits.data.folds.assignment import assign_folds, assign_group_folds
from kaggle_digits.data.folds.near_duplicates import group_near_duplicates, merge_groups
from kaggle_digits.data.labels.ids import parse_integers
from kaggle_digits.data.labels.pairing import PairedLabels, find_labels
from kaggle_digits.data.labels.template import SubmissionTemplate
from kaggle_digits.data.labels.template_matching import assign_columns, match_test_ids
from kaggle_digits.data.preprocessing.encoding import ImageEncoding
from kaggle_digits.data.reading.base import ReadOptions
from kaggle_digits.data.reading.columns import DIRECTORY_COLUMN
from kaggle_digits.data.reading.files import MissingDataError
from kaggle_digits.data.reading.sources import DataSources
from kaggle_digits.errors import UserError
from kaggle_digits.storage import PACKAGE, Arrays, load_or_compute

DATA_CODE = PACKAGE / "data", PACKAGE / "images"  # which determines the folds


@dataclass(frozen=True)
class _LabelledImages:
    images: Images
    labels: Indices
    classes: Texts
    encoding: ImageEncoding
    source: PairedLabels
    test_options: ReadOptions
    skipped_files: tuple[str, ...]


def load_training(sources: DataSources) -> TrainingData:
    """Load the training data, even if the test file is missing or invalid."""
    labelled, test = _load_labelled_images(sources), None
    with suppress(UserError):
        test = labelled.encoding.encode_test_file(sources.load_role("test", labelled.test_options))
    return _split_into_folds(sources, labelled, test)


def load_fold_index(sources: DataSources, training: TrainingData | None = None) -> FoldIndex:
    """Return the cached index while the files are unchanged, without loading any image.

    `training` spares loading it on a cache miss.
    """

    def build_index() -> Arrays:
        return (training or load_training(sources)).fold_index._asdict()

    settings = repr(sources.settings), repr(sources.folds)
    key = compute_hash(*sources.hash_files(), *settings, hash_code(*DATA_CODE))
    return FoldIndex(**load_or_compute(sources.cache_directory / "index.npz", key, build_index))


def load_dataset(sources: DataSources, needs_test: bool = True) -> Dataset:
    """Unless `needs_test` is set, a missing test file gives an empty test set."""
    labelled = _load_labelled_images(sources)
    try:
        rows = sources.load_role("test", labelled.test_options)
    except MissingDataError:
        if needs_test:
            raise
        no_images, no_rows = labelled.images[:0], labelled.labels[:0]
        template = SubmissionTemplate("id", "label", labelled.classes[:0])
        training = _split_into_folds(sources, labelled, None)
        return Dataset(training, no_images, template, no_rows, "", labelled.test_options)
    test = labelled.encoding.encode_test_file(rows)
    template, order = match_test_ids(sources, rows.columns, len(test))
    are_directory_names = DIRECTORY_COLUMN in labelled.source.columns.names
    template = assign_columns(sources, template, labelled.classes, are_directory_names)
    return Dataset(
        _split_into_folds(sources, labelled, test),
        test[order],
        template,
        order,
        sources.file_hashes["test"],
        labelled.test_options,
        tuple(rows.skipped_files.tolist()),
    )


def _load_labelled_images(sources: DataSources) -> _LabelledImages:
    rows = sources.load_role("train", sources.build_read_options("train"))
    paired = find_labels(sources, rows)
    encoding, images = ImageEncoding.infer_from_training(rows, sources.settings)
    classes, labels = np.unique(paired.columns.get_values(paired.column), return_inverse=True)
    if (numbers := parse_integers(classes)) is not None:
        order = np.argsort(numbers, kind="stable")
        classes, labels = classes[order], np.argsort(order)[labels]
    if len(classes) == 1:
        paired.columns.raise_error(
            f'every label is "{classes[0]}". Training needs two classes.', 0, paired.column
        )
    # A headerless test file has its labels, if any, at the same end as the training file.
    options = replace(
        sources.build_read_options("test"), label_end="first" if paired.column < 2 else "last"
    )
    images = images[paired.rows] if sources.settings.train_labels else images
    options, skipped = encoding.adapt_read_options(options), tuple(rows.skipped_files.tolist())
    return _LabelledImages(
        images, labels.astype(np.int32), classes, encoding, paired, options, skipped
    )


def _split_into_folds(
    sources: DataSources, rows: _LabelledImages, test: Images | None
) -> TrainingData:
    images = rows.images
    labels = rows.labels
    settings = sources.folds
    declared_groups = rows.source.groups

    def assign_groups_and_folds() -> Arrays:
        groups: Indices = np.unique(hash_rows(images), return_inverse=True)[1]
        if declared_groups is not None:
            _, first, group_indices = np.unique(
                declared_groups, return_index=True, return_inverse=True
            )
            groups = merge_groups(groups, groups, groups[first[group_indices]])
        has_margin = rows.encoding.background is not None and not rows.encoding.fills_frame
        grouping = group_near_duplicates(images, labels, groups, test, settings.count, has_margin)
        if grouping.near_duplicate_count or declared_groups is not None:
            folds = assign_group_folds(grouping.groups, labels, settings.count, settings.seed)
        else:
            folds = assign_folds(images, labels, settings.count, settings.seed)
        return {"folds": folds, **vars(grouping)}

    optional_arrays = ("" if array is None else array for array in (test, declared_groups))
    key = compute_hash(images, labels, *optional_arrays, repr(settings), hash_code(*DATA_CODE))
    split = load_or_compute(sources.cache_directory / "folds.npz", key, assign_groups_and_folds)
    class_in_fold = np.zeros((len(rows.classes), settings.count), bool)
    class_in_fold[labels, split["folds"]] = True
    for rare in np.flatnonzero(~class_in_fold.all(axis=1))[:1]:
        unit = "different images" if declared_groups is None else "groups"
        problem = (
            f'the class "{rows.classes[rare]}" has too few {unit} for {settings.count} folds. '
            "Correct the label, add rows, or lower count under [folds] in competition.toml."
        )
        rows.source.columns.raise_error(problem, int(np.argmax(labels == rare)), rows.source.column)
    split["skipped_files"] = rows.skipped_files
    split["data_hash"] = compute_hash(images, labels, "\n".join(rows.classes), split["folds"])
    return TrainingData(images, labels, rows.classes, rows.source.ids, rows.encoding, **split)

"""Validates external predictions against the data, and answers jobs from their files."""

from pathlib import Path

import numpy as np

from kaggle_digits.arrays import Floats, compute_hash
from kaggle_digits.data.labels.ids import find_class_indices, find_id_indices
from kaggle_digits.data.labels.probability_file import read_probabilities, split_class_columns
from kaggle_digits.data.reading.columns import Columns
from kaggle_digits.data.reading.csv import read_columns
from kaggle_digits.data.reading.files import DataFile
from kaggle_digits.errors import UserError
from kaggle_digits.execution.context import Context
from kaggle_digits.execution.job import Completed
from kaggle_digits.models.external import ExternalPredictions
from kaggle_digits.storage import compute_checksum, write_bytes


def validate_external_files(context: Context, source: ExternalPredictions, min_folds: int) -> int:
    """Return the number of folds, from fold 0, whose every row has a prediction."""
    columns, training = _read_file(context, source, "validation"), context.dataset.training
    covered, folds = np.isfinite(_parse_validation(context, columns)[:, 0]), training.folds
    missing_counts = np.bincount(folds[~covered], minlength=training.fold_count)
    fold_count = int(np.argmax(missing_counts > 0)) if missing_counts.any() else training.fold_count
    if fold_count < min_folds or not missing_counts[fold_count:].all():
        in_fold = folds == fold_count
        columns.raise_error(
            f"it misses {missing_counts[fold_count]:,} of the {in_fold.sum():,} rows of fold "
            f"{fold_count}, such as row {np.argmax(~covered & in_fold)}. It must cover whole folds "
            "from 0 on, as `export` lists them."
        )
    if unused_count := int(np.sum(covered & (folds >= fold_count))):
        context.listener.note(
            f"{columns.file} misses rows of fold {fold_count}, so {unused_count:,} of its rows are "
            "not used."
        )
    _load_test_predictions(context, source)
    return fold_count


def load_external_result(
    context: Context, source: ExternalPredictions, fold: int | None
) -> Completed:
    """Return what a `Job` would: the probabilities of `fold`, or else of the test set."""
    for role, checksum in source.checksums.items():  # copies, so that the trial outlives the files
        copy = _get_copy_path(context, source, role)
        if not (copy.is_file() and compute_checksum(copy) == checksum):
            write_bytes(copy, _locate_file(context, source, role).read_bytes())
    if fold is None:
        return Completed(_load_test_predictions(context, source))
    probabilities = _parse_validation(context, _read_file(context, source, "validation"))
    return Completed(probabilities[context.dataset.training.folds == fold])


def _parse_validation(context: Context, columns: Columns) -> Floats:
    """Return probabilities for every training row, with NaN where the file has none."""
    training = context.dataset.training
    classes, row_count = training.classes.tolist(), len(training.labels)
    values, columns = read_probabilities(columns, classes), split_class_columns(columns, classes)
    key, ids = columns.find_column(["row"]), np.arange(row_count).astype(str)
    if key is None and len(training.ids):
        key, ids = columns.find_column(context.store.workspace.data_sources.id_names), training.ids
    label_column = columns.find_column(["label"])
    if key is None and (len(values) != row_count or label_column is None):
        columns.raise_error('no column is "row" or an id. Add one, with rows counted from 0.')
    rows = np.arange(row_count) if key is None else find_id_indices(columns.get_ids(key), ids)
    for row in np.flatnonzero(rows < 0)[:1]:
        columns.raise_error("the training file has no such row. Rows count from 0.", row, key)
    if label_column is not None:
        labels = find_class_indices(columns.get_values(label_column), classes)
        for row in np.flatnonzero(labels != training.labels[rows])[:1]:
            problem = "the training file gives this row another label. Rows count from 0."
            columns.raise_error(problem, row, label_column)
    probabilities = np.full((row_count, len(classes)), np.nan, np.float32)
    probabilities[rows] = values
    return probabilities


def _load_test_predictions(context: Context, source: ExternalPredictions) -> Floats:
    """Return them in the order of the submission's ids."""
    template, classes = context.dataset.template, context.dataset.training.classes.tolist()
    if not len(template.ids):
        return np.zeros((0, len(classes)), np.float32)
    columns = _read_file(context, source, "test")
    values, columns = read_probabilities(columns, classes), split_class_columns(columns, classes)
    id_names = [template.id_name, *context.store.workspace.data_sources.id_names]
    if (key := columns.find_column(id_names)) is None:
        columns.raise_error(f'no column is "{template.id_name}". Add the test ids under that name.')
    rows = find_id_indices(template.ids, columns.get_ids(key))
    if len(missing := template.ids[rows < 0]):
        columns.raise_error(
            f"it misses {len(missing):,} test rows, such as id {missing[0]}. Add them."
        )
    _bind_to_test_images(context, source)
    return values[rows]


def _bind_to_test_images(context: Context, source: ExternalPredictions) -> None:
    """Record the test images that the file is first read with, and refuse it for any others."""
    dataset, workspace = context.dataset, context.store.workspace
    name = compute_hash(source.checksums["test"], dataset.training.data_hash)
    binding = workspace.state_directory / "supplied" / f"{name}.test-hash"
    test_hash = compute_hash(dataset.test_images[np.argsort(dataset.template.ids)]).encode()
    if binding.exists():
        is_same_test_set = binding.read_bytes() == test_hash
    else:  # format 2 has no bindings, but its manifests name the file and the test images
        texts = (path.read_bytes() for path in workspace.submissions_directory.glob("*.json"))
        manifests = [text for text in texts if source.checksums["test"].encode() in text]
        current = dataset.test_hash.encode()
        is_same_test_set = not manifests or any(current in text for text in manifests)
    if not is_same_test_set:
        raise UserError(
            f"{source.test} holds predictions for other test images: the test set has changed. "
            "Restore it, or replace the file with predictions for the new images and tune again."
        )
    if not binding.exists():
        write_bytes(binding, test_hash)


def _read_file(context: Context, source: ExternalPredictions, role: str) -> Columns:
    return read_columns(DataFile(_locate_file(context, source, role)))


def _locate_file(context: Context, source: ExternalPredictions, role: str) -> Path:
    original = context.store.workspace.root / getattr(source, role)
    for path in (original, _get_copy_path(context, source, role)):
        if path.is_file() and compute_checksum(path) == source.checksums[role]:
            return path
    raise UserError(f"{original} is missing, or has changed since it was scored. Restore it.")


def _get_copy_path(context: Context, source: ExternalPredictions, role: str) -> Path:
    suffix = ".csv.gz" if getattr(source, role).lower().endswith(".gz") else ".csv"
    return context.store.workspace.state_directory / "supplied" / (source.checksums[role] + suffix)

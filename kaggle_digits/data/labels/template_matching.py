"""The layout of a submission: its ids and columns, from the sample, test file and metric."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from unicodedata import normalize

import numpy as np

from kaggle_digits.arrays import Indices, Texts
from kaggle_digits.data.labels.ids import (
    find_class_indices,
    find_id_indices,
    find_row_numbers,
    get_file_ids,
)
from kaggle_digits.data.labels.probability_file import find_class_columns
from kaggle_digits.data.labels.template import SubmissionTemplate
from kaggle_digits.data.preprocessing.encoding import USE_MATCHING_FILES
from kaggle_digits.data.reading.columns import FILE_COLUMN, NUMBER, Columns
from kaggle_digits.data.reading.sources import DataSources
from kaggle_digits.errors import UserError, list_examples

SET_METRIC = (
    "Set metric in competition.toml to suit the sample: log_loss and auc submit probabilities, "
    "the others labels."
)


def read_ids(columns: Columns, id_names: Iterable[str]) -> tuple[str, Texts] | None:
    """Return the name and the values of the id column, if there is one."""
    if (column := columns.find_column([FILE_COLUMN, *id_names])) is None:
        return None
    name, ids = columns.names[column], columns.get_ids(column)
    return ("id", get_file_ids(ids)) if name == FILE_COLUMN else (name, ids)


def match_test_ids(
    sources: DataSources, columns: Columns, count: int
) -> tuple[SubmissionTemplate, Indices]:
    """Return a submission's header and ids, and the test row of each id."""
    file_ids, rows = read_ids(columns, sources.id_names), np.arange(count)
    if not file_ids:
        _require_no_ids(sources, columns, count)
    name, ids = file_ids or ("ImageId", (rows + 1).astype(str))
    if (sample := sources.sample) is None:
        return SubmissionTemplate(name, "label" if name.islower() else "Label", ids), rows
    template = SubmissionTemplate(
        sample.id_name, sample.label_name, sample.ids, sample.id_first, sample.columns
    )
    if len(template.ids) != count:
        raise UserError(
            f"{sources.locate_file('sample_submission')} has {len(template.ids):,} rows, but "
            f"{columns.file} has {count:,}. One is truncated or from another competition, "
            "or train and test are swapped. Download them again."
        )
    if file_ids:
        order = find_id_indices(template.ids, ids)
        for row in np.setdiff1d(rows, order)[:1]:
            problem = f"the sample submission has no id {ids[row]}. {USE_MATCHING_FILES}"
            columns.raise_error(problem, row, columns.find_column(sources.id_names))
        return template, order
    row_numbers = find_row_numbers(template.ids)
    return template, rows if row_numbers is None else row_numbers


def _require_no_ids(sources: DataSources, columns: Columns, count: int) -> None:
    if sources.settings.id_column and len(columns.names) and not sources.settings.train_labels:
        columns.raise_error(f'no column is "{sources.settings.id_column}". Correct id_column.')
    known = {
        columns.find_column(sources.label_names),
        columns.find_column([sources.folds.group_column or FILE_COLUMN]),
    }
    for other in columns.cells.keys() - known:
        if not columns.is_index(other) and len(np.unique(columns.cells[other])) == count > 1:
            columns.raise_error(
                "these may be ids. Give the name as id_column in competition.toml, or remove the "
                "column.",
                None,
                other,
            )


def assign_columns(
    sources: DataSources, template: SubmissionTemplate, classes: Texts, are_directory_names: bool
) -> SubmissionTemplate:
    """Decide what the columns beside the id hold: a label, or the probability of which class."""
    if sources.submits_probabilities:
        return _assign_probability_columns(sources, template, classes.tolist())
    if not sources.sample:
        return template
    file, placeholders = sources.locate_file("sample_submission"), sources.sample.placeholders
    if not template.label_name or None not in find_class_columns(
        template.columns.tolist(), classes.tolist()
    ):
        raise UserError(
            f"{file} does not have one column of labels, as the metric needs. {SET_METRIC}"
        )
    is_class = find_class_indices(placeholders, classes) >= 0
    for value in np.array(placeholders)[~is_class].tolist():
        if NUMBER.fullmatch(value) and 0 < float(value.replace(",", ".")) < 1:
            raise UserError(f"{file} holds {value}, a probability and not a label. {SET_METRIC}")
    if len(placeholders) > 1 and not is_class.any():
        raise UserError(
            f"{file} has the labels {list_examples(placeholders)}, but the training classes are "
            f"{list_examples(classes)}. Name the classes as the sample does."
        )
    examples = np.array(placeholders)[is_class].tolist()
    # Directories are padded for sorting, so an unpadded number shows the spelling, class or not.
    if are_directory_names and not examples and placeholders == ["0"]:
        examples = [str(int(name)) for name in classes.tolist() if name.isdecimal()]
    return replace(template, labels=_match_sample_spelling(classes.tolist(), examples))


def _assign_probability_columns(
    sources: DataSources, template: SubmissionTemplate, classes: list[str]
) -> SubmissionTemplate:
    names = template.columns.tolist()
    class_indices = find_class_columns(names, classes)
    if sources.sample and None not in class_indices:
        # A column of a class that has no training row stays, with a floor probability.
        text = sources.sample.text_columns
        kept = [
            column
            for column, name in enumerate(names)
            if column in class_indices or name not in text
        ]
        column_classes = [
            class_indices.index(column) if column in class_indices else -1 for column in kept
        ]
        return replace(
            template, columns=template.columns[kept], column_classes=np.array(column_classes)
        )
    if len(classes) == 2 and template.label_name:
        positive = _find_positive_class(sources, template.label_name, classes)
        return replace(
            template, columns=np.array([template.label_name]), column_classes=np.array([positive])
        )
    if names:
        raise UserError(
            f"{sources.locate_file('sample_submission')} does not have a column for each class "
            f"({list_examples(classes)}), as the metric needs. Replace or delete it. {SET_METRIC}"
        )
    return replace(template, columns=np.array(classes), column_classes=np.arange(len(classes)))


def _find_positive_class(sources: DataSources, column: str, classes: list[str]) -> int:
    setting = sources.settings.positive_class
    # Without a sample, the column name is a default and identifies no class.
    [named] = find_class_indices([column], classes) if sources.sample else [-1]
    options = f'"{classes[0]}" or "{classes[1]}" under [data] in competition.toml'
    if setting is not None:
        [stated] = find_class_indices([str(setting)], classes)
        if stated < 0:
            raise UserError(f'positive_class = "{setting}" is not a class. Set it to {options}.')
        if named not in (-1, stated):
            raise UserError(
                f'positive_class = "{setting}" contradicts the sample\'s column "{column}". '
                "Remove it from competition.toml."
            )
        return int(stated)
    if named >= 0:
        return int(named)
    for pair in (["0", "1"], ["false", "true"]):
        if (indices := find_class_indices(pair, classes)).min() >= 0:
            return int(indices[1])
    raise UserError(
        f'The submission\'s column "{column}" holds the probability of one class, and no file says '
        f"which. Set positive_class to {options}."
    )


def _match_sample_spelling(classes: list[str], matched: list[str]) -> Texts:
    """Respell `classes` like `matched`, the sample's labels. The result is empty if they agree."""
    width = max(map(len, matched), default=0)
    spellings: list[Callable[[str], str]] = [
        partial(normalize, "NFC"),
        lambda name: str(int(name)) if name.isdecimal() else name,
        lambda name: str(int(name)).zfill(width) if name.isdecimal() else name,
        str.lower,
        str.upper,
        str.capitalize,
    ]
    for spell in spellings if set(matched) - set(classes) else ():
        labels = list(map(spell, classes))
        if set(matched) <= set(labels) and len(set(labels)) == len(labels):
            return np.array(labels)
    return np.array([], str)

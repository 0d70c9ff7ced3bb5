"""The layout of a submission file, for writing and reading one."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kaggle_digits.arrays import Floats, Indices, Texts
from kaggle_digits.data.labels.ids import find_class_indices, find_id_indices
from kaggle_digits.data.labels.probability_file import (
    MIN_PROBABILITY,
    find_class_columns,
    format_csv,
    format_probabilities,
    parse_probabilities,
    read_probabilities,
)
from kaggle_digits.data.reading.columns import Columns
from kaggle_digits.data.reading.csv import read_columns
from kaggle_digits.data.reading.files import DataFile
from kaggle_digits.data.reading.sample import identify_columns
from kaggle_digits.errors import UserError


@dataclass(frozen=True)
class SubmissionTemplate:
    """The ids and columns of a submission, which holds labels or probabilities."""

    id_name: str
    label_name: str  # empty if there is a column for each class
    ids: Texts
    id_first: bool = True
    columns: Texts = field(default_factory=lambda: np.array([], str))  # other than the id's
    # Each one's class, or -1.
    column_classes: Indices = field(default_factory=lambda: np.zeros(0, int))
    labels: Texts = field(default_factory=lambda: np.array([], str))  # the classes, if respelled

    @property
    def value_names(self) -> list[str]:
        return self.columns.tolist() if len(self.column_classes) else [self.label_name]

    @property
    def header(self) -> list[str]:
        return self._order_columns(self.id_name, self.value_names)

    def spell_classes(self, classes: Texts) -> Texts:
        """Return the training classes as a submission spells them."""
        return self.labels if len(self.labels) else classes

    def to_csv(self, probabilities: Floats, classes: Texts) -> bytes:
        if len(self.column_classes):
            cells = format_probabilities(
                np.where(
                    self.column_classes < 0, MIN_PROBABILITY, probabilities[:, self.column_classes]
                )
            )
        else:
            cells = [self.spell_classes(classes)[probabilities.argmax(axis=1)]]
        return format_csv(self.header, self._order_columns(self.ids, cells))

    def _order_columns(self, identifier: Any, others: list[Any]) -> list[Any]:
        return [identifier, *others] if self.id_first else [*others, identifier]


def read_answers(file: DataFile, template: SubmissionTemplate) -> Texts:
    """Return the file's labels, in the template's order."""
    columns, label, rows = _read_in_template_order(file, template)
    if label is None:
        columns.raise_error("no column holds labels. Give an id and a label.")
    return columns.get_values(label)[rows]


def read_submission(file: DataFile, template: SubmissionTemplate, classes: Texts) -> Floats:
    """Return probabilities in the template's order. Labels are one-hot encoded."""
    columns, label, rows = _read_in_template_order(file, template)
    if label is None or None not in find_class_columns(columns.names, classes.tolist()):
        return read_probabilities(columns, classes.tolist())[rows]
    labels = columns.get_values(label)
    indices = find_class_indices(labels, classes)
    is_binary = set(labels.tolist()) <= {"0", "1"} and not {"0", "1"} <= set(classes.tolist())
    if len(template.column_classes) == 1 and (indices.min() < 0 or is_binary):
        positive = parse_probabilities(columns, label)[rows, None]
        return np.where(np.arange(2) == template.column_classes[0], positive, 1 - positive)
    for row in np.flatnonzero(indices < 0)[:1]:
        columns.raise_error(f"the training data has no class {labels[row]}. Fix it.", row, label)
    return 1.0 * (indices[rows, None] == np.arange(len(classes)))


def _read_in_template_order(
    file: DataFile, template: SubmissionTemplate
) -> tuple[Columns, int | None, Indices]:
    identifier, label, _ = identify_columns(columns := read_columns(file), template.id_name)
    ids = columns.get_ids(identifier)
    if len(ids) != len(template.ids) or (rows := find_id_indices(template.ids, ids)).min() < 0:
        raise UserError(f"{file} does not have the test set's ids. Replace or remove it.")
    return columns, label, rows

"""Finds each training image's label and group: in its file, a label table or its directory name."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from kaggle_digits.arrays import Indices, Texts
from kaggle_digits.data.labels.ids import find_id_indices
from kaggle_digits.data.reading.base import RawData
from kaggle_digits.data.reading.columns import DIRECTORY_COLUMN, FILE_COLUMN, Columns
from kaggle_digits.data.reading.sources import DataSources
from kaggle_digits.errors import UserError

SET_TRAIN_LABELS = "If the labels are in another file, name it as train_labels in competition.toml."


ROW_NUMBER = re.compile(r"(\D*)(\d{1,12})(?:\.0+)?(\D*)")  # as in 7, 7.0, img_7 and 7.png


@dataclass(frozen=True)
class PairedLabels:
    columns: Columns  # of the file that has the labels
    column: int
    rows: Indices  # the image index of each label row
    ids: Texts  # of the images, in that order; empty if they have none
    groups: Texts | None


def find_labels(sources: DataSources, images: RawData) -> PairedLabels:
    image_columns = images.columns
    rows: Indices = np.arange(len(images.pixels))
    id_column = image_columns.find_column([FILE_COLUMN, *sources.id_names])
    ids = np.array([], str) if id_column is None else image_columns.cells[id_column]
    if sources.settings.train_labels:
        columns, column, rows = _pair_with_label_table(sources, image_columns, id_column, len(rows))
    else:
        columns, column = image_columns, _find_label_column(sources, image_columns)
    groups = None
    if name := sources.folds.group_column:
        if (group := columns.find_column([name])) is not None:
            groups = columns.get_values(group)
        elif (group := image_columns.find_column([name])) is not None:
            groups = image_columns.get_values(group)[rows]
        else:
            columns.raise_error(f'no column is "{name}". Correct group_column in competition.toml.')
    return PairedLabels(columns, column, rows, ids[rows] if len(ids) else ids, groups)


def _find_label_column(sources: DataSources, columns: Columns) -> int:
    if DIRECTORY_COLUMN in columns.names:
        for path in (path for path in columns.cells[0].tolist() if path.count("/") != 1):
            columns.raise_error(
                f"{path} has no label: each image must lie directly in the directory of its class, "
                f"and train must be the directory that holds those. {SET_TRAIN_LABELS}"
            )
        return 1
    if (column := columns.find_column(sources.label_names)) is None:
        swapped = None
        with suppress(UserError):
            swapped = sources.load_role(
                "test", sources.build_read_options("test")
            ).columns.find_column(sources.label_names)
        if swapped is not None:
            columns.raise_error("the test file has labels and this has none: they look swapped.")
        columns.raise_error(
            f'no column is "{sources.label_names[0]}". Set label_column. {SET_TRAIN_LABELS}'
        )
    return column


def _pair_with_label_table(
    sources: DataSources, image_columns: Columns, id_column: int | None, count: int
) -> tuple[Columns, int, Indices]:
    columns = sources.load_role("train_labels", sources.build_read_options("labels")).columns
    if not columns.cells:
        columns.raise_error("it holds no labels. Give one label to a row.")
    named = columns.find_column(sources.label_names), columns.find_column(sources.id_names)
    header_recurs = any(
        name and name in columns.cells[candidate] for candidate, name in enumerate(columns.names)
    )
    if (
        header_recurs
        and len(columns.lines) not in (0, count + 1)
        and not sources.settings.label_column
    ):
        # A column name that recurs in the cells is a label, so the first line is not a header.
        named = None, None
        cells = {
            candidate: np.append(columns.names[candidate], texts)
            for candidate, texts in columns.cells.items()
        }
        lines = np.append(columns.lines[0], columns.lines)
        columns = replace(columns, names=[""] * len(cells), cells=cells, lines=lines)
    label, key = named
    unassigned = [
        candidate
        for candidate in columns.cells
        if candidate not in named and not (any(columns.names) and columns.is_index(candidate))
    ]
    unassigned = [
        candidate
        for candidate in unassigned
        if candidate != columns.find_column([sources.folds.group_column or DIRECTORY_COLUMN])
    ]
    if key is None and len(unassigned) + (label is not None) > 1:
        key = next(
            (
                candidate
                for candidate in unassigned
                if len(set(columns.cells[candidate])) > 0.9 * len(columns.cells[candidate])
            ),
            None,
        )
    if label is None:
        if (
            len(unassigned := [candidate for candidate in unassigned if candidate != key]) != 1
            or sources.settings.label_column
        ):
            names = ", ".join(columns.names)
            columns.raise_error(
                f"which of {names} holds the labels? Set label_column in competition.toml."
            )
        label = unassigned[0]
    if key is None and id_column is not None:  # an index column, if it holds the images' ids
        indices = (
            candidate
            for candidate in columns.cells
            if candidate != label and columns.is_index(candidate)
        )
        key = next(
            (
                candidate
                for candidate in indices
                if find_id_indices(columns.cells[candidate], image_columns.cells[id_column]).min()
                >= 0
            ),
            None,
        )
    if key is not None and id_column is None and columns.names[key]:
        id_column = image_columns.find_column([columns.names[key]])
    if key is None or id_column is None:
        if (label_count := len(columns.cells[label])) != count:
            columns.raise_error(
                f"it has {label_count:,} labels, but {image_columns.file} has {count:,} images."
            )
        if FILE_COLUMN in image_columns.names:
            _require_one_order(columns, image_columns)
            return columns, label, np.arange(count)
        return _sort_by_image(columns, label, _find_image_rows(sources, columns, label, count))
    ids, image_ids = columns.get_ids(key), image_columns.get_ids(id_column)
    rows = find_id_indices(ids, image_ids)
    for row in np.flatnonzero(rows < 0)[:1]:
        remainder = _format_remainder(int((rows < 0).sum()))
        columns.raise_error(
            f"{image_columns.file} has no image {ids[row]}{remainder}. Add it, or remove the row.",
            row,
            key,
        )
    for image in (unlisted := np.setdiff1d(np.arange(count), rows))[:1]:
        remainder = _format_remainder(len(unlisted))
        columns.raise_error(
            f"there is no label for {image_ids[image]}{remainder}, in {image_columns.file}. Add "
            "it, or remove that."
        )
    if FILE_COLUMN in image_columns.names:  # the label table then determines the row order
        return columns, label, rows
    return _sort_by_image(columns, label, rows)


def _require_one_order(columns: Columns, images: Columns) -> None:
    """Raise unless pairing labels with image files by position is unambiguous."""
    names = images.cells[0].tolist()
    remedy = "Add a column of file names, and give its name as id_column in competition.toml."
    if len(columns.cells) > 1:
        columns.raise_error(
            f"no column names the files in {images.file}, such as {names[0]}. {remedy}"
        )
    for natural, lexicographic in zip(names, sorted(names), strict=True):
        if natural != lexicographic:
            columns.raise_error(
                f"it names no files, and their order in {images.file} is ambiguous: by number "
                f"{natural} comes where {lexicographic} does as text. {remedy}"
            )


def _find_image_rows(sources: DataSources, columns: Columns, label: int, count: int) -> Indices:
    """Pair images that have no ids by position, unless the table's ids are row numbers."""
    id_column = columns.find_column(sources.id_names)
    group_column = columns.find_column([sources.folds.group_column or FILE_COLUMN])
    for column in sorted(
        columns.cells.keys() - {label, group_column}, key=lambda c: c != id_column
    ):
        cells = np.strings.strip(columns.cells[column]).tolist()
        matches = [ROW_NUMBER.fullmatch(cell) for cell in cells]
        numbers = np.array([int(match[2]) if match else -1 for match in matches])
        rows = numbers - numbers.min()
        if numbers.min() not in (0, 1) or not np.array_equal(np.sort(rows), np.arange(count)):
            continue
        is_plain = not any(match and (match[1] or match[3]) for match in matches)
        if column == id_column and is_plain:
            return rows
        if not np.array_equal(rows, np.arange(count)):
            columns.raise_error(
                "these look like row numbers out of order. If they number the images, write them "
                "as integers and set id_column in competition.toml; otherwise remove the column.",
                None,
                column,
            )
    return np.arange(count)


def _sort_by_image(columns: Columns, label: int, rows: Indices) -> tuple[Columns, int, Indices]:
    order = np.argsort(rows)
    lines = columns.lines[np.append(0, order + 1)] if len(columns.lines) else columns.lines
    cells = {candidate: texts[order] for candidate, texts in columns.cells.items()}
    return replace(columns, cells=cells, lines=lines), label, rows[order]


def _format_remainder(count: int) -> str:
    return f" (and {count - 1:,} more)" if count > 1 else ""

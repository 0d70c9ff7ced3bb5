"""Infers the columns of a headerless table from its outer columns, or raises if ambiguous."""

import math
from itertools import product

import numpy as np

from kaggle_digits.arrays import Texts
from kaggle_digits.data.reading.base import ReadOptions
from kaggle_digits.data.reading.columns import NUMBER, Columns

END_COLUMNS = 3  # inspected at each end: an id, a label and a pixel


def infer_column_names(ends: Columns, read_options: ReadOptions) -> list[str]:
    """Pixels lie between at most one label and one id. `ends` has the outer columns' cells."""
    width, label = len(ends.names), read_options.label_names[0]
    needs_label = read_options.role == "train" and not read_options.has_label_file
    layouts = []
    for front, back in product([(), ("id",), (label,), ("id", label), (label, "id")], repeat=2):
        count, sides = width - len(front + back), front + back
        if (
            len(set(sides)) == len(sides)
            and _is_image(count, read_options)
            and (label in sides or not needs_label)
        ):
            layouts.append([*front, *(f"pixel{index}" for index in range(count)), *back])
    valid = [
        names
        for names in layouts
        if "id" not in names or _is_id_column(ends.cells[names.index("id")])
    ]
    declared = [
        names
        for names in valid
        if label in names and _get_label_end(names, label) == read_options.label_end
    ]
    likely = [
        names for names in valid if label not in names or _is_label_column(ends, names, label)
    ]
    unlabelled = [names for names in valid if label not in names]
    if read_options.label_end and needs_label:
        preferences = [declared]
    elif read_options.role == "test":
        preferences = [unlabelled, declared, likely]
    else:
        preferences = [likely]
    for options in preferences:
        if len(options) == 1:
            return options[0]
    if not layouts:
        ends.raise_error(
            f"the file has no header, and its {width} columns are not an "
            f"image{' and a label' if needs_label else ''}. Set height and width, or train_labels "
            "if the labels are apart, under [data] in competition.toml."
        )
    return ends.raise_error(
        "the file has no header, and it is ambiguous which end holds the labels. Set "
        'label_column to "first" or "last" under [data] in competition.toml.'
    )


def _is_image(count: int, read_options: ReadOptions) -> bool:
    for channels in [read_options.channels] if read_options.channels else [1, 3]:
        area = (
            math.prod(read_options.size)
            if read_options.size
            else math.isqrt(count // channels) ** 2
        )
        if area * channels == count:
            return True
    return False


def _get_label_end(names: list[str], label: str) -> str:
    return "first" if names.index(label) < 2 else "last"


def _parse_numbers(cells: Texts) -> np.ndarray | None:
    try:
        return np.strings.replace(cells, ",", ".").astype(float)
    except ValueError:
        return None


def _is_id_column(cells: Texts) -> bool:
    numbers = _parse_numbers(cells)
    return len(np.unique(cells)) == len(cells) and (numbers is None or not (numbers % 1).any())


def _is_label_column(ends: Columns, names: list[str], label: str) -> bool:
    """Whether it holds text, or recurring integers uncorrelated with the adjacent pixel."""
    cells = ends.cells[names.index(label)]
    counts = np.unique(cells, return_counts=True)[1]
    if (numbers := _parse_numbers(cells)) is None:
        # Too many for typos.
        return sum(not NUMBER.fullmatch(cell) for cell in cells) > len(cells) / 10
    if (numbers % 1).any() or len(counts) < 2 or counts.min() < 2:
        return False
    pixels = [index for index in sorted(ends.cells) if names[index].startswith("pixel")]
    adjacent = _parse_numbers(
        ends.cells[pixels[0 if _get_label_end(names, label) == "first" else -1]]
    )
    return (
        adjacent is None or not np.ptp(adjacent) or abs(np.corrcoef(numbers, adjacent)[0, 1]) < 0.5
    )

"""Matches ids and labels between files that format them differently."""

import re
from collections.abc import Callable, Sequence
from unicodedata import normalize

import numpy as np

from kaggle_digits.arrays import Indices, Texts
from kaggle_digits.data.reading.formats import is_image_name


def _strip_suffix(name: str) -> str:
    return name.rpartition(".")[0] if is_image_name(name) else name


def _get_file_name(text: str) -> str:
    return normalize("NFC", text).replace("\\", "/").rpartition("/")[2]  # macOS decomposes accents


def _get_parent_and_stem(text: str) -> str:
    return _strip_suffix("/".join(normalize("NFC", text).replace("\\", "/").split("/")[-2:]))


def _get_stem(text: str) -> str:
    stem = _strip_suffix(_get_file_name(text))
    return stem.lstrip("0") if stem.isdecimal() else stem


ID_NORMALIZERS: list[Callable[[str], str]] = [str, _get_file_name, _get_stem, _get_parent_and_stem]


def find_id_indices(ids: Texts, known_ids: Texts) -> Indices:
    """Return each id's index in `known_ids`, or -1, under the injective normaliser that matches
    most.
    """
    best = np.full(len(ids), -1)
    for normalize_id in ID_NORMALIZERS:
        known = {normalize_id(text): index for index, text in enumerate(known_ids.tolist())}
        if len(known) == len(known_ids):
            indices = np.array([known.get(normalize_id(text), -1) for text in ids.tolist()], int)
            if len(set(indices.tolist()) - {-1}) > len(set(best.tolist()) - {-1}):
                best = indices
        if best.min() >= 0:
            break
    return best


def _normalize_unicode(label: str) -> str:
    return normalize("NFC", label)


def _normalize_number(label: str) -> str:
    return re.sub(r"^0*(\d+)(\.0+)?$", r"\1", _normalize_unicode(label))


def _normalize_case(label: str) -> str:
    return _normalize_number(label).casefold()


def find_class_indices(labels: Texts | Sequence[str], classes: Texts | Sequence[str]) -> Indices:
    """Return each label's index in `classes`, or -1.

    A label also matches in another Unicode form, zero padding or case, if only one class does.
    """
    distinct, inverse = np.unique(np.asarray(labels, str), return_inverse=True)
    indices = np.full(len(distinct), -1)
    for normalize_label in (str, _normalize_unicode, _normalize_number, _normalize_case):
        known: dict[str, int] = {}
        for index, name in enumerate(map(normalize_label, map(str, classes))):
            known[name] = -1 if name in known else index
        unmatched = indices < 0
        indices[unmatched] = [
            known.get(normalize_label(x), -1) for x in distinct[unmatched].tolist()
        ]
    return indices[inverse]


def find_row_numbers(ids: Texts) -> Indices | None:
    """Return the row, from 0, of each id if they are consecutive integers in any order."""
    numbers = parse_integers(ids)
    if numbers is None or not np.array_equal(np.sort(numbers) - numbers.min(), range(len(ids))):
        return None
    return numbers - numbers.min()


def get_file_ids(paths: Texts) -> Texts:
    """Return the file names, or the full paths if the names are not unique."""
    names = np.array(list(map(_get_file_name, paths.tolist())))
    return names if len(np.unique(names)) == len(names) else paths


def parse_integers(texts: Texts) -> Indices | None:
    try:
        return texts.astype(np.int64)
    except (ValueError, OverflowError):
        return None


def convert_to_integers(texts: Texts) -> Texts | Indices:
    """Return integers if that is lossless for all `texts`, and otherwise `texts`."""
    numbers = parse_integers(texts)
    return numbers if numbers is not None and (numbers.astype(str) == texts).all() else texts

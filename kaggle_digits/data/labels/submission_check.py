"""Validates a submission file against the format that Kaggle requires."""

import csv
import io
from collections import Counter

from kaggle_digits.arrays import Texts
from kaggle_digits.data.labels.template import SubmissionTemplate
from kaggle_digits.data.reading.columns import NUMBER
from kaggle_digits.errors import list_examples

Lines = list[tuple[int, list[str]]]  # each row's line number, and its cells other than the id


def find_submission_problems(text: str, template: SubmissionTemplate, classes: Texts) -> list[str]:
    reader = csv.reader(io.StringIO(text, newline=""))
    try:
        (_, header), *rows = [(reader.line_num, row) for row in reader if row]
    except (ValueError, csv.Error):
        return ["the file is empty, or is not CSV."]
    problems, expected, width = [], ",".join(template.header), len(template.header)
    if len(header) == width + 1 and (header[1:] == template.header or not header[0]):
        problems.append("the first column is an index column. Save with index=False.")
        header, rows = header[1:], [(line, row[1:]) for line, row in rows]
    if header != template.header:
        problems.append(f"the header is {','.join(header)[:60]!r}. It must be {expected!r}.")
    if ragged := [line for line, row in rows if len(row) != width]:
        problems.append(
            f"rows need {width} cells with commas between; see line {list_examples(ragged)}."
        )
    if not (rows := [(line, row) for line, row in rows if len(row) == width]):
        return problems or ["the file has no rows."]
    ids = [row.pop(0 if template.id_first else -1) for _, row in rows]
    problems += (
        _find_probability_problems(rows)
        if len(template.column_classes)
        else _find_label_problems(rows, set(template.spell_classes(classes)))
    )
    return problems + _find_id_problems(ids, template.ids.tolist())


def _find_label_problems(rows: Lines, known: set[str]) -> list[str]:
    problems, invalid = [], [(line, label) for line, [label] in rows if label not in known]
    decimal = [(line, label) for line, label in invalid if label.removesuffix(".0") in known]
    unknown = sorted(set(invalid) - set(decimal))
    if decimal:
        line, label = decimal[0]
        problems.append(f"labels are written as decimals ({label} on line {line}). Use integers.")
    if unknown:
        examples = list_examples(f"{label!r} on line {line}" for line, label in unknown)
        problems.append(f"unknown labels, which the training data lacks: {examples}.")
    return problems


def _find_probability_problems(rows: Lines) -> list[str]:
    cells = ((line, cell) for line, row in rows for cell in row)
    invalid = (
        f"{c!r} on line {line_number}"
        for line_number, c in cells
        if "," in c or not (NUMBER.fullmatch(c) and 0 <= float(c) <= 1)
    )
    if examples := list_examples(invalid):
        return [f"cells that are not probabilities, from 0 to 1: {examples}."]
    unnormalized = list_examples(
        line_number
        for line_number, row in rows
        if len(row) > 1 and abs(sum(map(float, row)) - 1) > 0.03
    )
    return [f"the probabilities do not sum to 1 on line {unnormalized}."] if unnormalized else []


def _find_id_problems(actual: list[str], expected: list[str]) -> list[str]:
    if len(actual) == len(expected) and all(map(str.isdecimal, actual + expected)):
        start, base = min(map(int, actual)), min(map(int, expected))
        if start != base and {int(row_id) - start + base for row_id in actual} == set(
            map(int, expected)
        ):
            return [f"the ids start at {start}. They must start at {base}."]
    counts, known = Counter(actual), set(expected)
    kinds = {
        "repeated rows": [row_id for row_id, count in counts.items() if count > 1],
        "missing rows": [row_id for row_id in expected if row_id not in counts],
        "rows that are not in the test set": [row_id for row_id in counts if row_id not in known],
    }
    return [f"{kind}: id {list_examples(ids)}." for kind, ids in kinds.items() if ids]

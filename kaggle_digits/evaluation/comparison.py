"""The paired comparison of two sets of predictions on the same rows."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from kaggle_digits.arrays import Floats, Images, Indices, Texts, compute_hash
from kaggle_digits.evaluation.metrics import Metric, pad_unseen_classes
from kaggle_digits.html_repr import HtmlRepr
from kaggle_digits.images.subset import ImageRows
from kaggle_digits.trials.trial import Trial


class ComparedRows(NamedTuple):
    split: str  # validation or test
    ids: Texts  # row numbers in the training file, or test ids
    images: ImageRows
    labels: Indices | None
    groups: Indices
    classes: Texts


class ComparedSide(NamedTuple):
    name: str
    settings: dict[str, Any]
    probabilities: Floats


@dataclass(frozen=True, repr=False)
class Comparison(HtmlRepr):
    names: tuple[str, str]
    settings: dict[str, tuple[Any, Any]]  # those that differ; None where a side lacks one
    split: str
    row_count: int
    metric: Metric
    # For the rows on which the sides differ:
    ids: Texts
    predictions: tuple[Texts, Texts]
    images: Images
    # Only where labels are known:
    labels: Texts | None = None
    scores: tuple[float, float] | None = None
    distinguishable: bool | None = None  # by the paired test

    def __repr__(self) -> str:
        return f"<Comparison of {' and '.join(self.names)}: {len(self.ids):,} rows differ>"


def compare_predictions(
    first: ComparedSide, second: ComparedSide, rows: ComparedRows, metric: Metric
) -> Comparison:
    sides = first, second
    predictions = [rows.classes[side.probabilities.argmax(axis=1)] for side in sides]
    differs = predictions[0] != predictions[1]
    names = first.settings | second.settings if first.settings and second.settings else {}
    settings = {name: (first.settings.get(name), second.settings.get(name)) for name in names}
    comparison = Comparison(
        (first.name, second.name),
        {name: values for name, values in settings.items() if values[0] != values[1]},
        rows.split,
        len(rows.ids),
        metric,
        rows.ids[differs],
        (predictions[0][differs], predictions[1][differs]),
        rows.images[differs],
    )
    if (labels := rows.labels) is None:
        return comparison
    first_scores, second_scores = (
        metric.compute_row_scores(pad_unseen_classes(side.probabilities, labels), labels)
        for side in sides
    )
    return replace(
        comparison,
        labels=np.append(rows.classes, "?")[labels[differs]],
        scores=(float(first_scores.mean()), float(second_scores.mean())),
        distinguishable=metric.is_significant_difference(first_scores, second_scores, rows.groups),
    )


def flatten_settings(trial: Trial) -> dict[str, Any]:
    """Return the trial's configuration as one table, with a hash in place of any source code."""
    table = trial.config_table
    settings: dict[str, Any] = {name: table[name] for name in ("model", "build") if name in table}
    if "source" in table:
        settings["source"] = compute_hash(table["source"])[:8]
    amounts = {} if table["augment"] == "none" else table["augment"]
    return settings | trial.params | amounts | table["tune"]

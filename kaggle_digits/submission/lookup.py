"""Resolves the arguments of `compare`, each a trial, a submission or a CSV, to predictions."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kaggle_digits.data.labels.template import read_submission
from kaggle_digits.data.practice import load_answers
from kaggle_digits.data.reading.files import DataFile
from kaggle_digits.errors import UserError
from kaggle_digits.evaluation.comparison import ComparedRows, ComparedSide, flatten_settings
from kaggle_digits.evaluation.ensemble import blend_out_of_fold
from kaggle_digits.execution.context import Context
from kaggle_digits.images.subset import ImageSubset
from kaggle_digits.submission.selection import restore_ensemble
from kaggle_digits.submission.store import Manifest, SubmissionStore
from kaggle_digits.trials.store import Predictions
from kaggle_digits.trials.trial import Trial


@dataclass(frozen=True)
class _Target:
    name: str
    trial: Trial | None = None
    manifest: Manifest | None = None
    csv_path: Path = Path()  # unless it is a trial

    @property
    def settings(self) -> dict[str, Any]:
        if not self.manifest:
            return flatten_settings(self.trial) if self.trial else {}
        members = [member for member in self.manifest.members if member.weight]
        weights = {f"weight of {member.id}": round(member.weight, 3) for member in members}
        seeds = {f"seeds of {member.id}": member.seeds for member in members if member.seeds > 1}
        return weights | seeds | {"pseudo-labels": self.manifest.pseudo_labels}


def load_compared_sides(
    context: Context, first: str, second: str
) -> tuple[ComparedSide, ComparedSide, ComparedRows]:
    """Use the shared validation rows if either is a trial, and otherwise the test rows."""
    targets = [_find_target(context, name) for name in (first, second)]
    dataset, training = context.dataset, context.dataset.training
    if any(target.trial for target in targets):
        predictions = [_load_out_of_fold(context, target) for target in targets]
        shared = min((item.rows for item in predictions), key=len)
        probabilities = [item.probabilities[: len(shared)] for item in predictions]
        split, ids, images = "validation", shared.astype(str), ImageSubset(training.images, shared)
        labels, groups = training.labels[shared], training.groups[shared]
        rows = ComparedRows(split, ids, images, labels, groups, training.classes)
    else:
        (sources := context.store.workspace.data_sources).locate_file("test")  # or raise
        files = [DataFile(target.csv_path) for target in targets]
        probabilities = [
            read_submission(file, dataset.template, training.classes) for file in files
        ]
        ids, answers = dataset.template.ids, load_answers(sources, dataset)
        rows = ComparedRows(
            "test", ids, dataset.test_images, answers, np.arange(len(ids)), training.classes
        )
    is_same_kind = bool(targets[0].trial) == bool(targets[1].trial)
    first_side, second_side = (
        ComparedSide(target.name, target.settings if is_same_kind else {}, values)
        for target, values in zip(targets, probabilities, strict=True)
    )
    return first_side, second_side, rows


def _find_target(context: Context, name: str) -> _Target:
    store, path = SubmissionStore(context.store.workspace), Path(name)
    if (
        path.is_file()
        and path.suffix.lower() != ".json"
        and not path.with_suffix(".json").is_file()
    ):
        return _Target(name, csv_path=path)
    if manifest := store.find_manifest(name):
        csv_path = path.with_suffix(".csv")
        csv_path = csv_path if csv_path.is_file() else store.get_csv_path(manifest)
        return _Target(manifest.file, manifest=manifest, csv_path=csv_path)
    [trial] = context.store.find_trials(name)
    if trial.data_hash != context.scorer.data_hash:
        raise UserError(f"{trial.id} was scored on other data or folds, so it cannot be compared.")
    return _Target(trial.id, trial)


def _load_out_of_fold(context: Context, target: _Target) -> Predictions:
    if target.trial:
        return context.scorer.get_predictions(target.trial)
    if target.manifest:
        ensemble = restore_ensemble(context, target.manifest).ensemble
        if predictions := blend_out_of_fold(ensemble, context.scorer):
            return predictions
    raise UserError(
        f"{target.name} has only test rows, and a trial only validation rows. Submit the trial "
        "first, with `kdigits submit --ensemble ID`, and compare that."
    )

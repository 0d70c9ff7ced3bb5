"""Reads the workspace's trials.

They are Optuna studies in SQLite, written by writer.py. Reading is one SQL query, since importing
Optuna would double the time of `leaderboard`.
"""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import Any

from kaggle_digits.arrays import Floats, Indices, Texts, compute_hash
from kaggle_digits.config.workspace import Workspace
from kaggle_digits.errors import RunError, UserError, match_case, suggest_name
from kaggle_digits.html_repr import HtmlRepr
from kaggle_digits.models.user_modules import hash_module_text, hash_user_module
from kaggle_digits.storage import (
    FORMAT,
    CorruptFileError,
    compute_checksum,
    invert_names,
    is_alive,
    load_arrays,
    rename_keys,
    require_known_format,
    save_arrays,
    write_bytes,
)
from kaggle_digits.trials.trial import EpochScore, FoldScore, Trial

ATTRIBUTE = "kdigits"
# The stored key of each field of `Trial` whose name differs.
RECORD_KEYS = {
    "data_hash": "data",
    "config_table": "config",
    "augmentation_name": "augment",
    "sampled_params": "point",
    "code_hash": "code",
}
LOCK_TIMEOUT = 30  # seconds
QUERY = f"""
    SELECT value_json, state FROM trials JOIN trial_user_attributes USING (trial_id)
    WHERE key = '{ATTRIBUTE}' ORDER BY trial_id
"""


@dataclass(frozen=True, repr=False)
class Predictions(HtmlRepr):
    """A trial's out-of-fold predictions."""

    probabilities: Floats  # (rows, classes)
    labels: Indices  # the true class of each row
    rows: Indices  # each row's index in the training file
    classes: Texts
    metadata: dict[str, Any]  # reported by the model, such as its layers

    def __repr__(self) -> str:
        return f"<Predictions of {len(self.rows):,} rows in {len(self.classes):,} classes>"


@dataclass(frozen=True)
class TrialStore:
    workspace: Workspace
    _verified: set[tuple[str, str]] = field(default_factory=set)  # ids and checksums, once checked

    @property
    def database(self) -> Path:
        return self.workspace.state_directory / "trials.db"

    def list_trials(self) -> list[Trial]:
        """List all trials, oldest first, each with all the folds that its configuration has."""
        return _merge_duplicate_results(self._load_trials())

    def _load_trials(self) -> list[Trial]:
        """Load all trials, oldest first, except interrupted and timed-out ones.

        A trial that was retried or scored on more folds has several records. The last one is used,
        unless it is incomplete and an earlier one is complete.
        """
        if not self.database.exists():
            return []
        trials: dict[str, Trial] = {}
        try:
            with closing(sqlite3.connect(self.database, timeout=LOCK_TIMEOUT)) as connection:
                rows = connection.execute(QUERY).fetchall()
        except sqlite3.Error as error:
            raise self.build_read_error(error) from error
        for text, state in rows:
            trial = self.decode_record(json.loads(text))
            interrupted = trial.state == "running" and not (
                state == "RUNNING" and is_alive(trial.pid)
            )
            has_complete_record = trial.id in trials and trials[trial.id].state == "complete"
            if not (interrupted or trial.state == "timed_out") and (
                trial.state == "complete" or not has_complete_record
            ):
                trials[trial.id] = trial
        markers = {path.name for path in (self.workspace.state_directory / "forgotten").glob("*")}
        for trial in trials.values() if markers else ():
            if trial.state == "complete" and _get_file_name(trial) in markers:
                trials[trial.id] = replace(
                    trial, state="forgotten", reason="forget --undo restores it"
                )
        return list(map(self._verify_predictions, trials.values()))

    def forget_trials(self, names: Iterable[str], undo: bool) -> list[Trial]:
        """Forget or restore the named trials and experiments. Return the trials that changed."""
        trials, ids = self._load_trials(), set()
        for name in names:
            experiment = resolve_experiment_name(name, {trial.experiment for trial in trials})
            named = [
                trial for trial in trials if trial.experiment == experiment
            ] or self.find_trials(name)
            ids |= {trial.id for trial in named}
        changed = [
            t for t in trials if t.id in ids and t.state == ("forgotten" if undo else "complete")
        ]
        for trial in changed:
            marker = self.workspace.state_directory / "forgotten" / _get_file_name(trial)
            marker.unlink() if undo else write_bytes(marker, b"")
        return changed

    def build_read_error(self, cause: object) -> RunError:
        if is_lock_error(cause):
            return RunError(
                f"{self.database} is locked by another program. Close that, or wait for it, and "
                "run the command again."
            )
        return RunError(
            f"Cannot read {self.database}: {cause}. It was left as it is. Restore it from a copy, "
            "or move it away to start with no trials."
        )

    def find_trials(self, *ids: str) -> list[Trial]:
        trials = {trial.id: trial for trial in self.list_trials()}
        ids = tuple(match_case(trial_id, trials) for trial_id in ids)
        for unknown in (trial_id for trial_id in ids if trial_id not in trials):
            hint = (
                suggest_name(unknown, list(trials)[-12:]) if trials else "Run `kdigits tune` first."
            )
            raise UserError(f'There is no trial "{unknown}". {hint}')
        return [trials[trial_id] for trial_id in ids]

    def decode_record(self, record: dict[str, Any]) -> Trial:
        fields = rename_keys(record, invert_names(RECORD_KEYS))
        require_known_format(fields.pop("format"), self.database)
        fields["scores"] = [FoldScore(*score) for score in record["scores"]]
        fields["curve"] = [EpochScore(*epoch) for epoch in record["curve"]]
        if record["format"] < 3:
            fields["config_table"] = _add_module_hash(record["config"], record.get("code", ""))
        return Trial(**fields)

    def encode_record(self, trial: Trial) -> dict[str, Any]:
        record: dict[str, Any] = {name: getattr(trial, name) for name in Trial.__match_args__}
        return {"format": FORMAT} | rename_keys(record, RECORD_KEYS)

    def load_predictions(self, trial: Trial, folds: int | None = None) -> Predictions:
        if not trial.is_scored:
            raise UserError(f"{trial.id} is {trial.state}, so it has no predictions.")
        stored = load_arrays(self._get_predictions_path(trial))
        stored |= {
            name: stored[name][: trial.count_rows(folds)]
            for name in ("probabilities", "labels", "rows")
        }
        return Predictions(metadata=json.loads(stored.pop("facts")), **stored)

    def save_predictions(self, trial: Trial, predictions: Predictions) -> Trial:
        """Return `trial` with the file's name and checksum."""
        # Ids restart in a new database, and must not collide with the old one's files.
        identity = compute_hash(
            trial.id, trial.data_hash, json.dumps(trial.config_table, sort_keys=True)
        )
        path = self._get_predictions_path(trial := replace(trial, file=f"{trial.id}.{identity}"))
        arrays = rename_keys(vars(predictions), {"metadata": "facts"})
        save_arrays(path, **arrays | {"facts": json.dumps(predictions.metadata)})
        return replace(trial, checksum=compute_checksum(path))

    def _verify_predictions(self, trial: Trial) -> Trial:
        if trial.state != "complete" or (trial.id, trial.checksum) in self._verified:
            return trial
        path = self._get_predictions_path(trial)
        try:
            if not (path.is_file() and compute_checksum(path) == trial.checksum):
                load_arrays(path)  # slower, but it needs no checksum
        except CorruptFileError as error:
            return replace(
                trial, state="damaged", reason=f"{error} `kdigits tune` trains it again."
            )
        self._verified.add((trial.id, trial.checksum))
        return trial

    def _get_predictions_path(self, trial: Trial) -> Path:
        return self.workspace.state_directory / "predictions" / f"{_get_file_name(trial)}.npz"


def is_lock_error(error: object) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_LOCKED"))


def _add_module_hash(config: dict[str, Any], code: str) -> dict[str, Any]:
    """Format 2 kept the hash of a user's module after the 16 digits of kdigits' own."""
    package = config.get("build", "").partition(":")[0].partition(".")[0]
    if code[16:] and "source" not in config and (current := hash_user_module(package)):
        is_unchanged = hash_module_text(package) == code[16:]
        return config | {"modules": {package: current if is_unchanged else code[16:]}}
    return config


def _merge_duplicate_results(trials: list[Trial]) -> list[Trial]:
    """Give each complete trial the results of the one with its configuration and most folds."""
    complete = [trial for trial in trials if trial.state == "complete"]
    if len({trial.fold_count for trial in complete}) < 2:
        return trials
    duplicates = defaultdict(list)
    for trial in complete:
        duplicates[trial.data_hash, trial.code_hash, trial.key].append(trial)
    shared: dict[str, Trial] = {}
    for group in duplicates.values():
        best = max(group, key=lambda trial: trial.fold_count)
        for trial in (trial for trial in group if trial.fold_count < best.fold_count):
            shared[trial.id] = replace(
                trial,
                scores=best.scores,
                file=_get_file_name(best),
                checksum=best.checksum,
                seconds=best.seconds,
                predict_seconds=best.predict_seconds,
            )
    return [shared.get(trial.id, trial) for trial in trials]


def resolve_experiment_name(name: str, known: Iterable[str]) -> str:
    return match_case(PurePath(name).stem if name.endswith(".toml") else name, known)


def _get_file_name(trial: Trial) -> str:
    """The digest keeps CNN-1 and cnn-1 apart on a file system that ignores case."""
    return trial.file or f"{trial.id}.{compute_hash(trial.id)[:4]}"

"""Writes trials: one Optuna study for each revision of an experiment, all in one SQLite file."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import optuna
from optuna.exceptions import DuplicatedStudyError, StorageInternalError
from optuna.study import StudyDirection
from optuna.trial import TrialState
from sqlalchemy.exc import DatabaseError

from kaggle_digits.arrays import compute_hash
from kaggle_digits.config.experiment import Experiment
from kaggle_digits.config.space import Params
from kaggle_digits.errors import UserError
from kaggle_digits.storage import build_write_error, lock_file
from kaggle_digits.trials.revisions import Revision, select_revision
from kaggle_digits.trials.store import ATTRIBUTE, TrialStore, is_lock_error
from kaggle_digits.trials.studies import import_optuna, to_distributions
from kaggle_digits.trials.trial import Trial

STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


class StudyWriter:
    """The only writer of one experiment's trials while it is open."""

    def __init__(self, store: TrialStore, experiment: Experiment, data_hash: str):
        self.store, self.experiment, self.data_hash = store, experiment, data_hash
        state = store.workspace.state_directory
        file = store.workspace.get_relative_name(experiment.path)
        self.revision_note = ""  # for the user
        self._running: dict[str, int] = {}  # Optuna's id of each running trial
        busy_message = f"{file} is being tuned by another running command. Wait for it, or stop it."
        with ExitStack() as stack:
            stack.enter_context(
                lock_file(state / "locks" / compute_hash(file), UserError(busy_message))
            )
            with lock_file(state / "locks" / "studies"), self._translate_errors():
                store.list_trials()  # so that Optuna never touches a corrupt file
                self._storage = _open_storage(store.database)
                stack.callback(self._storage.engine.dispose)
                revision, self._study = self._open_study(file)
            self._resources = stack.pop_all()
        self.name, self.revision = revision.name, revision.number
        # Interrupted trials are now finalised, so all remaining ones have finished.
        earlier = [trial for trial in store.list_trials() if trial.experiment == self.name]
        self._last_number = max((trial.number for trial in earlier), default=0)
        self.trials = {trial.id: trial for trial in earlier if trial.revision == self.revision}

    def begin_trial(self, params: Params, retried: Trial | None = None) -> Trial:
        """Record a new trial, or a new attempt of `retried`, with its id and configuration."""
        self._last_number += not retried
        trial = Trial(
            experiment=self.name,
            number=retried.number if retried else self._last_number,
            revision=self.revision,
            data_hash=self.data_hash,
            config_table=retried.config_table
            if retried
            else self.experiment.build_config(params).to_table(),
            augmentation_name=params.get("augment", self.experiment.default_augmentation),
            sampled_params=params,
            started=datetime.now(UTC).isoformat(timespec="seconds"),
            pid=os.getpid(),
        )
        template = optuna.create_trial(
            state=TrialState.RUNNING,
            params=self.experiment.space.encode_params(params),
            distributions=to_distributions(self.experiment.space),
            user_attrs={ATTRIBUTE: self.store.encode_record(trial)},
        )
        with self._translate_errors():
            self._running[trial.id] = self._storage.create_new_trial(self._study, template)
        self.trials[trial.id] = trial
        return trial

    def finish_trial(self, trial: Trial) -> None:
        with self._translate_errors():
            # The record is authoritative and is written first: after a kill,
            # `_finalize_interrupted` follows it.
            row = self._running[trial.id]
            self._storage.set_trial_user_attr(row, ATTRIBUTE, self.store.encode_record(trial))
            self._set_optuna_state(row, trial)
        self.trials[trial.id] = trial
        del self._running[trial.id]

    def close(self) -> None:
        with self._resources, self._translate_errors():
            self._finalize_interrupted(self._study)

    def _open_study(self, file: str) -> tuple[Revision, int]:
        studies = {
            Revision(**study.user_attrs[ATTRIBUTE]): study._study_id
            for study in self._storage.get_all_studies()
            if ATTRIBUTE in study.user_attrs
        }
        for revision, study in studies.items():
            if revision.file == file:
                self._finalize_interrupted(study)
        key = self.experiment.compute_revision_key()
        revision, self.revision_note = select_revision(list(studies), file, key, self.data_hash)
        if revision not in studies:
            # An earlier process was killed between these calls.
            with suppress(DuplicatedStudyError):
                self._storage.create_new_study([StudyDirection.MINIMIZE], revision.title)
            studies[revision] = self._storage.get_study_id_from_name(revision.title)
            self._storage.set_study_user_attr(studies[revision], ATTRIBUTE, revision._asdict())
        return revision, studies[revision]

    def _finalize_interrupted(self, study: int) -> None:
        for interrupted in self._storage.get_all_trials(study, states=[TrialState.RUNNING]):
            self._set_optuna_state(
                interrupted._trial_id, self.store.decode_record(interrupted.user_attrs[ATTRIBUTE])
            )

    def _set_optuna_state(self, row: int, trial: Trial) -> None:
        """Set Optuna's state from the record. An interrupted trial becomes FAIL."""
        values = [trial.get_loss()] if trial.state == "complete" else None
        self._storage.set_trial_state_values(row, STATES.get(trial.state, TrialState.FAIL), values)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            with import_optuna():
                yield
        except (OSError, DatabaseError, StorageInternalError) as error:
            cause = getattr(error, "orig", None) or error.__cause__ or error
            cause = getattr(cause, "orig", cause)
            # The subclasses of DatabaseError are for other causes than corruption.
            if type(cause) is sqlite3.DatabaseError or is_lock_error(cause):
                raise self.store.build_read_error(cause) from error
            raise build_write_error(self.store.database, cause) from error


def _open_storage(path: Path) -> optuna.storages.RDBStorage:
    def connect_storage(file: Path) -> optuna.storages.RDBStorage:
        # The path stays out of the URL, which each version of SQLAlchemy unquotes in its own way.
        creator = partial(sqlite3.connect, file, timeout=60, check_same_thread=False)
        return optuna.storages.RDBStorage("sqlite:///trials.db", engine_kwargs={"creator": creator})

    if not path.exists():  # created atomically, so no reader sees a partial schema
        temporary_path = path.with_suffix(".part")
        temporary_path.unlink(missing_ok=True)
        connect_storage(temporary_path).engine.dispose()
        temporary_path.replace(path)
    return connect_storage(path)

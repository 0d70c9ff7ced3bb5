"""Finished refits, each a directory with its fitted model, test probabilities and plan."""

import json
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from kaggle_digits.arrays import Floats, compute_hash
from kaggle_digits.errors import UserError
from kaggle_digits.execution.context import Context
from kaggle_digits.execution.job import Completed
from kaggle_digits.refit.plan import Refit, RefitPlan, get_default_plan, list_plans
from kaggle_digits.storage import (
    CorruptFileError,
    compute_checksum,
    load_arrays,
    lock_file,
    remove_directory,
    report_write_errors,
    save_arrays,
)
from kaggle_digits.threads import count_cores
from kaggle_digits.trials.trial import Trial

RESULT_FILE, MODEL_DIRECTORY = "test.npz", "model"
MAX_CACHED_REFITS, MAX_CACHED_BYTES = 40, 2 * 10**9
IN_USE_SECONDS = 600  # since its last lookup, within which another command may still read a refit


class ThreadCounts(NamedTuple):
    """The thread count sets the order of floating-point sums, and so changes the trained model."""

    fold: int  # that trained the model which a warm start began from
    refit: int


class RefitCache:
    def __init__(
        self,
        context: Context,
        needs_models: bool = False,
        thread_counts: Mapping[str, tuple[int, int]] | None = None,
        test_hash: str | None = None,
    ) -> None:
        """If it `needs_models`, a refit whose fitted model is corrupt is not ready.

        `thread_counts`, by refit name, are those of a manifest that is being replayed. `test_hash`
        looks up the refits that were made for an earlier test set.
        """
        self.directory = context.store.workspace.cache_directory / "refits"
        self.test_hash = test_hash or context.dataset.test_hash
        self._context, self._needs_models = context, needs_models
        self._fold_count = context.dataset.training.fold_count
        self._thread_counts = thread_counts or {}

    def is_ready(self, refit: Refit) -> bool:
        """A lookup counts as a use, which delays eviction."""
        if not self._is_intact(path := self._get_path(refit)):
            return False
        with suppress(OSError):
            os.utime(path)
        return True

    def select_plan(self, trial: Trial) -> RefitPlan:
        """Return the longest cached plan that `run` extended beyond the default, or the default."""
        default = get_default_plan(trial.config)
        longer = (plan for plan in list_plans(trial.config) if plan.epochs > default.epochs)
        return next((plan for plan in longer if self.is_ready(Refit(trial, plan))), default)

    def load_probabilities(self, refit: Refit) -> Floats:
        return load_arrays(self._get_path(refit) / RESULT_FILE)["probabilities"]

    def load_thread_counts(self, refit: Refit) -> ThreadCounts:
        return _load_thread_counts(self._get_path(refit))

    def get_required_thread_counts(self, refit: Refit) -> ThreadCounts | None:
        """Return those of the replayed manifest, if this machine has the cores for them."""
        counts = self._thread_counts.get(refit.name)
        return ThreadCounts(*counts) if counts and max(counts) <= count_cores() else None

    def get_model_directory(self, refit: Refit) -> Path:
        if error := load_arrays((path := self._get_path(refit)) / RESULT_FILE)["save_error"]:
            raise UserError(f"{refit.trial.id} can be submitted, but not stored: {error}")
        return path / MODEL_DIRECTORY

    def add_refit(
        self, refit: Refit, staging_directory: Path, result: Completed, thread_counts: ThreadCounts
    ) -> None:
        """Move `staging_directory`, which holds the model, into the cache.

        An intact entry that another command added meanwhile stays, as that may be reading it.
        """
        checksum = compute_checksum(staging_directory / MODEL_DIRECTORY)
        save_arrays(
            staging_directory / RESULT_FILE,
            probabilities=result.probabilities,
            checksum="" if result.is_save_retryable else checksum,  # so that `export` refits it
            save_error=result.save_error,
            thread_counts=thread_counts,
            plan=json.dumps(asdict(refit.plan)),
        )
        lock = lock_file(self._context.store.workspace.state_directory / "locks" / "refits")
        with lock, report_write_errors(self.directory):
            if not self._is_intact(path := self._get_path(refit)):
                remove_directory(path)
                staging_directory.rename(path)

    def evict_refits(self) -> None:
        """Remove the least recently used refits beyond the cache's limits."""
        total_bytes = 0
        with suppress(OSError):  # another command may be evicting too
            entries = [(path.stat().st_mtime, path) for path in self.directory.glob("[!.]*")]
            for index, (last_used, path) in enumerate(sorted(entries, reverse=True)):
                total_bytes += sum(file.stat().st_size for file in path.rglob("*"))
                over_limit = index >= MAX_CACHED_REFITS or total_bytes > MAX_CACHED_BYTES
                if over_limit and time.time() - last_used > IN_USE_SECONDS:
                    remove_directory(path)

    def _is_intact(self, path: Path) -> bool:
        with suppress(CorruptFileError, FileNotFoundError):
            checksum = load_arrays(path / RESULT_FILE)["checksum"]
            return not self._needs_models or compute_checksum(path / MODEL_DIRECTORY) == checksum
        return False

    def _get_path(self, refit: Refit) -> Path:
        """A replay gets an entry of its own if the cached refit had other thread counts."""
        job, data_hash = refit.build_job(self._fold_count), self._context.dataset.training.data_hash
        pseudo_labels = "" if refit.pseudo_labels is None else refit.pseudo_labels
        training = job.config.key, job.config.code_hash, repr(job.warm_start), pseudo_labels
        path = self.directory / compute_hash(data_hash, self.test_hash, *training)
        if required := self.get_required_thread_counts(refit):
            replay_path = path.with_name(f"{path.name}-{required.fold}-{required.refit}")
            with suppress(CorruptFileError):
                return path if _load_thread_counts(path) == required else replay_path
            return replay_path if replay_path.exists() else path
        return path


def _load_thread_counts(path: Path) -> ThreadCounts:
    return ThreadCounts(*load_arrays(path / RESULT_FILE)["thread_counts"].tolist())

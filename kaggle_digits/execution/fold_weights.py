"""Caches the fold weights of the best trials, from which refits warm start."""

from contextlib import suppress
from itertools import groupby, islice
from operator import attrgetter
from pathlib import Path

import numpy as np

from kaggle_digits.arrays import Weights, compute_hash
from kaggle_digits.config.trial_config import TrialConfig
from kaggle_digits.errors import RunError
from kaggle_digits.execution.context import Context
from kaggle_digits.storage import CorruptFileError, load_arrays, save_arrays

MAX_TRIALS_PER_EXPERIMENT = 6  # other trials retrain their fold before a warm start


class FoldWeightCache:
    def __init__(self, context: Context) -> None:
        self._store = context.store
        self._directory = context.store.workspace.cache_directory / "weights"
        self._data_hash = context.dataset.training.data_hash

    def has_weights(self, config: TrialConfig, fold: int) -> bool:
        return self._get_path(config, fold).exists()

    def load_weights(self, config: TrialConfig, fold: int) -> tuple[Weights | None, int]:
        """Return the weights and the thread count that trained them, or None and 0."""
        with suppress(CorruptFileError):
            stored = load_arrays(self._get_path(config, fold))
            thread_count = stored.pop("thread_count")
            return [np.asarray(array) for array in stored.values()], thread_count
        return None, 0

    def save_weights(
        self, config: TrialConfig, fold: int, weights: Weights, thread_count: int
    ) -> None:
        arrays = {str(index): array for index, array in enumerate(weights)}
        with suppress(RunError):  # a full disk must not cost the trial
            save_arrays(self._get_path(config, fold), thread_count=thread_count, **arrays)

    def evict_weights(self) -> None:
        """Keep those of each experiment's lowest losses, and of any command's running trials."""
        trials = [
            t
            for t in self._store.list_trials()
            if t.data_hash == self._data_hash and not t.unusable_reason
        ]
        complete = (trial for trial in trials if trial.state == "complete")
        ordered = sorted(complete, key=lambda trial: (trial.experiment, trial.get_loss(1)))
        experiments = groupby(ordered, attrgetter("experiment"))
        best = [
            trial
            for _, experiment_trials in experiments
            for trial in islice(experiment_trials, MAX_TRIALS_PER_EXPERIMENT)
        ]
        running = [trial for trial in trials if trial.state == "running"]
        kept = {self._get_name(trial.config) for trial in best + running}
        for path in self._directory.glob("*.npz"):
            if path.name.partition("-")[0] not in kept:
                with suppress(OSError):
                    path.unlink()

    def _get_name(self, config: TrialConfig) -> str:
        return compute_hash(self._data_hash, config.key, config.code_hash)

    def _get_path(self, config: TrialConfig, fold: int) -> Path:
        return self._directory / f"{self._get_name(config)}-{fold}.npz"

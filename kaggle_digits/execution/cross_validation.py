"""Scores trials fold by fold. A configuration is trained once on a fold, for any experiment."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kaggle_digits.evaluation.scorer import score_fold
from kaggle_digits.execution.costs import CostModel, DataSizes
from kaggle_digits.execution.fold_weights import FoldWeightCache
from kaggle_digits.execution.job import Job, Pruned, TimedOut, TrainingRecord
from kaggle_digits.execution.pruning import PruneThresholds
from kaggle_digits.execution.scheduler import Scheduler
from kaggle_digits.execution.worker import TaskFailedError
from kaggle_digits.progress import Progress
from kaggle_digits.trials.store import Predictions
from kaggle_digits.trials.trial import Trial


@dataclass(frozen=True)
class TrialResult:
    trial: Trial  # whose state is complete, pruned, failed or timed_out
    predictions: Predictions | None = None  # if it is complete
    timed_out: TimedOut | None = None  # if its first fold was aborted


class CrossValidator:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._context = scheduler, scheduler.context
        ranked = sorted(self._context.load_ranking().ranked, key=lambda trial: trial.fold_count)
        # For each configuration, the trial with the most folds that the current code has scored.
        self._scored_trials = {
            trial.key: trial
            for trial in ranked
            if not trial.unusable_reason and trial.code_hash == trial.config.code_hash
        }
        self._running_keys: set[str] = set()
        self._weights = FoldWeightCache(self._context)

    def start_trial(
        self,
        trial: Trial,
        fold_count: int,
        thresholds: PruneThresholds,
        on_result: Callable[[TrialResult], None],
        earlier_record: Trial | None = None,
    ) -> None:
        """Score the first `fold_count` folds. `earlier_record` is the same trial with fewer."""
        self._context.listener.working(trial.id, Progress())
        while trial.key in self._running_keys:  # another experiment's, whose folds will serve
            self._scheduler.wait_for_any()
        self._running_keys.add(trial.key)
        candidates = earlier_record or trial, self._scored_trials.get(trial.key, trial)
        scored = max(candidates, key=lambda candidate: candidate.fold_count)
        self._scheduler.start_work(
            trial.config.model.uses_gpu,
            partial(self._score_folds, trial, scored, fold_count, thresholds),
            partial(self._store_result, on_result),
        )

    def _store_result(self, on_result: Callable[[TrialResult], None], result: TrialResult) -> None:
        trial = result.trial
        self._running_keys.remove(trial.key)
        if result.predictions:
            trial = self._context.store.save_predictions(trial, result.predictions)
            scored = self._scored_trials.get(trial.key, trial)
            if trial.code_hash and trial.fold_count >= scored.fold_count:
                self._scored_trials[trial.key] = trial
        on_result(replace(result, trial=trial))
        if trial.config.model.warm_start_epochs:
            self._weights.evict_weights()
        self._context.listener.finished(trial.id, None if result.timed_out else trial)

    def _score_folds(
        self, trial: Trial, scored: Trial, fold_count: int, thresholds: PruneThresholds
    ) -> TrialResult:
        """Reuse the folds that `scored` has, and train the rest."""
        training, probabilities, metadata = self._context.dataset.training, [], {}
        trial = replace(trial, code_hash=trial.config.code_hash)
        if scored.fold_count:
            stored = self._context.store.load_predictions(scored, fold_count)
            probabilities, metadata = [stored.probabilities], stored.metadata
            trial = _copy_results(trial, scored, fold_count)
        for fold in range(trial.fold_count, fold_count):
            if fold and not self._has_time_for_another_fold(trial):
                break
            job = Job(trial.config, fold, prune_thresholds={} if fold else thresholds.epochs)
            report = partial(self._report_progress, trial.id, fold, fold_count)
            start_time = time.monotonic()
            try:
                result = self._scheduler.run_job(job, report)
            except TaskFailedError as error:
                seconds = trial.seconds + time.monotonic() - start_time
                return TrialResult(
                    replace(trial, state="failed", reason=str(error), seconds=seconds)
                )
            if isinstance(result, TimedOut):
                if fold:
                    break  # the earlier folds make a complete trial
                return TrialResult(replace(trial, state="timed_out"), timed_out=result)
            trial = _add_record(trial, result.record)
            if isinstance(result, Pruned):
                return _prune_trial(trial, f"epoch {trial.curve[-1].number}")
            if result.weights:
                thread_count = result.record.thread_count
                self._weights.save_weights(trial.config, fold, result.weights, thread_count)
            probabilities.append(result.probabilities)
            metadata = metadata or result.record.metadata
            score = score_fold(result.probabilities, training.labels[training.folds == fold])
            trial = replace(trial, scores=[*trial.scores, score])
            if trial.get_loss() > thresholds.folds.get(fold + 1, math.inf):
                return _prune_trial(trial, f"fold {fold + 1}")
        rows = training.get_validation_rows(trial.fold_count)
        predictions = Predictions(
            np.concatenate(probabilities), training.labels[rows], rows, training.classes, metadata
        )
        return TrialResult(replace(trial, state="complete"), predictions)

    def _has_time_for_another_fold(self, trial: Trial) -> bool:
        """In `run`, fewer folds are better than a trial that has no time for its refit."""
        if not self._scheduler.aborts_on_overrun:
            return True
        cost = replace(CostModel.from_trial(trial).with_warm_worker(), fold_count=1)
        sizes = DataSizes.from_dataset(self._context.dataset)
        return self._scheduler.time_left.has_time_for(
            cost.estimate_trial_and_refit(trial.config, sizes)
        )

    def _report_progress(
        self, trial_id: str, fold: int, fold_count: int, progress: Progress
    ) -> None:
        self._context.listener.working(trial_id, progress._replace(fold=fold, folds=fold_count))


def _copy_results(trial: Trial, scored: Trial, fold_count: int) -> Trial:
    fraction = min(fold_count / scored.fold_count, 1)
    return replace(
        trial,
        scores=scored.scores[:fold_count],
        seconds=scored.seconds * fraction,
        predict_seconds=scored.predict_seconds * fraction,
        curve=scored.curve,
        versions=scored.versions,
        device=scored.device,
        code_hash=trial.code_hash if scored.code_hash == trial.code_hash else "",
    )


def _add_record(trial: Trial, record: TrainingRecord) -> Trial:
    return replace(
        trial,
        seconds=trial.seconds + record.seconds,
        predict_seconds=trial.predict_seconds + record.predict_seconds,
        curve=trial.curve or record.curve,
        versions=record.versions,
        device=record.metadata.get("device", ""),
    )


def _prune_trial(trial: Trial, stage: str) -> TrialResult:
    reason = f"its loss was above the median after {stage}"
    return TrialResult(replace(trial, state="pruned", reason=reason))

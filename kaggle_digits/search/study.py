"""One experiment's search: suggests parameters, and starts and records trials."""

import math
from collections.abc import Callable
from functools import partial
from itertools import chain

from kaggle_digits.config.experiment import Experiment
from kaggle_digits.config.space import Params
from kaggle_digits.evaluation.ranking import Ranking
from kaggle_digits.execution.context import Context
from kaggle_digits.execution.cross_validation import CrossValidator, TrialResult
from kaggle_digits.execution.job import TimedOut
from kaggle_digits.execution.pruning import PruneThresholds
from kaggle_digits.execution.scheduler import Scheduler
from kaggle_digits.search.request import Observation
from kaggle_digits.search.searchers import create_searcher
from kaggle_digits.trials.trial import Trial
from kaggle_digits.trials.writer import StudyWriter

MAX_CONSECUTIVE_FAILURES = 5


class Study:
    def __init__(self, context: Context, experiment: Experiment, folds: int | None = None) -> None:
        self.context, self.experiment, self.fold_count = context, experiment, experiment.tune.folds
        if folds and experiment.model_class.is_trainable:
            self.fold_count = folds
        self._writer = StudyWriter(context.store, experiment, context.dataset.training.data_hash)
        if self._writer.revision_note:
            context.listener.note(self._writer.revision_note)
        self.searcher = create_searcher(experiment)
        self.name = self._writer.name
        earlier = self._writer.trials.values()
        self._trials = {t.key: t for t in earlier if t.state not in ("failed", "damaged")}
        # A failure may be transient, so each command retries failed trials once.
        self._retryable_trials = {
            t.key: t for t in earlier if t.key not in self._trials and not t.unusable_reason
        }
        self._consecutive_failures = 0

    def close(self) -> None:
        self._writer.close()

    @property
    def trials(self) -> list[Trial]:
        """The trials of this revision, including running ones."""
        return list(self._trials.values())

    @property
    def searched_trials(self) -> list[Trial]:
        """The trials without values that `run` chose outside the search space, such as epochs."""
        return [trial for trial in self.trials if not self.get_extra_params(trial)]

    @property
    def complete_trials(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.state == "complete"]

    @property
    def searched_params(self) -> list[str]:
        return [*self.experiment.space, *self.searcher.controlled_params]

    @property
    def exceeds_failure_limit(self) -> bool:
        return self._consecutive_failures >= MAX_CONSECUTIVE_FAILURES

    def get_extra_params(self, trial: Trial) -> Params:
        """Return the values that `run` chose outside the search space."""
        params = trial.sampled_params
        return {name: params[name] for name in params if name not in self.searched_params}

    def find_trial(self, params: Params) -> Trial | None:
        return self._trials.get(self.experiment.build_config(params).key)

    def list_trials_missing_folds(self) -> list[Trial]:
        """List the complete trials with fewer than `fold_count` folds, best first."""
        incomplete = [
            t
            for t in self.searched_trials
            if t.fold_count < self.fold_count and not t.unusable_reason
        ]
        return Ranking(incomplete, self.context.scorer).ranked

    def suggest_params(
        self, scheduler: Scheduler, fixed_params: Params | None = None
    ) -> Params | None:
        """Return untried parameters that include `fixed_params`, or None if there are none.

        Raises TrialPending if the suggestion depends on a running trial.
        """
        fixed_params = fixed_params or {}
        extra_params = {
            name: value for name, value in fixed_params.items() if name not in self.experiment.space
        }
        # A trial with other values outside the space would mislead a searcher.
        comparable = [
            trial for trial in self.trials if self.get_extra_params(trial) == extra_params
        ]
        folds = min(
            (trial.fold_count for trial in comparable if trial.state == "complete"), default=0
        )
        history = [
            Observation(trial.sampled_params, self._get_loss(trial, folds)) for trial in comparable
        ]
        param_sets = chain(
            (
                t.sampled_params
                for t in self._retryable_trials.values()
                if self.get_extra_params(t) == extra_params
            ),
            (
                params | fixed_params
                for params in self.searcher.iter_candidates(history, scheduler.run_in_subprocess)
            ),
        )
        return next((params for params in param_sets if not self.find_trial(params)), None)

    def start_trial(
        self,
        validator: CrossValidator,
        params: Params,
        on_timeout: Callable[[TimedOut], None] | None = None,
    ) -> None:
        retried = self._retryable_trials.pop(self.experiment.build_config(params).key, None)
        trial = self._writer.begin_trial(params, retried)
        self._trials[trial.key] = trial
        prune = self.experiment.tune.prune
        thresholds = (
            PruneThresholds.from_trials(self.searched_trials, trial.config.epochs)
            if prune
            else PruneThresholds()
        )
        validator.start_trial(
            trial,
            self.fold_count,
            thresholds,
            partial(self._record_result, bool(retried), on_timeout),
        )

    def add_folds(self, validator: CrossValidator, trial: Trial) -> None:
        resumed = self._writer.begin_trial(trial.sampled_params, retried=trial)
        validator.start_trial(
            resumed,
            self.fold_count,
            PruneThresholds(),
            partial(self._record_result, True, None),
            trial,
        )

    def _record_result(
        self, retried: bool, on_timeout: Callable[[TimedOut], None] | None, result: TrialResult
    ) -> None:
        self._writer.finish_trial(trial := result.trial)
        if result.timed_out:  # which says nothing about its hyperparameters
            del self._trials[trial.key]
            if on_timeout:
                on_timeout(result.timed_out)
            return
        if trial.state == "complete" or self._trials[trial.key].state != "complete":
            self._trials[trial.key] = trial
        if trial.state != "failed":
            self._consecutive_failures = 0
        elif not (retried and self.complete_trials):  # retries of old failures are consecutive
            self._consecutive_failures += 1

    def _get_loss(self, trial: Trial, folds: int) -> float | None:
        if trial.state == "complete":
            return float(self.context.scorer.get_score_and_loss(trial, folds)[1])
        return None if trial.state == "running" else math.inf

"""`tune`: runs trials until the budget or the search space is exhausted, or trials keep failing."""

import math
import socket
from contextlib import closing
from dataclasses import dataclass

from kaggle_digits.arrays import compute_hash
from kaggle_digits.config.experiment import DEFAULT_TRIALS, Experiment
from kaggle_digits.errors import UserError
from kaggle_digits.evaluation.ranking import Ranking
from kaggle_digits.evaluation.summary import SearchResult
from kaggle_digits.execution.context import Context
from kaggle_digits.execution.cross_validation import CrossValidator
from kaggle_digits.execution.pool import Pool, create_local_pool
from kaggle_digits.execution.scheduler import DeadlineExceeded, Scheduler
from kaggle_digits.search.request import TrialPending
from kaggle_digits.search.study import MAX_CONSECUTIVE_FAILURES, Study


@dataclass(frozen=True)
class SearchLimits:
    """Command-line overrides. None defers to the experiment file or the hardware."""

    trials: int | None = None
    minutes: float | None = None
    workers: int | None = None
    cluster: str | None = None
    folds: int | None = None


def run_search(
    context: Context, experiment: Experiment, limits: SearchLimits, start_time: float
) -> SearchResult:
    minutes = limits.minutes or experiment.tune.minutes
    trial_count = (
        limits.trials or experiment.tune.trials or (math.inf if minutes else DEFAULT_TRIALS)
    )
    deadline = start_time + 60 * (minutes or math.inf)
    with closing(Study(context, experiment, limits.folds)) as study:
        remaining = max(trial_count - len(study.searched_trials), 0)
        remaining = min(remaining, max(study.searcher.max_trials - len(study.searched_trials), 1))
        remaining += len(study.list_trials_missing_folds())
        with Scheduler(
            context, _create_pool(context, experiment, limits, remaining), deadline
        ) as scheduler:
            tasks = None if remaining == math.inf else int(remaining)
            ranking = Ranking(study.searched_trials, context.scorer)
            context.listener.stage(
                study.name, tasks, scheduler.time_left.seconds if minutes else None, ranking
            )
            try:
                stop_reason = _run_trials(study, scheduler, trial_count)
            except DeadlineExceeded:
                stop_reason = f"its time limit of {minutes:g} minutes was reached"
        trials = [trial for trial in study.searched_trials if trial.state != "running"]
        failure = _describe_failure(study, stop_reason)
        default_trial = study.find_trial(experiment.get_default_params())
        ranking = Ranking(trials, context.scorer)
        for note in ranking.describe_chance_level(ranking.ranked[:1]):
            context.listener.note(note)
        if not ranking.ranked and ranking.suggest_undo():
            context.listener.note(
                f"The trials of {study.name} are forgotten. {ranking.suggest_undo()}"
            )
        return SearchResult(
            experiment, study.name, trials, default_trial, stop_reason, failure, ranking
        )


def _run_trials(study: Study, scheduler: Scheduler, trial_count: float) -> str:
    """Run trials, and return the reason for stopping."""
    stop_reason = f"it reached trials = {trial_count}"
    validator = CrossValidator(scheduler)
    for trial in study.list_trials_missing_folds():
        scheduler.wait_for_slot([study.experiment.model_class.uses_gpu])
        study.add_folds(validator, trial)
    while len(study.searched_trials) < trial_count:
        scheduler.wait_for_slot([study.experiment.model_class.uses_gpu])
        if study.exceeds_failure_limit:
            return f"{MAX_CONSECUTIVE_FAILURES} trials in a row failed"
        try:
            params = study.suggest_params(scheduler)
        except TrialPending:
            scheduler.wait_for_all()
            continue
        if params is None:
            space = study.experiment.space
            stop_reason = "its search space is exhausted" if space else "it has no [search]"
            break
        study.start_trial(validator, params)
    scheduler.wait_for_all()
    return stop_reason


def _describe_failure(study: Study, stop_reason: str) -> str | None:
    if any(trial.is_scored for trial in study.trials) and not study.exceeds_failure_limit:
        return None
    summary = (
        f"{study.name} {'keeps failing' if study.complete_trials else 'has no complete trial'}"
    )
    if failed := [trial for trial in study.trials if trial.state == "failed"]:
        cause = failed[-1].reason.partition("\n")[0]
        return (
            f"{summary} ({stop_reason}). The last failure: {cause}\n`kdigits show "
            f"{failed[-1].id}` has more. The same command tries the failed trials again."
        )
    return f"{summary} ({stop_reason}). Raise the time limit."


def _create_pool(
    context: Context, experiment: Experiment, limits: SearchLimits, tasks: float
) -> Pool:
    if not limits.cluster:
        return create_local_pool(context, experiment.model_class.uses_gpu, tasks, limits.workers)
    try:
        from kaggle_digits.execution.cluster import ClusterPool
    except ImportError:
        raise UserError(
            '--cluster needs Dask. In the checkout, run: pip install ".[cluster]"'
        ) from None
    owner = compute_hash(
        socket.gethostname(), str(context.store.workspace.root), str(experiment.path.resolve())
    )
    return ClusterPool(limits.cluster, context.dataset, owner, limits.workers)

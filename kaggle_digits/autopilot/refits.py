"""Proposes refits, so that the best ensemble is ready at the deadline.

All seeds of a trial share one plan, and start in order. If the first seed of a warm start times
out, the plan becomes `fold_model`. After any other timeout or failure, no further seed starts.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from kaggle_digits.autopilot.state import RefitRecord, RunState
from kaggle_digits.autopilot.tasks import StartRefit
from kaggle_digits.execution.costs import estimate_similar_trial
from kaggle_digits.refit.plan import FOLD_MODEL_PLAN, Refit, RefitPlan, get_default_plan, list_plans
from kaggle_digits.trials.trial import Trial

MAX_SEEDS = 8
READY = ("cached", "completed")


def select_fallback_refit(state: RunState) -> StartRefit | None:
    """Propose the quickest refit, once, so that even a tiny budget has a submission."""
    trials = [trial for item in state.experiments for trial in item.complete_trials]
    if not trials or any(task.is_fallback for task in state.list_started(StartRefit)):
        return None
    if any(get_ready_plan(state, trial) for trial in trials):
        return None
    refits = [Refit(trial, get_default_plan(trial.config)) for trial in trials]
    refit = min(refits, key=lambda refit: _estimate_seconds(state, refit))
    model = refit.trial.config.model
    if model.has_epoch_cost or not state.has_slot(model) or _list_records(state, refit.trial):
        return None
    return StartRefit(refit, is_fallback=True)


def select_first_refit(state: RunState, of_networks: bool) -> StartRefit | None:
    """Propose the first seed of an ensemble member that is a network, or else that is not."""
    trials = [t for t in state.ranked_trials if t.config.model.has_epoch_cost == of_networks]
    return _select_member_refit(state, trials, max_seeds=1)


def select_any_refit(state: RunState) -> StartRefit | None:
    return _select_member_refit(state, state.ranked_trials, MAX_SEEDS)


def can_submit(state: RunState, trial: Trial) -> bool:
    """Whether the trial's first refit is ready, is running, or fits in the time left."""
    statuses = {r.status for r in _list_plan_records(state, trial) if not r.seed_index}
    return bool(statuses & {*READY, "running"} or _find_next_refit(state, trial, 1))


def get_ready_plan(state: RunState, trial: Trial) -> RefitPlan | None:
    """Return the trial's plan with as many seeds as are ready, or None if there is none."""
    ready = {r.seed_index for r in _list_plan_records(state, trial) if r.status in READY}
    seed_count = next(index for index in count() if index not in ready)
    return replace(_select_plan(state, trial), seeds=seed_count) if seed_count else None


def is_required_refit_running(state: RunState) -> bool:
    """Whether to wait past the deadline: for a network's first seed, or any if none is ready."""
    trials = state.ranked_trials
    if any(get_ready_plan(state, trial) for trial in trials):
        trials = [trial for trial in trials if trial.config.model.has_epoch_cost]
    records = (record for trial in trials for record in _list_records(state, trial))
    return any(record.status == "running" and not record.seed_index for record in records)


def _select_member_refit(
    state: RunState, trials: Sequence[Trial], max_seeds: int
) -> StartRefit | None:
    """Among the next refits of `trials`, propose the one that adds most to the best ensemble."""
    refits = [
        refit
        for trial in trials
        if state.has_slot(trial.config.model)
        and (refit := _find_next_refit(state, trial, max_seeds))
    ]
    if not refits:
        return None
    weights = state.fit_ensemble_weights([t for t in state.ranked_trials if can_submit(state, t)])

    def estimate_gain(refit: Refit) -> float:
        """First refits rank highest; others by the variance that seed n + 1 removes."""
        weight, seeds = weights[refit.trial.id], refit.seed_index
        return weight**2 / (seeds * (seeds + 1)) if seeds else 1 + weight

    refits = [refit for refit in refits if refit.trial.id in weights]
    return StartRefit(max(refits, key=estimate_gain)) if refits else None


def _find_next_refit(state: RunState, trial: Trial, max_seeds: int) -> Refit | None:
    """Return the trial's next seed, if it fits in the time left and none has stopped early."""
    plan, records = _select_plan(state, trial), _list_plan_records(state, trial)
    seed_index, max_seeds = len(records), max_seeds if trial.config.is_stochastic else 1
    if seed_index >= max_seeds or any(r.status in ("failed", "timed_out") for r in records):
        return None
    plans = [plan]
    if not seed_index and plan != FOLD_MODEL_PLAN:
        # If no other trial would fit in this slot, fine-tune for as long as the deadline allows.
        is_last = not state.time_left.has_time_for(estimate_similar_trial(trial, state.sizes))
        plans = list_plans(trial.config) if is_last else plans
    refits = (Refit(trial, plan, seed_index) for plan in plans)
    return next((refit for refit in refits if _has_time_for(state, refit)), None)


def _select_plan(state: RunState, trial: Trial) -> RefitPlan:
    """Return the plan that all seeds of the trial share, for one seed."""
    default, records = get_default_plan(trial.config), _list_records(state, trial)
    if started := [record for record in records if record.status != "cached"]:
        first_timed_out = any(r.status == "timed_out" and not r.seed_index for r in started)
        return (
            FOLD_MODEL_PLAN
            if first_timed_out and default.mode == "warm_start"
            else started[-1].plan
        )
    # An earlier run's shortened refit serves only if there is again no time for the default.
    min_epochs = default.epochs if _has_time_for(state, Refit(trial, default)) else 0
    cached = [record.plan for record in records if record.plan.epochs >= min_epochs]
    return max(cached, key=lambda plan: plan.epochs, default=default)


def _has_time_for(state: RunState, refit: Refit) -> bool:
    is_last_resort = refit.plan == FOLD_MODEL_PLAN and not refit.seed_index
    return state.time_left.has_time_for(_estimate_seconds(state, refit), is_last_resort)


def _estimate_seconds(state: RunState, refit: Refit) -> float:
    """The first seeds start from the trial's folds in turn, so a seed's index is its fold."""
    has_weights = (refit.trial.key, refit.seed_index) in state.fold_weights
    return refit.estimate_seconds(state.sizes, has_weights)


def _list_plan_records(state: RunState, trial: Trial) -> list[RefitRecord]:
    """List the seeds of the trial's current plan that are cached or have been started."""
    plan = _select_plan(state, trial)
    return [record for record in _list_records(state, trial) if record.plan == plan]


def _list_records(state: RunState, trial: Trial) -> Sequence[RefitRecord]:
    return state.refits.get(trial.key, ())

"""The priorities of `run`, as a pure function from a `RunState` to the next `Task`."""

import math
from collections.abc import Iterator

from kaggle_digits.autopilot import classical, networks, refits
from kaggle_digits.autopilot.state import ExperimentState, RunState
from kaggle_digits.autopilot.tasks import ProfileDataset, ResizePool, SuggestTrial, Task
from kaggle_digits.config.space import Params
from kaggle_digits.execution.costs import estimate_similar_trial
from kaggle_digits.models.base import TINY_IMAGE_SIDE
from kaggle_digits.models.candidates import DatasetProfile

# Fractions of the budget.
INITIAL_PHASE_FRACTION = (
    0.25  # after which only the first classical experiment may still precede a network
)
SEED_PRIORITY_FRACTION = 0.5  # after which further seeds precede the hyperparameter search

MIN_RESIZE_SECONDS = 120  # of budget, to repay importing TensorFlow again in new workers
MIN_RESIZE_ERROR_RATE = 0.25  # of the profile; at half this rate, a second network gains more
MAX_CORES_PER_WORKER = 4


def select_next_task(state: RunState) -> Task | None:
    """Return the most urgent task that has a free slot, or None to wait for a running one."""
    return next(filter(None, _iter_proposals(state)), None)


def _iter_proposals(state: RunState) -> Iterator[Task | None]:
    """Yield each rule's proposal, most urgent first. A rule that does not apply yields None."""
    if state.is_past_deadline:  # a network without a refit would be lost
        yield refits.select_first_refit(state, of_networks=True)
        return
    if not state.list_started(ProfileDataset):
        yield ProfileDataset()
    if not (profile := state.profile):  # meanwhile, do what does not depend on it
        yield (
            networks.select_first_probe(state)
            if state.networks
            else classical.select_default_trial(state)
        )
        return
    yield _select_pool_resize(state, profile)

    # Get a result first if the networks could occupy every slot until the deadline.
    is_initial_phase = state.elapsed_fraction < INITIAL_PHASE_FRACTION
    initial_count = None if is_initial_phase else 1
    if len(state.networks) >= state.network_slot_count:
        yield refits.select_fallback_refit(state)
        yield classical.select_default_trial(state, initial_count)
        if is_initial_phase:
            yield refits.select_first_refit(state, of_networks=False)

    # One network of each experiment, with its refit.
    yield refits.select_first_refit(state, of_networks=True)
    yield networks.select_variant_task(state, profile, only_first=True)

    # The classical models, before further networks take their slots.
    yield refits.select_fallback_refit(state)
    yield classical.select_default_trial(state, initial_count)
    if profile.is_easy or not state.networks:
        yield classical.select_candidate_trial(state, profile)
    yield refits.select_first_refit(state, of_networks=False)

    # Further networks, then whatever the classical models still lack.
    yield networks.select_variant_task(state, profile, only_first=False)
    yield classical.select_candidate_trial(state, profile)
    yield classical.select_default_trial(state)

    # Spare time goes to the hyperparameter search and to further seeds.
    if state.elapsed_fraction >= SEED_PRIORITY_FRACTION:
        yield refits.select_any_refit(state)
    yield _select_search_trial(state, profile)
    yield refits.select_any_refit(state)


def _select_pool_resize(state: RunState, profile: DatasetProfile) -> ResizePool | None:
    """On the hardest images, one long training on several cores beats several short ones."""
    if not state.networks or state.gpu_slot_count or state.list_started(ResizePool):
        return None
    is_large = min(state.networks[0].experiment.image_kind.shape[:2]) >= TINY_IMAGE_SIDE
    is_hard = is_large and profile.error_rate > MIN_RESIZE_ERROR_RATE
    if is_hard and state.total_seconds >= MIN_RESIZE_SECONDS and state.cpu_slot_count > 1:
        return ResizePool(math.ceil(state.cpu_slot_count / MAX_CORES_PER_WORKER))
    return None


def _select_search_trial(state: RunState, profile: DatasetProfile) -> SuggestTrial | None:
    """Search the experiment with the fewest trials, if a trial and its refit fit in the time."""
    for item in sorted(state.experiments, key=lambda item: len(item.trials)):
        is_stopped = item.exceeds_failure_limit or state.find_final_timeout(item.name)
        if is_stopped or not state.has_slot(item.model_class):
            continue
        if (fixed_params := _get_fixed_params(state, profile, item)) is None:
            continue
        task = SuggestTrial(item.name, fixed_params, tuple(trial.state for trial in item.trials))
        if task not in state.list_started(SuggestTrial):
            return task
    return None


def _get_fixed_params(
    state: RunState, profile: DatasetProfile, item: ExperimentState
) -> Params | None:
    """Return the values that `run` chose and the search must keep, or None if it must not run."""
    if complete_ids := {trial.id for trial in item.complete_trials}:
        slowest = max(item.complete_trials, key=lambda trial: trial.seconds)
        if not state.time_left.has_time_for(estimate_similar_trial(slowest, state.sizes)):
            return None
        reference = next((t for t in state.ranked_trials if t.id in complete_ids), slowest)
    elif item.trials and not item.has_running_trial and not networks.list_pending(state, profile):
        reference = item.trials[-1]  # which failed
    else:  # its first trial is still to come
        return None
    searched = set(item.searched_params)
    if complete_ids and item.model_class.has_epoch_cost:
        searched.discard("augment")  # which the profile decided
    return {name: value for name, value in reference.sampled_params.items() if name not in searched}

"""Proposes the trials of models whose cost does not depend on epochs."""

import math

from kaggle_digits.autopilot import networks
from kaggle_digits.autopilot.state import ExperimentState, RunState
from kaggle_digits.autopilot.tasks import StartTrial
from kaggle_digits.config.space import Params
from kaggle_digits.execution.costs import estimate_similar_trial
from kaggle_digits.models.candidates import DatasetProfile

# An SVM's training time grows with its support vectors. Above MAX_EXPECTED_ERRORS expected errors
# it is slow and far less accurate than a network, so classical models train on SAMPLE_ROWS.
MAX_EXPECTED_ERRORS, SAMPLE_ROWS = 12_000, 5000
PIXELS_PER_SECOND = 2_000_000  # per second of budget; an SVM and its refit then use a third


def select_default_trial(state: RunState, experiment_count: int | None = None) -> StartTrial | None:
    """Propose the defaults of one of the first `experiment_count` experiments."""
    for item in state.classical[:experiment_count]:
        can_run = state.has_slot(item.model_class) and not state.find_final_timeout(item.name)
        if can_run and item.can_start(params := _get_default_params(state, item)):
            return StartTrial(item.name, params)
    return None


def select_candidate_trial(state: RunState, profile: DatasetProfile) -> StartTrial | None:
    """Once an experiment's defaults are scored, propose its costliest candidate that fits."""
    for item in state.classical:
        experiment = item.experiment
        if not state.has_slot(item.model_class) or _get_row_limit(state, item):
            continue
        default_trial = item.find_trial(_get_default_params(state, item))
        if not default_trial or default_trial.state != "complete":
            continue
        default_seconds = estimate_similar_trial(default_trial, state.sizes)
        for candidate in reversed(experiment.list_candidates(profile)):
            params = experiment.resolve_overrides(_get_profile_params(state) | candidate.params)
            if not item.can_start(params):  # a cheaper one would add nothing to it
                break
            if state.time_left.has_time_for(default_seconds * candidate.relative_cost):
                return StartTrial(item.name, params)
    return None


def _get_default_params(state: RunState, item: ExperimentState) -> Params:
    overrides = _get_profile_params(state)
    if row_limit := _get_row_limit(state, item):
        # Both limits or neither, or it would be scored as one model and submitted as another.
        limits = {"max_rows": row_limit, "refit_max_rows": row_limit}
        if item.experiment.filter_overrides(limits) == limits:
            overrides |= limits
    return item.experiment.resolve_overrides(overrides)


def _get_profile_params(state: RunState) -> Params:
    return {"normalize": state.profile.normalize_values[0]} if state.profile else {}


def _get_row_limit(state: RunState, item: ExperimentState) -> int | None:
    """Return None if there is time for every training row."""
    row_count, profile = state.sizes.training_rows, state.profile
    image_pixels = math.prod(item.experiment.image_kind.shape)
    limit = math.ceil(PIXELS_PER_SECOND * state.total_seconds / image_pixels)
    is_hard = (
        profile and not profile.is_easy and row_count * profile.error_rate > MAX_EXPECTED_ERRORS
    )
    if profile and is_hard and networks.is_network_expected(state, profile):
        limit = min(limit, SAMPLE_ROWS)
    return limit if limit < row_count else None

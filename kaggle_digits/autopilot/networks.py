"""Proposes networks, each as large and as long as the remaining time allows."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from kaggle_digits.autopilot.refits import can_submit
from kaggle_digits.autopilot.state import ExperimentState, RunState
from kaggle_digits.autopilot.tasks import (
    ProbeThroughput,
    ResizePool,
    SkipVariant,
    StartTrial,
    Task,
    Variant,
)
from kaggle_digits.config.space import Params
from kaggle_digits.config.trial_config import TrialConfig
from kaggle_digits.execution.costs import CostModel
from kaggle_digits.models.candidates import AugmentationCandidate, Candidate, DatasetProfile

MAX_EASY_EPOCHS, MAX_HARD_EPOCHS = 30, 60  # by `profile.is_easy`; more epochs gain nothing
MIN_FURTHER_VARIANT_EPOCHS = 4  # below which another network of an experiment is not worth a slot
SEED_STEP = 1000  # between variants, so that their refits' seeds do not collide
EASY_PROFILE = DatasetProfile([True], error_rate=0)  # whose cheapest candidate suits any images


def select_first_probe(state: RunState) -> ProbeThroughput | None:
    """Propose a throughput probe of the cheapest network, which also imports TensorFlow."""
    item = state.networks[0]
    if not (state.has_slot(item.model_class) and item.experiment.has_tunable_epochs):
        return None
    return _select_probe(state, item, _list_candidates(item, EASY_PROFILE)[0])


def select_variant_task(state: RunState, profile: DatasetProfile, only_first: bool) -> Task | None:
    """Propose the next step of a pending variant: a probe, its trial, or skipping it."""
    items = {item.name: item for item in state.networks}
    for variant in list_pending(state, profile):
        item = items[variant.experiment]
        is_eligible = state.has_slot(item.model_class) and not (only_first and variant.number)
        if is_eligible and (task := _VariantPlanner(state, profile, item, variant).select_task()):
            return task
    return None


def list_pending(state: RunState, profile: DatasetProfile) -> list[Variant]:
    """List the variants that are neither started nor skipped.

    Each experiment has one for each slot or for each value of `normalize`, whichever is more.
    """
    retryable = [item.task for item in state.timed_out_trials if item.is_retryable]
    handled = {task.variant for task in state.list_started(StartTrial) if task not in retryable}
    handled |= {task.variant for task in state.list_started(SkipVariant)}
    count = max(state.network_slot_count, len(_list_normalize_values(state, profile)))
    variants = (Variant(item.name, number) for number in range(count) for item in state.networks)
    return [variant for variant in variants if variant not in handled]


def is_network_expected(state: RunState, profile: DatasetProfile) -> bool:
    """Whether any network is scored, running or pending."""
    has_trial = any(item.has_running_trial or item.complete_trials for item in state.networks)
    return has_trial or bool(list_pending(state, profile))


@dataclass(frozen=True)
class _VariantPlanner:
    state: RunState
    profile: DatasetProfile
    item: ExperimentState
    variant: Variant

    def select_task(self) -> Task | None:
        """Return None while a probe that it needs is running."""
        state, item, experiment = self.state, self.item, self.item.experiment
        if not experiment.has_tunable_epochs:
            return self._select_trial(Candidate({}), experiment.build_config({}).epochs or 1, "")
        candidate = self._select_largest_candidate()
        if (key := _build_probe_config(item, candidate).key) not in state.throughputs:
            return _select_probe(state, item, candidate)
        cost = state.throughputs[key]  # if the probe failed, a short trial records the reason
        return self._select_trial(
            candidate, self._compute_max_epochs(candidate, cost) if cost else 1, key
        )

    def _select_trial(self, candidate: Candidate, epochs: int, probe_key: str) -> Task:
        min_epochs = MIN_FURTHER_VARIANT_EPOCHS if self.variant.number else 1
        if epochs >= min_epochs and not self.state.find_final_timeout(self.item.name):
            params = self._build_params(candidate, epochs)
            if self.item.can_start(params) and not self._has_similar_trial(params):
                return StartTrial(self.item.name, params, self.variant, probe_key)
        return SkipVariant(self.variant)

    def _select_largest_candidate(self) -> Candidate:
        """A candidate without a probe is extrapolated from the nearest cheaper one that has one."""
        candidates = _list_candidates(self.item, self.profile)
        largest, probed_cost, probed = candidates[0], None, candidates[0]
        if _build_probe_config(self.item, largest).key not in self.state.throughputs:
            return largest
        for candidate in candidates:
            if (key := _build_probe_config(self.item, candidate).key) in self.state.throughputs:
                probed_cost, probed = self.state.throughputs[key], candidate
            if probed_cost:
                cost = probed_cost.with_slowdown(candidate.relative_cost / probed.relative_cost)
                if self._compute_max_epochs(candidate, cost) >= candidate.min_epochs:
                    largest = candidate
        return largest

    def _compute_max_epochs(self, candidate: Candidate, cost: CostModel) -> int:
        """Return the most epochs that leave time for the refit and for pending first variants."""
        state = self.state
        first_count = sum(not variant.number for variant in list_pending(state, self.profile))
        rounds = max(math.ceil(first_count / state.network_slot_count), 1)
        for epochs in range(MAX_EASY_EPOCHS if self.profile.is_easy else MAX_HARD_EPOCHS, 0, -1):
            config = self.item.experiment.build_config(self._build_params(candidate, epochs))
            view_count = config.trainable_model.count_views(config.augmentation)
            with_views = replace(cost, predict_seconds=cost.predict_seconds * view_count)
            seconds = rounds * with_views.estimate_trial_and_refit(config, state.sizes)
            if state.time_left.has_time_for(seconds):
                return epochs
        return 0

    def _build_params(self, candidate: Candidate, epochs: int) -> Params:
        normalize_values = _list_normalize_values(self.state, self.profile)
        number = self.variant.number
        diversity = {
            "normalize": normalize_values[number % len(normalize_values)],
            "seed_offset": number * SEED_STEP,
        }
        augmentation, experiment = self._augmentation, self.item.experiment
        length = self._default_config.trainable_model.get_length_params(
            epochs, augmentation.strength, bool(augmentation.params.get("flip"))
        )
        return experiment.resolve_overrides(
            augmentation.params | diversity | candidate.params | length
        )

    @cached_property
    def _default_config(self) -> TrialConfig:
        return self.item.experiment.build_config(self.item.experiment.get_default_params())

    @cached_property
    def _augmentation(self) -> AugmentationCandidate:
        """The model's preferred augmentation among those that the experiment file allows."""
        experiment, config = self.item.experiment, self._default_config
        candidates = config.trainable_model.list_augmentations(
            experiment.image_kind, self.profile, config.augmentation
        )
        return next(filter(experiment.is_allowed, candidates), AugmentationCandidate({}))

    def _has_similar_trial(self, params: Params) -> bool:
        """Whether an earlier run trained it nearly as long, so that more seeds will gain more."""
        config = self.item.experiment.build_config(params)
        names = config.params.keys() - config.trainable_model.length_params
        return any(
            trial.fold_count >= self.item.fold_count
            and 3 * trial.params["epochs"] >= 2 * config.params["epochs"]
            and (trial.config.augmentation, trial.config.seed) == (config.augmentation, config.seed)
            and all(trial.params.get(name) == config.params[name] for name in names)
            and can_submit(self.state, trial)
            for trial in self.item.complete_trials
        )


def _list_normalize_values(state: RunState, profile: DatasetProfile) -> list[bool]:
    """For ensemble diversity, the first network takes the value that classical models do not."""
    if not profile.is_easy:
        return profile.normalize_values[:1]
    return profile.normalize_values[::-1] if state.classical else profile.normalize_values


def _list_candidates(item: ExperimentState, profile: DatasetProfile) -> list[Candidate]:
    return item.experiment.list_candidates(profile) or [Candidate({})]


def _build_probe_config(item: ExperimentState, candidate: Candidate) -> TrialConfig:
    params = item.experiment.resolve_overrides(candidate.params | {"epochs": MAX_EASY_EPOCHS})
    return item.experiment.build_config(params)


def _select_probe(
    state: RunState, item: ExperimentState, candidate: Candidate
) -> ProbeThroughput | None:
    """Return None if the current pool has already started this probe."""
    probe = ProbeThroughput(item.name, _build_probe_config(item, candidate))
    for task in reversed(state.started_tasks):
        if isinstance(task, ResizePool):
            break
        if isinstance(task, ProbeThroughput) and task.config.key == probe.config.key:
            return None
    return probe

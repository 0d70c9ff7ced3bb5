"""The immutable snapshot that the planner decides from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from kaggle_digits.autopilot.tasks import StartTrial, Task
from kaggle_digits.config.experiment import Experiment
from kaggle_digits.config.space import Params
from kaggle_digits.execution.costs import CostModel, DataSizes, TimeLeft
from kaggle_digits.models.base import TrialSource
from kaggle_digits.models.candidates import DatasetProfile
from kaggle_digits.refit.plan import RefitPlan
from kaggle_digits.trials.trial import Trial

RefitStatus = Literal["cached", "running", "completed", "timed_out", "failed"]


class RefitRecord(NamedTuple):
    plan: RefitPlan
    seed_index: int
    status: (
        RefitStatus  # cached if an earlier command made it, and any other if this run started it
    )


class TimedOutTrial(NamedTuple):
    task: StartTrial
    estimated_seconds: float
    is_retryable: bool  # its epochs can be planned again, at the speed that it showed


@dataclass(frozen=True)
class ExperimentState:
    name: str
    experiment: Experiment
    fold_count: int = 1  # that each trial is scored on
    trials: Sequence[Trial] = ()  # of this revision, from earlier commands too, running or not
    started_keys: frozenset[str] = frozenset()  # of the configurations that this run has started
    searched_params: Sequence[str] = ()  # the names that its searcher chooses
    exceeds_failure_limit: bool = False

    @property
    def model_class(self) -> type[TrialSource]:
        return self.experiment.model_class

    @property
    def complete_trials(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.state == "complete"]

    @property
    def has_running_trial(self) -> bool:
        return any(trial.state == "running" for trial in self.trials)

    def find_trial(self, params: Params) -> Trial | None:
        key = self.experiment.build_config(params).key
        return next((trial for trial in self.trials if trial.key == key), None)

    def can_start(self, params: Params) -> bool:
        """Whether such a trial is new or lacks folds, and this run has not tried it already."""
        if self.experiment.build_config(params).key in self.started_keys:
            return False
        trial = self.find_trial(params)
        return not trial or (trial.state == "complete" and trial.fold_count < self.fold_count)


def _weigh_equally(trials: Sequence[Trial]) -> Mapping[str, float]:
    return {trial.id: 1 / len(trials) for trial in trials}


@dataclass(frozen=True)
class RunState:
    total_seconds: float
    time_left: TimeLeft
    sizes: DataSizes
    experiments: Sequence[ExperimentState]  # in order of priority
    cpu_slot_count: int
    gpu_slot_count: int = 0
    has_cpu_slot: bool = True
    has_gpu_slot: bool = True  # for a model that `uses_gpu`; without a GPU, the same as above
    is_past_deadline: bool = (
        False  # `time_left` now runs to the hard deadline, for networks' refits
    )
    started_tasks: Sequence[Task] = ()
    timed_out_trials: Sequence[TimedOutTrial] = ()
    profile: DatasetProfile | None = None
    throughputs: Mapping[str, CostModel | None] = field(default_factory=dict)  # None: probe failed
    ranked_trials: Sequence[Trial] = ()  # every trainable one on this data, best first
    refits: Mapping[str, Sequence[RefitRecord]] = field(default_factory=dict)  # by trial key
    fold_weights: frozenset[tuple[str, int]] = frozenset()  # the cached trial keys and folds
    # A pure function of the stored predictions: the `auto` ensemble of these trials, by id.
    fit_ensemble_weights: Callable[[Sequence[Trial]], Mapping[str, float]] = _weigh_equally

    @property
    def elapsed_fraction(self) -> float:
        return 1 - self.time_left.seconds / self.total_seconds

    @cached_property
    def networks(self) -> list[ExperimentState]:
        """The experiments whose size and epochs are fitted to the budget."""
        return [item for item in self.experiments if item.model_class.has_epoch_cost]

    @cached_property
    def classical(self) -> list[ExperimentState]:
        return [item for item in self.experiments if not item.model_class.has_epoch_cost]

    @property
    def network_slot_count(self) -> int:
        return self.gpu_slot_count or self.cpu_slot_count

    def has_slot(self, model: TrialSource | type[TrialSource]) -> bool:
        return self.has_gpu_slot if model.uses_gpu else self.has_cpu_slot

    def list_started[Kind](self, task_class: type[Kind]) -> list[Kind]:
        return [task for task in self.started_tasks if isinstance(task, task_class)]

    def find_final_timeout(self, experiment: str) -> TimedOutTrial | None:
        """Return the timeout, if any, after which this experiment gets no further trial."""
        final = (item for item in self.timed_out_trials if not item.is_retryable)
        return next((item for item in final if item.task.experiment == experiment), None)

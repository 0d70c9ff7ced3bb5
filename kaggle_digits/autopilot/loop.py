"""The one loop of `run`: it starts the planner's tasks, and owns the record of their results."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import assert_never

from kaggle_digits.autopilot import refits, tasks
from kaggle_digits.autopilot.planner import select_next_task
from kaggle_digits.autopilot.profiling import get_default_profile, profile_dataset
from kaggle_digits.autopilot.state import (
    ExperimentState,
    RefitRecord,
    RefitStatus,
    RunState,
    TimedOutTrial,
)
from kaggle_digits.autopilot.throughput import ThroughputProbe
from kaggle_digits.evaluation.ensemble import select_members
from kaggle_digits.evaluation.ranking import Ranking
from kaggle_digits.execution.costs import CostModel, DataSizes
from kaggle_digits.execution.cross_validation import CrossValidator
from kaggle_digits.execution.fold_weights import FoldWeightCache
from kaggle_digits.execution.job import Completed, TimedOut
from kaggle_digits.execution.pool import create_local_pool
from kaggle_digits.execution.scheduler import DeadlineExceeded, Scheduler
from kaggle_digits.execution.worker import TaskFailedError, WorkerTask
from kaggle_digits.models.candidates import DatasetProfile
from kaggle_digits.progress import Progress, ignore_progress
from kaggle_digits.refit.plan import Refit, list_plans, list_refits
from kaggle_digits.refit.runner import RefitResult, RefitRunner
from kaggle_digits.search.request import TrialPending
from kaggle_digits.search.study import Study
from kaggle_digits.trials.trial import Trial


class RunLoop:
    def __init__(
        self, scheduler: Scheduler, runner: RefitRunner, studies: list[Study], total_seconds: float
    ) -> None:
        self.refit_failures: list[str] = []
        self._scheduler, self._context, self._runner = scheduler, scheduler.context, runner
        self._studies, self._total_seconds = {study.name: study for study in studies}, total_seconds
        self._validator = CrossValidator(scheduler)
        self._fold_weights = FoldWeightCache(self._context)
        self._is_past_deadline = False
        self._started_tasks: list[tasks.Task] = []
        self._started_keys: dict[str, set[str]] = {name: set() for name in self._studies}
        self._timed_out_trials: list[TimedOutTrial] = []
        self._profile: DatasetProfile | None = None
        self._throughputs: dict[str, CostModel | None] = {}
        self._refits: dict[str, list[RefitRecord]] = {}
        self._ensemble_weights: dict[frozenset[tuple[str, int]], dict[str, float]] = {}

    def run_tasks(self) -> RunState:
        """Run until the deadline or until nothing is left to do, and return the final state."""
        scheduler = self._scheduler
        with suppress(DeadlineExceeded):
            while True:
                scheduler.wait_for_slot(uses_gpu=[False, True])
                if task := select_next_task(self._build_state()):
                    self._start_task(task)
                elif running_count := scheduler.running_count:
                    while scheduler.running_count == running_count:
                        scheduler.wait_for_any()
                else:
                    break
        self._is_past_deadline = True
        with suppress(DeadlineExceeded):
            while True:
                if task := select_next_task(state := self._build_state()):
                    self._start_task(task)
                elif refits.is_required_refit_running(state):
                    scheduler.wait_for_any(until_hard_deadline=True)
                else:
                    break
        return self._build_state()

    def _build_state(self) -> RunState:
        scheduler, time_left = self._scheduler, self._scheduler.time_left
        ranked = [
            trial for trial in self._context.load_ranking().ranked if not trial.unusable_reason
        ]
        for trial in ranked:
            if trial.key not in self._refits:
                self._refits[trial.key] = self._find_cached_refits(trial)
        return RunState(
            total_seconds=self._total_seconds,
            time_left=time_left._replace(seconds=time_left.hard_seconds)
            if self._is_past_deadline
            else time_left,
            sizes=DataSizes.from_dataset(self._context.dataset),
            experiments=list(map(self._build_experiment_state, self._studies.values())),
            cpu_slot_count=scheduler.pool.cpu_slot_count,
            gpu_slot_count=scheduler.pool.gpu_slot_count,
            has_cpu_slot=scheduler.has_slot(uses_gpu=False),
            has_gpu_slot=scheduler.has_slot(uses_gpu=True),
            is_past_deadline=self._is_past_deadline,
            started_tasks=tuple(self._started_tasks),
            timed_out_trials=tuple(self._timed_out_trials),
            profile=self._profile,
            throughputs=dict(self._throughputs),
            ranked_trials=ranked,
            refits={key: tuple(records) for key, records in self._refits.items()},
            fold_weights=frozenset(
                (trial.key, fold)
                for trial in ranked
                for fold in range(trial.fold_count if trial.config.model.warm_start_epochs else 0)
                if self._fold_weights.has_weights(trial.config, fold)
            ),
            fit_ensemble_weights=self._fit_ensemble_weights,
        )

    def _build_experiment_state(self, study: Study) -> ExperimentState:
        return ExperimentState(
            study.name,
            study.experiment,
            study.fold_count,
            study.trials,
            frozenset(self._started_keys[study.name]),
            study.searched_params,
            study.exceeds_failure_limit,
        )

    def _find_cached_refits(self, trial: Trial) -> list[RefitRecord]:
        records = []
        for plan in list_plans(trial.config):
            seeds = list_refits(trial, replace(plan, seeds=refits.MAX_SEEDS))
            for refit in takewhile(self._runner.cache.is_ready, seeds):
                records.append(RefitRecord(plan, refit.seed_index, "cached"))
        return records

    def _fit_ensemble_weights(self, trials: Sequence[Trial]) -> Mapping[str, float]:
        """Memoised, since every free slot asks and few find a new trial."""
        if (
            key := frozenset((trial.id, trial.fold_count) for trial in trials)
        ) not in self._ensemble_weights:
            ranking = Ranking(list(trials), self._context.scorer, is_sorted=True)
            _, members = select_members(ranking, ranking.ranked, "auto")
            self._ensemble_weights[key] = {member.trial.id: member.weight for member in members}
        return self._ensemble_weights[key]

    def _start_task(self, task: tasks.Task) -> None:
        self._started_tasks.append(task)
        match task:
            case tasks.ProfileDataset():
                self._start_measurement(
                    "profile of the data", profile_dataset, False, self._set_profile
                )
            case tasks.ProbeThroughput(experiment, config):
                probe = ThroughputProbe(config, self._studies[experiment].fold_count)
                on_result = partial(self._throughputs.__setitem__, config.key)
                name = f"throughput probe of {experiment}"
                self._start_measurement(name, probe, config.model.uses_gpu, on_result)
            case tasks.ResizePool(worker_count):
                self._scheduler.replace_pool(
                    partial(create_local_pool, self._context, True, max_workers=worker_count)
                )
                self._throughputs = {}  # a new dict, which the old pool's probes do not write to
            case tasks.StartTrial():
                self._start_trial(task)
            case tasks.SuggestTrial(experiment, fixed_params):
                with suppress(TrialPending):
                    study = self._studies[experiment]
                    params = study.suggest_params(self._scheduler, fixed_params)
                    if params is not None and self._build_experiment_state(study).can_start(params):
                        self._start_task(tasks.StartTrial(experiment, params))
            case tasks.StartRefit(refit):
                records = self._refits.setdefault(refit.trial.key, [])
                records.append(RefitRecord(refit.plan, refit.seed_index, "running"))
                on_refit_result = partial(self._record_refit, refit, len(records) - 1)
                self._runner.start_refit(self._scheduler, refit, on_refit_result)
            case tasks.SkipVariant():
                pass
            case _:
                assert_never(task)

    def _start_measurement[Result](
        self,
        name: str,
        measure: WorkerTask[Result],
        uses_gpu: bool,
        on_result: Callable[[Result | None], None],
    ) -> None:
        """`on_result` gets None after a failure. Trials go ahead, and record any of their own."""
        pool, listener = self._scheduler.pool, self._context.listener

        def run_measurement() -> Result | None:
            with suppress(TaskFailedError):
                return pool.run_task(measure, ignore_progress, uses_gpu)
            return None

        def finish_measurement(result: Result | None) -> None:
            listener.finished(name, None)
            on_result(result)

        listener.working(name, Progress())
        self._scheduler.start_work(uses_gpu, run_measurement, finish_measurement)

    def _set_profile(self, profile: DatasetProfile | None) -> None:
        self._profile = profile or get_default_profile(self._context.dataset.training.image_kind)

    def _start_trial(self, task: tasks.StartTrial) -> None:
        study = self._studies[task.experiment]
        self._started_keys[study.name].add(study.experiment.build_config(task.params).key)
        if earlier := study.find_trial(task.params):
            study.add_folds(self._validator, earlier)
        else:
            study.start_trial(self._validator, task.params, partial(self._record_timeout, task))

    def _record_timeout(self, task: tasks.StartTrial, result: TimedOut) -> None:
        """A network that ran slower than its probe shows that the whole machine has slowed."""
        if cost := self._throughputs.get(task.probe_key):
            epochs = self._studies[task.experiment].experiment.build_config(task.params).epochs
            slowdown = max(result.estimated_seconds / cost.estimate_fit(epochs), 1)
            for key, other in self._throughputs.items():
                self._throughputs[key] = other and other.with_slowdown(slowdown)
        self._timed_out_trials.append(TimedOutTrial(task, result.estimated_seconds, bool(cost)))

    def _record_refit(self, refit: Refit, index: int, result: RefitResult) -> None:
        status: RefitStatus = "completed" if isinstance(result, Completed) else "timed_out"
        if isinstance(result, TaskFailedError):
            status = "failed"
            self.refit_failures.append(f"The {refit.name} failed: {result}")
        self._refits[refit.trial.key][index] = RefitRecord(refit.plan, refit.seed_index, status)

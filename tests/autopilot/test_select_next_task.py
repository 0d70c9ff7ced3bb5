"""The planner as a table: a state goes in, and the next task comes out."""

from dataclasses import replace

import pytest

import kaggle_digits as kd
from kaggle_digits.autopilot import tasks
from kaggle_digits.autopilot.planner import select_next_task
from kaggle_digits.autopilot.state import ExperimentState, RefitRecord, RunState, TimedOutTrial
from kaggle_digits.execution.costs import CostModel, DataSizes, TimeLeft
from kaggle_digits.models.base import RowLimits
from kaggle_digits.models.candidates import DatasetProfile
from kaggle_digits.refit.plan import RefitPlan
from kaggle_digits.trials.trial import EpochScore, FoldScore, Trial

EASY, HARD = DatasetProfile([True], error_rate=0.01), DatasetProfile([False], error_rate=0.5)
COST = CostModel(1, epoch_seconds=2, predict_seconds=0.2, fold_count=1, row_limits=RowLimits())
PROFILED = (tasks.ProfileDataset(),)
SKIPPED = (*PROFILED, *(tasks.SkipVariant(tasks.Variant("cnn", number)) for number in (0, 1)))
WARM_START, FROM_SCRATCH = RefitPlan("warm_start", 2), RefitPlan("from_scratch", 0)


class AnyProbe(dict):
    """Every network has been probed, and has COST."""

    def __contains__(self, key):
        return True

    def __missing__(self, key):
        return COST


@pytest.fixture(scope="module")
def experiments(tmp_path_factory):
    kd.init(root := tmp_path_factory.mktemp("planner"))
    tables = [
        {"name": "cnn", "model": "cnn", "params": {"filters": [8]}},
        {"name": "svm", "model": "svm", "search": {"C": [10, 3]}},
    ]
    return {table["name"]: kd.check(table, workspace=root) for table in tables}


def make_trial(experiment):
    """Score the defaults: in 17 seconds for a network's 8 epochs, and otherwise in 3."""
    params = experiment.get_default_params()
    trial = Trial.from_manifest(
        f"{experiment.path.stem}-1", experiment.build_config(params).to_table(), ""
    )
    curve = [EpochScore(8, 0, 1, 16)] if trial.config.epochs else []
    scores, seconds = [FoldScore(100, 1, 0.1, 1, "")], 17 if curve else 3
    return replace(trial, sampled_params=params, scores=scores, curve=curve, seconds=seconds)


def make_state(experiments, scored=(), seconds_left=100, refits=None, **fields):
    trials = {name: make_trial(experiments[name]) for name in scored}
    defaults = {"started_tasks": PROFILED, "profile": EASY, "total_seconds": 100}
    return RunState(
        time_left=TimeLeft(seconds_left, seconds_left + 2),
        sizes=DataSizes(500, 100, 100, 5),
        experiments=[
            ExperimentState(
                name,
                item,
                1,
                [trials[name]] if name in trials else [],
                searched_params=list(item.space),
            )
            for name, item in experiments.items()
        ],
        cpu_slot_count=2,
        ranked_trials=list(trials.values()),
        refits={
            trials[name].key: [RefitRecord(*record)] for name, record in (refits or {}).items()
        },
        fold_weights=frozenset((trial.key, 0) for trial in trials.values()),
        **defaults | fields,
    )


def summarize_task(task):
    match task:
        case tasks.StartTrial(name, params):
            return f"trial of {name}, {params.get('epochs', 0)} epochs"
        case tasks.StartRefit(refit, is_fallback):
            return f"{'fallback ' * is_fallback}{refit.name}: {refit.plan.mode} {refit.plan.epochs}"
        case tasks.ProbeThroughput(name) | tasks.SuggestTrial(name):
            return f"{type(task).__name__} {name}"
    return task and type(task).__name__


BOTH = {"scored": ["cnn", "svm"], "started_tasks": SKIPPED}
REFITTED = {"cnn": (WARM_START, 0, "completed"), "svm": (FROM_SCRATCH, 0, "completed")}
SVM_TIMEOUT = TimedOutTrial(tasks.StartTrial("svm", {}), 999, is_retryable=False)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"started_tasks": (), "profile": None}, "ProfileDataset"),
        ({"profile": None}, "ProbeThroughput cnn"),
        ({"profile": HARD, "total_seconds": 120}, "ResizePool"),
        ({"throughputs": AnyProbe()}, "trial of cnn, 30 epochs"),
        ({"throughputs": AnyProbe(), "seconds_left": 30}, "trial of cnn, 10 epochs"),
        ({"throughputs": AnyProbe(), "seconds_left": 5}, "SkipVariant"),
        ({"gpu_slot_count": 2, "has_gpu_slot": False}, "trial of svm, 0 epochs"),
        ({"started_tasks": SKIPPED, "timed_out_trials": [SVM_TIMEOUT]}, None),
        ({"scored": ["svm"], "started_tasks": SKIPPED}, "fallback refit of svm-1: from_scratch 0"),
        (BOTH, "refit of cnn-1: warm_start 2"),
        (BOTH | {"seconds_left": 15}, "refit of cnn-1: warm_start 4"),
        (BOTH | {"seconds_left": 1}, "refit of cnn-1: fold_model 0"),
        (BOTH | {"refits": {"cnn": (WARM_START, 0, "timed_out")}}, "refit of cnn-1: fold_model 0"),
        (BOTH | {"refits": {"cnn": (WARM_START, 0, "cached")}}, "refit of svm-1: from_scratch 0"),
        (BOTH | {"refits": REFITTED}, "SuggestTrial cnn"),
        (BOTH | {"refits": REFITTED, "seconds_left": 45}, "refit of cnn-1, seed 2: warm_start 2"),
        (BOTH | {"refits": REFITTED, "is_past_deadline": True}, None),
        (BOTH | {"has_cpu_slot": False, "has_gpu_slot": False}, None),
    ],
)
def test_the_next_task(experiments, fields, expected):
    state = make_state(experiments, **fields)
    assert summarize_task(select_next_task(state)) == expected
    assert select_next_task(state) == select_next_task(state)


@pytest.mark.parametrize(
    ("statuses", "expected"),
    [
        (["timed_out", "completed"], "refit of cnn-1: fold_model 0"),
        (["completed", "timed_out", "completed"], "SuggestTrial cnn"),
    ],
)
def test_no_seed_follows_one_that_timed_out(experiments, statuses, expected):
    state = make_state(experiments, **BOTH, refits=REFITTED, seconds_left=45)
    records = [RefitRecord(WARM_START, index, status) for index, status in enumerate(statuses)]
    state = replace(state, refits=state.refits | {state.ranked_trials[0].key: records})
    assert summarize_task(select_next_task(state)) == expected

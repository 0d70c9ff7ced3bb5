import json
import shutil
import time
from pathlib import Path

import numpy as np
import optuna
import pytest

import kaggle_digits as kd
from kaggle_digits.config.workspace import Workspace
from kaggle_digits.execution.scheduler import Scheduler
from kaggle_digits.search.request import Observation, SuggestRequest
from kaggle_digits.search.searchers import create_searcher
from kaggle_digits.trials.store import TrialStore
from tests.conftest import (
    IMAGES,
    LABELS,
    RecordingListener,
    get_trial_states,
    write_data,
    write_experiment,
)

SPACE = "blur = { low = 0.0, high = 1.0 }\nn = { low = 1, high = 100, log = true }"
KERAS = 'tuner = "keras-tuner"\nalgorithm = "{}"'.format
SEARCHERS = ['algorithm = "tpe"', 'algorithm = "random"', KERAS("bayesian"), KERAS("random")]


@pytest.fixture(autouse=True)
def oracles_in_this_process(root, monkeypatch):
    """Saves importing TensorFlow again for every search. test_interruptions.py does not."""
    monkeypatch.setattr(Scheduler, "run_in_subprocess", lambda scheduler, task: task())


def get_results(name="toy"):
    trials = TrialStore(Workspace.find_enclosing()).list_trials()
    return [(t.sampled_params, t.scores) for t in trials if t.experiment == name]


@pytest.mark.parametrize("searcher", [*SEARCHERS, KERAS("hyperband")])
def test_one_seed_gives_the_same_trials_and_scores_even_if_resumed(searcher):
    parts = {"params": "epochs = 3", "search": SPACE, "tune": searcher}
    kd.tune(write_experiment("whole", **parts), trials=7, workers=1)
    expected = get_results("whole")
    shutil.rmtree(".kdigits")  # or the second search would take the first one's scores
    kd.tune(write_experiment("parts", **parts), trials=3, workers=1)
    notes = RecordingListener()
    kd.tune("parts.toml", trials=7, workers=1, listener=notes)
    assert len(notes.tasks) == 4
    assert get_results("parts") == expected
    assert expected[0][0] == {"blur": 0, "n": 1}
    kd.tune(write_experiment("other", **parts | {"tune": f"{searcher}\nseed = 1"}), trials=2)
    assert get_results("other")[1][0] != expected[1][0]


def suggest_params(request):
    return create_searcher(request.experiment).ask(request, lambda task: task())


@pytest.mark.parametrize("searcher", [SEARCHERS[0], SEARCHERS[2]])
def test_model_based_searchers_learn_from_the_losses(searcher):
    loaded = kd.check(write_experiment(search="x = { low = 0.0, high = 10.0 }", tune=searcher))
    history = [Observation({"x": x / 2}, 0.01 + (x / 2 - 7) ** 2) for x in range(21)]
    for seed in (1, 2, 3):
        assert suggest_params(SuggestRequest(loaded, history, seed))["x"] == pytest.approx(7, abs=1)


@pytest.mark.parametrize("searcher", [*SEARCHERS, 'algorithm = "grid"', KERAS("hyperband")])
def test_a_space_of_four_configurations_runs_four_trials_and_reports_exhaustion(kdigits, searcher):
    file = write_experiment(
        params="epochs = 9",
        search="normalize = [true, false]\nx = { low = 0.1, high = 0.3, step = 0.2 }",
        tune=searcher,
    )
    status, printed, _ = kdigits("tune", file, "--trials", 20)
    assert status == 0
    assert "4 trials: its search space is exhausted" in printed
    assert len({json.dumps(params) for params, _ in get_results()}) == 4


@pytest.mark.parametrize("searcher", SEARCHERS)
def test_every_searcher_proposes_both_ends_of_a_stepped_range(searcher):
    loaded = kd.check(
        write_experiment(search="x = { low = 0, high = 0.3, step = 0.1 }", tune=searcher)
    )
    assert {suggest_params(SuggestRequest(loaded, [], seed))["x"] for seed in range(1, 60)} == {
        0,
        0.1,
        0.2,
        0.3,
    }


@pytest.mark.parametrize("workers", [1, 2])
def test_hyperband_promotes_the_best_to_more_epochs(workers):
    file = write_experiment(params="epochs = 9\nsleep = 0.1", search=SPACE, tune=KERAS("hyperband"))
    kd.tune(file, trials=14, workers=workers)
    trials = get_results()[1:]
    assert [params["epochs"] for params, _ in trials] == [1] * 9 + [3] * 3 + [9]
    best = min(trials[:9], key=lambda trial: trial[1][0].loss)[0]
    assert trials[-1][0] == best | {"epochs": 9}


@pytest.mark.parametrize("searcher", [SEARCHERS[0], SEARCHERS[2]])
def test_failed_trials_record_their_reason_and_the_search_continues(kdigits, searcher):
    file = write_experiment(
        search='fault = ["raise", "nan", "memory", "die", "none"]', tune=searcher
    )
    assert kdigits("tune", file, "--workers", 1)[0] == 0
    board = json.loads(kdigits("leaderboard", "--all", "--json")[1])
    assert [(row["state"], row["rank"]) for row in board] == [("complete", 1)] + [
        ("failed", None)
    ] * 4
    reasons = {row["params"]["fault"]: row["reason"] for row in board}
    for fault, words in {
        "raise": "toy trouble",
        "nan": "NaN",
        "memory": "out of memory",
        "die": "signal 9",
    }.items():
        assert words in reasons[fault].splitlines()[0]
    assert [member.id for member in kd.submit("top3").manifest.members] == ["toy-1"]
    with pytest.raises(kd.UserError, match="toy-2 is failed"):
        kd.submit("toy-1,toy-2")


def test_repeated_failures_end_that_search_with_the_cause(kdigits):
    broken = write_experiment("broken", params='fault = "raise"', search=SPACE)
    status, _, errors = kdigits("tune", broken, write_experiment("sound"), "--workers", 1)
    assert status == 1
    assert "5 trials in a row failed). The last failure: ValueError: toy trouble" in errors
    assert get_trial_states() == ["complete"] + ["failed"] * 5


def test_the_time_limit_stops_a_running_trial_and_discards_it(kdigits):
    start_time = time.monotonic()
    status, printed, _ = kdigits(
        "tune", write_experiment(search="sleep = [0, 600]"), "--minutes", 0.08
    )
    assert time.monotonic() - start_time < 0.08 * 60 + 5
    assert (status, "time limit of" in printed, get_trial_states()) == (0, True, ["complete"])
    status, _, errors = kdigits(
        "tune", write_experiment("slow", params="sleep = 600", tune="minutes = 0.01")
    )
    assert (status, "no complete trial" in errors) == (1, True)


@pytest.mark.parametrize(
    "edit", [{"search": "blur = [0, 0.2]"}, {"params": "epochs = 2"}, {"top": 'augment = "light"'}]
)
def test_an_edit_starts_a_revision_and_earlier_trials_stay(edit):
    notes, parts = RecordingListener(), {"search": "blur = [0, 0.1]"}
    kd.tune(write_experiment(**parts))
    kd.tune(
        write_experiment(**parts, top="# a comment", tune="trials = 9\nminutes = 5"), listener=notes
    )
    assert (notes.notes, notes.tasks) == ([], [])
    kd.tune(write_experiment(**parts | edit), listener=notes)
    assert "toy.toml changed: this is revision 2" in notes.notes[0]
    assert sorted(kd.leaderboard(all=True).dropna(subset="rank").revision) == [1, 1, 2, 2]


def test_editing_a_set_starts_a_revision_only_where_it_is_used():
    files = write_experiment("a", top='augment = "light"'), write_experiment("b")
    kd.tune(*files)
    competition, notes = Path("competition.toml"), RecordingListener()
    competition.write_text(competition.read_text().replace("zoom = 0.06", "zoom = 0.07"))
    kd.tune(*files, listener=notes)
    assert notes.tasks == ["a-2"]


@pytest.mark.parametrize("change", ["data", "folds"])
def test_trials_on_other_data_are_kept_but_never_ranked_or_blended(root, change):
    kd.tune(write_experiment())
    if change == "data":
        write_data(root / "data", IMAGES[1:501], LABELS[1:501])
    else:
        Path("competition.toml").write_text("[folds]\nseed = 1")
    assert kd.leaderboard().empty
    with pytest.raises(kd.UserError, match="no complete trial on the current data"):
        kd.submit()
    notes = RecordingListener()
    kd.tune("toy.toml", listener=notes)
    assert "data or folds changed" in notes.notes[0]
    board = kd.leaderboard(all=True)
    assert (board.id.tolist(), board.current_data.tolist()) == (["toy-2", "toy-1"], [True, False])
    with pytest.raises(kd.UserError, match="scored on other data"):
        kd.submit("toy-1,toy-2")


def test_two_files_of_one_name_stay_apart():
    files = write_experiment("one/toy"), write_experiment("two/toy", params="blur = 2")
    kd.tune(*files)
    kd.tune(*files[::-1])
    assert kd.leaderboard(all=True).id.tolist() == ["toy-1", "toy~2-1"]


@pytest.mark.parametrize(
    ("parts", "stage"), [({"params": "epochs = 4"}, "epoch 2"), ({}, "fold 1")]
)
def test_pruning_stops_a_trial_that_is_worse_than_the_median(parts, stage):
    tune = 'algorithm = "grid"\nprune = true\nfolds = 2'
    kd.tune(
        write_experiment(search="blur = [0, 0.2, 0.3, 9, 0.001]", tune=tune, **parts), workers=1
    )
    board = kd.leaderboard(all=True)
    assert board.state.tolist() == ["complete"] * 4 + ["pruned"]
    assert (board.id[4], board.reason[4]) == (
        "toy-4",
        f"its loss was above the median after {stage}",
    )


def test_max_rows_limits_the_training_rows():
    kd.tune(write_experiment(search="max_rows = [40, 320, 9999]"))
    losses = {params["max_rows"]: scores[0].loss for params, scores in get_results()}
    assert losses[40] > losses[320] == losses[9999]


def test_optuna_itself_reads_the_records(root, monkeypatch):
    kd.tune(write_experiment(search='blur = [0, 0.5]\nfault = ["none", "raise"]'))
    stored = optuna.load_study(
        study_name="toy (revision 1)", storage="sqlite:///.kdigits/trials.db"
    )
    assert sorted(trial.state.name for trial in stored.trials) == ["COMPLETE"] * 2 + ["FAIL"] * 2
    assert stored.best_value == kd.leaderboard().log_loss.min()


def test_one_configuration_is_trained_once_and_blended_once(count_trainings):
    kd.tune(
        write_experiment("a"), write_experiment("b"), write_experiment("c", params="blur = 0.1")
    )
    kd.tune(write_experiment("a", search="blur = [0, 0.1]", tune="folds = 2"))
    assert count_trainings() == 4  # two configurations, on two folds
    assert len(kd.leaderboard(all=True)) == 5
    for spec in ("top3", "auto"):
        blurs = [m.trial.config.model.blur for m in kd.submit(spec, dry_run=True).ensemble.members]
        assert len(set(blurs)) == len(blurs)


def test_folds_scores_existing_trials_on_the_folds_they_lack(kdigits, count_trainings):
    file = write_experiment(search="blur = [0, 0.1]")
    kd.tune(file)
    assert kdigits("tune", file, "--folds", 3)[0] == 0
    board = kd.leaderboard(all=True)
    assert (sorted(board.id), board.rows.tolist()) == (["toy-1", "toy-2"], [240, 240])
    assert count_trainings() == 6
    assert np.array_equal(kd.probabilities("toy-2").labels, LABELS[kd.probabilities("toy-2").rows])


def test_a_failure_on_a_further_fold_loses_nothing(monkeypatch):
    kd.tune(file := write_experiment())
    monkeypatch.setenv("TOY_FAULT", "on")
    kd.tune(file, folds=2)
    assert kd.leaderboard().rows.tolist() == [80]


def test_the_same_command_tries_failed_and_corrupt_trials_again(monkeypatch):
    file = write_experiment(search="blur = [0, 0.1]")
    with monkeypatch.context() as patch, pytest.raises(kd.RunError):
        patch.setenv("TOY_FAULT", "on")
        kd.tune(file)
    kd.tune(file)
    next(Path(".kdigits/predictions").glob("toy-2.*")).unlink()
    assert get_trial_states() == ["complete", "damaged"]
    kd.tune(file)
    assert sorted(kd.leaderboard(all=True).dropna(subset="rank").id) == ["toy-1", "toy-2"]


def test_optunas_verbosity_is_left_as_it_was(capfd):
    optuna.logging.set_verbosity(optuna.logging.INFO)
    kd.tune(write_experiment(search=SPACE), trials=2)
    assert (optuna.logging.get_verbosity(), capfd.readouterr().err) == (optuna.logging.INFO, "")


def test_tpe_starts_by_perturbing_one_parameter_of_the_best_trial(root):
    file = write_experiment(search="blur = [0.0, 3.0, 4.0]\nn = [0, 1]\nx = { low = 0, high = 1 }")
    [search] = kd.tune(file, trials=4, workers=1)
    param_sets = [tuple(trial.sampled_params.values()) for trial in search.trials]
    assert param_sets[:3] == [(0, 0, 0), (3, 0, 0), (0, 1, 0)]
    assert param_sets[3][:2] == (0, 0)
    assert 0.2 <= param_sets[3][2] <= 0.5


def test_a_grid_with_a_rounded_step_reaches_both_ends():
    space = "blur = { low = 0, high = 1, step = 0.1666667 }"
    kd.tune(write_experiment(search=space, tune='algorithm = "grid"'))
    assert sorted(kd.leaderboard("toy").blur) == pytest.approx(
        [index / 6 for index in range(7)], abs=1e-6
    )

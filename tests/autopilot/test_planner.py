"""How `run` allocates its budget."""

import shutil
from pathlib import Path

import pytest

import kaggle_digits as kd
from kaggle_digits.autopilot import classical, run
from kaggle_digits.execution.costs import compute_makespan
from kaggle_digits.models.candidates import DatasetProfile
from tests.autopilot.conftest import ToyNetwork, make_candidate
from tests.conftest import TRAINING_ROWS, RecordingListener, write_experiment
from tests.toy import ToyModel


def test_run_trains_both_normalize_values_meets_the_deadline_and_resumes(clock):
    space = "x = { low = 0, high = 1 }"
    write_experiment("experiments/deep", "deep", params="sleep = 1\nn = 7", search=space)
    submission = kd.run(2)
    assert 45 < clock.now <= 120
    assert kd.check(submission.path) == submission.path
    board = kd.leaderboard(all=True)
    assert set(board.state) == {"complete"}
    assert {(params["n"], params["sleep"]) for params in board.params} == {(7, 1)}
    assert {params["normalize"] for params in board.params if params["epochs"] > 9} == {True, False}
    assert submission.manifest.practice_score > 0.6

    second = RecordingListener()
    assert kd.run(1, listener=second).manifest.estimated_score > 0.6
    assert not set(second.tasks) & set(board.id)


def test_trials_with_epochs_chosen_by_run_do_not_count_towards_tune(clock, monkeypatch):
    monkeypatch.setattr("kaggle_digits.search.loop.create_local_pool", clock.create_pool)
    file = write_experiment("experiments/deep", "deep", params="sleep = 1", search="x = [0, 1, 2]")
    kd.run(1)
    [search] = kd.tune(file, trials=2, listener=(notes := RecordingListener()))
    assert (len(notes.tasks), [list(trial.sampled_params) for trial in search.trials]) == (
        2,
        [["x"]] * 2,
    )


def test_run_blends_a_real_cnn_with_classical_models(root, monkeypatch):
    """Each experiment has one configuration, so that the run ends when the work does."""
    monkeypatch.setattr("kaggle_digits.autopilot.refits.MAX_SEEDS", 1)
    monkeypatch.setattr(run, "MAX_ROWS_FOR_ALL_FOLDS", 0)
    shutil.rmtree("experiments")
    write_experiment("experiments/cnn", "cnn", params="epochs = 4\nnormalize = true")
    for name in ("svm", "knn"):
        write_experiment(f"experiments/{name}", name, params="pca_components = 4")
    manifest = kd.run(10).manifest
    assert set(kd.leaderboard().model) == {"cnn", "svm", "knn"}
    assert max(manifest.members, key=lambda member: member.weight).id.startswith("cnn-")
    assert manifest.practice_score > 0.9
    assert Path("submissions", manifest.file).exists()


@pytest.mark.parametrize(("minutes", "filters"), [(1, 1), (3, 4)])
def test_the_network_grows_with_the_budget_and_fills_it(clock, minutes, filters):
    write_experiment("experiments/deep", "deep", params="sleep = 2")
    manifest = kd.run(minutes).manifest
    assert {len(member.config["params"]["filters"]) for member in manifest.members} == {filters}
    assert 0.85 < clock.now / (60 * minutes) <= 1
    assert kd.run(0.1).manifest.sha256 == manifest.sha256  # cached refits are reused


def test_submit_reuses_the_longer_refit_from_run(clock):
    write_experiment("experiments/deep", "deep", params="sleep = 1\nepochs = 32\nnormalize = true")
    first = kd.run(1).manifest
    again = kd.submit("auto", listener=(notes := RecordingListener())).manifest
    assert first.members[0].further_epochs > 32 // 4
    assert (notes.tasks, again.members, again.sha256) == ([], first.members, first.sha256)


def test_a_larger_network_is_extrapolated_from_the_largest_probed_one(clock, monkeypatch):
    """Threads and bfloat16 help the smallest network least, so it underestimates the others."""
    sizes = [make_candidate(index, work) for index, work in [(1, 1), (2, 4), (4, 8)]]
    monkeypatch.setattr(ToyNetwork, "list_candidates", lambda *_: sizes)
    write_experiment("experiments/deep", "deep", params="sleep = 2")
    members = kd.run(3.5).manifest.members
    assert {len(member.config["params"]["filters"]) for member in members} == {4}


def test_each_core_trains_from_another_seed(clock):
    clock.profile = DatasetProfile([False])
    write_experiment("experiments/deep", "deep", params="sleep = 2", tune="seed = 7")
    kd.run(1)
    assert [kd.show(f"deep-{index}").trial.config.seed for index in (1, 2)] == [7, 1007]


@pytest.mark.parametrize(("error", "gpus", "networks"), [(0.5, 0, 1), (0.1, 0, 2), (0.5, 2, 2)])
def test_on_the_hardest_images_one_network_uses_all_cores(clock, error, gpus, networks):
    clock.profile, clock.gpu_slot_count = DatasetProfile([False], error_rate=error), gpus
    write_experiment("experiments/deep", "deep", params="sleep = 4")
    kd.run(2)
    assert (clock.cpu_slot_count, len(kd.leaderboard(all=True))) == (networks, networks)
    assert 100 < clock.now <= 120


def test_a_fallback_refit_comes_first_when_networks_would_occupy_every_slot(clock):
    for name in ("one", "two"):
        write_experiment(f"experiments/{name}", "deep", params="sleep = 2\nslows_after = 5")
    write_experiment("experiments/plain", params="sleep = 1")
    assert "plain-1" in [member.id for member in kd.run(1).manifest.members]


@pytest.mark.parametrize("slots", [1, 2])
def test_networks_on_hard_images_leave_time_to_refit_the_best_other_model(clock, slots):
    clock.cpu_slot_count, clock.profile = slots, DatasetProfile([False], error_rate=0.1)
    write_experiment("experiments/deep", "deep", params="sleep = 2\nblur = 0.3")
    write_experiment("experiments/quick", params="sleep = 0.1\nblur = 9")
    write_experiment("experiments/slow", params="sleep = 10\nblur = 0.3", tune="seed = 5")
    kd.run(1, listener=(notes := RecordingListener()))
    assert {"refit of deep-1", "refit of slow-1"} <= set(notes.tasks)


def test_the_search_continues_after_a_networks_first_trial_fails(clock):
    write_experiment(
        "experiments/deep", "deep", params="sleep = 0.2", search='fault = ["raise", "nan", "fine"]'
    )
    assert kd.run(2).manifest.members[0].config["params"]["fault"] == "fine"


@pytest.mark.parametrize(
    ("network", "error", "rows"),
    [("sleep = 1", 0.5, {20}), ('fault = "raise"', 0.5, {20, None}), ("sleep = 1", 0.1, {None})],
)
def test_classical_models_are_subsampled_on_many_hard_images_unless_the_network_fails(
    clock, monkeypatch, network, error, rows
):
    clock.profile = clock.profile._replace(error_rate=error)
    monkeypatch.setattr(classical, "MAX_EXPECTED_ERRORS", TRAINING_ROWS / 4)
    monkeypatch.setattr(classical, "SAMPLE_ROWS", 20)
    write_experiment("experiments/deep", "deep", params=network)
    write_experiment("experiments/plain", params="sleep = 3")
    kd.run(1)
    assert {params.get("refit_max_rows") for params in kd.leaderboard("plain").params} == rows


@pytest.mark.parametrize(("minutes", "rows"), [(1, 60), (10, TRAINING_ROWS)])
def test_classical_models_are_subsampled_to_fit_the_budget(clock, monkeypatch, minutes, rows):
    def fit(model, training):
        clock.sleep(len(training.labels) / 8)
        trained_on.append(len(training.labels))
        return original_fit(model, training)

    original_fit, trained_on = ToyModel.fit, []
    monkeypatch.setattr(ToyModel, "fit", fit)
    monkeypatch.setattr(classical, "PIXELS_PER_SECOND", 28 * 28)
    write_experiment("experiments/plain")
    kd.run(minutes)
    assert (max(trained_on), clock.now <= 60 * minutes) == (rows, True)


def test_spare_time_goes_to_the_search_with_the_same_epochs(clock):
    write_experiment("experiments/deep", "deep", params="sleep = 0.2", search="x = [0, 1, 2]")
    kd.run(2)
    board = kd.leaderboard(all=True)
    assert {(params["x"], params["epochs"]) for params in board.params} == {
        (0, 30),
        (1, 30),
        (2, 30),
    }


def test_small_data_is_scored_on_every_fold_and_so_are_earlier_first_trials(clock, monkeypatch):
    monkeypatch.setattr("kaggle_digits.search.loop.create_local_pool", clock.create_pool)
    monkeypatch.setattr(run, "MAX_ROWS_FOR_ALL_FOLDS", TRAINING_ROWS)
    write_experiment("experiments/deep", "deep", params="sleep = 1")
    kd.tune(write_experiment("experiments/plain"))
    kd.run(1)
    board = kd.leaderboard(all=True)
    assert (set(board.experiment), set(board.folds)) == ({"deep", "plain"}, {5})


@pytest.mark.parametrize(
    ("flips", "top", "search", "expected"),
    [
        (False, "", 'augment = ["standard", "photo"]', ("standard", False)),
        (True, "", 'augment = ["standard", "photo"]', ("photo", True)),
        (True, 'augment = "light"', "", ("light", True)),
        (True, "augment = { zoom = 0.1, flip = false }", "", ("own", False)),
        (True, "", "", ("none", False)),
    ],
)
def test_flips_follow_the_profile_within_the_limits_of_the_experiment(
    clock, flips, top, search, expected
):
    clock.profile = clock.profile._replace(flips_help=flips)
    write_experiment("experiments/deep", "deep", top, "sleep = 1", search)
    kd.run(1)
    trials = [kd.show(name).trial for name in kd.leaderboard(all=True).id]
    assert {(trial.augmentation_name, trial.config.augmentation.flip) for trial in trials} == {
        expected
    }


def test_the_svm_is_tried_with_copies(clock, monkeypatch):
    monkeypatch.setattr("kaggle_digits.autopilot.refits.MAX_SEEDS", 1)
    write_experiment("experiments/svm", "svm", search='augment = ["none", "light"]')
    kd.run(1)
    assert kd.show("svm-2").trial.params["augment_copies"] == 4


def test_makespan():
    assert compute_makespan([3, 5, 2, 4], slot_count=2) == 7
    assert compute_makespan([], slot_count=2) == 0


def test_networks_share_the_gpu_while_other_models_use_the_cpu_slots(clock):
    class ConcurrencyListener(kd.Listener):
        running, max_counts = set(), [0, 0]

        def working(self, task, detail):
            self.running.add(task)
            network_count = sum("deep" in name for name in self.running)
            self.max_counts[:] = map(
                max, self.max_counts, [network_count, len(self.running) - network_count]
            )

        def finished(self, task, trial):
            self.running.discard(task)

    clock.gpu_slot_count = 1
    for name, model in [("deep", "deep"), ("plain", "toy")]:
        write_experiment(
            f"experiments/{name}", model, params="sleep = 3", search="x = { low = 0, high = 1 }"
        )
    kd.run(1, listener=(listener := ConcurrencyListener()))
    assert listener.max_counts == [1, 2]

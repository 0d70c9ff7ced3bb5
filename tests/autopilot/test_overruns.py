"""What `run` still submits when work is slower than planned, or fails."""

from dataclasses import replace

import pytest

import kaggle_digits as kd
from kaggle_digits.autopilot import loop, run, throughput
from kaggle_digits.execution import job, scheduler
from kaggle_digits.execution.worker import TaskFailedError
from kaggle_digits.models.candidates import DatasetProfile
from tests.autopilot.conftest import ToyNetwork, make_candidate
from tests.conftest import TRAINING_ROWS, RecordingListener, write_experiment


def test_an_over_budget_experiment_is_skipped_with_a_note_and_the_others_use_the_time(clock):
    write_experiment("experiments/endless", "deep", params="sleep = 2\nepochs = 1000")
    write_experiment("experiments/quick", params="sleep = 4", search="blur = { low = 0, high = 1 }")
    kd.run(1, listener=(notes := RecordingListener()))
    assert notes.notes == ["endless is left out: it needs about 33.3 minutes."]
    board = kd.leaderboard(all=True)
    assert set(board.experiment) == {"quick"}
    assert len(board) > 12


@pytest.mark.parametrize("sleep", [600, 35], ids=["for a trial", "for its refit"])
def test_an_insufficient_budget_is_a_user_error(clock, kdigits, sleep):
    clock.killed_at = 60
    write_experiment("experiments/slow", params=f"sleep = {sleep}")
    status, _, errors = kdigits("run", "--minutes", 1)
    assert (status, "1 minutes is too little" in errors) == (2, True)


def test_more_rows_reserve_more_time_for_blending(clock, monkeypatch):
    def select_slowly(*arguments):
        clock.sleep(8)
        return select_ensemble(*arguments)

    select_ensemble = run.select_ensemble
    monkeypatch.setattr(run, "select_ensemble", select_slowly)
    monkeypatch.setattr(run, "BLENDED_ROWS_PER_SECOND", TRAINING_ROWS / 8)
    write_experiment("experiments/plain", params="sleep = 2.5", search="x = { low = 0, high = 1 }")
    kd.run(1)
    assert 55 < clock.now <= 60 * 1.05


def test_a_network_that_overruns_is_submitted_and_the_manifest_records_the_shorter_refit(clock):
    write_experiment(
        "experiments/deep", "deep", params="sleep = 2\nslows_after = 10\nnormalize = true"
    )
    first = kd.run(1)
    [member] = first.manifest.members
    assert member.further_epochs < member.config["params"]["epochs"] // 4
    assert (
        kd.submit(first.path.name, listener=(notes := RecordingListener())).path.read_bytes()
        == first.path.read_bytes()
    )
    assert not notes.tasks


@pytest.mark.parametrize(
    ("after", "slowdown", "mode"), [(10, 1.5, "warm_start"), (38, 4, "fold_model")]
)
def test_a_network_skips_folds_to_keep_time_for_its_refit(
    clock, monkeypatch, after, slowdown, mode
):
    monkeypatch.setattr(run, "MAX_ROWS_FOR_ALL_FOLDS", TRAINING_ROWS)
    clock.cpu_slot_count, clock.slows_at, clock.slowdown = 1, after, slowdown
    write_experiment("experiments/deep", "deep", params="sleep = 1\nnormalize = true")
    [member] = kd.run(1).manifest.members
    assert (member.id, kd.show(member.id).trial.fold_count < 5) == ("deep-1", True)
    assert member.refit_plan.mode == mode


def test_the_tensorflow_import_in_the_first_fold_is_not_extrapolated_to_later_folds(
    clock, monkeypatch
):
    def add_import_time(self, dataset, report, call=job.Job.__call__):
        result = call(self, dataset, report)
        seconds = result.record.seconds + (20 if self.fold == 0 else 0)
        return replace(result, record=replace(result.record, seconds=seconds))

    clock.cpu_slot_count = 1
    monkeypatch.setattr(job.Job, "__call__", add_import_time)
    monkeypatch.setattr(run, "MAX_ROWS_FOR_ALL_FOLDS", TRAINING_ROWS)
    write_experiment("experiments/deep", "deep", params="sleep = 1\nnormalize = true")
    kd.run(1)
    assert kd.show("deep-1").trial.fold_count == 5


@pytest.mark.parametrize("slots", [1, 2])
@pytest.mark.parametrize(("after", "slowdown"), [(80, 1.6), (80, 4), (200, 2.5)])
def test_on_a_machine_that_slows_down_a_shorter_network_is_trained(clock, slots, after, slowdown):
    clock.cpu_slot_count = slots
    clock.slows_at = after
    clock.slowdown = slowdown
    clock.killed_at = 627
    write_experiment("experiments/deep", "deep", params="sleep = 15\nfilters = [1]")
    members = kd.run(10).manifest.members
    assert all(1 < member.config["params"]["epochs"] < 20 for member in members)


def test_a_candidate_probed_after_a_slowdown_still_uses_the_budget(clock, monkeypatch):
    sizes = [make_candidate(index, index) for index in (1, 2, 6)]
    monkeypatch.setattr(ToyNetwork, "list_candidates", lambda *_: sizes)
    clock.cpu_slot_count, clock.slows_at, clock.slowdown = 1, 43, 3
    monkeypatch.setattr(throughput, "MIN_STEPS", 1)
    write_experiment("experiments/deep", "deep", params="sleep = 3\nnormalize = true")
    [member] = kd.run(10).manifest.members
    assert len(member.config["params"]["filters"]) == 2
    assert member.config["params"]["epochs"] >= 10


def test_a_network_is_submitted_although_a_later_seed_fails(clock, monkeypatch):
    def fail_later_seeds(self, job, report, run_job=scheduler.Scheduler.run_job):
        if job.warm_start and job.warm_start.fold:
            raise TaskFailedError("out of memory")
        return run_job(self, job, report)

    clock.cpu_slot_count, clock.profile = 1, DatasetProfile([True], error_rate=0.01)
    monkeypatch.setattr(scheduler.Scheduler, "run_job", fail_later_seeds)
    write_experiment("experiments/deep", "deep", params="sleep = 0.1\nfilters = [1]")
    [member] = kd.run(1, listener=(notes := RecordingListener())).manifest.members
    assert member.seeds == 1
    assert [task for task in notes.tasks if "seed" in task] == ["refit of deep-1, seed 2"]


@pytest.mark.parametrize("ends", [599, 560], ids=["the trial", "its refit"])
def test_the_fold_model_is_submitted_on_a_timeout_after(clock, monkeypatch, ends):
    def end_at_deadline(self, dataset, report, call=job.Job.__call__):
        result = call(self, dataset, report)
        if isinstance(result, job.TimedOut):
            return result
        if self.fold is not None:
            clock.now = ends
            return replace(result, record=replace(result.record, predict_seconds=3))
        if self.warm_start.epochs:
            clock.now = 605
            return job.TimedOut(999)
        return result

    clock.cpu_slot_count = 1
    monkeypatch.setattr(job.Job, "__call__", end_at_deadline)
    write_experiment("experiments/deep", "deep", params="sleep = 1\nepochs = 20\nnormalize = true")
    [member] = kd.run(10).manifest.members
    assert member.further_epochs == 0


def test_a_running_refit_is_kept_when_a_later_seed_times_out(clock, monkeypatch):
    def time_out_later_seeds(self, dataset, report, call=job.Job.__call__):
        further_seed = self.warm_start and self.warm_start.fold
        return job.TimedOut(999) if further_seed else call(self, dataset, report)

    monkeypatch.setattr(job.Job, "__call__", time_out_later_seeds)

    monkeypatch.setattr("kaggle_digits.autopilot.networks.SEED_STEP", 0)  # so there is one network
    write_experiment("experiments/deep", "deep", params="sleep = 1\nepochs = 20\nnormalize = true")
    [member] = kd.run(2).manifest.members
    assert member.further_epochs != 0


@pytest.mark.parametrize(
    ("slowdown", "late", "further"), [(1.5, True, 8), (1.7, False, 0), (3, False, 0)]
)
def test_a_slow_last_refit_uses_the_hard_deadline_or_falls_back_to_the_fold_model(
    clock, monkeypatch, slowdown, late, further
):
    def slow_warm_start(model, epochs):
        return model.model_copy(update={"epochs": epochs, "sleep": model.sleep * slowdown})

    clock.cpu_slot_count, clock.killed_at = 1, 627
    monkeypatch.setattr(ToyNetwork, "with_warm_start", slow_warm_start)
    monkeypatch.setattr("kaggle_digits.autopilot.refits.MAX_SEEDS", 1)
    write_experiment("experiments/deep", "deep", params="sleep = 15\nnormalize = true")
    [member] = kd.run(10).manifest.members
    assert (clock.now > 600, member.further_epochs) == (late, further)
    assert clock.now < 630


def test_a_later_fold_that_times_out_does_not_cancel_the_refit(clock, monkeypatch):
    def time_out_second_fold(self, dataset, report, call=job.Job.__call__):
        return job.TimedOut(999) if self.fold == 1 else call(self, dataset, report)

    clock.cpu_slot_count = 1
    monkeypatch.setattr(run, "MAX_ROWS_FOR_ALL_FOLDS", TRAINING_ROWS)
    monkeypatch.setattr(job.Job, "__call__", time_out_second_fold)

    write_experiment("experiments/deep", "deep", params="sleep = 1\nnormalize = true")
    assert all(member.further_epochs != 0 for member in kd.run(1).manifest.members)


def test_digits_are_planned_as_easy_images_if_profiling_fails(clock, monkeypatch):
    def raise_error(*_):
        raise ValueError("no profile")

    monkeypatch.setattr(loop, "profile_dataset", raise_error)
    write_experiment("experiments/deep", "deep", params="sleep = 0.5\nfilters = [1]")
    kd.run(2)
    assert clock.cpu_slot_count == 2
    assert max(params["epochs"] for params in kd.leaderboard(all=True).params) == 30


def test_the_only_refit_may_finish_after_the_deadline(clock, monkeypatch):
    def end_after_deadline(self, dataset, report, call=job.Job.__call__):
        result = call(self, dataset, report)
        clock.now = 610 if self.fold is None else clock.now
        return result

    monkeypatch.setattr(job.Job, "__call__", end_after_deadline)
    write_experiment("experiments/plain")
    assert [member.id for member in kd.run(10).manifest.members] == ["plain-1"]

"""Validation scores are free of leakage and selection bias."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage, stats
from sklearn.metrics import log_loss

import kaggle_digits as kd
from kaggle_digits.config.workspace import Workspace
from kaggle_digits.data.folds.assignment import assign_folds
from kaggle_digits.data.loading import load_training
from kaggle_digits.evaluation import calibration
from kaggle_digits.evaluation.metrics import Accuracy
from tests.conftest import IMAGES, LABELS, RecordingListener, write_data, write_experiment


@pytest.mark.parametrize(
    ("model", "params"), [("knn", "k = 1"), ("svm", "C = 1000"), ("mlp", ""), ("cnn", "epochs = 6")]
)
def test_random_labels_stay_at_chance_with_augmentation_and_repeated_rows(root, model, params):
    labels = np.random.default_rng(0).integers(0, 4, 300)
    write_data(root / "data", np.tile(IMAGES[:300], (3, 1, 1)), np.tile(labels, 3), test_rows=10)
    kd.tune(write_experiment(model=model, top='augment = "light"', params=params, tune="folds = 2"))
    assert kd.leaderboard().accuracy[0] == pytest.approx(0.25, abs=0.13)  # a leak gives about 1


def test_folds_are_stratified_and_keep_identical_images_together():
    images = np.concatenate([IMAGES[:1000], IMAGES[:50]])
    labels = np.append(LABELS[:1000], LABELS[50:100])
    folds = assign_folds(images, labels, 5, seed=0)
    assert np.array_equal(folds[:50], folds[1000:])
    assert all(np.ptp(np.bincount(folds[:1000][labels[:1000] == c])) <= 1 for c in range(10))
    assert (assign_folds(images, labels, 5, seed=1) != folds).mean() > 0.7


def test_the_answers_change_only_the_practice_score(root):
    def run_from_scratch():
        shutil.rmtree(".kdigits", ignore_errors=True)
        kd.tune(write_experiment(search="blur = [0, 0.1, 0.2]"), workers=1)
        return kd.submit("auto", pseudo_label=True)

    honest = run_from_scratch()
    Path("data/answers.csv").write_text(Path("data/sample_submission.csv").read_text())
    misled = run_from_scratch()
    assert misled.path.read_bytes() == honest.path.read_bytes()
    assert misled.manifest.estimated_score == honest.manifest.estimated_score
    assert misled.manifest.practice_score < 0.2 < 0.6 < honest.manifest.practice_score


def test_training_rows_that_are_test_images_are_counted(root):
    rows = np.r_[:400, 390:490]
    write_data(root / "data", IMAGES[rows], LABELS[rows])
    notes = RecordingListener()
    kd.tune(write_experiment(), listener=notes)
    assert "10 training rows also appear in the test set" in notes.notes[0]
    assert ("row 390, row 391" in notes.notes[0], "MNIST" in notes.notes[0]) == (True, False)
    assert kd.submit().manifest.training_rows_in_test == 10
    kd.export("model", listener=(export_notes := RecordingListener()))
    assert export_notes.notes == []


@pytest.mark.parametrize("spec", ["top3", "auto"])
def test_a_weak_single_fold_trial_does_not_reduce_the_ensembles_folds(root, spec):
    kd.tune(write_experiment("a", tune="folds = 5"), write_experiment("b", "knn", tune="folds = 5"))
    board, before = kd.leaderboard(), kd.submit(spec, dry_run=True).ensemble
    kd.tune(write_experiment("poor", params="blur = 1"))
    after = kd.submit(spec, dry_run=True).ensemble
    assert kd.leaderboard().rows.tolist() == [400, 400, 80]
    assert kd.leaderboard().accuracy[:2].equals(board.accuracy)
    assert (after.row_count, after.estimate, after.interval) == (
        400,
        before.estimate,
        before.interval,
    )
    assert [member for member in after.members if member.weight] == [
        m for m in before.members if m.weight
    ]


def test_covariate_shift_suppresses_the_test_interval(root, kdigits):
    images = np.concatenate([IMAGES[:1000], IMAGES[1000:1300].transpose(0, 2, 1)])
    write_data(root / "data", images, LABELS[:1300], test_rows=300)
    kd.tune(write_experiment())
    status, printed, _ = kdigits("submit")
    assert (status, "no interval, because of covariate shift" in printed) == (0, True)
    assert kd.submissions()[0].interval is None
    assert "95%" not in printed


def test_probabilities_are_the_numbers_that_are_scored(root):
    kd.tune(write_experiment(tune="folds = 2"))
    predictions = kd.probabilities("toy-1")
    loss = log_loss(predictions.labels, predictions.probabilities)
    assert loss == pytest.approx(kd.leaderboard().log_loss[0])


def test_the_leaderboard_marks_trials_tied_with_the_leader(root):
    kd.tune(write_experiment(search="blur = [0, 0.01, 5]"))
    board = kd.leaderboard(all=True)
    assert board.tied_with_leader.tolist() == [True, True, False]
    stored = kd.probabilities(board.id[0])
    assert np.array_equal(stored.labels, LABELS[stored.rows])
    assert (stored.probabilities.argmax(axis=1) == stored.labels).mean() == board.accuracy[0]


@pytest.mark.parametrize("temperature", [0.3, 1, 6])
def test_calibration_recovers_the_temperature(temperature):
    rng = np.random.default_rng(0)
    truth = rng.dirichlet([0.5] * 4, 5000)
    labels = rng.multinomial(1, truth).argmax(axis=1)
    skewed = calibration.Calibration(1 / temperature)(truth)
    assert calibration.fit_calibration(skewed, labels).temperature == pytest.approx(
        temperature, rel=0.1
    )


@pytest.mark.parametrize("copies", [1, 4])
def test_the_interval_is_wilsons_on_the_number_of_groups(copies):
    expected = stats.binomtest(8358, 8400).proportion_ci(method="wilson")
    groups = np.arange(8400).repeat(copies)
    assert Accuracy().compute_interval(1.0 * (groups < 8358), None, groups) == pytest.approx(
        tuple(expected), abs=1e-6
    )


def shift_images(images, rng):
    return np.array([np.roll(image, rng.integers(-1, 2, 2), (0, 1)) for image in images])


def rotate_images(images, rng):
    return np.array(
        [ndimage.rotate(image, rng.uniform(-8, 8), reshape=False, order=1) for image in images]
    )


@pytest.mark.parametrize("distorted", [shift_images, rotate_images])
def test_near_duplicates_share_a_fold_by_default(root, distorted):
    rng = np.random.default_rng(0)
    images = np.concatenate([distorted(IMAGES[:200].repeat(5, axis=0), rng), IMAGES[-500:]])
    labels = np.append(rng.integers(0, 10, 200).repeat(5), rng.integers(0, 10, 500))
    write_data(root / "data", images, labels, test_rows=500)
    notes = RecordingListener()
    kd.tune(write_experiment(model="knn", params="k = 1", tune="folds = 5"), listener=notes)
    assert kd.submit().manifest.estimated_score == pytest.approx(0.1, abs=0.08)  # or else 0.97
    assert "near-duplicates" in notes.notes[0]


@pytest.mark.parametrize("distorted", [shift_images, rotate_images])
def test_near_duplicates_share_a_fold_without_a_test_file(root, distorted):
    rng = np.random.default_rng(0)
    images = distorted(IMAGES[:200].repeat(5, axis=0), rng)
    write_data(root / "data", images, rng.integers(0, 10, 200).repeat(5), test_rows=5)
    Path("data/test.csv").unlink()
    kd.tune(write_experiment(model="knn", params="k = 1", tune="folds = 5"))
    assert kd.leaderboard().accuracy[0] < 0.25  # chance is 0.1, and a leak gives 0.97


@pytest.mark.parametrize("has_test_file", [True, False])
@pytest.mark.parametrize("start", range(0, 5000, 1000))
def test_ordinary_digits_keep_their_folds(root, start, has_test_file):
    rows = slice(start, start + 1500)
    write_data(root / "data", IMAGES[rows], LABELS[rows], test_rows=500)
    if not has_test_file:
        Path("data/test.csv").unlink()
    training = load_training(Workspace.find_enclosing().data_sources)
    assert np.array_equal(training.folds, assign_folds(training.images, training.labels, 5, seed=0))
    assert not training.has_covariate_shift


def test_max_rows_is_stratified_and_does_not_limit_the_refit(root):
    order = np.append(np.argsort(LABELS[:1000], kind="stable"), range(1000, 1500))
    write_data(root / "data", IMAGES[order], LABELS[order], test_rows=500)
    files = {"all": "", "some": "max_rows = 200", "few": "max_rows = 200\nrefit_max_rows = 50"}
    for name, params in files.items():
        kd.tune(write_experiment(name, params=params))
        assert kd.show(f"{name}-1").trial.get_accuracy() > 0.65
    every, some, few = (kd.submit(f"{name}-1").manifest for name in files)
    assert some.sha256 == every.sha256
    assert 0.5 < few.practice_score < every.practice_score


@pytest.mark.parametrize("has_signal", [False, True])
def test_a_score_at_the_majority_class_is_noted(root, kdigits, has_signal):
    labels = LABELS[:500] if has_signal else np.random.default_rng(0).permutation(LABELS[:500])
    write_data(root / "data", IMAGES[:500], labels)
    for command in (["tune", write_experiment()], ["leaderboard"], ["show", "toy-1"], ["submit"]):
        output = "".join(kdigits(*command)[1:])
        assert ("labels and images may be mismatched" in output) != has_signal


def test_one_configuration_has_one_result_from_all_of_its_folds(root):
    kd.tune(write_experiment("quick"), write_experiment("thorough", tune="folds = 5"))
    board = kd.leaderboard()
    assert (board.rows.tolist(), board.score.nunique()) == ([400, 400], 1)
    assert kd.submit("quick-1", dry_run=True).ensemble.row_count == 400
    kd.forget("quick")
    assert kd.leaderboard().id.tolist() == ["thorough-1"]


def test_the_inner_split_of_early_stopping_respects_groups(root, monkeypatch):
    def record_split(model, training, *arguments):
        trained_writers.update(writer_by_image[image.tobytes()] for image in training.images)
        raise ValueError("recorded")

    writers, trained_writers = np.arange(400) % 50, set()
    writer_by_image = {image.tobytes(): w for image, w in zip(IMAGES, writers, strict=False)}
    pd.read_csv("data/train.csv").assign(writer=writers).to_csv("data/train.csv", index=False)
    Path("competition.toml").write_text('[folds]\ngroup_column = "writer"')
    monkeypatch.setattr("kaggle_digits.models.neural.trainer.make_batches", record_split)
    with pytest.raises(kd.RunError, match="recorded"):
        kd.tune(write_experiment(model="cnn", params="early_stopping = 2"))
    assert len(trained_writers) == 36  # of the 40 outside the fold, a tenth is held out whole

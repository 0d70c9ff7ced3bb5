"""Exporting fitted ensembles and probabilities, and importing external predictions."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from PIL import Image, ImageDraw

import kaggle_digits as kd
from tests.conftest import IMAGES, LABELS, RecordingListener, write_experiment

EXTERNAL_PARAMS = 'validation = "theirs/validation.csv"\ntest = "theirs/test.csv"'


@pytest.fixture
def submission(root):
    kd.tune(write_experiment(search="blur = [0.05, 0.1]", tune="folds = 2"))
    return kd.submit("top2", seeds=2)


def test_an_export_is_self_contained_and_reproduces_the_submission(
    root, tmp_path, monkeypatch, kdigits
):
    header, *rows = Path("data/sample_submission.csv").read_text().split()
    Path("data/sample_submission.csv").write_text("\n".join([header, *rows[::-1]]))
    cnn = write_experiment("cnn", "cnn", 'augment = "light"', "epochs = 2")
    kd.tune(cnn, write_experiment("knn", "knn"), write_experiment())
    submission = kd.submit("top3")
    expected = submission.path.read_text()
    kd.export(tmp_path / "model")
    Path("data/test.csv").rename(tmp_path / "test.csv")
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(root)
    assert kdigits("predict", "test.csv", "--model", "model")[:2] == (0, expected)
    assert {path.suffix for path in Path("model").rglob("*.*")} <= {
        ".json",
        ".csv",
        ".npz",
        ".keras",
        ".npy",
        ".md",
    }
    model = kd.load("model")
    written = pd.read_csv("model/test.csv", index_col="ImageId").sort_index()
    assert model.classes_.tolist() == list(range(10))
    for images in (
        IMAGES[400:500],
        IMAGES[400:500].reshape(100, -1) / 255,
        pd.read_csv("test.csv"),
    ):
        assert model.predict_proba(images) == pytest.approx(written.to_numpy(), abs=1e-4)
    assert model.predict(IMAGES[400]).tolist() == [LABELS[400]]


def test_predict_refits_with_a_note_only_if_the_cache_is_missing(submission, count_trainings):
    kd.predict("data/test.csv", out="first.csv")
    assert count_trainings() == 0
    shutil.rmtree(".kdigits/cache")
    kd.predict("data/test.csv", out="again.csv", listener=(notes := RecordingListener()))
    assert "is not in the cache" in notes.notes[0]
    assert (
        Path("first.csv").read_bytes()
        == Path("again.csv").read_bytes()
        == submission.path.read_bytes()
    )


def simulate_photograph(image, rng):
    foreground = Image.new("L", (400, 300))
    foreground.paste(
        Image.fromarray(image).resize((180, 180), Image.Resampling.BICUBIC),
        tuple(rng.integers(5, 110, 2).tolist()),
    )
    light = np.linspace(0.6, 1, 400)[:, None] * rng.uniform(190, 255, 3)
    return Image.fromarray(
        (light * (1 - 0.8 * np.asarray(foreground)[..., None] / 255)).astype(np.uint8)
    )


def test_photographed_and_drawn_digits_are_cropped_like_the_training_images(root, kdigits):
    kd.tune(write_experiment(model="knn", params='normalize = false\nfeatures = "pixels"\nk = 1'))
    kd.submit()
    Path("photos").mkdir()
    for index in range(40):
        simulate_photograph(IMAGES[index], np.random.default_rng(index)).save(f"photos/{index}.jpg")
    assert np.mean(kd.predict("photos").Label == LABELS[:40]) >= 0.95
    for colour in ("black", "white"):
        drawing = Image.new("RGBA", (500, 400))
        ImageDraw.Draw(drawing).ellipse((30, 40, 190, 260), outline=colour, width=3)
        drawing.save("zero.png")
        assert kdigits("predict", "zero.png")[:2] == (0, "file,Label\nzero.png,0\n")


@pytest.mark.real_workers
def test_loading_runs_no_code_from_the_directory_without_trust(root, kdigits, tmp_path):
    Path("mine.py").write_text(f"""
from pathlib import Path
from sklearn.linear_model import RidgeClassifier
Path({str(tmp_path / "ran")!r}).touch()
class Mine(RidgeClassifier): ...
def plain(): return RidgeClassifier()
""")
    for name in ("Mine", "plain"):
        kd.tune(write_experiment(name, "sklearn", f'build = "mine.py:{name}"'))
        kd.export(f"{name}-model", f"{name}-1")
    (tmp_path / "ran").unlink()
    for name in [name for name in sys.modules if name.startswith("kdigits_own")]:
        del sys.modules[name]
    assert kdigits("predict", "data/test.csv", "--model", "plain-model")[0] == 0
    status, _, errors = kdigits("predict", "data/test.csv", "--model", "Mine-model")
    assert (status, "add --trust" in errors, (tmp_path / "ran").exists()) == (2, True, False)
    assert (
        np.mean(kd.load("Mine-model", trust=True).predict(IMAGES[400:500]) == LABELS[400:500]) > 0.9
    )


@pytest.mark.parametrize(
    ("saved_with", "remedy"),
    [("1.2.3", r"scikit-learn==1\.2\.3"), (sklearn.__version__, "the libraries")],
)
def test_an_estimator_that_does_not_open_names_its_scikit_learn_if_that_differs(
    root, monkeypatch, saved_with, remedy
):
    monkeypatch.setattr("sklearn.base.__version__", saved_with)
    kd.tune(write_experiment("own", "sklearn", 'build = "sklearn.linear_model:RidgeClassifier"'))
    kd.export("model", "own-1")
    monkeypatch.setattr("sklearn.base.BaseEstimator.__setstate__", None)
    with pytest.raises(kd.UserError, match=f"estimator.skops.*install {remedy}"):
        kd.load("model").predict(IMAGES[:2])


def test_export_overwrites_only_an_export_and_a_corrupt_or_newer_one_is_refused(submission):
    with pytest.raises(kd.UserError, match="something other than an export"):
        kd.export("data")
    for _ in range(2):
        kd.export("model")
    Path("model/members/1/means.npy").write_bytes(b"junk")
    with pytest.raises(kd.UserError, match="is corrupt"):
        kd.load("model")
    Path("model/model.json").write_text('{"format": 99}')
    with pytest.raises(kd.UserError, match="newer kdigits"):
        kd.load("model")


@pytest.fixture
def external_export(root):
    """One trial's export, in a workspace that has since lost its trials."""
    kd.tune(write_experiment(tune="folds = 2"))
    original = kd.leaderboard(), kd.submit("toy-1").manifest
    kd.export("theirs", "toy-1")
    shutil.rmtree(".kdigits")
    return original


def test_an_exported_trial_scores_and_submits_identically_elsewhere(external_export):
    for name in ("validation", "test"):  # neither the rows' order nor the columns' matters
        table = pd.read_csv(f"theirs/{name}.csv", dtype=str)
        table.rename(columns={"3": "3.0"}).iloc[::-1, ::-1].to_csv(
            f"theirs/{name}.csv", index=False
        )
    kd.tune(write_experiment("friend", "predictions", params=EXTERNAL_PARAMS))
    shutil.rmtree("theirs")
    columns = ["accuracy", "errors", "rows", "log_loss"]
    assert kd.leaderboard()[columns].to_numpy() == pytest.approx(
        external_export[0][columns].to_numpy()
    )
    manifest = kd.submit().manifest
    assert (manifest.sha256, manifest.estimated_score) == (
        external_export[1].sha256,
        external_export[1].estimated_score,
    )


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("validation", lambda t: t[1:], "misses 1 of the 80 rows of fold 0"),
        ("validation", lambda t: t[t.fold == 1], "misses 80 of the 80 rows of fold 0"),
        ("validation", lambda t: t.drop(columns="7"), 'the class "7" has no column'),
        ("validation", lambda t: t.assign(row=t.row + 1), "Rows count from 0"),
        ("validation", lambda t: t[["row", "label"]], "it holds no probabilities"),
        ("test", lambda t: t[:-3], "misses 3 test rows"),
        ("test", lambda t: t.assign(**{"3": -2.5}), "line 2, column 5 (3): '-2.5' is not a prob"),
        ("test", lambda t: t.assign(**{str(c): int(c == 4) for c in range(10)}), "only 0 and 1"),
    ],
)
def test_invalid_external_predictions_are_refused_with_the_file_name(
    external_export, kdigits, name, change, message
):
    change(pd.read_csv(path := f"theirs/{name}.csv")).to_csv(path, index=False)
    status, _, errors = kdigits(
        "tune", write_experiment("friend", "predictions", params=EXTERNAL_PARAMS)
    )
    assert (status, errors.startswith(str(Path(path))), message in errors) == (2, True, True), (
        errors
    )


def test_compare_gives_settings_rows_and_the_paired_test(submission, kdigits):
    kd.tune(write_experiment("poor", params="blur = 2"))
    trials = kd.compare("toy-1", "poor-1")
    assert (trials.settings, trials.row_count, trials.distinguishable) == (
        {"blur": (0.05, 2)},
        80,
        True,
    )
    assert "finds toy-1 better" in kdigits("compare", "toy-1", "poor-1")[1]
    assert kd.compare(submission.path.stem, "poor-1").split == "validation"
    table = pd.read_csv(submission.path)
    table.loc[:2, "Label"] = (table.Label[:3] + 1) % 10
    table[::-1].to_csv("mine.csv", index=False)
    files = kd.compare(submission.path, "mine.csv")
    assert (files.ids.tolist(), files.distinguishable) == (["1", "2", "3"], False)
    assert files.scores[0] == submission.manifest.practice_score


def test_forget_excludes_trials_from_rankings_and_ensembles_without_deleting_them(
    submission, kdigits, count_trainings
):
    board = kd.leaderboard(all=True)
    assert kdigits("forget", "toy-1")[1] == "Forgot toy-1.\n"
    kd.tune("toy.toml")
    assert (count_trainings(), kd.leaderboard().id.tolist()) == (0, ["toy-2"])
    assert [member.id for member in kd.submit().manifest.members] == ["toy-2"]
    assert kd.forget("toy") == ["toy-2"]
    assert kd.leaderboard().empty
    kd.forget("toy", undo=True)
    assert kd.leaderboard(all=True).equals(board)


def test_trials_keep_no_fitted_model(root):
    kd.tune(write_experiment(search="blur = [0, 0.1]"), write_experiment("svm", "svm"))
    files = [path.relative_to(".kdigits") for path in Path(".kdigits").rglob("*.*")]
    others = {path.name for path in files if path.parent.name not in ("predictions", "images")}
    assert others == {"trials.db", "train.npz", "test.npz", "folds.npz", "index.npz"}
    stored = {name for path in Path(".kdigits/predictions").iterdir() for name in np.load(path)}
    assert stored == {"format", "probabilities", "labels", "rows", "classes", "facts"}


@pytest.mark.parametrize("is_format_2", [False, True])
def test_external_predictions_are_refused_once_the_test_images_change(external_export, is_format_2):
    kd.tune(file := write_experiment("friend", "predictions", params=EXTERNAL_PARAMS))
    if is_format_2:  # which recorded the test images only in manifests
        kd.submit()
        next(Path(".kdigits/supplied").glob("*.test-hash")).unlink()
    header, *rows = Path("data/test.csv").read_text().split()
    Path("data/test.csv").write_text("\n".join([header, *rows[::-1]]))
    for command in (kd.submit, lambda: kd.tune(file)):
        with pytest.raises(kd.UserError, match="predictions for other test images"):
            command()

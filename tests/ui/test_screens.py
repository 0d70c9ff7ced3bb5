import html
import json
import os
import re
import shutil
import subprocess
from base64 import b64decode
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

import kaggle_digits as kd
from kaggle_digits.ui.terminal import render_image
from tests.conftest import IMAGES, LABELS, spawn_kdigits, write_data, write_experiment

MARKUP_NAME = "[bold]$x^$<img src=x>"


def test_the_leaderboard_fits_80_columns_with_its_parameters(root, kdigits):
    kd.tune(write_experiment("a-rather-long-name-for-an-experiment", search="blur = [0, 0.25]"))
    narrow, wide = kdigits("leaderboard")[1], kdigits("leaderboard", "--all", columns=160)[1]
    assert max(map(len, narrow.splitlines())) <= 80
    assert f"{kd.leaderboard().accuracy[0]:.2%}" in narrow
    assert "…" not in narrow
    assert re.search(r"toy .*\*\s*\n(.*\n)* +blur=0", narrow)
    assert re.search(r"\* +blur=0.25", wide)
    [first] = json.loads(kdigits("leaderboard", "--json")[1])
    assert first.keys() >= {
        "id",
        "experiment",
        "model",
        "state",
        "accuracy",
        "log_loss",
        "rows",
        "seconds",
        "params",
    }


def test_the_summary_compares_with_the_defaults_and_reports_boundaries(root, kdigits):
    printed = kdigits(
        "tune",
        write_experiment(search="max_rows = { low = 20, high = 60, step = 20 }\nblur = [0.1]"),
    )[1]
    assert "A paired test" in printed
    assert "max_rows=60 is at the high edge" in printed
    assert "Next: kdigits leaderboard" in printed


@pytest.mark.real_workers
def test_a_cnn_trains_without_library_output_and_show_lists_its_layers(root, kdigits):
    file = write_experiment(
        model="cnn", top='augment = "light"', params="epochs = 2\nfilters = [8, 8]"
    )
    status, _, progress = kdigits("tune", file)
    assert status == 0
    assert all(line.startswith("toy-1  ") for line in progress.splitlines())
    page = kdigits("show", "toy-1")[1]
    assert re.search(r"Conv2D +12x12x8 +288", page)
    assert re.search(
        r"(?s)tensorflow \d.*Precision.*Confusion.*errors.*[\u2801-\u28ff].*read as", page
    )


def test_show_toml_reproduces_the_trial_after_its_set_is_gone(root, kdigits):
    kd.tune(
        write_experiment(
            model="knn", top='augment = "light"', search="k = [3]", tune="seed = 4\nfolds = 2"
        )
    )
    Path("again.toml").write_text(kdigits("show", "toy-1", "--toml")[1])
    Path("competition.toml").write_text("")
    expected = kd.probabilities("toy-1").probabilities
    shutil.rmtree(".kdigits")  # or the rerun would take the stored trial's probabilities
    kd.tune("again.toml")
    assert np.array_equal(kd.probabilities("again-1").probabilities, expected)


def test_the_diagnosis_agrees_with_scikit_learn(root):
    kd.tune(write_experiment())
    diagnosis, stored = kd.show("toy-1"), kd.probabilities("toy-1")
    predicted_labels = stored.probabilities.argmax(axis=1)
    assert np.array_equal(diagnosis.confusion, confusion_matrix(stored.labels, predicted_labels))
    expected = np.array(
        precision_recall_fscore_support(stored.labels, predicted_labels, average=None)
    ).T
    assert np.array([item[1:] for item in diagnosis.class_scores()]) == pytest.approx(expected)
    mistakes = diagnosis.mistakes(5)
    assert all(item.label == str(LABELS[item.row]) != item.prediction for item in mistakes)
    assert mistakes == sorted(mistakes, key=lambda item: -item.confidence)


def test_braille_dots_match_the_foreground_pixels():
    image = np.zeros((16, 4, 1))
    image[:4, 0], image[15, 3] = 255, 255
    assert render_image(image).plain == "⡇⠀\n⠀⠀\n⠀⠀\n⠀⢀"


def test_preview(root, kdigits):
    printed = kdigits("preview", "experiments/cnn.toml")[1]
    assert re.search("label 0 +normalised +augmented 1", printed)
    assert kdigits("preview", "experiments/tutorials/tutorial-cnn.toml", "--png", "p.png")[0] == 0
    assert Image.open("p.png").size == (8 * 116, 10 * 116 + 20)


@pytest.fixture
def markup_workspace(root):
    labels = np.array([MARKUP_NAME, "\x1b[31m", ":smile:"])[LABELS[:500] % 3]
    write_data(root / "data", IMAGES[:500], labels)
    kd.tune(
        write_experiment(MARKUP_NAME, search="blur = { low = 0, high = 1 }\nn = [1, 2]"), trials=6
    )
    kd.tune(write_experiment("pca", "knn"))
    kd.submit()


def test_names_and_labels_stay_text_in_the_terminal(markup_workspace, kdigits):
    assert f"{MARKUP_NAME}-" in kdigits("leaderboard", columns=160)[1]
    page = kdigits("show", f"{MARKUP_NAME}-1", columns=160)[1]
    assert page.count(MARKUP_NAME) > 3
    assert ":smile:" in page
    assert "\x1b" not in page


def test_the_report_works_with_one_trial(root):
    kd.tune(write_experiment())
    page = kd.report().read_text()
    assert "The ensemble has one member" in page
    assert not re.search(r'(src|href)="(?!data:)', page)


@pytest.mark.skipif(not shutil.which("chromium") and not os.environ.get("CI"), reason="no chromium")
def test_the_report_opens_in_a_browser_with_every_image(markup_workspace, tmp_path):
    page = kd.report("out/page.html").read_text()
    # The page allows no script, so a frame of the test's own counts what the browser decoded.
    probe = """<iframe src="page.html" onload="const all = [...this.contentDocument.images];
        document.body.innerText = JSON.stringify([all.map(item => [item.alt, item.naturalWidth]),
        this.contentDocument.body.innerText])"></iframe>"""
    (tmp_path / "page.html").write_text(page)
    (tmp_path / "probe.html").write_text(probe)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
    flags += " --no-sandbox" * (os.geteuid() == 0)
    command = [
        "chromium",
        *flags.split(),
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    dom = subprocess.run(
        [*command, (tmp_path / "probe.html").as_uri()], capture_output=True, text=True, timeout=90
    ).stdout
    images, text = json.loads(html.unescape(re.search("<body>(.*)</body>", dom)[1]))
    assert all(width > 0 for _, width in images)
    assert {alt for alt, _ in images} >= {
        "Accuracy with intervals",
        "Score against time spent",
        "Each parameter against log loss",
        "Parameter importance",
        "Learning curves",
        "PCA explained variance",
        "Confusion matrix",
    }
    assert f"{MARKUP_NAME}-1" in text
    assert kd.submissions()[0].file in text


def test_the_report_draws_only_the_parameters_that_were_searched(root):
    search = 'features = ["gradients", "pixels"]\nk = [1, 2, 3]'
    kd.tune(write_experiment(model="knn", search=search))
    charts = re.findall(r'base64,([^"]+)" alt="[^"]*arameter', kd.report().read_text())
    drawn = [b64decode(item).decode() for item in charts]
    assert [("features" in item, "scale_pixels" in item) for item in drawn] == [(True, False)] * 2


def test_a_thousand_classes(root, kdigits):
    write_data(root / "data", IMAGES[:5100, ::2, ::2], np.arange(5100) % 1000)
    status, _, errors = kdigits("tune", write_experiment("svm", "svm"))
    assert (status, "model: the limit for an SVM is 200 classes" in errors) == (2, True)
    kd.tune(write_experiment())
    page = kdigits("show", "toy-1")[1]
    assert "The 50 worst of 1,000 classes" in page
    assert len(page.splitlines()) < 100


def test_an_experiments_leaderboard_has_parameter_columns_and_importances(root, kdigits):
    search = "blur = { low = 0, high = 1 }\nn = [1, 2]\nmax_rows = [300, 400]"
    kd.tune(write_experiment(search=search), trials=12)
    printed = kdigits("leaderboard", "toy.toml")[1]
    assert max(len(line) for line in printed.splitlines() if "importance" not in line) <= 80
    assert re.search(r"blur +rows +n", printed)
    assert (printed.count("toy-"), "Hyperparameter importance" in printed) == (12, True)
    assert kd.leaderboard("toy").attrs["importance"].keys() == {"blur", "n", "max_rows"}
    assert 'Did you mean "toy"?' in kdigits("leaderboard", "tot")[2]


def test_check_summarises_the_data(root, kdigits):
    write_data(root / "data", 255 - IMAGES[:500], LABELS[:500] > 7)
    printed = kdigits("check", "competition.toml")[1]
    share = f"{np.mean(LABELS[:400] <= 7):.2%}"
    for fact in (
        "400 training, 100 test",
        "28x28x1",
        "0 to 255, inverted",
        f"Accuracy of {share}",
    ):
        assert fact in printed
    assert re.search("[\u2801-\u28ff]", printed)


def test_a_single_models_submission_is_named_after_it(root):
    kd.tune(write_experiment())
    assert kd.submit("toy-1").path.name.endswith("Z-toy-1.csv")


def test_images_and_labels_survive_a_windows_code_page(root, monkeypatch):
    write_data(root / "data", IMAGES[:500], np.array(["ನಾಲ್ಕು", "b"])[LABELS[:500] % 2])
    kd.tune(write_experiment())
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    for command in (["show", "toy-1"], ["preview", "toy.toml"]):
        process = spawn_kdigits(*command)
        assert ("##" in process.communicate()[0], process.returncode) == (True, 0)


def test_init_creates_the_data_directory(tmp_path):
    kd.init(tmp_path)
    assert (tmp_path / "data").is_dir()


def test_the_leaderboard_says_that_the_data_changed(root, kdigits):
    kd.tune(write_experiment())
    Path("competition.toml").write_text("[folds]\nseed = 1")
    assert kdigits("leaderboard")[1].startswith("The training data or the folds changed")


def test_forgetting_the_only_trial_mentions_undo_everywhere(root, kdigits):
    shutil.rmtree("experiments")
    kd.tune(file := write_experiment("experiments/toy"))
    kd.forget("toy-1")
    for command in ("leaderboard", "submit", "report", "run --minutes 5", f"tune {file}"):
        assert "forget --undo" in "".join(kdigits(*command.split())[1:]), command

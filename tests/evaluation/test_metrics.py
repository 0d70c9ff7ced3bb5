"""The metrics' contract."""

import csv
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics as reference

import kaggle_digits as kd
from kaggle_digits.arrays import compute_softmax
from kaggle_digits.evaluation.metrics import METRICS
from tests.conftest import IMAGES, LABELS, write_csv, write_data, write_experiment

REFERENCE = {
    "accuracy": lambda y, p: reference.accuracy_score(y, p.argmax(axis=1)),
    "balanced_accuracy": lambda y, p: reference.balanced_accuracy_score(y, p.argmax(axis=1)),
    "macro_f1": lambda y, p: reference.f1_score(y, p.argmax(axis=1), average="macro"),
    "log_loss": reference.log_loss,
    "auc": lambda y, p: reference.roc_auc_score(
        y, p[:, 1] if p.shape[1] == 2 else p, multi_class="ovr"
    ),
}
each_metric = pytest.mark.parametrize("name", list(METRICS))


def draw_posteriors(rng, rows, shares=(0.7, 0.2, 0.1), skill=1.5):
    """True posteriors, and the labels."""
    labels = rng.choice(len(shares), rows, p=shares)
    evidence = rng.normal(size=(rows, len(shares))) + skill * np.eye(len(shares))[labels]
    return compute_softmax(skill * evidence + np.log(shares)), labels


@each_metric
@pytest.mark.parametrize("shares", [(0.8, 0.2), (0.7, 0.2, 0.1)])
def test_the_score_is_scikit_learns(name, shares):
    probabilities, labels = draw_posteriors(np.random.default_rng(0), 500, shares)
    probabilities[:50] = probabilities[0]  # ties
    assert METRICS[name].compute_score(probabilities, labels) == pytest.approx(
        REFERENCE[name](labels, probabilities)
    )


@each_metric
@pytest.mark.parametrize("copies", [1, 5])
def test_the_interval_has_95_percent_coverage_with_and_without_groups(name, copies):
    metric, rng, inside = METRICS[name], np.random.default_rng(0), []
    truth = metric.compute_score(*draw_posteriors(rng, 200_000))
    groups = np.arange(400).repeat(copies)
    for _ in range(300):
        probabilities, labels = draw_posteriors(rng, 400)
        values = metric.compute_row_scores(probabilities[groups], labels[groups])
        low, high = metric.compute_interval(values, labels[groups], groups)
        inside.append(low <= truth <= high)
    assert 0.9 < np.mean(inside) < 0.995


@each_metric
def test_the_paired_test_has_high_power_and_a_low_false_positive_rate(name):
    metric, rng, groups = METRICS[name], np.random.default_rng(0), np.arange(600)

    def is_detected(worse):
        exact, labels = draw_posteriors(rng, 600)
        noisy = (
            compute_softmax(np.log(exact) + rng.normal(0, s, exact.shape)) for s in (0.5, worse)
        )
        return metric.is_significant_difference(
            *(metric.compute_row_scores(each, labels) for each in noisy), groups
        )

    assert np.mean([is_detected(0.5) for _ in range(200)]) < 0.09
    assert np.mean([is_detected(4) for _ in range(20)]) > 0.9


@pytest.mark.parametrize(("name", "gain"), [("balanced_accuracy", 0.1), ("macro_f1", 0.03)])
def test_class_biases_improve_class_balanced_metrics(name, gain):
    metric, rng = METRICS[name], np.random.default_rng(0)
    seen, (probabilities, labels) = (
        draw_posteriors(rng, 4000, (0.85, 0.1, 0.05), 1) for _ in range(2)
    )
    calibrated = metric.fit_calibration(*seen)(probabilities)
    assert (
        metric.compute_score(calibrated, labels)
        > metric.compute_score(probabilities, labels) + gain
    )


@each_metric
def test_the_metric_determines_the_ranking_the_estimate_and_the_submission(root, name):
    labels = LABELS[:700] % 5 // 2 + (LABELS[:700] == 3)
    write_data(root / "data", IMAGES[:700], labels, test_rows=300)
    Path("data/sample_submission.csv").unlink()
    kd.tune(write_experiment(search="blur = [0, 0.1, 0.3]"))  # before the metric is even chosen
    Path("competition.toml").write_text(f'metric = "{name}"')
    board = kd.leaderboard(all=True)
    assert (METRICS[name].sign * board.score).is_monotonic_decreasing
    for row in board.itertuples():
        predictions = kd.probabilities(row.id)
        assert (row.metric, row.score) == (
            name,
            pytest.approx(REFERENCE[name](predictions.labels, predictions.probabilities)),
        )
    submission = kd.submit("auto")
    cells = np.loadtxt(kd.check(submission.path), delimiter=",", skiprows=1)[:, 1:]
    predictions = (
        np.eye(3)[cells[:, 0].astype(int)]
        if cells.shape[1] == 1
        else cells / cells.sum(axis=1, keepdims=True)
    )
    truth, (low, high) = REFERENCE[name](labels[400:], predictions), submission.manifest.interval
    assert submission.manifest.practice_score == pytest.approx(truth, abs=1e-5)
    assert low < truth < high
    assert METRICS[name].title in kd.report().read_text()


@pytest.mark.parametrize(
    "header", [["id", "dog", "cat"], ["id", "p_dog", "p_cat"], ["id", "is_dog"], ["id", "cat"]]
)
def test_probabilities_follow_the_samples_columns(root, kdigits, header):
    labels = np.where(LABELS[:500] == 1, "dog", "cat")
    write_data(root / "data", IMAGES[:500], labels)
    write_csv(
        "data/sample_submission.csv", header, np.arange(1, 101), *[[0.5] * 100] * len(header[1:])
    )
    Path("data/sample_submission.csv").write_text(
        Path("data/sample_submission.csv").read_text().replace(".0,", ",")
    )
    positive = '[data]\npositive_class = "dog"' if header[1] == "is_dog" else ""
    Path("competition.toml").write_text(f'metric = "auc"\n{positive}')
    kd.tune(write_experiment())
    path = kd.submit().path
    written, *rows = csv.reader(path.read_text().splitlines())
    assert written == header
    assert (
        reference.roc_auc_score(labels[400:] == header[1][-3:], [float(r[1]) for r in rows]) > 0.9
    )
    Path("mine.csv").write_text(path.read_text().replace(rows[0][1], "cat"))
    assert "not probabilities, from 0 to 1: 'cat' on line 2" in kdigits("check", "mine.csv")[2]


def test_a_sample_that_is_incompatible_with_the_metric_is_refused(root):
    Path("competition.toml").write_text('metric = "log_loss"')
    with pytest.raises(kd.UserError, match="does not have a column for each class"):
        kd.check("competition.toml")

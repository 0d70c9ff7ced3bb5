"""A 95% interval holds the true score in at least 90% of simulated draws, or there is none."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

import kaggle_digits as kd
from kaggle_digits.arrays import compute_softmax
from kaggle_digits.data.dataset import FoldIndex
from kaggle_digits.evaluation.metrics import METRICS
from kaggle_digits.evaluation.scorer import Scorer, score_fold
from kaggle_digits.trials.store import Predictions
from kaggle_digits.trials.trial import Trial
from tests.conftest import write_experiment
from tests.synthetic import write_class_directories

DRAWS = 200


def draw_predictions(rng, class_sizes, skill, group_count):
    """Return probabilities, labels and groups. The model's skill differs between groups."""
    labels = rng.permutation(np.repeat(np.arange(len(class_sizes)), class_sizes))
    groups = np.arange(len(labels)) % (group_count or len(labels))
    skills = skill + 0.6 * bool(group_count) * rng.normal(size=groups.max() + 1)[groups]
    evidence = rng.normal(size=(len(labels), len(class_sizes)))
    evidence[np.arange(len(labels)), labels] += skills
    return compute_softmax(skill * evidence), labels, groups


@pytest.mark.parametrize("name", METRICS)
@pytest.mark.parametrize(
    ("class_sizes", "group_count"),
    [([190, 10], 0), ([397, 3], 0), ([2] * 50, 0), ([100, 100], 2), ([100, 100], 3), ([40] * 5, 5)],
    ids=["190+10", "397+3", "50x2", "2 groups", "3 groups", "5 groups"],
)
def test_coverage_with_rare_classes_and_few_groups(name, class_sizes, group_count):
    metric, rng, scale = METRICS[name], np.random.default_rng(0), 300
    for skill in (1, 2.5):
        population = draw_predictions(
            rng, np.multiply(class_sizes, scale), skill, group_count * scale
        )
        truth, covered_count = metric.compute_score(*population[:2]), 0
        for _ in range(DRAWS):
            probabilities, labels, groups = draw_predictions(rng, class_sizes, skill, group_count)
            low, high = metric.compute_interval(
                metric.compute_row_scores(probabilities, labels), labels, groups
            )
            covered_count += low <= truth <= high
        assert covered_count >= 0.9 * DRAWS


@pytest.mark.parametrize("name", METRICS)
def test_one_group_has_no_interval(name):
    probabilities, labels, groups = draw_predictions(np.random.default_rng(0), [50, 50], 2, 1)
    assert (
        METRICS[name].compute_interval(
            METRICS[name].compute_row_scores(probabilities, labels), labels, groups
        )
        is None
    )


@pytest.mark.parametrize("name", METRICS)
@pytest.mark.parametrize("class_sizes", [[200, 200], [84] * 10], ids=["2x200", "10x84"])
def test_on_balanced_data_the_corrections_add_under_10_percent(name, class_sizes):
    metric = METRICS[name]
    probabilities, labels, groups = draw_predictions(np.random.default_rng(0), class_sizes, 1, 0)
    values = metric.compute_row_scores(probabilities, labels)
    assert np.ptp(metric.compute_interval(values, labels, groups)) < 1.1 * 2 * 1.96 * stats.sem(
        values
    )


def test_class_biases_are_not_fitted_on_the_rows_that_they_score():
    """The probabilities are the true posteriors, so no bias can improve their expected score."""
    rng, gains = np.random.default_rng(0), []
    workspace = SimpleNamespace(competition=SimpleNamespace(metric="balanced_accuracy"))
    for _ in range(30):
        probabilities, labels, rows = draw_predictions(rng, [3] * 50, 2, 0)
        stored = Predictions(probabilities, labels, rows, np.arange(50).astype(str), {})
        store = SimpleNamespace(
            workspace=workspace, load_predictions=lambda *_, stored=stored: stored
        )
        trial = replace(
            Trial.from_manifest("a-1", {}, ""), scores=[score_fold(probabilities, labels)]
        )
        score = Scorer(store, FoldIndex("")).get_score_and_loss(trial)[0]
        gains.append(score - METRICS["balanced_accuracy"].compute_score(probabilities, labels))
    assert np.mean(gains) < 0.003  # fitted on the same rows, they gain 0.014


def test_on_photographs_the_interval_is_for_the_models_before_their_refit(root, kdigits):
    write_class_directories(["ant", "bee", "cat"])
    kd.tune(write_experiment())
    assert "for the models before their refit" in kdigits("submit")[1]
    [manifest] = kd.submissions()
    assert manifest.interval is None
    assert manifest.validation_interval[0] < manifest.estimated_score

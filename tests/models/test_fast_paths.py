"""The fast SVM, PCA and neighbour search give what scikit-learn gives."""

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

from kaggle_digits.features.gradients import GradientFeatures
from kaggle_digits.models.base import TrainingSet
from kaggle_digits.models.classical import model as vector_model
from kaggle_digits.models.classical import svm
from kaggle_digits.models.classical.mlp import MlpClassifier
from kaggle_digits.models.classical.neighbours import find_nearest_neighbours, fit_bounding_axes
from tests.conftest import IMAGES, LABELS

PIXELS = IMAGES.reshape(len(IMAGES), -1).astype(np.float32)


@pytest.mark.parametrize("largest_kernel", [8000, 100])
def test_the_working_set_finds_the_full_solution(monkeypatch, largest_kernel):
    monkeypatch.setattr(svm, "MAX_PRECOMPUTED_ROWS", largest_kernel)
    rows, positive = PCA(20).fit_transform(PIXELS[:3000] / 255), LABELS[:3000] < 5
    support, weights, bias = svm._solve_pair(rows, positive, 5.0, 0.03)
    margins = svm._multiply_kernel(rows, rows[support], 0.03, weights) + bias
    assert margins == pytest.approx(
        SVC(C=5, gamma=0.03).fit(rows, positive).decision_function(rows), abs=0.01
    )


def test_the_svm_gives_scikit_learns_labels():
    rows = PCA(30).fit_transform(PIXELS / 255)
    actual = (
        svm.fit_svm(rows[:4000], LABELS[:4000], 10, 10.0, 0.03)
        .predict_proba(rows[4000:])
        .argmax(axis=1)
    )
    expected = SVC(C=10, gamma=0.03).fit(rows[:4000], LABELS[:4000]).predict(rows[4000:])
    assert (actual == expected).mean() >= 0.995  # libsvm gives a tied vote to the first class


def test_the_neighbours_are_exact():
    expected = NearestNeighbors(n_neighbors=3).fit(PIXELS[:5000]).kneighbors(PIXELS[5000:])[1]
    assert np.array_equal(
        find_nearest_neighbours(PIXELS[:5000], fit_bounding_axes(PIXELS), PIXELS[5000:], 3),
        expected,
    )


def test_distance_ties_are_broken_by_row_index_across_cells():
    grid = np.random.default_rng(0).integers(0, 6, (9300, 3)).astype(np.float32)
    rows, queries = grid[:9000], grid[9000:] + np.float32(0.5)
    expected = np.square(queries[:, None] - rows).sum(axis=2).argsort(axis=1, kind="stable")[:, :4]
    assert np.array_equal(
        find_nearest_neighbours(rows, fit_bounding_axes(rows), queries, 4), expected
    )


def test_whitened_components_are_scikit_learns():
    model = svm.Svm(features="pixels", normalize=False, pca_components=16, whiten=True)
    actual = model.compute_vectors(TrainingSet(IMAGES[:900, ..., None], LABELS[:900], 10)).values
    expected = PCA(16, whiten=True, svd_solver="full").fit_transform(PIXELS[:900] / 255)
    assert abs(actual) == pytest.approx(abs(expected), abs=0.01)


def test_features_and_pca_are_computed_once_for_a_fold(monkeypatch):
    calls, axes = [], vector_model.fit_pca
    monkeypatch.setattr(vector_model, "fit_pca", lambda rows: calls.append(1) or axes(rows))
    training = TrainingSet(IMAGES[100:333, ..., None], LABELS[100:333], 10)
    svm.Svm().fit(training)
    with monkeypatch.context() as patch:
        patch.setattr(GradientFeatures, "extract_features", None)
        svm.Svm(C=2.0, pca_components=20).fit(training)
    assert len(calls) == 1
    svm.Svm().fit(TrainingSet(IMAGES[101:334, ..., None], LABELS[101:334], 10))
    assert len(calls) == 2


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("classes", [2, 5])
def test_a_perceptrons_weights_give_scikit_learns_probabilities(classes):
    rows = PIXELS[:200] / 255
    network = MLPClassifier([9, 7], max_iter=5).fit(rows, LABELS[:200] % classes)
    actual = MlpClassifier.from_sklearn(network, classes).predict_proba(rows)
    assert actual == pytest.approx(network.predict_proba(rows), abs=1e-5)

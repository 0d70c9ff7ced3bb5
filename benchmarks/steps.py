"""Heavy steps, each beside the usual library call on the same arrays in the same process."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from benchmarks.end_to_end import Measurements
from benchmarks.measure import create_workspace
from kaggle_digits.config.workspace import Workspace
from kaggle_digits.data.dataset import Dataset
from kaggle_digits.data.loading import load_dataset, load_training
from kaggle_digits.images.augmentation import Augmentation
from kaggle_digits.models.base import TrainingSet
from kaggle_digits.models.classical.neighbours import find_nearest_neighbours, fit_bounding_axes
from kaggle_digits.models.classical.svm import Svm, fit_svm
from kaggle_digits.models.neural.cnn import Cnn


def measure_reading(data: Path) -> Measurements:
    """The median of five rounds, since one read is too short to time well."""

    def read_with_pandas() -> list[pd.DataFrame]:
        return [pd.read_csv(data / f"{name}.csv") for name in ("train", "test")]

    rounds = []
    for _ in range(5):
        with create_workspace(data) as directory:
            actual = partial(_load_workspace, directory)
            rounds.append([_time_call(item)[0] for item in (read_with_pandas, actual, actual)])
    baseline, first, cached = np.median(rounds, axis=0)
    return _compare_timings(first, baseline) | {
        "cached seconds": cached,
        "cached times faster": baseline / cached,
    }


def measure_svm(data: Path) -> Measurements:
    dataset = _load_dataset(data)
    classes = len(dataset.training.classes)
    vectors = Svm().compute_vectors(
        TrainingSet(dataset.training.images, dataset.training.labels, classes)
    )
    train, labels, test = vectors.values, vectors.labels, vectors.projection(dataset.test_images)
    gamma = 0.5 / float(train.var(axis=0).sum())
    baseline, expected = _time_call(lambda: SVC(C=10, gamma=gamma).fit(train, labels).predict(test))
    seconds, actual = _time_call(
        lambda: fit_svm(train, labels, classes, 10, gamma).predict_proba(test).argmax(axis=1)
    )
    return _compare_timings(seconds, baseline) | {
        "same labels %": 100 * np.mean(actual == expected)
    }


def measure_knn(data: Path) -> Measurements:
    dataset = _load_dataset(data)
    train, test = (
        item.reshape(len(item), -1).astype(np.float32)
        for item in (dataset.training.images, dataset.test_images)
    )
    library = KNeighborsClassifier(3, n_jobs=-1)
    baseline, expected = _time_call(
        lambda: library.fit(train, dataset.training.labels).kneighbors(test)[1]
    )
    seconds, actual = _time_call(
        lambda: find_nearest_neighbours(train, fit_bounding_axes(train), test, 3)
    )
    # Ties are equally valid, so distances are compared instead of indices.
    same = [
        np.square(train[a] - row).sum() == np.square(train[b] - row).sum()
        for row, a, b in zip(test, actual, expected, strict=True)
    ]
    return _compare_timings(seconds, baseline) | {"same neighbours %": 100 * np.mean(same)}


def measure_augmentation(data: Path) -> Measurements:
    """Time epochs with and without augmentation and normalisation, interleaved against drift."""
    with create_workspace(data) as directory:
        workspace = Workspace.from_directory(directory)
        training = load_training(workspace.data_sources)
        standard = workspace.competition.augment["standard"]

    def time_epoch(augmentation: Augmentation) -> float:
        clock = {}
        training_set = TrainingSet(
            training.images,
            training.labels,
            len(training.classes),
            augmentation,
            on_epoch_end=lambda number, predict: clock.update({number: time.monotonic()}),
        )
        Cnn(epochs=1, normalize=augmentation.changes_images).fit(training_set)
        return clock[1] - clock[0]

    augmented, plain = np.median(
        [[time_epoch(standard), time_epoch(Augmentation())] for _ in range(7)], axis=0
    )
    return {"seconds with": augmented, "seconds without": plain, "ratio": augmented / plain}


def _load_workspace(directory: Path) -> Dataset:
    return load_dataset(Workspace.from_directory(directory).data_sources)


def _load_dataset(data: Path) -> Dataset:
    with create_workspace(data) as directory:
        return _load_workspace(directory)


def _time_call(function: Callable[[], Any]) -> tuple[float, Any]:
    start_time = time.monotonic()
    result = function()
    return time.monotonic() - start_time, result


def _compare_timings(actual: float, baseline: float) -> Measurements:
    return {"seconds": actual, "baseline seconds": baseline, "times faster": baseline / actual}

"""The contract of every registered model."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from kaggle_digits.images.augmentation import Augmentation
from kaggle_digits.models import MODELS
from kaggle_digits.models.base import TrainingSet
from kaggle_digits.models.classical import model as vector_model
from tests.conftest import IMAGES, LABELS, ROOT

AUGMENT = Augmentation(rotate_degrees=10, shift_pixels=1)
TRAINING = TrainingSet(IMAGES[:600, ..., None], LABELS[:600].astype(np.int32), 10, AUGMENT)
QUERIES, QUERY_LABELS = IMAGES[-300:, ..., None], LABELS[-300:]
RESNET = (ROOT / "experiments/more/resnet.py").read_text()
QUICK = {
    "cnn": {"epochs": 2, "filters": [12, 16, 24]},
    "sklearn": {"build": "sklearn.ensemble:ExtraTreesClassifier"},
    "keras": {
        "epochs": 2,
        "build": "resnet.py:resnet",
        "source": RESNET,
        "arguments": {"width": 6},
    },
}

each_model = pytest.mark.parametrize("name", MODELS)


def build_model(name, **params):
    return MODELS[name](**QUICK.get(name, {}) | params)


@cache
def fit_model(name):
    return build_model(name).fit(TRAINING)


@each_model
def test_it_learns_and_gives_probabilities(name):
    probabilities = fit_model(name).predict_proba(QUERIES)
    assert probabilities.shape == (300, 10)
    assert probabilities.min() >= 0
    assert probabilities.sum(axis=1) == pytest.approx(1, abs=1e-4)
    assert (probabilities.argmax(axis=1) == QUERY_LABELS).mean() > 0.9


@each_model
def test_order_and_batching_of_queries_change_nothing(name):
    predict = fit_model(name).predict_proba
    assert predict(QUERIES[:7][::-1].copy())[::-1] == pytest.approx(predict(QUERIES)[:7], abs=1e-3)


@each_model
def test_it_round_trips_without_pickle(name, tmp_path):
    fit_model(name).save(tmp_path)
    loaded = MODELS[name].fitted_class.load(build_model(name), tmp_path)
    assert np.array_equal(loaded.predict_proba(QUERIES), fit_model(name).predict_proba(QUERIES))
    assert {path.suffix for path in tmp_path.iterdir()} <= {".npz", ".keras", ".skops"}


@each_model
def test_a_refit_reproduces(name):
    first = fit_model(name).predict_proba(QUERIES)
    vector_model._get_feature_cache().clear()
    assert build_model(name).fit(TRAINING).predict_proba(QUERIES) == pytest.approx(first, abs=1e-4)


@each_model
def test_the_seed_changes_only_stochastic_models(name):
    plain = TrainingSet(TRAINING.images[:200], TRAINING.labels[:200], 10)
    first, second = (
        build_model(name).fit(replace(plain, seed=seed)).predict_proba(QUERIES) for seed in (0, 1)
    )
    assert (first != pytest.approx(second, abs=1e-4)) == MODELS[name].is_stochastic


@each_model
def test_blank_images_and_single_pixels_give_no_nan(name):
    odd = np.zeros((4, 28, 28, 1), np.uint8)
    odd[1, 0, 0], odd[2, 14, 14], odd[3] = 255, 1, 255
    training = replace(
        TRAINING, images=np.concatenate([odd, TRAINING.images[4:100]]), labels=TRAINING.labels[:100]
    )
    assert np.isfinite(build_model(name).fit(training).predict_proba(odd)).all()


@each_model
def test_it_takes_colour_other_shapes_and_a_class_without_rows(name):
    labels = np.arange(80, dtype=np.int32) % 2 * 2
    images = np.zeros((80, 9, 14, 3), np.uint8)
    images[np.arange(80), 3:6, 4:9, labels] = 200
    probabilities = build_model(name).fit(TrainingSet(images, labels, 3)).predict_proba(images)
    assert probabilities.argmax(axis=1).tolist() == labels.tolist()


# For each parameter: a value, and the others that it needs in order to matter.
CHANGES = {
    "normalize": (False, {}),
    "augment_strength": (0.2, {}),
    "features": ("pixels", {}),
    "scale_pixels": (False, {"features": "pixels", "gamma": 0.02}),
    "pca_components": (10, {}),
    "whiten": (True, {}),
    "augment_copies": (1, {}),
    "C": (0.1, {}),
    "gamma": (9.0, {}),
    "gamma_scale": (3.0, {}),
    "k": (1, {}),
    "weights": ("uniform", {}),
    "hidden_layers": ([8, 8], {}),
    "alpha": (1.0, {}),
    "solver": ("lbfgs", {}),
    "epochs": (3, {}),
    "learning_rate": (0.05, {}),
    "batch_size": (2, {}),
    "architecture": ("tutorial", {}),
    "filters": ([4], {}),
    "kernel_size": (5, {}),
    "stride": (1, {}),
    "dense_units": (8, {"architecture": "tutorial"}),
    "dropout": (0.5, {}),
    "optimizer": ("adam", {}),
    "schedule": ("plateau", {}),
    "plateau_epochs": (1, {"schedule": "plateau", "epochs": 8}),
    "early_stopping": (1, {"epochs": 8}),
    "label_smoothing": (0.0, {}),
    "tta": (0, {}),
}
MODEL_PARAMETERS = [
    (name, parameter)
    for name, model in MODELS.items()
    for parameter in model.model_fields
    # Shared parameters are tried on the SVM and the CNN; max_rows is applied by the job.
    if not model.top_level_fields
    and not parameter.endswith("max_rows")
    and (name in ("svm", "cnn") or parameter not in MODELS["svm"].model_fields)
]


@cache
def predict_with_params(name, params):
    training = replace(TRAINING, images=TRAINING.images[:100], labels=TRAINING.labels[:100])
    small = {"filters": [4, 4]} if name == "cnn" else {}
    return build_model(name, **small | json.loads(params)).fit(training).predict_proba(QUERIES[:40])


@pytest.mark.parametrize(("name", "parameter"), MODEL_PARAMETERS)
def test_every_parameter_changes_the_predictions(name, parameter):
    value, needed = CHANGES[parameter]
    changed = predict_with_params(name, json.dumps(needed | {parameter: value}))
    assert changed != pytest.approx(predict_with_params(name, json.dumps(needed)), abs=1e-5)

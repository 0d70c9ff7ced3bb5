from itertools import islice, product

import numpy as np
import pytest

import kaggle_digits as kd
from kaggle_digits.data.folds.assignment import assign_folds
from kaggle_digits.images.augmentation import Augmentation
from kaggle_digits.models.base import TrainingSet
from kaggle_digits.models.neural.batches import make_batches, prefetch_batches
from kaggle_digits.models.neural.cnn import Cnn
from kaggle_digits.models.neural.trainer import INNER_FOLDS
from tests.conftest import IMAGES, LABELS, write_experiment

DIGITS, CLASSES = IMAGES[:200, ..., None], LABELS[:200].astype(np.int32)


def test_the_tutorial_has_its_parameter_count_and_eight_times_the_rows(root):
    config = kd.check("experiments/tutorials/tutorial-cnn.toml").build_config({})
    assert config.model.build_network((28, 28, 1), 10).count_params() == 216_330
    training = TrainingSet(IMAGES[:256, ..., None], LABELS[:256], 10, config.augmentation)
    batches, steps = make_batches(config.model.pipeline, training, 64, 100)
    rows = np.concatenate([images for images, _ in islice(batches, steps)]).astype(np.uint8)
    assert len(rows) == 8 * 256
    assert {image.tobytes() for image in training.images} < {image.tobytes() for image in rows}


@pytest.mark.parametrize("architecture", ["shallow", "compact", "deep"])
def test_every_layout_builds(architecture):
    for (side, kernel), stride, depth in product([(7, 7), (28, 3)], [1, 2], [1, 7]):
        cnn = Cnn(architecture=architecture, kernel_size=kernel, stride=stride, filters=[2] * depth)
        assert cnn.build_network((side, side, 1), 3).output_shape == (None, 3)


def test_filters_and_architecture_are_inferred_from_each_other_also_in_check_output(root, kdigits):
    deep_file = write_experiment(
        "deep", "cnn", "", 'architecture = "deep"', "filters = [[8], [32, 64, 64, 128, 128]]"
    )
    assert len(kd.check(deep_file).get_default_params()["filters"]) == 5
    file = write_experiment(model="cnn", search="filters = [[8, 8], [8, 8, 8, 8], [8, 8, 8, 8, 8]]")
    for _ in range(2):
        built = [config.model.architecture for config in kd.check(file).list_corner_configs()]
        assert built == ["shallow", "compact", "deep"]
        file.write_text(kdigits("check", file)[1])


def test_an_architecture_that_cannot_fit_is_refused_by_name(root):
    file = write_experiment(
        model="cnn", params='architecture = "tutorial"\nfilters = [8, 8, 8, 8, 8, 8]'
    )
    with pytest.raises(
        kd.UserError, match=r"params.filters: the tutorial architecture cannot fit a 28x28"
    ):
        kd.tune(file)


def test_each_epoch_samples_new_augmentations():
    batches, _ = make_batches(
        Cnn().pipeline, TrainingSet(DIGITS, CLASSES, 10, Augmentation(zoom=0.1)), 200, 100
    )
    first, second = ({row.tobytes() for row in images} for images, _ in islice(batches, 2))
    assert first
    assert not first & second


def test_early_stopping_monitors_held_out_rows_and_restores_the_best_weights():
    labels = np.random.default_rng(0).integers(0, 10, 200).astype(np.int32)
    held_out, seen = assign_folds(DIGITS, labels, INNER_FOLDS, 0) == 0, []
    training = TrainingSet(
        DIGITS, labels, 10, on_epoch_end=lambda epoch, predict: seen.append(predict(DIGITS))
    )
    cnn = Cnn(
        filters=[32],
        epochs=100,
        early_stopping=25,
        batch_size=32,
        schedule="plateau",
        plateau_epochs=99,
    )
    final = cnn.fit(training).predict_proba(DIGITS)
    correct = np.argmax(seen[1:], axis=2) == labels
    # It memorises the random labels.
    assert correct[-1, held_out].mean() < 0.5 < 0.9 < correct[-1, ~held_out].mean()
    best = correct[:, held_out].mean(axis=1).argmax()
    assert len(correct) == best + 1 + 25
    assert final == pytest.approx(seen[1 + best], abs=1e-5)


def test_prefetched_batches_are_identical():
    training = TrainingSet(DIGITS, CLASSES, 10, Augmentation(zoom=0.1))
    plain, prefetched = (make_batches(Cnn().pipeline, training, 20, 100)[0] for _ in range(2))
    for (images, _), (same, _) in islice(zip(plain, prefetch_batches(prefetched), strict=True), 15):
        assert np.array_equal(images, same)


@pytest.mark.parametrize(("bfloat16", "tolerance"), [("0", 1e-4), ("1", 0.1)])
def test_the_training_clone_matches_the_keras_network(monkeypatch, bfloat16, tolerance):
    from kaggle_digits.models.neural.training_clone import (
        FusedBatchNormalization,
        build_training_clone,
    )

    monkeypatch.setenv("KDIGITS_BFLOAT16", bfloat16)
    network = Cnn(filters=[16, 10, 32]).build_network((28, 28, 1), 10)
    pixels = DIGITS / np.float32(255)
    clone = build_training_clone(network)
    assert sum(isinstance(layer, FusedBatchNormalization) for layer in clone.layers) == 2
    assert clone.layers[0].compute_dtype == ("bfloat16" if int(bfloat16) else "float32")
    expected = np.asarray(network(pixels, training=True))
    assert np.asarray(clone(pixels, training=True)) == pytest.approx(expected, abs=tolerance)
    for moved, same in zip(clone.get_weights(), network.get_weights(), strict=True):
        assert moved == pytest.approx(same, abs=tolerance)


def test_bfloat16_training_gives_an_accurate_float32_network(monkeypatch):
    monkeypatch.setenv("KDIGITS_BFLOAT16", "1")
    fitted = Cnn(filters=[16, 16], epochs=3).fit(TrainingSet(DIGITS, CLASSES, 10))
    assert {layer.compute_dtype for layer in fitted.network.layers} == {"float32"}
    assert (fitted.predict_proba(DIGITS).argmax(axis=1) == CLASSES).mean() > 0.9


def test_a_kernel_larger_than_its_input_is_trained_on_a_padded_one(monkeypatch):
    from keras import ops

    sides, conv = [], ops.conv
    monkeypatch.setattr(ops, "conv", lambda x, *rest: sides.append(x.shape[1]) or conv(x, *rest))
    cnn = Cnn(architecture="compact", filters=[2] * 4, kernel_size=5, epochs=1)
    cnn.fit(TrainingSet(DIGITS, CLASSES, 10))
    assert sides == [3 + 4, 3 + 4]


def test_explicit_padding_gives_the_same_result():
    from keras import layers

    from kaggle_digits.models.neural.padding import use_explicit_padding

    for shape, size, stride in product([(1, 1), (2, 2), (2, 7)], [3, 4, 5], [1, 2]):
        inputs = np.random.default_rng(0).random((2, *shape, 3), np.float32)
        expected = (layer := layers.Conv2D(4, size, stride, "same"))(inputs).numpy()
        with use_explicit_padding():
            assert layer(inputs).numpy() == pytest.approx(expected, abs=1e-5)

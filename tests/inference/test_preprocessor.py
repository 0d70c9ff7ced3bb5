"""Inference preprocesses as training did, and an image's prediction depends on it alone."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import kaggle_digits as kd
from tests.conftest import IMAGES, LABELS, ROOT, write_experiment
from tests.data.test_formats import write_idx
from tests.synthetic import (
    encode_image,
    make_stripes,
    write_class_directories,
    write_competition,
    write_file,
)

TRAINING_ROWS, TEST_ROWS = 30, 24
CLASSES = np.arange(TRAINING_ROWS + TEST_ROWS) % 3
# On a plain background. Some test images are far fainter than the rest, and one is blank.
BASE = np.pad(make_stripes(CLASSES, side=8), [(0, 0), (2, 2), (2, 2)]).astype(float)
BASE[-4:] = (BASE[-4:] * np.array([0.1, 0.02, 0.005, 0])[:, None, None]).round()
RANGES = {
    "0 to 255": BASE.astype(np.uint8),
    "0 to 60": (BASE // 4).astype(np.uint8),
    "dark on light": (255 - BASE).astype(np.uint8),
    "12 bits": (BASE * 16).astype(np.uint16),
    "16 bits": (BASE * 257).astype(np.uint16),
    "0 to 1": (BASE / 255).astype(np.float32),
    "-1 to 1": (BASE / 127.5 - 1).astype(np.float32),
    "standardised": ((BASE - 33) / 78).astype(np.float32),
}


def write_table(stem, images, suffix):
    table = pd.DataFrame(images.reshape(len(images), -1)).add_prefix("pixel")
    getattr(table, f"to_{suffix}")(f"{stem}.{suffix}", index=False)
    return f"{stem}.{suffix}"


def write_directory(stem, images, zoom=1):
    shutil.rmtree(stem, ignore_errors=True)
    for row, image in enumerate(images.repeat(zoom, axis=1).repeat(zoom, axis=2)):
        write_file(f"{stem}/{row:03}.tif", encode_image(image, "TIFF"))
    return stem


WRITERS = {
    "csv": lambda stem, images: write_table(stem, images, "csv"),
    "parquet": lambda stem, images: write_table(stem, images, "parquet"),
    "npy": lambda stem, images: np.save(f"{stem}.npy", images) or f"{stem}.npy",
    "npz": lambda stem, images: np.savez(f"{stem}.npz", images) or f"{stem}.npz",
    "idx": lambda stem, images: (
        write_idx(f"{stem}.idx3-ubyte.gz", images) or f"{stem}.idx3-ubyte.gz"
    ),
    "files": write_directory,
    "large files": lambda stem, images: write_directory(stem, images, zoom=3),
    "zip": lambda stem, images: shutil.make_archive(stem, "zip", write_directory("zipped", images)),
}
CASES = [(w, r) for w in WRITERS for r in RANGES if w != "idx" or RANGES[r].dtype == np.uint8]


@pytest.mark.parametrize(("writer", "pixel_range"), CASES)
def test_any_subset_of_the_test_images_gets_the_submissions_probabilities(
    root, writer, pixel_range
):
    shutil.rmtree("data")
    write_file("data/labels.csv", "\n".join(map(str, ["label", *CLASSES[:TRAINING_ROWS]])))
    write, (training, test) = WRITERS[writer], np.split(RANGES[pixel_range], [TRAINING_ROWS])
    paths = {"train": write("data/a", training), "test": write("data/b", test)}
    write_competition("log_loss", **paths, train_labels="data/labels.csv", height=12, width=12)
    kd.tune(write_experiment(params="blur = 0.2"))
    expected = pd.read_csv(kd.submit().path).to_numpy()[:, 1:].astype(float)
    model, rng = kd.export("model"), np.random.default_rng(0)
    subsets = [rng.permutation(TEST_ROWS)[:size] for size in (1, 2, 7, TEST_ROWS - 1, TEST_ROWS)]
    for rows in [*subsets, [-1], [-2], [-3, -4, -2]]:
        table = kd.predict(write("subset", test[rows]), model=model, probabilities=True)
        assert table.to_numpy()[:, 3:].astype(float) == pytest.approx(expected[rows], abs=1e-5)


@pytest.fixture
def model(root):
    kd.tune(write_experiment(model="knn", params='normalize = false\nfeatures = "pixels"\nk = 1'))
    return kd.export("model", "toy-1")


def test_the_test_images_under_new_ids_keep_those_ids(model):
    pd.read_csv("data/test.csv").assign(id=np.arange(900, 1000)).to_csv("new.csv", index=False)
    assert kd.predict("new.csv", model=model).id.tolist() == list(range(900, 1000))


def test_a_loaded_model_takes_what_the_command_takes(model):
    for digit, label in zip(IMAGES[:3], LABELS[:3], strict=True):
        large = 255 - np.pad(digit.repeat(8, axis=0).repeat(8, axis=1), [(10, 60), (70, 5)])
        for pixels in (digit, large):
            write_file("digit.png", content := encode_image(pixels))
            colour = np.dstack([pixels] * 3)
            for source in (
                Image.fromarray(pixels),
                "digit.png",
                Path("digit.png"),
                content,
                pixels,
                colour,
            ):
                assert model.predict(source).tolist() == [label]
            assert model.predict([content, Image.open("digit.png")]).tolist() == [label, label]


@pytest.mark.parametrize("images", [IMAGES[:3] // 16, 255 - IMAGES[:3], IMAGES[:3] * 1e6])
def test_an_array_on_another_scale_is_refused(model, images):
    with pytest.raises(kd.UserError, match=r"pixels run from|look inverted"):
        model.predict(images)


def test_export_and_predict_need_no_test_file(root):
    write_class_directories(["ant", "bee", "cat"])
    Path("data/test").rename("new")
    kd.tune(write_experiment())
    assert kd.predict("new/1.png", model="toy-1").label.tolist() == ["bee"]
    assert kd.export("model", "toy-1").predict("new/2.png").tolist() == ["cat"]
    assert "kd.load" in Path("model/README.md").read_text()


def run_python(program, *arguments, **environment):
    command = [sys.executable, "-c", program, *map(str, arguments)]
    variables = {"PYTHONPATH": str(ROOT), "HOME": str(Path.home())} | environment
    return subprocess.run(command, env=variables, capture_output=True, text=True)


PREDICT = ["predict", "data/test.csv", "--model", ROOT / "tests/format_2/exports/cnn"]
MAIN = "from kaggle_digits.cli import main; main()"


def test_another_keras_backend_and_data_format_change_nothing(root, kdigits):
    expected = kdigits(*PREDICT)[1]
    write_file(Path.home() / ".keras/keras.json", '{"image_data_format": "channels_first"}')
    assert run_python(MAIN, *PREDICT, KERAS_BACKEND="jax").stdout == expected


def test_a_network_without_tensorflow_is_one_line(root):
    result = run_python(f"import sys; sys.modules['tensorflow'] = None\n{MAIN}", *PREDICT)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "needs TensorFlow" in result.stderr


def test_predicting_needs_only_the_libraries_that_kaggle_has(model):
    absent = ["skops", "cachetools", "optuna", "keras_tuner"]
    program = f"import sys; sys.modules.update(dict.fromkeys({absent}))\n{MAIN}"
    assert run_python(program, *PREDICT[:3], "model").stdout.count("\n") == 101


def test_a_file_of_another_bit_depth_changes_no_other_prediction(root):
    shutil.rmtree("data")
    for row, image in enumerate(BASE[:TRAINING_ROWS].astype(np.int32) * 16):
        write_file(f"data/train/{row % 3}/{row}.tif", encode_image(image, "TIFF"))
    kd.tune(write_experiment())
    model = kd.export("model", "toy-1")
    expected = model.predict_proba("data/train/0")
    write_file("data/train/0/z.png", encode_image(RANGES["0 to 255"][0]))
    actual = model.predict_proba("data/train/0")
    assert actual[:10] == pytest.approx(expected, abs=1e-6)
    assert actual[10] == pytest.approx(expected[0], abs=0.05)  # 8-bit values are not rescaled

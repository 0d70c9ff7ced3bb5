"""A user's code: its state, its identity, its failures, and when it is trusted."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import kaggle_digits as kd
from tests.conftest import IMAGES, LABELS, write_data, write_experiment

RIDGE = """
from sklearn.linear_model import RidgeClassifier
def build(): return RidgeClassifier()
"""
STATEFUL = """
import numpy as np
from sklearn.neighbors import KNeighborsClassifier
seen = []
class Hoarder(KNeighborsClassifier):
    def fit(self, x, y):
        seen.append((x, y))
        return super().fit(*map(np.concatenate, zip(*seen)))
def build(): return Hoarder(1)
"""


@pytest.fixture(autouse=True)
def importable(root, monkeypatch):
    monkeypatch.syspath_prepend(root)
    yield
    for name in ("stateful", "edited", "importer", "exits"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("build", ["stateful.py:build", "stateful:build", "wrapper.py:build"])
def test_no_state_survives_a_fold(root, build):
    write_data(root / "data", IMAGES[:500], np.random.default_rng(0).integers(0, 10, 500))
    Path("stateful.py").write_text(STATEFUL)
    Path("wrapper.py").write_text("from stateful import build")
    top, params = f'build = "{build}"', "pca_components = 0"
    kd.tune(write_experiment("mine", "sklearn", top, params, tune="folds = 5"))
    assert kd.leaderboard().accuracy[0] < 0.2


@pytest.mark.parametrize("build", ["edited:build", "importer:build"])
def test_editing_a_module_starts_a_revision_and_makes_its_trials_unusable(build):
    Path("edited.py").write_text(RIDGE)
    Path("importer.py").write_text("from edited import build")
    kd.tune(file := write_experiment("mine", "sklearn", f'build = "{build}"'))
    Path("edited.py").write_text(RIDGE.replace("Classifier()", "Classifier(1e9)"))
    with pytest.raises(kd.UserError, match='module "edited" has changed'):
        kd.submit("mine-1")
    kd.tune(file)
    assert kd.leaderboard(all=True).set_index("id").revision.to_dict() == {"mine-1": 1, "mine-2": 2}


def test_a_manifests_code_needs_trust_unless_a_local_trial_has_it(kdigits):
    Path("mine.py").write_text(f"{RIDGE}\nopen('ran', 'w').close()")
    kd.tune(write_experiment("mine", "sklearn", 'build = "mine.py:build"'))
    kd.submit()
    commands = [["predict", "data/test.csv"], ["export", "model"]]
    assert [kdigits(*command)[0] for command in commands] == [0, 0]
    shutil.rmtree(".kdigits")
    Path("ran").unlink()
    for command in commands:
        status, _, errors = kdigits(*command)
        assert (status, "--trust" in errors, Path("ran").exists()) == (2, True, False)
    assert [kdigits(*command, "--trust")[0] for command in commands] == [0, 0]


@pytest.mark.parametrize("build", ["exits.py:build", "exits:build"])
@pytest.mark.parametrize("line", ["sys.exit()", "argparse.ArgumentParser().parse_args()"])
def test_an_exit_at_the_top_of_a_file_is_an_error_with_the_line(kdigits, build, line):
    Path("exits.py").write_text(f"import argparse, sys\n{line}\n{RIDGE}")
    status, _, errors = kdigits("check", write_experiment("mine", "sklearn", f'build = "{build}"'))
    assert (status, "exits.py, line 2: SystemExit" in errors) == (2, True)


def test_a_lambda_is_refused_at_export_with_the_remedy():
    Path("mine.py").write_text("""
from sklearn import linear_model, pipeline, preprocessing
def build():
    double = preprocessing.FunctionTransformer(lambda x: 2 * x)
    return pipeline.make_pipeline(double, linear_model.RidgeClassifier())
""")
    kd.tune(write_experiment("mine", "sklearn", 'build = "mine.py:build"'))
    assert kd.submit().manifest.practice_score > 0.9
    with pytest.raises(kd.UserError, match="by name at the top level"):
        kd.export("model")


SUBCLASS = """
import keras
class Network(keras.Model):
    def __init__(self, head):
        super().__init__()
        self.flatten, self.head = keras.layers.Flatten(), head[0]
    def call(self, images): return self.head(self.flatten(images))
def build(shape, classes): return Network({0: keras.layers.Dense(classes), 1: object()})
"""
MIXED_PRECISION = """
import keras
keras.mixed_precision.set_global_policy("{}")
def build(shape, classes):
    head = keras.layers.Dense(classes, "softmax")
    return keras.Sequential([keras.Input(shape), keras.layers.Flatten(), head])
"""


@pytest.mark.parametrize(
    "source",
    [SUBCLASS, MIXED_PRECISION.format("mixed_bfloat16"), MIXED_PRECISION.format("mixed_float16")],
    ids=["subclass", "bfloat16", "float16"],
)
def test_an_unusual_network_gives_true_probabilities_and_exports(source, request):
    import keras

    request.addfinalizer(lambda: keras.config.set_dtype_policy("float32"))
    Path("mine.py").write_text(source)
    kd.tune(
        write_experiment(
            "mine", "keras", 'build = "mine.py:build"', "epochs = 2\nlearning_rate = 0.05"
        )
    )
    [stored] = Path(".kdigits/predictions").iterdir()
    assert np.load(stored)["probabilities"].max() > 0.6  # a second softmax gives at most 0.24
    kd.export("model", "mine-1")
    labels = kd.load("model", trust=True).predict(IMAGES[400:500])
    assert np.mean(labels == LABELS[400:500]) > 0.8

"""Users' own estimators and networks."""

import sys
from pathlib import Path

import pytest

import kaggle_digits as kd
from tests.conftest import IMAGES, RecordingListener, write_experiment

MINE = """
import os
from sklearn.linear_model import RidgeClassifier

assert not os.environ.get("MINE_IS_FORBIDDEN")

def ridge(alpha: float = 1.0, explode: bool = False):
    if explode:
        raise ValueError("my own trouble")
    return RidgeClassifier(alpha)

def clash(whiten=True): ...
def needy(depth): ...
def anything(depth=1, **options): ...
"""


def write_custom_experiment(name="ridge", **parts):
    Path("mine.py").write_text(MINE) if not Path("mine.py").exists() else None
    build = name if ":" in name else f"mine.py:{name}"
    return write_experiment("mine", "sklearn", f'build = "{build}"', **parts)


@pytest.mark.parametrize("tuner", ["optuna", "keras-tuner"])
def test_an_estimator_with_only_a_decision_function_tunes_and_blends(root, tuner):
    search = "alpha = { low = 1, high = 9, log = true }\npca_components = [30, 100]"
    kd.tune(
        write_custom_experiment(search=search, tune=f'tuner = "{tuner}"'),
        write_experiment(),
        trials=2,
    )
    assert kd.show("mine-1").trial.sampled_params == {"alpha": 1, "pca_components": 100}
    assert kd.submit("mine-1,toy-1").manifest.practice_score > 0.93


@pytest.mark.real_workers
def test_the_source_is_part_of_the_trial_and_read_only_commands_never_run_it(
    root, kdigits, monkeypatch
):
    kd.tune(file := write_custom_experiment())
    Path("mine.py").write_text(MINE.replace("(alpha)", "(alpha * 99)"))
    kd.tune(file, listener=(notes := RecordingListener()))
    assert "this is revision 2" in notes.notes[0]
    assert kd.leaderboard(all=True).log_loss.nunique() == 2
    Path("mine.py").unlink()
    with monkeypatch.context() as patch:
        patch.setenv("MINE_IS_FORBIDDEN", "yes")
        for name in [name for name in sys.modules if name.startswith("kdigits_own")]:
            patch.delitem(sys.modules, name)
        for command in ("leaderboard", "show mine-1", "report", "submit --dry-run"):
            assert kdigits(*command.split())[0] == 0
    Path("again.toml").write_text(kd.show("mine-1").toml)
    kd.tune("again.toml")
    assert kd.show("again-1").trial.config_table == kd.show("mine-1").trial.config_table
    assert kd.submit("mine-1").manifest.practice_score > 0.9


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        ("ridge", "alhpa = 2", 'mine.py:ridge has no such parameter. Did you mean "alpha"?'),
        ("ridge", 'alpha = "big"', "params.alpha: should be float"),
        ("anything", "depht = 2\ndepth_ = 2", "params.depth_: mine.py:anything has no such"),
        ("clash", "", 'kdigits uses the name "whiten" too. Give it another name'),
        ("needy", "", "params.depth: mine.py:needy has no default"),
        ("absent", "", 'mine.py has no callable "absent"'),
        ("gone.py:net", "", "gone.py: No such file"),
        ("no_such_module:Thing", "", "No module named 'no_such_module'. Install it"),
        ("sklearn.svm.SVC:", "", 'Write "module:name"'),
    ],
)
def test_an_invalid_build_is_reported_before_training(root, kdigits, name, params, message):
    status, _, errors = kdigits("tune", write_custom_experiment(name, params=params))
    assert (status, message in errors) == (2, True), errors


@pytest.mark.parametrize("line", ["def broken(:", "1 / 0", "import no_such_module"])
def test_an_error_while_importing_names_its_line(root, line):
    Path("mine.py").write_text(f"\n\n{line}\n")
    with pytest.raises(kd.UserError, match=r"build: mine.py, line 3: \w+Error"):
        kd.check(write_custom_experiment())


@pytest.mark.real_workers
def test_an_error_while_training_names_its_line(root):
    with pytest.raises(kd.RunError, match=r"mine.py, line 9: ValueError: my own trouble"):
        kd.tune(write_custom_experiment(params="explode = true"))


def test_a_network_may_end_in_a_softmax_and_have_layers_of_its_own(root, kdigits):
    Path("net.py").write_text("""
import keras

class Double(keras.Layer):
    def call(self, x):
        return 2 * x

def net(shape, classes, last: str = "linear"):
    layers = [Double(), keras.layers.Flatten(), keras.layers.Dense(classes, last)]
    return keras.Sequential([keras.Input(shape), *layers])
""")
    search = 'last = ["linear", "softmax"]'
    kd.tune(write_experiment("net", "keras", 'build = "net.py:net"', search=search), workers=1)
    first, second = kd.leaderboard(all=True).log_loss
    assert first == pytest.approx(second, abs=0.01)
    assert first < 0.6
    assert "Double" in kdigits("show", "net-2")[1]


def test_an_own_network_of_plain_layers_loads_without_its_code(root):
    kd.tune(
        {
            "name": "net",
            "model": "keras",
            "build": "more/resnet.py:resnet",
            "params": {"epochs": 1, "width": 2},
        }
    )
    expected = kd.export("model", "net-1").predict_proba(IMAGES[:9])
    assert kd.load("model").predict_proba(IMAGES[:9]) == pytest.approx(expected, abs=1e-5)

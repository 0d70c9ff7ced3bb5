import json
from functools import partial
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest

import kaggle_digits as kd
from tests.conftest import IMAGES, LABELS, ROOT, write_experiment


def test_the_training_and_inference_notebooks_write_the_same_submission(
    root, tmp_path, monkeypatch
):
    before = sorted(root.rglob("*"))
    monkeypatch.setenv("INPUT", str(root / "data"))
    monkeypatch.setenv("MODEL", str(tmp_path / "train/model"))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    outputs = {}
    for name in ("train", "predict"):
        (tmp_path / name).mkdir()
        notebook = nbformat.read(ROOT / f"examples/{name}.ipynb", 4)
        nbclient.execute(notebook, cwd=str(tmp_path / name))
        outputs[name] = json.dumps([cell.get("outputs") for cell in notebook.cells])
    first, second = ((tmp_path / name / "submission.csv").read_text() for name in outputs)
    assert first == second
    assert np.mean(pd.read_csv(tmp_path / "train/submission.csv").Label == LABELS[400:500]) > 0.9
    assert "3 of 3 done" in outputs["train"]  # live progress, though no listener was given
    assert sorted(root.rglob("*")) == before


@pytest.mark.parametrize("kind", ["arrays", "frames", "labelled frame"])
def test_init_takes_arrays_and_dataframes(root, tmp_path, kind):
    expected = kd.check("competition.toml").dataset
    train, test = (IMAGES[:400], LABELS[:400].tolist()), IMAGES[400:500].reshape(100, -1)
    if kind != "arrays":
        train, test = pd.read_csv("data/train.csv"), pd.DataFrame(test)
    if kind == "frames":
        train = train.drop(columns="label"), train.label
    for _ in range(2):  # as when a cell is run again
        kd.init(tmp_path / "new", train=train, test=test)
    dataset = kd.check(tmp_path / "new/competition.toml").dataset
    assert dataset.training.data_hash == expected.training.data_hash
    assert np.array_equal(dataset.test_images, expected.test_images)
    with pytest.raises(kd.UserError, match="holds other data"):
        kd.init(tmp_path / "new", train=train, test=test[:9])


@pytest.mark.real_workers
def test_a_dict_is_an_experiment_and_may_hold_the_function_itself(root):
    def ridge(alpha=1.0):
        from sklearn.linear_model import RidgeClassifier

        return RidgeClassifier(alpha * np.ones(1)[0])

    table = {
        "name": "mine",
        "model": "sklearn",
        "build": ridge,
        "search": {"alpha": np.array([1.0, 9.0])},
    }
    kd.tune(table, workers=1)
    assert sorted(kd.leaderboard("mine").alpha) == [1, 9]
    with pytest.raises(kd.UserError, match=r'(?s)The experiment "mine" has 1 problem.*alhpa'):
        kd.tune(table | {"params": {"alhpa": 2}})


def test_every_result_has_a_short_repr_and_escaped_html(root):
    searches = kd.tune(write_experiment("<b>", search="blur = [0, 0.2]"))
    results = [searches, searches[0], kd.submit(), kd.submissions(), kd.submissions()[0]]
    results += [kd.probabilities("<b>-1"), kd.export("model"), kd.check("competition.toml")]
    results += [
        kd.show("<b>-1"),
        kd.compare("<b>-1", "<b>-2"),
        kd.preview("<b>.toml"),
        kd.check("<b>.toml"),
    ]
    for result in results:
        page = result._repr_html_()
        assert len(repr(result)) < 100
        assert any(tag in page for tag in ("<table>", "<img", "<pre"))
        assert "<b>" not in page
    assert Path("model/model.json").exists()


def test_a_dict_accepts_none_and_invalid_arguments_are_user_errors(root):
    table = {"name": "a", "model": "sklearn", "build": "sklearn.ensemble:ExtraTreesClassifier"}
    assert kd.check(table | {"params": {"max_features": None}}).fixed_params == {
        "max_features": None
    }
    with pytest.raises(kd.UserError, match="a class or a function"):
        kd.check(table | {"build": partial(dict)})
    with pytest.raises(kd.UserError, match="images alone"):
        kd.init("new", test=(IMAGES, LABELS))


@pytest.mark.parametrize("gap", [None, np.nan])
@pytest.mark.parametrize("in_frame", [False, True])
def test_a_missing_text_label_is_never_a_class(tmp_path, gap, in_frame):
    labels = pd.Series(["a", "b", gap] * 20, dtype=object)
    frame = pd.DataFrame(IMAGES[:60].reshape(60, -1))
    kd.init(tmp_path, train=frame.assign(label=labels) if in_frame else (frame, labels))
    with pytest.raises(kd.UserError, match=r"row 3.*the value is missing"):
        kd.check(tmp_path / "competition.toml")

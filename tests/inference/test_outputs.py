"""kdigits replaces only what it wrote for the same purpose, atomically and under a lock."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import kaggle_digits as kd
from tests.conftest import IMAGES, write_experiment
from tests.synthetic import write_file


@pytest.fixture(autouse=True)
def submission(root):
    kd.tune(write_experiment(search="blur = [0, 0.3]"))
    return kd.submit("toy-1")


def read_tree(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["model.json", "README.md", "members/1/notes.txt", ".git/config"])
def test_export_refuses_a_directory_with_any_file_that_it_did_not_write(name):
    kd.export("model")
    write_file(f"model/{name}", '{"format": "another tool"}')
    before = read_tree("model")
    with pytest.raises(kd.UserError, match="something other than an export"):
        kd.export("model")
    assert read_tree("model") == before


def test_an_export_that_a_file_manager_has_opened_loads_and_is_replaced():
    kd.export("model")
    for directory in ("model", "model/members", "model/members/1"):
        write_file(f"{directory}/.DS_Store", "junk")
    assert len(kd.load("model").predict(IMAGES[:2])) == 2
    assert repr(kd.export("model", "toy-2")) == "<FittedEnsemble of toy-2>"


def test_export_to_the_current_directory(monkeypatch):
    Path("model").mkdir()
    monkeypatch.chdir("model")
    for trial in ("toy-1", "toy-2"):
        kd.export(".", trial)
        assert trial in Path("model.json").read_text()


def test_a_loaded_model_outlives_the_replacement_of_its_export():
    expected = kd.export("model", "toy-1").predict_proba(IMAGES[:9])
    model = kd.load("model")
    kd.export("model", "toy-2")
    assert (model.predict_proba(IMAGES[:9]) == expected).all()


def test_a_kill_at_any_step_leaves_the_old_or_the_new_export(monkeypatch, tmp_path):
    def copy_state_before(operation):
        def copy_and_run(*arguments, **options):
            snapshots.append(shutil.copytree("model", tmp_path / f"snapshot{len(snapshots)}"))
            return operation(*arguments, **options)

        return copy_and_run

    outputs = [kd.export("model", t).predict_proba(IMAGES[:9]).tolist() for t in ("toy-2", "toy-1")]
    snapshots = []
    with monkeypatch.context() as patch:
        for name in ("rename", "replace", "unlink", "rmdir"):
            patch.setattr(os, name, copy_state_before(getattr(os, name)))
        kd.export("model", "toy-2")
    versions = [outputs.index(kd.load(s).predict_proba(IMAGES[:9]).tolist()) for s in snapshots]
    assert (versions[0], versions[-1], versions) == (1, 0, sorted(versions, reverse=True))
    for snapshot in snapshots[::4]:
        assert repr(kd.export(snapshot, "toy-1")) == "<FittedEnsemble of toy-1>"


def test_concurrent_commands_all_succeed():
    kd.export("model")
    shutil.rmtree(".kdigits/cache/refits")
    commands = [
        kd.submit,
        lambda: kd.export("model"),
        lambda: kd.predict("data/test.csv"),
        lambda: kd.predict("data/test.csv", model="model"),
    ]
    with ThreadPoolExecutor(8) as pool:
        futures = [pool.submit(command) for command in commands * 4]
    assert [future.exception() for future in futures] == [None] * 16


COMMANDS = ["predict mine.csv --out", "report --out", "preview toy.toml --png"]


@pytest.mark.parametrize("command", COMMANDS)
def test_an_output_replaces_only_the_same_commands_output(kdigits, submission, command):
    shutil.copy("data/test.csv", "mine.csv")
    kd.export("model")
    shutil.copy("data/answers.csv", "my labels.csv")  # with the header and ids of an output
    protected = [
        "mine.csv",
        "my labels.csv",
        "data/train.csv",
        "data/sample_submission.csv",
        "data/answers.csv",
    ]
    protected += [
        "competition.toml",
        "toy.toml",
        submission.path,
        submission.path.with_suffix(".json"),
    ]
    for path in [*protected, "model/test.csv", ".kdigits/trials.db"]:
        before = Path(path).read_bytes()
        assert kdigits(*command.split(), path)[0] == 2, path
        assert Path(path).read_bytes() == before
    assert "is a directory" in kdigits(*command.split(), ".")[2]
    assert [kdigits(*command.split(), "output")[0] for _ in range(2)] == [0, 0]


def test_an_output_is_written_through_a_symlink_and_a_fifo(submission):
    Path("link.csv").symlink_to("target.csv")
    kd.predict("data/test.csv", out="link.csv")
    assert Path("target.csv").read_bytes() == submission.path.read_bytes()
    os.mkfifo(fifo := Path("fifo"))
    received = []
    reader = threading.Thread(target=lambda: received.append(fifo.read_bytes()), daemon=True)
    reader.start()
    kd.predict("data/test.csv", out=fifo)
    reader.join(5)
    assert (fifo.is_fifo(), received) == (True, [submission.path.read_bytes()])


def test_predict_replaces_its_earlier_output_until_the_user_edits_it():
    for model in ("toy-1", "toy-2"):
        kd.predict("data/test.csv", model=model, out="labels.csv", probabilities=True)
    Path("labels.csv").write_text(Path("labels.csv").read_text() + "my note\n")
    with pytest.raises(kd.UserError, match="not an earlier output"):
        kd.predict("data/test.csv", out="labels.csv")

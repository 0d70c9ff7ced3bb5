"""Corruption of one file affects only that file, and caches are invalidated by their inputs."""

import errno
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import optuna
import pytest

import kaggle_digits as kd
from tests.conftest import ROOT, RecordingListener, get_trial_states, write_experiment


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:300])


def overwrite_bytes(path):
    content = path.read_bytes()
    path.write_bytes(content[:900] + b"\xff" * 64 + content[964:])


each_corruption = pytest.mark.parametrize(
    "corrupt_file", [truncate_file, overwrite_bytes, Path.unlink]
)


@pytest.fixture
def tuned(root):
    kd.tune(write_experiment(search="blur = [0, 0.1, 9]"), workers=1)


@each_corruption
def test_corrupt_cache_files_are_rebuilt(tuned, corrupt_file):
    before = kd.submit("toy-1").path.read_bytes()
    for path in list(Path(".kdigits/cache").rglob("*.npz")):
        corrupt_file(path)
    notes = RecordingListener()
    assert kd.submit("toy-1", listener=notes).path.read_bytes() == before
    assert notes.tasks == ["refit of toy-1"]


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("svm.py", "MARGIN_SCALE = 5.0", "MARGIN_SCALE = -5.0"),
        ("tables.py", "return order, ", "return order[::-1], "),
    ],
)
def test_edited_code_is_not_served_from_the_cache(root, tmp_path, file, old, new):
    copy = shutil.copytree(ROOT / "kaggle_digits", tmp_path / "site/kaggle_digits")

    def submit_in_subprocess():
        program = "import kaggle_digits as kd; kd.tune('toy.toml'); kd.submit()"
        environment = os.environ | {"PYTHONPATH": str(copy.parent)}
        subprocess.run([sys.executable, "-c", program], env=environment, check=True)
        return kd.submissions()[-1].model_dump(include={"sha256", "data_hash"})

    write_experiment(model="svm", params='features = "pixels"\nnormalize = false')
    before, [source] = submit_in_subprocess(), copy.glob(f"[dm]*/*/{file}")
    assert old in source.read_text()
    source.write_text(source.read_text().replace(old, new))
    assert submit_in_subprocess() != before


@each_corruption
def test_a_trial_without_predictions_is_unranked_and_blocks_no_command(
    tuned, kdigits, corrupt_file
):
    corrupt_file(next(Path(".kdigits/predictions").glob("toy-3.*")))
    for command in ("leaderboard", "submit"):
        status, *printed = kdigits(command)
        assert (status, "toy-3 is not ranked" in "".join(printed)) == (0, True)
    assert "toy-3 is not ranked" in kd.report().read_text()
    assert get_trial_states() == ["complete", "complete", "damaged"]


@pytest.mark.parametrize("content", [lambda _: b"junk" * 99, lambda old: old[:9000], lambda _: b""])
def test_a_corrupt_database_gives_a_clear_error_and_is_not_modified(tuned, kdigits, content):
    database = Path(".kdigits/trials.db")
    database.write_bytes(corrupt := content(database.read_bytes()))
    for command in (["tune", "toy.toml"], ["leaderboard"], ["submit"]):
        status, _, errors = kdigits(*command)
        assert (status, "Restore it from a copy" in errors) == (1, True)
    assert database.read_bytes() == corrupt


def test_a_corrupt_manifest_gives_a_note_and_blocks_no_command(tuned, kdigits):
    manifest = kd.submit().path.with_suffix(".json")
    manifest.write_text(manifest.read_text().replace("null\n}", "null,\n}"))
    for command in ("submit", "submissions"):
        status, _, errors = kdigits(command)
        assert (status, f"{manifest.name} is not a manifest" in errors) == (0, True)
    assert len(kd.submissions()) == 1
    assert f"{manifest.name} is not a manifest" in kd.report().read_text()


def test_no_submission_appears_without_its_manifest(tuned, monkeypatch):
    rename = Path.replace

    def raise_disk_full(temporary_path, path):
        if path.suffix == ".json":
            raise OSError(errno.ENOSPC, "No space left on device")
        return rename(temporary_path, path)

    monkeypatch.setattr(Path, "replace", raise_disk_full)
    with pytest.raises(kd.RunError, match="If the disk is full"):
        kd.submit()
    assert [path.name for path in Path("submissions").iterdir()] == [".gitkeep"]


def test_temporary_files_of_a_killed_process_are_removed(tuned):
    program = """import os, pathlib, kaggle_digits as kd
os.fsync = lambda _: os._exit(9)
kd.submit()"""
    assert (
        subprocess.run(
            [
                sys.executable,
                "-c",
                f"import tests.toy as t; t.MODELS['toy'] = t.ToyModel\n{program}",
            ],
            env=os.environ | {"PYTHONPATH": str(ROOT)},
        ).returncode
        == 9
    )
    assert list(Path().rglob("*.part"))
    kd.tune("toy.toml")
    assert not list(Path().rglob("*.part"))


def test_a_read_only_workspace_gives_a_clear_error(tuned, kdigits, monkeypatch):
    kd.submit()
    open_file = os.open

    def open_read_only(path, flags, *others, **options):
        if flags & (os.O_RDWR | os.O_WRONLY):
            raise OSError(errno.EROFS, "Read-only file system")
        return open_file(path, flags, *others, **options)

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", open_read_only)
        results = [kdigits("submit"), kdigits("tune", "toy.toml")]
    for status, _, errors in results:
        assert (status, "Make the directory writable" in errors) == (1, True)


def test_deleting_a_study_in_optuna_leaves_other_revisions_intact(root):
    for index in (1, 2):
        kd.tune(write_experiment(params=f"n = {index}"))
    optuna.delete_study(study_name="toy (revision 1)", storage="sqlite:///.kdigits/trials.db")
    for index in (3, 2):
        kd.tune(write_experiment(params=f"n = {index}"))
    board = kd.leaderboard(all=True)
    assert sorted(zip(board.revision, [p["n"] for p in board.params], strict=True)) == [
        (2, 2),
        (3, 3),
    ]


def test_a_labelled_test_file_that_is_shortened_midway_gets_a_note(tuned):
    class Shortener(RecordingListener):
        def finished(self, task, trial):
            Path("data/test.csv").write_text("\n".join(lines[:50]))

    lines = Path("data/train.csv").read_text().splitlines()[:101]
    Path("data/test.csv").write_text("\n".join(lines))
    Path("data/answers.csv").unlink()
    assert kd.submit("toy-1", listener=(notes := Shortener())).manifest.practice_score is None
    assert "has changed since it was read" in notes.notes[-1]


def test_ctrl_c_during_imports_prints_nothing(tmp_path):
    (tmp_path / "numpy.py").write_text("import signal; signal.raise_signal(signal.SIGINT)")
    done = subprocess.run(
        [sys.executable, "-m", "kaggle_digits", "leaderboard"],
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
    )
    assert (done.returncode, done.stderr) == (130, b"")


def test_a_new_database_does_not_overwrite_the_old_ones_files(root):
    kd.tune(write_experiment())
    before = kd.probabilities("toy-1").probabilities
    kd.forget("toy-1")
    old = Path(".kdigits/trials.db").rename("old.db")
    kd.tune(write_experiment(params="blur = 1"))
    assert get_trial_states() == ["complete"]
    old.replace(".kdigits/trials.db")
    assert (kd.probabilities("toy-1").probabilities == before).all()


def test_a_locked_database_is_reported_as_locked(tuned, monkeypatch):
    monkeypatch.setattr("kaggle_digits.trials.store.LOCK_TIMEOUT", 0.1)
    with closing(sqlite3.connect(".kdigits/trials.db")) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        with pytest.raises(kd.RunError, match="is locked by another program"):
            kd.leaderboard()


def test_temporary_files_of_another_host_are_kept(tuned):
    (foreign := Path(f".kdigits/.{'0' * 32}.{'f' * 16}.4000000.part")).touch()
    kd.submit()
    assert foreign.exists()


def test_empty_numba_cache_files_are_rebuilt(tmp_path):
    (tmp_path / "kernel.py").write_text(
        "from kaggle_digits.images.transforms import compile_kernel\n"
        "@compile_kernel\ndef double(x): return 2 * x\nprint(double(2))"
    )
    command, environment = [sys.executable, "kernel.py"], os.environ | {"PYTHONPATH": str(ROOT)}
    for pattern in ("nothing", "*.nbc", "*.nbi"):
        files = list(tmp_path.rglob(pattern))
        assert files or pattern == "nothing"
        for file in files:
            file.write_bytes(b"")
        assert subprocess.check_output(command, cwd=tmp_path, env=environment) == b"4\n"


def test_old_refits_are_evicted(tuned):
    for index in range(60):
        (entry := Path(f".kdigits/cache/refits/{index}")).mkdir(parents=True)
        os.utime(entry, (index, index))
    kd.submit("toy-1")
    names = {path.name for path in Path(".kdigits/cache/refits").iterdir()}
    assert (len(names), "59" in names, "0" in names) == (40, True, False)

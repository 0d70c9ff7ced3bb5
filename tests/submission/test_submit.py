import json
import re
import shutil
from pathlib import Path

import pytest

import kaggle_digits as kd
from kaggle_digits.models import MODELS
from tests.conftest import RecordingListener, write_experiment
from tests.toy import StochasticModel


@pytest.fixture(autouse=True)
def tuned(root):
    kd.tune(write_experiment(search="blur = [0.05, 0.1, 0.2]"), workers=1)


def test_submit_writes_a_valid_file_with_its_manifest(kdigits):
    status, printed, _ = kdigits("submit")
    [path] = Path("submissions").glob("*.csv")
    assert status == 0
    assert re.fullmatch(r"\d{8}T\d{6}Z-top3.csv", path.name)
    assert kd.check(path) == path
    manifest = json.loads(path.with_suffix(".json").read_text())
    assert len(manifest["members"]) == 3
    assert f"Estimate {manifest['estimated_score']:.2%}" in printed
    assert "kaggle competitions submit" not in printed  # practice data is not Digit Recognizer's
    pairs = zip(
        path.read_text().split()[1:], Path("data/answers.csv").read_text().split()[1:], strict=True
    )
    assert manifest["practice_score"] == sum(mine == right for mine, right in pairs) / 100 > 0.6
    assert json.loads(kdigits("submissions", "--json")[1]) == [manifest]


def test_a_second_blend_reuses_refits_and_overwrites_nothing():
    first, notes = kd.submit(), RecordingListener()
    weakest = min(first.manifest.members, key=lambda member: member.weight).id
    later = [kd.submit(spec, listener=notes) for spec in ("top3", "top3", weakest)]
    assert notes.tasks == []
    assert len({first.path, *(item.path for item in later)}) == 4
    differ = len(set(first.path.read_text().split()) - set(later[2].path.read_text().split()))
    assert differ > 0
    assert [item.changed_labels for item in kd.submissions()] == [None, 0, 0, differ]


def test_a_changed_test_file_is_predicted_again():
    before = kd.submit("top1").path.read_text().split()[1:]
    header, *rows = Path("data/test.csv").read_text().split()
    Path("data/test.csv").write_text("\n".join([header, *rows[::-1]]))
    after = kd.submit("top1").path.read_text().split()[1:]
    assert [row[-1] for row in after] == [row[-1] for row in before][::-1]


def test_a_dry_run_shows_the_plan_and_writes_nothing(kdigits):
    status, printed, _ = kdigits("submit", "--ensemble", "toy-1,toy-2", "--dry-run")
    assert status == 0
    assert re.search(r"(?s)Weight.*toy-2.*Estimate .* interval.*best member.*would take", printed)
    assert not list(Path("submissions").glob("2*"))
    assert not Path(".kdigits/cache/refits").exists()


def test_seeds_are_refitted_and_averaged():
    notes = RecordingListener()
    one, many = kd.submit("toy-3"), kd.submit("toy-3", seeds=4, listener=notes)
    assert (len(notes.tasks), many.manifest.members[0].seeds) == (3, 4)
    assert many.path.read_bytes() != one.path.read_bytes()


def test_pseudo_labels_reach_the_refit_and_no_score():
    board, plain = kd.leaderboard(all=True), kd.submit("toy-1")
    labelled = kd.submit("toy-1", pseudo_label=True)
    assert 0 < labelled.manifest.pseudo_labels < 100
    assert (
        len({path.read_bytes() for path in Path(".kdigits/cache/refits").glob("*/test.npz")}) == 2
    )
    assert labelled.manifest.estimated_score == plain.manifest.estimated_score
    assert kd.leaderboard(all=True).equals(board)


def test_commands_work_from_a_subdirectory_and_after_the_workspace_moves(root, monkeypatch):
    moved = root.rename(root.with_name("moved"))
    monkeypatch.chdir(moved / "experiments")
    assert len(kd.tune("../toy.toml")[0].trials) == len(kd.leaderboard(all=True)) == 3
    assert kd.submit().path.parent == moved / "submissions"


def test_nothing_stored_is_a_pickle_and_a_newer_format_is_refused():
    manifest = kd.submit().path.with_suffix(".json")
    stored = {path.suffix for path in Path(".kdigits").rglob("*.*")}
    assert stored == {
        ".db",
        ".npz",
        ".npy",
    }  # the arrays are written and read with allow_pickle=False
    manifest.write_text(manifest.read_text().replace('"format": 3', '"format": 99'))
    with pytest.raises(kd.UserError, match="newer kdigits"):
        kd.submissions()


def test_a_model_declares_whether_seeds_change_it(monkeypatch):
    monkeypatch.setitem(MODELS, "dice", StochasticModel)
    kd.tune(write_experiment("dice", "dice"), write_experiment("knn", "knn"))
    assert [kd.submit(spec, seeds=3).manifest.members[0].seeds for spec in ("dice-1", "knn-1")] == [
        3,
        1,
    ]


def test_a_manifest_gives_the_same_submission_in_a_clone_with_no_trials(kdigits):
    first = kd.submit("top2", seeds=2, pseudo_label=True)
    shutil.rmtree(".kdigits")
    assert kdigits("submit", "--ensemble", f"submissions/{first.path.stem}.json")[0] == 0
    again = kd.submissions()[-1]
    assert again.model_dump(exclude={"file", "changed_labels"}) == first.manifest.model_dump(
        exclude={"file", "changed_labels"}
    )
    Path("competition.toml").write_text("[folds]\nseed = 1")
    with pytest.raises(kd.UserError, match="other training data or folds"):
        kd.submit(first.path.name)

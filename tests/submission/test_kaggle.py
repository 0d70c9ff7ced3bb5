"""Kaggle's real client, against a mock server."""

import base64
import os
import shutil
import threading
from pathlib import Path

import pytest
from kagglesdk import kaggle_env

import kaggle_digits as kd
from kaggle_digits.submission import kaggle
from tests.conftest import write_experiment
from tests.submission.kaggle_server import KaggleServer

KEY = "made-up-key-0123456789"


@pytest.fixture
def server(root, monkeypatch):
    with KaggleServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for environment in kaggle_env._env_to_endpoint:
            monkeypatch.setitem(kaggle_env._env_to_endpoint, environment, server.url)
        for name in [
            key for key in os.environ if key.startswith("KAGGLE") or key.lower().endswith("_proxy")
        ]:
            monkeypatch.delenv(name)
        for name, value in {"KAGGLE_USERNAME": "tester", "KAGGLE_KEY": KEY, "VERBOSE": "1"}.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(kaggle, "TIMEOUT_SECONDS", 2)
        monkeypatch.setattr(kaggle, "POLL_DELAYS", (0, 0))
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture
def tuned(server, monkeypatch):
    Path("data/answers.csv").unlink()
    monkeypatch.setattr(kaggle, "DIGIT_RECOGNIZER_TEST_ROWS", 100)
    kd.tune(write_experiment())


def test_download_unzips_and_cannot_write_outside_data(root, server):
    files = {path.name: path.read_bytes() for path in Path("data").iterdir()}
    server.files = files | {"../../escape.csv": b"a", "..\\..\\windows.csv": b"b"}
    shutil.rmtree("data")
    kd.download()
    assert {path.name: path.read_bytes() for path in Path("data").iterdir()} == files | {
        "escape.csv": b"a",
        "windows.csv": b"b",
    }
    assert list(root.parent.rglob("escape.csv")) == [root / "data/escape.csv"]


def test_download_never_replaces_other_data(server):
    before, server.files = Path("data/train.csv").read_bytes(), {"new.csv": b"", "train.csv": b"x"}
    with pytest.raises(kd.UserError, match=r"train.csv differs"):
        kd.download()
    assert Path("data/train.csv").read_bytes() == before
    assert not Path("data/new.csv").exists()


def test_upload_and_score_and_no_second_upload_of_an_identical_file(server, tuned, kdigits):
    assert "kaggle competitions submit -c digit-recognizer -f" in kdigits("submit")[1]
    assert server.calls == []
    status, printed, _ = kdigits("submit", "--upload")
    assert (status, "Kaggle's score 99.50%" in printed) == (0, True)
    sent = kd.submissions()[-1]
    assert server.uploads == [Path("submissions", sent.file).read_bytes()]
    assert f"identical to {sent.file}" in kdigits("submit", "--upload")[1]
    assert len(server.submissions) == 1


def test_a_pending_score_arrives_with_sync(server, tuned, kdigits):
    server.score = ""
    assert "submissions --sync" in kdigits("submit", "--upload")[1]
    server.score = "0.98765"
    assert "pending" in kdigits("submissions")[1]
    assert kd.submissions(sync=True)[0].kaggle.public_score == 0.98765


def test_sync_finds_a_manual_upload_on_the_third_page(server, tuned):
    server.add_submission(kd.submit().path.name)
    for index in range(45):
        server.add_submission(f"other-{index}.csv")
    assert kd.submissions(sync=True)[0].kaggle.ref == 1
    assert server.calls == ["ListSubmissions"] * 3


@pytest.mark.parametrize(
    ("call", "error", "status", "remedy"),
    [
        ("ListSubmissions", (401, f"Bad key {KEY}"), 2, "Remove any old kaggle.json"),
        ("StartSubmissionUpload", (403, "You must accept the rules"), 2, "digit-recognizer/rules"),
        (
            "CreateSubmission",
            (400, "Your team has used its daily Submission allowance (5)"),
            1,
            "after midnight UTC",
        ),
        (
            "CreateSubmission",
            (400, "This competition only accepts Submissions from Notebooks"),
            2,
            "only from a Kaggle notebook",
        ),
        ("CreateSubmission", (500, "Oops"), 1, "Try again later"),
        ("Upload", (500, "Storage is down"), 1, "cost no submission"),
    ],
)
def test_a_failure_gives_its_remedy_and_keeps_the_file(
    server, tuned, kdigits, call, error, status, remedy
):
    server.errors[call] = error
    result = kdigits("submit", "--upload")
    [kept] = Path("submissions").glob("*.csv")
    assert result[0] == status
    assert remedy in result[2]
    assert kept.name in result[2]
    assert (server.calls.count(call), server.submissions) == (1, [])
    for secret in (KEY, base64.b64encode(f"tester:{KEY}".encode()).decode()):
        assert secret not in result[1] + result[2]


@pytest.mark.parametrize("in_ipython", [False, True])
def test_no_credentials(server, tuned, kdigits, monkeypatch, in_ipython):
    if in_ipython:
        monkeypatch.delattr("builtins.exit")
    monkeypatch.delenv("KAGGLE_KEY")
    for command in (["download"], ["submit", "--upload"], ["submissions", "--sync"]):
        status, printed, errors = kdigits(*command)
        assert (status, printed, "kaggle auth login" in errors) == (2, "", True)
    assert (server.calls, len(kd.submissions())) == ([], 1)


def test_an_upload_without_a_response_is_not_repeated(server, tuned, kdigits):
    server.silent.add("CreateSubmission")
    status, _, errors = kdigits("submit", "--upload")
    assert (status, "no valid response" in errors) == (1, True)
    assert "identical to" in kdigits("submit", "--upload")[1]
    assert server.calls.count("CreateSubmission") == 1


def test_a_data_set_is_downloaded_and_takes_no_upload(server, tuned):
    server.files = {"fashion-mnist_train.csv": b"a"}
    Path("competition.toml").write_text('slug = "zalando-research/fashionmnist"')
    assert [path.name for path in kd.download()] == ["fashion-mnist_train.csv"]
    assert "DownloadDataset" in server.calls
    with pytest.raises(kd.UserError, match="only a competition takes submissions"):
        kd.submit(upload=True)


def test_download_keeps_the_whole_tree(server):
    names = ["a/labels.csv", "b/labels.csv", "train/cat/1.png", "test.npy", "more.zip"]
    server.files = {name: name.encode() for name in names}
    kd.download()
    assert [Path("data", name).read_text() for name in names] == names


def test_download_drops_a_directory_that_wraps_the_tables(server):
    server.files = {"wrapper/extra.csv": b"a", "wrapper/images/1.png": b"b"}
    assert [path.relative_to(Path.cwd()).as_posix() for path in kd.download()] == [
        "data/extra.csv",
        "data/images/1.png",
    ]


def test_an_upload_that_the_account_lacks_is_sent_again(server, tuned):
    kd.submit(upload=True)
    server.submissions.clear()
    kd.submit(upload=True)
    assert len(server.uploads) == 2


@pytest.mark.parametrize("has_answers", [True, False], ids=["practice", "other data"])
def test_other_data_is_not_uploaded_to_digit_recognizer(server, monkeypatch, has_answers):
    if has_answers:
        monkeypatch.setattr(kaggle, "DIGIT_RECOGNIZER_TEST_ROWS", 100)
    else:
        Path("data/answers.csv").unlink()
    kd.tune(write_experiment())
    with pytest.raises(kd.UserError, match="Correct slug"):
        kd.submit(upload=True)
    assert server.calls == []


def test_a_refused_token_is_reported_instead_of_the_key(server, tuned, monkeypatch):
    monkeypatch.setenv("KAGGLE_API_TOKEN", "made-up-token")
    server.errors |= {"IntrospectToken": (400, "Expired"), "ListSubmissions": (401, "Unauthorized")}
    with pytest.raises(kd.UserError, match="access token in KAGGLE_API_TOKEN") as error:
        kd.submissions(sync=True)
    assert "kaggle.json" not in str(error.value)


def test_a_rate_limit_is_not_retried_and_a_bad_listing_is_reported(server, tuned, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)
    server.errors["GetSubmission"] = 429, "Too many requests"
    assert kd.submit(upload=True).on_kaggle.kaggle.status == "pending"
    assert server.calls.count("GetSubmission") == 1
    for error, message in [
        ((429, "Slow down"), "rate of requests"),
        ((400, "Bad slug"), "Bad slug"),
    ]:
        server.errors["ListSubmissions"] = error
        with pytest.raises(kd.RunError, match=message):
            kd.submissions(sync=True)

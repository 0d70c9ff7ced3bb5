"""Kaggle, through its official client."""

import io
import os
import re
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from kaggle_digits.config.workspace import Workspace
from kaggle_digits.data.dataset import Dataset
from kaggle_digits.data.reading.files import open_zip, report_read_errors, require_size_limit
from kaggle_digits.errors import RunError, UserError
from kaggle_digits.storage import open_atomic
from kaggle_digits.submission.store import Manifest, SubmissionStore, Upload

TIMEOUT_SECONDS = 30.0  # without a response from the server
POLL_DELAYS = (0, 1, 2, 3, 4, 5)  # seconds before each poll of a pending score

DIGIT_RECOGNIZER_TEST_ROWS = 28_000

LOGIN_HINT = "Run `kaggle auth login`, or set KAGGLE_API_TOKEN (see kaggle.com/settings/api)."
STALE_KEY_HINT = (
    "Remove any old kaggle.json (in ~/.kaggle or ~/.config/kaggle) and unset KAGGLE_KEY, which "
    "both take precedence over a new login."
)


def build_upload_command(manifest: Manifest, path: Path) -> list[object]:
    """Return the Kaggle CLI command that uploads `path`."""
    options = ["-c", manifest.competition, "-f", path, "-m", _format_description(manifest)]
    return ["kaggle", "competitions", "submit", *options]


def find_upload_problem(workspace: Workspace, dataset: Dataset, has_answers: bool) -> str:
    """Say why a submission for `dataset` must not go to the workspace's slug, or return ""."""
    slug = workspace.competition.slug
    if problem := _find_slug_problem(slug):
        return problem
    if slug != "digit-recognizer":  # which `init` writes, whatever the data
        return ""
    digits = dataset.training.classes.tolist() == list("0123456789")
    if digits and len(dataset.test_images) == DIGIT_RECOGNIZER_TEST_ROWS and not has_answers:
        return ""
    return (
        f'competition.toml has slug = "{slug}", but the data is not that competition\'s: '
        f"Digit Recognizer has {DIGIT_RECOGNIZER_TEST_ROWS:,} test images of digits, and no "
        "answers. Correct slug, or run `kdigits download` in a new workspace."
    )


def download_data(workspace: Workspace) -> list[Path]:
    """Unpack the competition's files into the data directory. No file there is ever changed."""
    slug = workspace.competition.slug
    with tempfile.TemporaryDirectory() as download_directory:
        with _open_client(slug) as api:
            fetch = api.dataset_download_files if "/" in slug else api.competition_download_files
            fetch(slug, download_directory, force=True, quiet=True)
        return [
            path
            for archive in Path(download_directory).iterdir()
            for path in _unpack_archive(archive, workspace.data_sources.directory)
        ]


def _unpack_archive(path: Path, directory: Path) -> list[Path]:
    with report_read_errors(path), open_zip(path.name, path) as archive:
        require_size_limit(path.name, sum(member.file_size for member in archive.infolist()))
        names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX/" not in n]
        if not names:
            raise UserError(f"{path.name} holds no file. Is the slug in competition.toml right?")
        targets = [directory.joinpath(*parts) for parts in _sanitize_member_names(names)]
        [(commonest, count)] = Counter(os.path.normcase(t) for t in targets).most_common(1)
        if count > 1:
            raise UserError(f"{path.name} has {count} files for {commonest}. Unpack it manually.")
        for target, name in zip(targets, names, strict=True):
            if target.exists() and (target.is_dir() or target.read_bytes() != archive.read(name)):
                raise UserError(
                    f"{target} differs from Kaggle's. Move {directory} away to download."
                )
        for target, name in zip(targets, names, strict=True):
            if not target.exists():
                with archive.open(name) as source, open_atomic(target, len(names) > 100) as file:
                    shutil.copyfileobj(source, file)
    return sorted(targets)


def _sanitize_member_names(names: list[str]) -> list[list[str]]:
    """Split `names` into safe path components, without a directory that wraps all tables."""
    paths = [[part for part in re.split("[/:]", name) if part.strip(". ")] for name in names]
    is_wrapped = len({tuple(parts[:-1][:1]) for parts in paths}) == 1
    if is_wrapped and any(len(parts) == 2 and ".csv" in parts[1].lower() for parts in paths):
        return [parts[1:] for parts in paths]
    return paths


def sync_scores(workspace: Workspace) -> None:
    """Attach Kaggle's scores to the manifests, whoever uploaded their files."""
    store, slug = SubmissionStore(workspace), workspace.competition.slug
    if problem := _find_slug_problem(slug):
        raise UserError(problem)
    with store.acquire_lock(), _open_client(slug) as api:
        _sync_manifests(api, store)


def upload_submission(workspace: Workspace, manifest: Manifest) -> Manifest:
    """Upload a submission unless Kaggle has an identical one. Return the one that Kaggle has."""
    store, slug = SubmissionStore(workspace), manifest.competition
    path = store.get_csv_path(manifest)
    with store.acquire_lock(), _open_client(slug, f" The submission is kept at {path}.") as api:
        # Kaggle's listing also has manual uploads, and those whose response was lost.
        for earlier in _sync_manifests(api, store):
            if (
                earlier.sha256 == manifest.sha256
                and earlier.kaggle
                and earlier.kaggle.status != "error"
            ):
                return earlier
        response = api.competition_submit(
            str(path), _format_description(manifest), slug, quiet=True
        )
        if not response.ref:
            raise RunError("The upload did not reach Kaggle, and cost no submission. Try again.")
        manifest.kaggle = Upload(ref=response.ref, status="pending")
        store.save_manifest(manifest)
        for seconds in POLL_DELAYS:
            time.sleep(seconds)
            try:
                manifest.kaggle = _parse_upload(api.get_submission(response.ref))
            except OSError as error:  # the upload succeeded, and `--sync` fetches the score later
                if _parse_response(error)[0] != 404:  # Kaggle briefly returns 404 after an upload
                    break
            if manifest.kaggle.status != "pending":
                break
        store.save_manifest(manifest)
    return manifest


def _find_slug_problem(slug: str) -> str:
    if "/" in slug:
        return f'"{slug}" is a Kaggle data set, and only a competition takes submissions.'
    return ""


def _sync_manifests(api: Any, store: SubmissionStore) -> list[Manifest]:
    """Return the manifests that this account's listing has, updated from it."""
    from kagglesdk.competitions.types.competition_api_service import ApiListSubmissionsRequest

    listed: list[Any] = []
    request = ApiListSubmissionsRequest()
    request.competition_name, request.page_size = store.workspace.competition.slug, 100
    with api.build_kaggle_client() as client:
        while True:  # the client's own listing drops the token of the next page
            try:
                page = client.competitions.competition_api_client.list_submissions(request)
            except OSError as error:
                status, message = _parse_response(error)
                if status != 400 or "team" not in message.lower():  # none before a first upload
                    raise
                break
            listed += page.submissions or []
            if not page.next_page_token or page.next_page_token == request.page_token:
                break
            request.page_token = page.next_page_token
    by_name = {entry.file_name: entry for entry in sorted(listed, key=lambda entry: entry.ref)}
    manifests = [
        entry for entry in store.list_manifests() if entry.competition == request.competition_name
    ]
    manifests = [manifest for manifest in manifests if manifest.file in by_name]
    for manifest in manifests:
        manifest.kaggle = _parse_upload(by_name[manifest.file])
        store.save_manifest(manifest)
    return manifests


def _parse_upload(submission: Any) -> Upload:
    return Upload(
        ref=submission.ref,
        status=submission.status.name.lower(),
        public_score=submission.public_score or None,
        message=submission.error_description or "",
    )


def _format_description(manifest: Manifest) -> str:
    return f"kdigits {manifest.ensemble}, estimate {manifest.estimated_score:.4f}"


@contextmanager
def _open_client(slug: str, error_suffix: str = "") -> Iterator[Any]:
    """Yield an authenticated client with no output, a timeout and translated errors."""
    if not find_spec("kaggle"):
        remedy = 'In the checkout, run: pip install ".[kaggle]".'
        raise UserError(f"This needs Kaggle's client. {remedy}{error_suffix}")
    import requests

    api = None
    with _patch_http(), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        try:
            from kaggle import KaggleApi  # the import authenticates, so it is deferred

            api = KaggleApi()
            api.with_retry = lambda call, **_: call  # which would sleep for minutes on a 429
            try:
                api.authenticate()
            except (SystemExit, NameError):  # it calls `exit`, which IPython does not have
                raise UserError(f"Kaggle's client found no credentials. {LOGIN_HINT}") from None
            yield api
        except (requests.RequestException, RunError, UserError, ValueError) as error:
            error_class, message = _describe_error(error, slug)
            for name in ("key", "token"):
                if secret := api and api.config_values.get(name):
                    message = message.replace(secret, "(hidden)")
            raise error_class(message + error_suffix) from None


@contextmanager
def _patch_http() -> Iterator[None]:
    """Give the client a timeout, and disable its retries and its logging of credentials.

    It has no settings for these, and creates its own sessions, some of them on import.
    """
    from requests.adapters import HTTPAdapter

    send = HTTPAdapter.send

    def send_once(adapter: Any, request: Any, **options: Any) -> Any:
        adapter.max_retries = HTTPAdapter().max_retries  # no retries
        options["timeout"] = TIMEOUT_SECONDS
        return send(adapter, request, **options)

    verbose = {
        name: os.environ.pop(name) for name in ("VERBOSE", "VERBOSE_OUTPUT") if name in os.environ
    }
    HTTPAdapter.send = send_once  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        HTTPAdapter.send = send  # type: ignore[method-assign]
        os.environ.update(verbose)


def _parse_response(error: BaseException) -> tuple[int | None, str]:
    """Return the HTTP status and message of Kaggle's response, or (None, "")."""
    if (response := getattr(error, "response", None)) is None:
        return None, ""
    try:
        body = response.json()
        body = body.get("error", body)
        return body.get("code", response.status_code), body["message"]
    except (ValueError, KeyError, AttributeError):
        return response.status_code, response.reason


def _find_token_source() -> str:
    from kagglesdk.kaggle_env import get_access_token_from_env

    token, source = get_access_token_from_env()
    return {"access_token": "~/.kaggle/access_token"}.get(source, source) if token else ""


def _describe_error(error: Exception, slug: str) -> tuple[type[Exception], str]:
    status, quoted = _parse_response(error)
    if isinstance(error, RunError | UserError):
        return type(error), str(error)
    if status is None:
        return RunError, (
            f"Kaggle gave no valid response ({type(error).__name__}). Check the connection and "
            "try again: a file that did arrive is not sent twice."
        )
    quoted = f'Kaggle said: "{quoted}".'
    if status == 429:
        return (
            RunError,
            f"{quoted} It is limiting the rate of requests (HTTP 429). Try again later.",
        )
    if status == 401 and (source := _find_token_source()):
        return UserError, (
            f"{quoted} It refused the access token in {source}, which is sent in place of any API "
            "key. Remove it, or replace it with a new token (see kaggle.com/settings/api)."
        )
    if status == 401:
        return UserError, f"{quoted} It refused the credentials. {STALE_KEY_HINT} {LOGIN_HINT}"
    if status in (403, 404) and "/" in slug:
        return UserError, f"{quoted} Correct the slug in competition.toml."
    if status in (403, 404):
        rules = f"https://www.kaggle.com/competitions/{slug}/rules"
        slugs = 'correct the slug in competition.toml (that of a data set is "owner/name")'
        return UserError, f"{quoted} Accept the rules at {rules}, or {slugs}."
    # Both of these are HTTP 400, and differ only in their message.
    if any(word in quoted.lower() for word in ("notebook", "kernel", "code competition")):
        return (
            UserError,
            f"{quoted} This competition takes submissions only from a Kaggle notebook.",
        )
    if any(word in quoted.lower() for word in ("daily", "allowance", "per day")):
        return RunError, f"{quoted} The daily limit is used up: upload it after midnight UTC."
    return RunError, f"{quoted} (HTTP {status}.) Try again later."

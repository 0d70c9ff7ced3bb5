"""The product as it is installed and documented."""

import os
import re
import shlex
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from itertools import chain

import grimp
import pytest
import typer.main

import kaggle_digits as kd
from docs.reference import render_reference
from kaggle_digits import cli
from kaggle_digits.data import practice
from tests.conftest import IMAGES, LABELS, ROOT, write_experiment

README = (ROOT / "README.md").read_text()


def test_the_wheel_works_outside_the_checkout_without_extras_or_tensorflow(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
    )
    site = tmp_path / "site"
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site)
    hide = "import sys; sys.modules.update(dict.fromkeys(['kaggle', 'distributed', 'tensorflow']))"
    (site / "sitecustomize.py").write_text(hide)
    environment = os.environ | {"PYTHONPATH": str(site), "HOME": str(tmp_path / "nowhere")}

    def run_installed(*arguments):
        command = [sys.executable, "-m", "kaggle_digits", *arguments]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    for command in [
        "init --practice sample",
        "tune experiments/svm.toml --trials 1",
        "submit",
        "report",
    ]:
        assert (done := run_installed(*command.split())).returncode == 0, done.stderr
    assert list(site.rglob("*.nbi")), "the wheel's own code ran"
    assert kd.submissions(workspace=tmp_path)[0].practice_score > 0.97
    assert 'pip install ".[kaggle]"' in run_installed("download").stderr
    assert (
        'pip install ".[cluster]"'
        in run_installed("tune", "experiments/svm.toml", "--cluster", "127.0.0.1:1").stderr
    )


def test_the_leaderboard_imports_nothing_heavy(root):
    kd.tune(write_experiment())
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "kaggle_digits", "leaderboard"],
        capture_output=True,
        text=True,
    )
    assert "toy-1" in done.stdout
    assert not re.search(
        r"\| +(tensorflow|optuna|pandas|sklearn|numba|matplotlib)$", done.stderr, re.M
    )


def test_the_readmes_commands_run(tmp_path, monkeypatch, kdigits):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(practice.TRAINING_ROWS, "sample", 600)
    monkeypatch.setattr(practice, "load_practice_images", lambda _: (IMAGES[:800], LABELS[:800]))
    lines = re.findall(r"^(?:kdigits|cd digits).*", README, re.M)
    assert len(lines) > 6
    for line in lines:
        program, *arguments = shlex.split(line, comments=True)
        if program == "cd":
            monkeypatch.chdir(*arguments)
        else:
            status, _, errors = kdigits(*arguments)
            assert status == 0, f"{line}: {errors}"
    assert kd.submissions()[-1].practice_score > 0.95
    exec(re.search(r"```python\n(.*?)```", README, re.S)[1])


def test_the_reference_is_current_and_describes_everything():
    written = (ROOT / "docs/reference.md").read_text()
    assert written == render_reference(), "run `make reference`"
    assert not re.search(r"\| (None)? ?\|$", written, re.M), "a parameter or option has no help"
    for name in typer.main.get_command(cli.app).commands:
        assert f"kdigits {name}" in README
        assert name in kd.__all__


def test_links_between_pages_resolve():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_version_and_completion(kdigits):
    assert kdigits("--version")[1] == f"kdigits {kd.__version__}\n"
    asked = {"_KDIGITS_COMPLETE": "complete_bash", "COMP_WORDS": "kdigits lea", "COMP_CWORD": "1"}
    done = subprocess.run(
        [sys.executable, "-m", "kaggle_digits"], env=os.environ | asked, capture_output=True
    )
    assert done.stdout.split() == [b"leaderboard"]


def test_every_import_is_a_declared_dependency():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [item for name, item in project["optional-dependencies"].items() if name != "dev"]
    declared = {re.match(r"[\w-]+", item)[0] for item in chain(project["dependencies"], *extras)}
    graph = grimp.build_graph("kaggle_digits", include_external_packages=True, cache_dir=None)
    outside = {name for name in graph.modules if not name.startswith("kaggle_digits")}
    assert "unittest" not in outside
    owners = packages_distributions()
    for name in outside - sys.stdlib_module_names:
        assert declared & {item.lower().replace("_", "-") for item in owners[name]}, name


@pytest.mark.parametrize("name", typer.main.get_command(cli.app).commands)
def test_help_fits_80_columns_and_its_examples_parse(kdigits, monkeypatch, name):
    monkeypatch.setenv("COLUMNS", "80")
    status, output, _ = kdigits(name, "--help")
    assert (status, max(map(len, output.splitlines())) <= 80) == (0, True)
    examples = re.findall(rf"^ +kdigits {name}\b([^>\n]*)", output, re.M)
    assert examples
    for arguments in examples:
        typer.main.get_command(cli.app).commands[name].make_context(name, arguments.split())

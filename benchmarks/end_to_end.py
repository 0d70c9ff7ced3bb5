"""End-to-end benchmarks, from CSV to submission."""

import json
import shutil
import subprocess
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import tomlkit

import kaggle_digits
from benchmarks.measure import ProcessMeasurement, create_workspace, run_kdigits, run_python

BASELINES = Path(__file__).parent / "baselines"
FIRST_RELEASE = "9263d0e"
PIXELS = {"features": "pixels", "normalize": False}
GRID = {"pca_components": [30, 50], "C": [1.0, 3.0, 10.0, 30.0, 100.0], "gamma": [0.02, 0.04]}

Measurements = dict[str, float]


def measure_run(data: Path, minutes: float) -> Measurements:
    with create_workspace(data) as directory:
        return run_kdigits(directory, "run", "--minutes", minutes).to_measurements() | _get_scores(
            directory
        )


def measure_main_job(data: Path) -> Measurements:
    """One trial each of three experiments and `top3`; then each model's first trial alone."""
    with create_workspace(data) as directory:
        files = [f"experiments/{name}.toml" for name in ("cnn", "svm", "knn")]
        both = run_kdigits(directory, "tune", *files, "--trials", 1) + run_kdigits(
            directory, "submit"
        )
        measurements = both.to_measurements() | _get_scores(directory)
        run_kdigits(directory, "tune", "experiments/mlp.toml", "--trials", 1)
        for name in ("cnn", "svm", "knn", "mlp"):
            run_kdigits(directory, "submit", "--ensemble", f"{name}-1")
            measurements[f"{name} %"] = _get_scores(directory)["score %"]
        return measurements


def measure_tuning(data: Path, model: str, minutes: float) -> Measurements:
    """Measure the validation gain of searching a bundled space over its first trial."""
    with create_workspace(data) as directory:
        run_kdigits(
            directory, "tune", f"experiments/{model}.toml", "--minutes", minutes, "--trials", 999
        )
        board = kaggle_digits.leaderboard(all=True, workspace=directory).dropna(subset="rank")
    first = board.set_index("id").loc[f"{model}-1"]
    return {
        "trials": len(board),
        "first %": 100 * first.accuracy,
        "best %": 100 * board.accuracy.iloc[0],
        "beaten by the paired test": not first.tied_with_leader,
    }


def measure_first_cnn(data: Path) -> Measurements:
    """The default CNN's trial, beside that of version 0.1.0, which is taken from git."""

    def run_trial(directory: Path) -> tuple[ProcessMeasurement, float]:
        measured = run_kdigits(directory, "tune", "experiments/cnn.toml", "--trials", 1)
        return measured, run_kdigits(directory, "leaderboard", "--json").json[0]["log_loss"]

    with create_workspace(data) as directory, tempfile.TemporaryDirectory() as earlier:
        archive = subprocess.check_output(["git", "archive", FIRST_RELEASE])
        subprocess.run(["tar", "-x", "-C", earlier], input=archive, check=True)
        shutil.copytree(data, Path(earlier) / "data")
        run_kdigits(Path(earlier), "preview", "experiments/cnn.toml")  # compiles its Numba code
        run_kdigits(directory, "preview", "experiments/cnn.toml")
        (baseline, its_loss), (current, loss) = run_trial(Path(earlier)), run_trial(directory)
    return _compare_timings(current, baseline) | {
        "loss, 1e-3": 1e3 * loss,
        "baseline loss, 1e-3": 1e3 * its_loss,
    }


def measure_weak_members(data: Path) -> Measurements:
    """Score one strong experiment alone, and blended with two weak ones."""
    with create_workspace(data) as directory:
        poor = [f"experiments/tutorials/tutorial-{name}.toml" for name in ("svm", "knn")]
        run_kdigits(directory, "tune", "experiments/svm.toml", *poor, "--trials", 1)
        measurements = {}
        for ensemble in ("svm-1", "top3", "auto"):
            run_kdigits(directory, "submit", "--ensemble", ensemble)
            measurements[f"{ensemble} %"] = _get_scores(directory)["score %"]
        return measurements


def measure_extras(data: Path) -> Measurements:
    """What test-time augmentation, seeds and pseudo-labels add to the default CNN."""
    with create_workspace(data) as directory:
        measurements = {}
        for name, params in {"plain": {"tta": 0}, "tta": {}}.items():
            _write_experiment(directory, name, model="cnn", augment="standard", params=params)
            run_kdigits(directory, "tune", f"{name}.toml")
        for name, options in {
            "plain": ["plain-1"],
            "tta": ["tta-1"],
            "3 seeds": ["tta-1", "--seeds", 3],
            "pseudo-labels": ["tta-1", "--pseudo-label"],
        }.items():
            measurements[f"{name} seconds"] = run_kdigits(
                directory, "submit", "--ensemble", *options
            ).seconds
            measurements[f"{name} %"] = _get_scores(directory)["score %"]
        return measurements


def measure_tutorial(data: Path, model: str) -> Measurements:
    """The CNN gets one epoch and no refit, so its score is on the validation rows alone."""
    with create_workspace(data) as directory:
        file = directory / f"experiments/tutorials/tutorial-{model}.toml"
        file.write_text(file.read_text().replace("epochs = 100", "epochs = 1"))
        measured = run_kdigits(directory, "tune", file)
        measurements = {
            "validation %": 100 * kaggle_digits.leaderboard(workspace=directory).accuracy[0]
        }
        if model == "cnn":
            return measurements | measured.to_measurements()
        measured += run_kdigits(directory, "submit")
        return (
            measurements
            | measured.to_measurements()
            | {"score %": _get_scores(directory)["score %"]}
        )


def measure_deotte(data: Path) -> Measurements:
    measured, score = _run_baseline("deotte.py", data)
    timed = {"seconds": measured.seconds - measured.json["untimed"]}
    return (
        measured.to_measurements()
        | timed
        | {"score %": score, "epochs": len(measured.json["scores"])}
    )


def measure_classical(data: Path, model: str) -> Measurements:
    """The same configuration on both sides; kdigits also has to score it on a fold first."""
    params = {
        "svm": {"pca_components": 50, "C": 10, "gamma": 0.025},
        "knn": {"pca_components": 0, "k": 3, "weights": "uniform"},
    }
    baseline, score = _run_baseline("classical.py", data, model)
    with create_workspace(data) as directory:
        _write_experiment(directory, model, model=model, params=PIXELS | params[model])
        measured = run_kdigits(directory, "tune", f"{model}.toml") + run_kdigits(
            directory, "submit"
        )
        scores = {"score %": _get_scores(directory)["score %"], "baseline score %": score}
        return _compare_timings(measured, baseline) | scores


def measure_search(data: Path) -> Measurements:
    """Twenty given SVM trials, scored on the same rows."""
    param_sets = [dict(zip(GRID, values, strict=True)) for values in product(*GRID.values())]
    with create_workspace(data) as directory:
        _write_experiment(
            directory, "svm", model="svm", params=PIXELS, search=GRID, tune={"algorithm": "grid"}
        )
        measured = run_kdigits(directory, "tune", "svm.toml")
        np.save(
            directory / "held.npy", kaggle_digits.probabilities("svm-1", workspace=directory).rows
        )
        baseline = run_python(
            BASELINES / "search.py", data, directory / "held.npy", json.dumps(param_sets)
        )
        board = kaggle_digits.leaderboard(all=True, workspace=directory)
    gains = [
        100 * (t.accuracy - baseline.json["scores"][param_sets.index(t.searched)])
        for t in board.itertuples()
    ]
    return _compare_timings(measured, baseline) | {
        "least gain, points": min(gains),
        "mean gain, points": float(np.mean(gains)),
        "most gain, points": max(gains),
    }


def _write_experiment(directory: Path, name: str, **table: object) -> None:
    (directory / f"{name}.toml").write_text(tomlkit.dumps(table))


def _run_baseline(script: str, data: Path, *arguments: str) -> tuple[ProcessMeasurement, float]:
    with tempfile.TemporaryDirectory() as directory:
        submission = Path(directory) / "submission.csv"
        measured = run_python(BASELINES / script, data, submission, *arguments)
        correct = pd.read_csv(submission).Label == pd.read_csv(data / "answers.csv").Label
        return measured, 100 * correct.mean()


def _compare_timings(measured: ProcessMeasurement, baseline: ProcessMeasurement) -> Measurements:
    ratio = {"times faster": baseline.seconds / measured.seconds}
    return measured.to_measurements() | baseline.to_measurements("baseline ") | ratio


def _compute_brier_score(directory: Path) -> float:
    """Of the latest submission, summed over the test rows. It is far less noisy than accuracy."""
    kaggle_digits.export(directory / "exported", workspace=directory)
    probabilities = pd.read_csv(directory / "exported/test.csv", index_col=0)
    answers = pd.read_csv(directory / "data/answers.csv", index_col=0).iloc[:, 0].astype(str)
    return float(
        np.square(
            probabilities
            - np.equal.outer(answers[probabilities.index].values, probabilities.columns)
        )
        .sum()
        .sum()
    )


def _get_scores(directory: Path) -> Measurements:
    latest = kaggle_digits.submissions(workspace=directory)[-1]
    assert latest.practice_score is not None, "the data directory needs an answers.csv"
    low, high = latest.interval or latest.validation_interval
    return {
        "score %": 100 * latest.practice_score,
        "Brier": _compute_brier_score(directory),
        "optimism, points": 100 * (latest.estimated_score - latest.practice_score),
        "inside interval": low <= latest.practice_score <= high,
    }

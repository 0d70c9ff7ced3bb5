"""How time and memory grow with rows and with trials."""

import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv as arrow_csv

import kaggle_digits
from benchmarks.end_to_end import Measurements
from benchmarks.measure import create_workspace, run_kdigits, run_python
from kaggle_digits.config.experiment_file import load_experiment
from kaggle_digits.config.workspace import Workspace
from kaggle_digits.data.loading import load_training
from kaggle_digits.images.transforms import make_identity_transforms
from kaggle_digits.search.searchers import check_searcher
from kaggle_digits.trials.store import TrialStore
from kaggle_digits.trials.writer import StudyWriter

SVM = "experiments/svm.toml"
ONE_EPOCH = 'model = "cnn"\naugment = "standard"\n[params]\nepochs = 1\n'
# Each command for the CLI and for Python. The first also parses the training file.
COMMANDS = {
    "check": (f"check {SVM}", f"check('{SVM}')"),
    "preview": ("preview cnn.toml --png p.png", "preview('cnn.toml', 'p.png')"),
    **{
        f"tune {Path(file).stem}": (f"tune {file} --trials 1", f"tune('{file}', trials=1)")
        for file in [SVM, "experiments/knn.toml", "experiments/mlp.toml", "cnn.toml"]
    },
    "leaderboard": ("leaderboard", "leaderboard()"),
    "show": ("show svm-1", "show('svm-1').mistakes(8)"),
    "submit": ("submit --ensemble svm-1,knn-1", "submit('svm-1,knn-1')"),
    "submissions": ("submissions", "submissions()"),
    "export": ("export model", "export('model')"),
    "predict": (
        "predict data/test.csv --model model --out p.csv",
        "predict('data/test.csv', model='model')",
    ),
    "compare": ("compare svm-1 knn-1", "compare('svm-1', 'knn-1')"),
    "forget": ("forget mlp-1", "forget('mlp-1')"),
    "report": ("report", "report()"),
    "run": ("run --minutes 1", "run(1)"),
}


def measure_commands(data: Path, rows: int, interface: str) -> Measurements:
    measurements, peak = {}, 0.0
    with create_workspace(data) as directory:
        _resize_training_file(directory, rows)
        (directory / "cnn.toml").write_text(ONE_EPOCH)
        for name, (command, call) in COMMANDS.items():
            if interface == "cli":
                measured = run_kdigits(directory, *command.split())
            else:
                measured = run_python(
                    "-c", f"import kaggle_digits; kaggle_digits.{call}", directory=directory
                )
            measurements[f"{name} seconds"], peak = measured.seconds, max(peak, measured.gigabytes)
    return measurements | {"GB": peak}


def measure_memory(data: Path) -> Measurements:
    """Of the coordinator and one warm worker, over 30 CNN trials of one short epoch."""
    sizes = []

    class MemoryListener(kaggle_digits.Listener):
        def finished(self, task: str, trial: object) -> None:
            processes = [psutil.Process(), *psutil.Process().children()]
            sizes.append(sum(item.memory_info().rss for item in processes) / 1e9)

    with create_workspace(data) as directory:
        file = directory / "experiments/cnn.toml"
        file.write_text(file.read_text() + "[params]\nepochs = 1\nmax_rows = 4000\ntta = 0\n")
        kaggle_digits.tune(
            file, trials=30, workers=1, workspace=directory, listener=MemoryListener()
        )
    return {"GB after 5": sizes[4], "GB after 30": sizes[29], "ratio": sizes[29] / sizes[4]}


def measure_many_trials(data: Path, count: int = 2000) -> Measurements:
    """Reading a workspace of many trials, which are copies of a few real ones."""
    with create_workspace(data) as directory:
        run_kdigits(directory, "tune", SVM, "--trials", 6)
        store = TrialStore(Workspace.from_directory(directory))
        real = store.list_trials()
        experiment = load_experiment(directory / SVM, store.workspace, check_searcher)
        with closing(StudyWriter(store, experiment, real[0].data_hash)) as writer:
            for index in range(len(real), count):
                model = real[index % len(real)]
                copy = replace(model, number=writer.begin_trial(model.sampled_params).number)
                store.save_predictions(copy, store.load_predictions(model))
                writer.finish_trial(copy)
        commands = [
            "leaderboard",
            "leaderboard --all --json",
            "leaderboard --all",
            "submit --dry-run",
            "report",
        ]
        return {
            f"{item} seconds": run_kdigits(directory, *item.split()).seconds for item in commands
        }


def _resize_training_file(directory: Path, rows: int) -> None:
    """Truncate the training file, or extend it with lightly augmented copies."""
    workspace = Workspace.from_directory(directory)
    training, rng = load_training(workspace.data_sources), np.random.default_rng(0)
    parts = [training.images]
    while len(parts) * len(training.images) < rows:
        augmented = workspace.competition.augment["light"].augment_images(
            parts[0], make_identity_transforms(len(parts[0])), rng
        )
        parts.append(augmented.round().astype(np.uint8))
    pixels = np.concatenate(parts)[:rows].reshape(rows, -1).T
    labels = np.resize(training.classes[training.labels], rows)
    table = pa.table(
        {"label": labels} | {f"pixel{index}": item for index, item in enumerate(pixels)}
    )
    arrow_csv.write_csv(table, directory / "data/train.csv")
    shutil.rmtree(workspace.cache_directory)

"""The `kdigits` CLI: each command parses its arguments, calls the API and renders the result."""

import json
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from kaggle_digits import api
from kaggle_digits.bootstrap import load_fitted_ensemble
from kaggle_digits.config.workspace import Workspace
from kaggle_digits.data.practice import Practice
from kaggle_digits.errors import RunError, UserError
from kaggle_digits.evaluation.ranking import Ranking
from kaggle_digits.inference.predict import predict_inputs
from kaggle_digits.submission.store import SubmissionStore
from kaggle_digits.ui import messages, tables, trial_page
from kaggle_digits.ui.blocks import TextBlock, quote_command, shorten_path
from kaggle_digits.ui.html import PAGES
from kaggle_digits.ui.progress import display_progress
from kaggle_digits.ui.terminal import (
    draw_page,
    print_error,
    print_line,
    stderr_console,
    stdout_console,
)
from kaggle_digits.version import __version__

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

MODEL_HELP = "A submission, by default the latest, or a trial"
TrustOption = Annotated[
    bool, Option("--trust", help="Run the code that an export or a manifest holds.")
]
JsonOption = Annotated[bool, Option("--json", help="Print JSON instead of the table.")]


def add_command[Command: Callable[..., None]](*examples: str) -> Callable[[Command], Command]:
    """Register a command, whose --help ends with each of `examples` as its arguments."""

    def register_command(command: Command) -> Command:
        lines = (f"  kdigits {command.__name__} {example}".rstrip() for example in examples)
        # Click does not rewrap a paragraph that starts with a backspace character.
        return app.command(epilog="\n".join(["\b", "Examples:", *lines]))(command)

    return register_command


def main() -> None:
    for stream in (sys.stdout, sys.stderr):  # a label may not be encodable in a Windows code page
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="kdigits")
    except (UserError, RunError) as error:
        print_error(error)
        sys.exit(2 if isinstance(error, UserError) else 1)
    except MemoryError:
        print_error(RunError("Out of memory. Close other programs, or use fewer rows."))
        sys.exit(1)


def _print_version(requested: bool) -> None:
    if requested:
        print_line(f"kdigits {__version__}")
        raise typer.Exit


@app.callback()
def parse_options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Hyperparameter tuning and ensembling for Kaggle's image competitions."""


@add_command("digits --practice sample")
def init(
    directory: Annotated[Path, Argument(metavar="[DIR]", help="The workspace directory.")] = Path(),
    practice: Annotated[
        Practice | None,
        Option(
            case_sensitive=False,
            help="Also write practice data with test labels; sample needs no network.",
        ),
    ] = None,
) -> None:
    """Create a workspace, without overwriting any file."""
    draw_page(
        messages.describe_init(directory, api.init(directory, practice), practice is not None)
    )


@add_command("")
def download() -> None:
    """Download the competition's files from Kaggle."""
    paths = api.download()
    for path in paths[: messages.MAX_EXAMPLES]:
        print_line(f"Wrote {shorten_path(path)}")
    if len(paths) > messages.MAX_EXAMPLES:
        print_line(f"and {len(paths) - messages.MAX_EXAMPLES:,} more files")


@add_command("competition.toml experiments/cnn.toml")
def check(
    files: Annotated[list[Path], Argument(help="Experiments, submissions or competition.toml.")],
) -> None:
    """Validate an experiment, a submission or the data."""
    all_valid = True
    for file in files:
        try:
            with display_progress() as listener:
                result = api.check(file, listener=listener)
        except UserError as error:
            print_error(error)
            all_valid = False
        else:
            draw_page(
                [TextBlock(f"{file} is valid.")]
                if isinstance(result, Path)
                else PAGES[type(result)](result)
            )
    raise typer.Exit(0 if all_valid else 2)


@add_command("experiments/cnn.toml --png preview.png")
def preview(
    file: Annotated[Path, Argument(help="An experiment file.")],
    png: Annotated[Path | None, Option(help="Write a PNG file instead of printing.")] = None,
) -> None:
    """Show an experiment's augmentation on training images."""
    gallery = api.preview(file, png)
    if png:
        print_line(f"Wrote {png}")
    else:
        draw_page(gallery.to_page())


@add_command("experiments/svm.toml --trials 20", "experiments/svm.toml --folds 5")
def tune(
    files: Annotated[list[Path], Argument(help="Experiment files, searched in turn.")],
    trials: Annotated[
        int | None, Option(help="Total trials for each file, earlier runs included.")
    ] = None,
    minutes: Annotated[float | None, Option(help="Time limit for each file.")] = None,
    workers: Annotated[
        int | None, Option(help="Parallel trials; by default, one per core.")
    ] = None,
    cluster: Annotated[
        str | None, Option(metavar="URL", help="The address of a Dask scheduler.")
    ] = None,
    folds: Annotated[
        int | None, Option(help="Cross-validate on this many folds, earlier trials too.")
    ] = None,
) -> None:
    """Run a hyperparameter search; rerun it to resume."""
    with display_progress() as listener:
        api.tune(
            *files,
            trials=trials,
            minutes=minutes,
            workers=workers,
            cluster=cluster,
            folds=folds,
            listener=listener,
        )
    print_line("Next: kdigits leaderboard, then kdigits submit --ensemble top3")


@add_command("", "svm --json")
def leaderboard(
    experiment: Annotated[
        str | None, Argument(help="List this experiment's trials and hyperparameters.")
    ] = None,
    every_trial: Annotated[bool, Option("--all", help="List every trial, with its state.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Rank experiments by their best validation score."""
    ranking = Ranking.load(Workspace.find_enclosing())
    if as_json:
        standings = (
            ranking.list_experiment_standings(experiment)
            if experiment
            else ranking.list_standings(every_trial)
        )
        print(json.dumps(list(map(asdict, standings)), indent=2))
    else:
        draw_page(
            tables.describe_trials(ranking, experiment)
            if experiment
            else tables.describe_leaderboard(ranking, every_trial)
        )


@add_command("svm-1", "svm-1 --toml > best.toml")
def show(
    trial: Annotated[str, Argument(help="An id from the leaderboard, such as cnn-1.")],
    toml: Annotated[bool, Option("--toml", help="Print an experiment that reruns it.")] = False,
) -> None:
    """Show a trial's hyperparameters, scores and errors."""
    diagnosis = api.show(trial)
    if toml:
        sys.stdout.buffer.write(diagnosis.toml.encode())
    else:
        draw_page(trial_page.describe_trial(diagnosis))


@add_command("--ensemble top3", "--ensemble cnn-1,svm-1 --seeds 3 --dry-run")
def submit(
    ensemble: Annotated[
        str,
        Option(
            metavar="topN|auto|ID,ID|MANIFEST",
            help="The ensemble's members, or a manifest to replay.",
        ),
    ] = "top3",
    seeds: Annotated[int, Option(help="Refits to average for each stochastic member.")] = 1,
    pseudo_label: Annotated[
        bool,
        Option("--pseudo-label", help="Refit again with confidently predicted test rows added."),
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the plan without training.")] = False,
    upload: Annotated[bool, Option("--upload", help="Send the file to Kaggle.")] = False,
) -> None:
    """Refit an ensemble on all rows and write a submission."""
    with display_progress() as listener:
        submission = api.submit(
            ensemble,
            seeds=seeds,
            pseudo_label=pseudo_label,
            dry_run=dry_run,
            upload=upload,
            listener=listener,
        )
    draw_page(messages.describe_submission(submission))


@add_command("--sync")
def submissions(
    sync: Annotated[bool, Option("--sync", help="Fetch scores from Kaggle first.")] = False,
    as_json: JsonOption = False,
) -> None:
    """List submissions with estimated and actual scores."""
    manifests = api.submissions(sync)
    for note in SubmissionStore(Workspace.find_enclosing()).describe_corrupt_manifests():
        print_line(note, "yellow", stderr_console)
    if as_json:
        print(json.dumps([manifest.model_dump() for manifest in manifests], indent=2))
    else:
        draw_page(tables.describe_submissions(manifests))


@add_command("--minutes 3")
def run(minutes: Annotated[float, Option(help="The total time budget.")]) -> None:
    """Tune, ensemble and submit within a time budget."""
    with display_progress() as listener:
        submission = api.run(minutes, listener=listener)
    draw_page(messages.describe_submission(submission))


@add_command("--out report.html")
def report(
    path: Annotated[
        Path | None, Option("--out", help="The output file; by default, report.html.")
    ] = None,
) -> None:
    """Write a self-contained HTML report of the errors."""
    print_line(f"Wrote {shorten_path(api.report(path))}")


@add_command("model", "svm-model --model svm-1")
def export(
    directory: Annotated[
        Path, Argument(metavar="DIR", help="A new directory, or an earlier export.")
    ],
    model: Annotated[str | None, Option(metavar="SUBMISSION|TRIAL", help=f"{MODEL_HELP}.")] = None,
    trust: TrustOption = False,
) -> None:
    """Save fitted models and out-of-fold predictions."""
    with display_progress() as listener:
        fitted_ensemble = api.export(directory, model, trust=trust, listener=listener)
    draw_page(messages.describe_fitted_ensemble(fitted_ensemble))
    print_line(
        f"Wrote {directory}. Next: "
        f"{quote_command(['kdigits', 'predict', 'digit.png', '--model', directory])}"
    )


@add_command("digit.png", "data/test.csv --model model --out labels.csv")
def predict(
    inputs: Annotated[list[Path], Argument(help="Images, directories of them, or data files.")],
    model: Annotated[
        str | None, Option(metavar="SUBMISSION|TRIAL|DIR", help=f"{MODEL_HELP}; or an export.")
    ] = None,
    path: Annotated[Path | None, Option("--out", help="The output CSV file.")] = None,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add a probability column for each class.")
    ] = False,
    trust: TrustOption = False,
) -> None:
    """Run inference on new images."""
    with display_progress() as listener:
        predictions = predict_inputs(
            load_fitted_ensemble(model, trust, None, listener), inputs, listener.note
        )
    if path:
        predictions.write_csv(path, probabilities)
        print_line(f"Wrote {path}")
    elif stdout_console.is_terminal and not probabilities:
        draw_page(messages.describe_inference(predictions))
    else:
        sys.stdout.buffer.write(predictions.to_csv(probabilities))


@add_command("svm-1 knn-1")
def compare(
    first: Annotated[str, Argument(help="A trial, a submission or a CSV of labels.")],
    second: Annotated[str, Argument(help="The one to compare it with.")],
) -> None:
    """Compare two trials, submissions or label CSVs."""
    draw_page(messages.describe_comparison(api.compare(first, second)))


@add_command("mlp-1", "mlp-1 --undo")
def forget(
    names: Annotated[list[str], Argument(help="Trials or experiments.")],
    undo: Annotated[bool, Option("--undo", help="Restore them.")] = False,
) -> None:
    """Exclude trials from rankings, without deleting them."""
    ids = api.forget(*names, undo=undo)
    print_line(f"{'Restored' if undo else 'Forgot'} {', '.join(ids) or 'nothing new'}.")

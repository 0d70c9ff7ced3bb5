"""The public API: one function for each CLI command.

`workspace` is any directory inside a workspace, and defaults to the current directory. Optuna,
pandas and Matplotlib are imported only by the functions that need them, to keep start-up fast.
"""

import time
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from kaggle_digits.bootstrap import (
    ExperimentLike,
    build_overview,
    create_context,
    load_experiments,
    load_fitted_ensemble,
    open_context,
    prepare_training,
)
from kaggle_digits.config.experiment import Experiment
from kaggle_digits.config.starter import write_starter
from kaggle_digits.config.workspace import Workspace, WorkspacePath
from kaggle_digits.data.labels.ids import convert_to_integers
from kaggle_digits.data.labels.submission_check import find_submission_problems
from kaggle_digits.data.loading import load_dataset, load_training
from kaggle_digits.data.practice import Practice, load_answers, write_practice
from kaggle_digits.data.reading.files import DataFile, MissingDataError
from kaggle_digits.errors import RunError, UserError, require_positive, suggest_name
from kaggle_digits.evaluation.comparison import Comparison, compare_predictions
from kaggle_digits.evaluation.diagnosis import Diagnosis
from kaggle_digits.evaluation.importance import compute_importances
from kaggle_digits.evaluation.overview import Overview
from kaggle_digits.evaluation.ranking import Ranking, Standing
from kaggle_digits.evaluation.summary import SearchResult
from kaggle_digits.execution.listener import Listener
from kaggle_digits.execution.preparation import prepare_experiment
from kaggle_digits.html_repr import HtmlReprList
from kaggle_digits.inference.export import export_ensemble
from kaggle_digits.inference.fitted_ensemble import FittedEnsemble
from kaggle_digits.inference.outputs import write_output
from kaggle_digits.inference.predict import predict_inputs
from kaggle_digits.submission import kaggle
from kaggle_digits.submission.lookup import load_compared_sides
from kaggle_digits.submission.store import Manifest, SubmissionStore
from kaggle_digits.submission.submit import Submission, make_submission
from kaggle_digits.trials.store import Predictions, TrialStore
from kaggle_digits.ui.preview import Gallery, build_gallery, is_preview
from kaggle_digits.ui.progress import get_default_listener

if TYPE_CHECKING:
    import pandas as pd


def init(
    folder: str | Path = ".",
    practice: Practice | None = None,
    *,
    metric: str | None = None,
    **data: Any,
) -> list[Path]:
    """Create a workspace without overwriting any file, and return the paths written.

    `data` holds keys of [data]. `train`, which may be `(images, labels)`, and `test` accept arrays,
    DataFrames or paths.
    """
    if practice not in (None, *get_args(Practice)):
        raise UserError(
            f'There is no practice set "{practice}". '
            f"{suggest_name(str(practice), get_args(Practice))}"
        )
    written = write_starter(Path(folder), data, metric)
    return written + (
        write_practice(Workspace.find_enclosing(folder).data_sources.directory, practice)
        if practice
        else []
    )


def download(*, workspace: WorkspacePath = None) -> list[Path]:
    """Download the competition's files from Kaggle."""
    return kaggle.download_data(Workspace.find_enclosing(workspace))


def check(
    file: ExperimentLike, *, workspace: WorkspacePath = None, listener: Listener | None = None
) -> Experiment | Overview | Path:
    """Raise UserError unless `file` is a valid experiment, submission or competition.toml."""
    path = Path("given.toml" if isinstance(file, dict) else file)
    if path.name == "competition.toml":
        current_workspace = (
            Workspace.find_enclosing(workspace)
            if not path.parent.parts and not path.exists()
            else Workspace.from_directory(path.parent)
        )
        return build_overview(
            create_context(current_workspace, listener or get_default_listener(), needs_test=False)
        )
    current_workspace = Workspace.find_enclosing(workspace)
    if path.suffix.lower() == ".toml":
        [experiment] = load_experiments(current_workspace, [file])
        try:
            return prepare_experiment(
                create_context(current_workspace, Listener(), needs_test=False), experiment
            )
        except MissingDataError:
            return experiment
    dataset = load_dataset(current_workspace.data_sources)
    text, classes = DataFile(path).read_utf8().decode(), dataset.training.classes
    if problems := find_submission_problems(text, dataset.template, classes):
        raise UserError("\n  ".join([f"{path} is not a valid submission", *problems]))
    return path


def preview(
    file: ExperimentLike, png: str | Path | None = None, *, workspace: WorkspacePath = None
) -> Gallery:
    """Return training images with their normalised and augmented versions; `png` saves them."""
    current_workspace = Workspace.find_enclosing(workspace)
    gallery = build_gallery(
        load_experiments(current_workspace, [file])[0],
        load_training(current_workspace.data_sources),
    )
    if png:
        write_output(Path(png), gallery.to_png(), is_preview)
    return gallery


def tune(
    *files: ExperimentLike,
    trials: int | None = None,
    minutes: float | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    folds: int | None = None,
    workspace: WorkspacePath = None,
    listener: Listener | None = None,
) -> list[SearchResult]:
    """Run each experiment's hyperparameter search in turn, even if an earlier one fails."""
    start_time = time.monotonic()
    from kaggle_digits.search.loop import SearchLimits, run_search

    require_positive(trials=trials, minutes=minutes, workers=workers, folds=folds)
    current_workspace = Workspace.find_enclosing(workspace)
    if folds and folds > (count := current_workspace.competition.folds.count):
        raise UserError(f"folds = {folds} exceeds folds.count = {count} in competition.toml.")
    experiments = load_experiments(current_workspace, list(files))
    context = prepare_training(current_workspace, listener, needs_test=False)
    experiments = [prepare_experiment(context, item) for item in experiments]
    searches = HtmlReprList[SearchResult]()
    limits = SearchLimits(trials, minutes, workers, cluster, folds)
    for experiment in experiments:
        searches.append(run_search(context, experiment, limits, start_time))
        context.listener.searched(searches[-1])
        start_time = time.monotonic()
    if failures := [item.failure for item in searches if item.failure]:
        raise RunError("\n".join(failures))
    return searches


def leaderboard(
    experiment: str | None = None, *, all: bool = False, workspace: WorkspacePath = None
) -> "pd.DataFrame":
    """Return each experiment's best trial, or `all` trials, with the columns of `--json`.

    With `experiment`, return its trials with an extra column for each searched hyperparameter, and
    the hyperparameter importances in `attrs["importance"]`.
    """
    import pandas as pd

    if not isinstance(name := experiment, str | None):
        raise UserError(
            f"experiment must be a name, found {name!r}. For every trial, give all=True."
        )
    ranking = Ranking.load(Workspace.find_enclosing(workspace))
    standings = ranking.list_experiment_standings(name) if name else ranking.list_standings(all)
    board = pd.DataFrame(map(asdict, standings), columns=[field.name for field in fields(Standing)])
    if name:
        searched = pd.DataFrame(board.searched.tolist())
        board = board.join(
            searched.rename(columns={column: f"searched_{column}" for column in board.columns})
        )
        experiment_trials = [
            trial for trial in ranking.ranked if trial.experiment == standings[0].experiment
        ]
        board.attrs["importance"] = compute_importances(experiment_trials, ranking.scorer)
    return board


def show(trial: str, *, workspace: WorkspacePath = None) -> Diagnosis:
    """Return one trial's configuration, scores and misclassified rows."""
    return Diagnosis.from_trial_id(Ranking.load(Workspace.find_enclosing(workspace)), trial)


def probabilities(trial: str, *, workspace: WorkspacePath = None) -> Predictions:
    """Return a trial's calibrated out-of-fold probabilities, with their labels and row indices."""
    return show(trial, workspace=workspace).predictions


def submit(
    ensemble: str = "top3",
    *,
    seeds: int = 1,
    pseudo_label: bool = False,
    dry_run: bool = False,
    upload: bool = False,
    workspace: WorkspacePath = None,
    listener: Listener | None = None,
) -> Submission:
    """Refit the ensemble's members on all training rows, blend them and write a submission."""
    require_positive(seeds=seeds)
    if dry_run and upload:
        raise UserError("dry_run writes no file to upload. Omit dry_run or upload.")
    current_workspace = Workspace.find_enclosing(workspace)
    context = prepare_training(current_workspace, listener)
    if upload:
        has_answers = load_answers(current_workspace.data_sources, context.dataset) is not None
        if problem := kaggle.find_upload_problem(current_workspace, context.dataset, has_answers):
            raise UserError(problem)
    submission = make_submission(context, ensemble, seeds, pseudo_label, dry_run)
    if upload and submission.manifest:
        return replace(
            submission, on_kaggle=kaggle.upload_submission(current_workspace, submission.manifest)
        )
    return submission


def submissions(sync: bool = False, *, workspace: WorkspacePath = None) -> list[Manifest]:
    """Return all manifests, oldest first. `sync` first fetches their scores from Kaggle."""
    current_workspace = Workspace.find_enclosing(workspace)
    if sync:
        kaggle.sync_scores(current_workspace)
    return HtmlReprList(SubmissionStore(current_workspace).list_manifests())


def run(
    minutes: float, *, workspace: WorkspacePath = None, listener: Listener | None = None
) -> Submission:
    """Tune experiments/*.toml, blend and write a submission, all within `minutes`."""
    require_positive(minutes=minutes)
    start_time = time.monotonic()
    from kaggle_digits.autopilot.run import run_budget

    current_workspace = Workspace.find_enclosing(workspace)
    if not (files := sorted(current_workspace.root.glob("experiments/[!.]*.toml"))):
        raise UserError(
            f"{current_workspace.root / 'experiments'} has no experiment. `kdigits init` adds some."
        )
    experiments = load_experiments(current_workspace, list(files))
    return run_budget(
        prepare_training(current_workspace, listener), experiments, minutes, start_time
    )


def report(out: str | Path | None = None, *, workspace: WorkspacePath = None) -> Path:
    """Write one self-contained HTML page, by default report.html in the workspace."""
    from kaggle_digits.ui.report import is_report, render_report

    current_workspace = Workspace.find_enclosing(workspace)
    path = Path(out or current_workspace.root / "report.html")
    write_output(path, render_report(current_workspace).encode(), is_report)
    return path


def export(
    folder: str | Path,
    model: str | Path | None = None,
    *,
    trust: bool = False,
    workspace: WorkspacePath = None,
    listener: Listener | None = None,
) -> FittedEnsemble:
    """Write a submission (by default the latest) or a trial to a self-contained directory."""
    context = open_context(Workspace.find_enclosing(workspace), listener, needs_test=False)
    return export_ensemble(context, Path(folder), str(model or ""), trust)


def load(folder: str | Path, *, trust: bool = False) -> FittedEnsemble:
    """Load an export. Without `trust`, no code from the directory is executed."""
    return FittedEnsemble.load(Path(folder), trust)


def predict(
    *inputs: Any,
    model: str | Path | FittedEnsemble | None = None,
    out: str | Path | None = None,
    probabilities: bool = False,
    trust: bool = False,
    workspace: WorkspacePath = None,
    listener: Listener | None = None,
) -> "pd.DataFrame":
    """Run inference on images, directories, data files, arrays or DataFrames; `out` saves a CSV."""
    import pandas as pd

    listener = listener or get_default_listener()
    fitted_ensemble = load_fitted_ensemble(model, trust, workspace, listener)
    predictions = predict_inputs(fitted_ensemble, inputs, listener.note)
    if out:
        predictions.write_csv(Path(out), probabilities)
    # A list of columns, since a class may have the name of another column.
    columns = [
        pd.Series(convert_to_integers(predictions.template.ids), name=predictions.template.id_name),
        pd.Series(
            fitted_ensemble.classes_[predictions.probabilities.argmax(axis=1)],
            name=predictions.template.label_name or "label",
        ),
        pd.Series(predictions.probabilities.max(axis=1), name="confidence"),
    ]
    by_class = (
        [pd.DataFrame(predictions.probabilities, columns=predictions.classes)]
        if probabilities
        else []
    )
    return pd.concat([*columns, *by_class], axis=1)


def compare(
    first: str | Path, second: str | Path, *, workspace: WorkspacePath = None
) -> Comparison:
    """Compare two trials, submissions or label CSVs on the rows that they share."""
    context = create_context(Workspace.find_enclosing(workspace), Listener(), needs_test=False)
    sides_and_rows = load_compared_sides(context, str(first), str(second))
    return compare_predictions(*sides_and_rows, context.scorer.metric)


def forget(*names: str, undo: bool = False, workspace: WorkspacePath = None) -> list[str]:
    """Exclude trials, or whole experiments, from rankings and ensembles, and return their ids."""
    return [
        trial.id
        for trial in TrialStore(Workspace.find_enclosing(workspace)).forget_trials(names, undo)
    ]

"""Loads what a command needs: its experiments, its `Context` or a fitted ensemble."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from kaggle_digits.config.experiment import Experiment
from kaggle_digits.config.experiment_file import load_experiment
from kaggle_digits.config.workspace import Workspace, WorkspacePath
from kaggle_digits.data.loading import load_dataset, load_fold_index
from kaggle_digits.errors import UserError
from kaggle_digits.evaluation.overview import Overview
from kaggle_digits.execution.context import Context
from kaggle_digits.execution.listener import Listener
from kaggle_digits.inference.export import build_fitted_ensemble
from kaggle_digits.inference.fitted_ensemble import FittedEnsemble
from kaggle_digits.search.searchers import check_searcher
from kaggle_digits.storage import remove_stale_temporaries
from kaggle_digits.submission.store import SubmissionStore
from kaggle_digits.trials.store import TrialStore
from kaggle_digits.ui.progress import get_default_listener

ExperimentLike = str | Path | dict[str, Any]  # a path, or the file's content with a "name"


def load_fitted_ensemble(
    model: str | Path | FittedEnsemble | None,
    trust: bool,
    workspace: WorkspacePath,
    listener: Listener | None,
) -> FittedEnsemble:
    """Load the ensemble of an export directory, or of a submission or trial in the workspace."""
    if isinstance(model, FittedEnsemble):
        return model
    if model and Path(model).is_dir():
        return FittedEnsemble.load(Path(model), trust)
    context = open_context(Workspace.find_enclosing(workspace), listener, needs_test=False)
    return build_fitted_ensemble(context, str(model or ""), trust).fitted


def load_experiments(workspace: Workspace, files: list[ExperimentLike]) -> list[Experiment]:
    """Validate all `files`, and raise one UserError with the problems of all of them."""
    experiments, problems = [], []
    for file in files:
        # Relative to the current directory, or else to the workspace.
        if not isinstance(file, dict):
            file = next((p for p in (Path(file), workspace.root / file) if p.exists()), Path(file))
        try:
            experiments.append(load_experiment(file, workspace, check_searcher))
        except UserError as error:
            problems.append(str(error))
    if problems:
        raise UserError("\n".join(problems))
    return experiments


def create_context(workspace: Workspace, listener: Listener, needs_test: bool) -> Context:
    sources = replace(workspace.data_sources, report=partial(listener.working, "reading"))
    dataset = load_dataset(sources, needs_test).with_shared_images(
        workspace.cache_directory / "images"
    )
    load_fold_index(sources, dataset.training)  # so that `leaderboard` finds it cached
    return Context(TrialStore(workspace), dataset, listener)


def build_overview(context: Context) -> Overview:
    folds = context.store.workspace.competition.folds
    return Overview(context.dataset, context.scorer.metric, folds.group_column)


def prepare_training(
    workspace: Workspace, listener: Listener | None, needs_test: bool = True
) -> Context:
    """Open the workspace, and report data problems that affect the scores."""
    context = open_context(workspace, listener, needs_test)
    for note in build_overview(context).notes:
        context.listener.note(note)
    return context


def open_context(workspace: Workspace, listener: Listener | None, needs_test: bool) -> Context:
    """Load the data, remove stale temporary files and report corrupt records."""
    context = create_context(workspace, listener or get_default_listener(), needs_test)
    remove_stale_temporaries(workspace.state_directory)
    remove_stale_temporaries(workspace.submissions_directory)
    for note in [
        *context.load_ranking().describe_corrupt_trials(),
        *SubmissionStore(workspace).describe_corrupt_manifests(),
    ]:
        context.listener.note(note)
    return context

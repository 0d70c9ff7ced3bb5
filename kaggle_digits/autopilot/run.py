"""`run`, from the experiments to the submission."""

from contextlib import ExitStack, closing
from typing import NoReturn

from kaggle_digits.autopilot.loop import RunLoop
from kaggle_digits.autopilot.refits import get_ready_plan
from kaggle_digits.autopilot.state import RunState
from kaggle_digits.config.experiment import Experiment
from kaggle_digits.data.dataset import TrainingData
from kaggle_digits.errors import RunError, UserError
from kaggle_digits.evaluation.ranking import Ranking
from kaggle_digits.execution.context import Context
from kaggle_digits.execution.pool import create_local_pool
from kaggle_digits.execution.preparation import prepare_experiment
from kaggle_digits.execution.scheduler import Scheduler
from kaggle_digits.models import TRIAL_SOURCES
from kaggle_digits.refit.cache import RefitCache
from kaggle_digits.refit.ensemble import PlannedEnsemble
from kaggle_digits.refit.runner import RefitRunner
from kaggle_digits.search.study import Study
from kaggle_digits.submission.selection import select_ensemble
from kaggle_digits.submission.submit import Submission, write_submission

MAX_OVERRUN_FACTOR = 1.05  # of the budget, by which the whole command ends
MIN_RESERVED_SECONDS = 3  # for interpreter start-up, the blend and the file
BLENDED_ROWS_PER_SECOND = 70_000
MAX_ROWS_FOR_ALL_FOLDS = 10_000
ALL_FOLDS_PIXELS_PER_SECOND = 45_000  # of the budget, so a minute scores 3,400 digits on every fold


def run_budget(
    context: Context, experiments: list[Experiment], minutes: float, start_time: float
) -> Submission:
    seconds, training = 60 * minutes, context.dataset.training
    experiments = _prepare_experiments(context, experiments)
    reserved_seconds = max(MIN_RESERVED_SECONDS, len(training.labels) / BLENDED_ROWS_PER_SECOND)
    hard_deadline = start_time + MAX_OVERRUN_FACTOR * seconds - reserved_seconds
    deadline = min(start_time + seconds, hard_deadline)
    fold_count = _select_fold_count(experiments, training, seconds)
    runner = RefitRunner(context, RefitCache(context))
    with ExitStack() as stack:
        studies = [stack.enter_context(closing(Study(context, e, fold_count))) for e in experiments]
        pool = create_local_pool(context, any(e.model_class.uses_gpu for e in experiments))
        scheduler = stack.enter_context(Scheduler(context, pool, deadline, hard_deadline))
        context.listener.stage("run", None, scheduler.time_left.seconds, context.load_ranking())
        loop = RunLoop(scheduler, runner, _prioritize_studies(studies, seconds), seconds)
        state = loop.run_tasks()
    for study in (study for study in studies if not study.complete_trials):
        context.listener.note(f"{study.name} is left out: {_explain_absence(state, study)}.")
    plans = {t.id: plan for t in state.ranked_trials if (plan := get_ready_plan(state, t))}
    if not plans:
        _raise_no_result(context, studies, loop.refit_failures, minutes)
    ready = [trial for trial in state.ranked_trials if trial.id in plans]
    ensemble = select_ensemble(context, Ranking(ready, context.scorer, is_sorted=True), "auto")
    member_plans = {member.trial.id: plans[member.trial.id] for member in ensemble.active_members}
    return write_submission(runner, PlannedEnsemble(ensemble, member_plans))


def _prepare_experiments(context: Context, experiments: list[Experiment]) -> list[Experiment]:
    """Leave out, with a note, those that cannot work on this data. Raises if none can."""
    prepared, problems = [], []
    for experiment in experiments:
        try:
            prepared.append(prepare_experiment(context, experiment))
        except UserError as error:
            problems.append(str(error))
    if not prepared:
        raise UserError("\n".join(problems))
    for problem in problems:
        context.listener.note(f"Left out: {problem}")
    return prepared


def _select_fold_count(
    experiments: list[Experiment], training: TrainingData, seconds: float
) -> int | None:
    """Return all folds if one is too small to select by and there is time; None is each file's."""
    if any(e.model_class.has_epoch_cost and not e.has_tunable_epochs for e in experiments):
        return None  # its epochs could not be reduced to fit the budget
    is_small = len(training.labels) <= MAX_ROWS_FOR_ALL_FOLDS
    has_time = training.images.size <= ALL_FOLDS_PIXELS_PER_SECOND * seconds
    return training.fold_count if is_small and has_time else None


def _prioritize_studies(studies: list[Study], seconds: float) -> list[Study]:
    """Sort by model, without those that need a larger budget unless all do."""
    order = list(TRIAL_SOURCES)
    studies = sorted(studies, key=lambda study: order.index(study.experiment.model_name))
    return [s for s in studies if seconds >= s.experiment.model_class.min_budget_seconds] or studies


def _explain_absence(state: RunState, study: Study) -> str:
    if timeout := state.find_final_timeout(study.name):
        return f"it needs about {timeout.estimated_seconds / 60:.1f} minutes"
    if any(trial.state == "forgotten" for trial in study.trials):
        return f"its trials are forgotten until `kdigits forget --undo {study.name}`"
    if any(trial.state == "failed" for trial in study.trials):
        return "its trials failed"
    return "there was too little time for it. Raise --minutes"


def _raise_no_result(
    context: Context, studies: list[Study], refit_failures: list[str], minutes: float
) -> NoReturn:
    trials = [trial for study in studies for trial in study.trials]
    if failures := [trial.reason for trial in trials if trial.state == "failed"] + refit_failures:
        raise RunError(f"No trial could be submitted. The last failure: {failures[-1]}")
    if remedy := context.load_ranking().suggest_undo():
        raise UserError(f"No trial is left to submit, as some are forgotten. {remedy}")
    raise UserError(
        f"{minutes:g} minutes is too little to train and refit any model on this data. Raise "
        "--minutes; the finished trials are kept."
    )

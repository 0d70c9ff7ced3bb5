"""From an `--ensemble` argument or a manifest to members, weights and refit plans."""

import re
from dataclasses import replace

from kaggle_digits.errors import UserError
from kaggle_digits.evaluation.calibration import Calibration
from kaggle_digits.evaluation.ensemble import (
    Ensemble,
    Member,
    build_ensemble,
    is_refit_gain_material,
)
from kaggle_digits.evaluation.ranking import Ranking
from kaggle_digits.execution.context import Context
from kaggle_digits.refit.cache import RefitCache
from kaggle_digits.refit.ensemble import PlannedEnsemble
from kaggle_digits.refit.plan import FOLD_MODEL_PLAN, RefitPlan, get_default_plan
from kaggle_digits.submission.store import Manifest, MemberEntry
from kaggle_digits.trials.trial import Trial


def select_ensemble(context: Context, ranking: Ranking, spec: str) -> Ensemble:
    """`spec` is topN, auto, or trial ids separated by commas. Notes go to the listener."""
    training = context.dataset.training
    test_rows = None if training.has_covariate_shift else len(context.dataset.test_images)
    ensemble = build_ensemble(ranking, spec, test_rows)
    if is_refit_gain_material(ensemble, training, context.scorer.metric):
        ensemble = replace(ensemble, interval=None)
    members = replace(ranking, trials=[member.trial for member in ensemble.active_members])
    for note in [*ensemble.notes, *ranking.describe_chance_level(members.ranked[:1])]:
        context.listener.note(note)
    return ensemble


def plan_ensemble(context: Context, spec: str) -> PlannedEnsemble:
    """Each member gets the default plan, unless the cache has a longer refit from `run`."""
    ensemble, cache = select_ensemble(context, context.load_ranking(), spec), RefitCache(context)
    trials = (member.trial for member in ensemble.active_members)
    return PlannedEnsemble(ensemble, {trial.id: cache.select_plan(trial) for trial in trials})


def restore_ensemble(context: Context, manifest: Manifest) -> PlannedEnsemble:
    """Return the manifest's members, weights and plans, whether or not their trials are here."""
    training, metric = context.dataset.training, context.store.workspace.competition.metric
    if (manifest.data_hash, manifest.metric) != (training.data_hash, metric):
        raise UserError(
            f"{manifest.file} was made from other training data or folds, or for another metric, "
            "so its weights and estimate are invalid. Restore those, or make a new submission."
        )
    local_trials = {trial.id: trial for trial in context.load_ranking().ranked}
    members, plans = [], {}
    for entry in manifest.members:
        trial, score = Trial.from_manifest(entry.id, entry.config, training.data_hash), None
        if entry.weight:
            _require_replayable(context, manifest, trial)
            plans[entry.id] = entry.refit_plan or _migrate_plan(manifest, entry, trial)
        if (local := local_trials.get(entry.id)) and local.key == trial.key:
            trial, score = local, context.scorer.get_score_and_loss(local)[0]
        calibration = Calibration(entry.temperature, tuple(entry.biases))
        members.append(Member(trial, entry.weight, calibration, score))
    ensemble = Ensemble(
        name=manifest.ensemble if re.fullmatch(r"[\w~.-]+", manifest.ensemble) else "blend",
        members=members,
        estimate=manifest.estimated_score,
        interval=None if training.has_covariate_shift else manifest.interval,
        validation_interval=manifest.validation_interval,
    )
    return PlannedEnsemble(ensemble, plans, manifest.thread_counts)


def _require_replayable(context: Context, manifest: Manifest, trial: Trial) -> None:
    if trial.unusable_reason:
        raise UserError(f"{manifest.file} needs {trial.id}, but {trial.unusable_reason}.")
    is_fixed = not trial.config.model.is_trainable
    if is_fixed and manifest.test_hash != context.dataset.test_hash:
        raise UserError(
            f"{manifest.file} needs {trial.id}, whose predictions are for other test images. "
            "Restore that test set."
        )


def _migrate_plan(manifest: Manifest, entry: MemberEntry, trial: Trial) -> RefitPlan:
    """Before format 3 there was only `further_epochs`: null for the default, and 0 for none."""
    plan = get_default_plan(trial.config)
    if plan.mode == "warm_start" and entry.further_epochs is not None:
        plan = (
            replace(plan, epochs=entry.further_epochs) if entry.further_epochs else FOLD_MODEL_PLAN
        )
    return replace(plan, seeds=entry.seeds, pseudo_labels=bool(manifest.pseudo_labels))

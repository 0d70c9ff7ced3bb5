"""From a planned ensemble to a file: refit, blend, validate and write."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from kaggle_digits.arrays import Floats
from kaggle_digits.data.labels.submission_check import find_submission_problems
from kaggle_digits.data.labels.template import read_submission
from kaggle_digits.data.practice import load_answers
from kaggle_digits.data.reading.files import DataFile
from kaggle_digits.errors import RunError, UserError
from kaggle_digits.evaluation.ensemble import Ensemble, Member
from kaggle_digits.evaluation.metrics import Metric
from kaggle_digits.execution.context import Context
from kaggle_digits.html_repr import HtmlRepr
from kaggle_digits.refit.cache import RefitCache
from kaggle_digits.refit.ensemble import PlannedEnsemble
from kaggle_digits.refit.plan import Refit
from kaggle_digits.refit.runner import RefitRunner
from kaggle_digits.submission.kaggle import find_upload_problem
from kaggle_digits.submission.selection import plan_ensemble, restore_ensemble
from kaggle_digits.submission.store import Manifest, MemberEntry, SubmissionStore


@dataclass(frozen=True, repr=False)
class Submission(HtmlRepr):
    ensemble: Ensemble
    metric: Metric
    has_covariate_shift: bool  # the test images differ from the training images
    refit_seconds: float = 0.0  # estimated, for the refits that were not cached
    path: Path | None = None  # None after a dry run, as is the manifest
    manifest: Manifest | None = None
    is_uploadable: bool = False  # the data may be that of the competition's slug
    on_kaggle: Manifest | None = None  # after an upload: this one, or an identical earlier one

    def __repr__(self) -> str:
        name = self.path.name if self.path else "not written"
        return f"<Submission {name}: estimate {self.ensemble.estimate:.4f}>"


def make_submission(
    context: Context, spec: str, seeds: int, pseudo_label: bool, dry_run: bool
) -> Submission:
    """`spec` is topN, auto, trial ids separated by commas, or an earlier submission."""
    manifest = SubmissionStore(context.store.workspace).find_manifest(spec)
    original = restore_ensemble(context, manifest) if manifest else plan_ensemble(context, spec)
    planned = original.with_options(seeds, pseudo_label)
    runner = RefitRunner(context, RefitCache(context, thread_counts=planned.thread_counts))
    seconds = runner.estimate_seconds(planned.list_refits())
    if planned.uses_pseudo_labels:  # the confident rows are not known yet, so assume all
        all_rows = np.zeros(len(context.dataset.test_images), np.int32)
        seconds += runner.estimate_seconds(planned.list_refits(all_rows))
    if dry_run:
        has_shift = context.dataset.training.has_covariate_shift
        return Submission(planned.ensemble, context.scorer.metric, has_shift, seconds)
    replayed = manifest if planned.plans == original.plans else None
    return replace(write_submission(runner, planned, replayed), refit_seconds=seconds)


def write_submission(
    runner: RefitRunner, planned: PlannedEnsemble, replayed: Manifest | None = None
) -> Submission:
    """Run the missing refits and write the file. `replayed` is a manifest that it should match."""
    context, cache, refits = runner.context, runner.cache, planned.run_refits(runner)
    dataset, store = context.dataset, SubmissionStore(context.store.workspace)
    probabilities, classes = planned.blend_refits(cache, refits), dataset.training.classes
    content = dataset.template.to_csv(probabilities, classes)
    if problems := find_submission_problems(content.decode(), dataset.template, classes):
        raise RunError(f"The submission failed validation, and was not written: {problems[0]}")
    if replayed and replayed.test_hash == cache.test_hash:
        report_replay_mismatch(context, replayed, probabilities)
    manifest = _build_manifest(runner, planned, refits)
    manifest.changed_labels = _count_changed_labels(context, cache.test_hash, probabilities)
    manifest = store.add_submission(content, manifest)
    manifest.practice_score = _score_against_answers(context, probabilities)
    store.save_manifest(manifest)
    cache.evict_refits()
    has_answers = manifest.practice_score is not None
    return Submission(
        planned.ensemble,
        context.scorer.metric,
        dataset.training.has_covariate_shift,
        path=store.get_csv_path(manifest),
        manifest=manifest,
        is_uploadable=not find_upload_problem(store.workspace, dataset, has_answers),
    )


def report_replay_mismatch(context: Context, manifest: Manifest, probabilities: Floats) -> None:
    """Add a note unless these test probabilities give the file that `manifest` describes."""
    content = context.dataset.template.to_csv(probabilities, context.dataset.training.classes)
    if hashlib.sha256(content).hexdigest() != manifest.sha256:
        context.listener.note(
            f"These predictions do not reproduce {manifest.file}: their SHA-256 differs from its "
            "manifest's. The hardware, the libraries, the code or the submission's layout changed."
        )


def _build_manifest(runner: RefitRunner, planned: PlannedEnsemble, refits: list[Refit]) -> Manifest:
    dataset, competition = runner.context.dataset, runner.context.store.workspace.competition
    ensemble, pseudo_labels = planned.ensemble, refits[0].pseudo_labels
    both_stages = [*planned.list_refits(), *refits]
    return Manifest(
        competition=competition.slug,
        ensemble=ensemble.name,
        members=[_build_member_entry(member, refits) for member in ensemble.members],
        metric=competition.metric,
        estimated_score=ensemble.estimate,
        interval=ensemble.interval,
        validation_interval=ensemble.validation_interval,
        positive_class=dataset.positive_class,
        data_hash=dataset.training.data_hash,
        test_hash=runner.cache.test_hash,
        training_rows_in_test=len(dataset.overlapping_rows),
        pseudo_labels=0 if pseudo_labels is None else int((pseudo_labels >= 0).sum()),
        thread_counts={refit.name: runner.cache.load_thread_counts(refit) for refit in both_stages},
    )


def _build_member_entry(member: Member, refits: list[Refit]) -> MemberEntry:
    """Record the plan as it was carried out. A member without weight has none."""
    plan = None
    if refits := [refit for refit in refits if refit.trial.id == member.trial.id]:
        has_pseudo_labels = refits[0].pseudo_labels is not None
        plan = replace(refits[0].plan, seeds=len(refits), pseudo_labels=has_pseudo_labels)
    return MemberEntry(
        id=member.trial.id,
        weight=member.weight,
        temperature=member.calibration.temperature,
        biases=list(member.calibration.biases),
        seeds=len(refits),
        further_epochs=plan.epochs if plan and plan.mode != "from_scratch" else None,
        refit_plan=plan,
        config=member.trial.config_table,
    )


def _count_changed_labels(context: Context, test_hash: str, probabilities: Floats) -> int | None:
    """Compare with the latest submission for this test set whose CSV can still be read."""
    store, dataset = SubmissionStore(context.store.workspace), context.dataset
    for manifest in reversed(store.list_manifests()):
        if manifest.test_hash == test_hash:
            with suppress(UserError):
                file = DataFile(store.get_csv_path(manifest))
                previous = read_submission(file, dataset.template, dataset.training.classes)
                return int(np.sum(previous.argmax(axis=1) != probabilities.argmax(axis=1)))
    return None


def _score_against_answers(context: Context, probabilities: Floats) -> float | None:
    try:
        answers = load_answers(context.store.workspace.data_sources, context.dataset)
    except UserError as error:  # the submission itself is valid
        context.listener.note(f"No practice score: {error}")
        return None
    return None if answers is None else context.scorer.metric.compute_score(probabilities, answers)

"""From a submission or a trial to its fitted ensemble, and from that to a directory."""

import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kaggle_digits.arrays import Floats, compute_hash
from kaggle_digits.data.labels.probability_file import format_csv, format_probabilities
from kaggle_digits.data.preprocessing.cropping import ForegroundCropper
from kaggle_digits.errors import UserError
from kaggle_digits.evaluation.ensemble import Ensemble, blend_out_of_fold
from kaggle_digits.execution.context import Context
from kaggle_digits.inference.export_directory import (
    README,
    README_FILE,
    require_replaceable,
    stage_export,
)
from kaggle_digits.inference.export_format import (
    ExportDescription,
    ExportedMember,
    save_export_metadata,
)
from kaggle_digits.inference.fitted_ensemble import FittedEnsemble
from kaggle_digits.inference.preprocessor import InputStatistics
from kaggle_digits.refit.cache import RefitCache
from kaggle_digits.refit.ensemble import PlannedEnsemble
from kaggle_digits.refit.plan import Refit
from kaggle_digits.refit.runner import RefitRunner
from kaggle_digits.storage import compute_checksum, write_bytes
from kaggle_digits.submission.selection import plan_ensemble, restore_ensemble
from kaggle_digits.submission.store import Manifest, SubmissionStore
from kaggle_digits.submission.submit import report_replay_mismatch


class RefittedEnsemble(NamedTuple):
    fitted: FittedEnsemble  # whose models are in the refit cache
    ensemble: Ensemble
    test_probabilities: Floats | None  # if the refits predicted the current test set


def build_fitted_ensemble(context: Context, spec: str, trust: bool) -> RefittedEnsemble:
    """`spec` is as for `submit --ensemble`. An empty one is the latest submission."""
    manifest = _find_manifest(context, spec)
    planned = restore_ensemble(context, manifest) if manifest else plan_ensemble(context, spec)
    if manifest and not trust:
        _require_known_code(context, planned.ensemble, manifest.file)
    runner = _create_runner(context, planned, manifest)
    if missing := _list_missing_refits(runner, planned):
        ids = ", ".join(dict.fromkeys(refit.trial.id for refit in missing))
        context.listener.note(f"Refitting {ids}, whose fitted model is not in the cache.")
    refits, dataset = planned.run_refits(runner), context.dataset
    members, directories = _collect_members(runner.cache, planned.ensemble, refits)
    description = _build_description(context, manifest.file if manifest else spec, members)
    fitted = FittedEnsemble(
        description, directories, dataset.template, dataset.test_order, trust=True
    )
    if not len(dataset.test_images) or runner.cache.test_hash != dataset.test_hash:
        return RefittedEnsemble(fitted, planned.ensemble, None)
    probabilities = planned.blend_refits(runner.cache, refits)
    if manifest and manifest.test_hash == runner.cache.test_hash:
        report_replay_mismatch(context, manifest, probabilities)
    return RefittedEnsemble(fitted, planned.ensemble, probabilities)


def export_ensemble(context: Context, directory: Path, spec: str, trust: bool) -> FittedEnsemble:
    require_replaceable(directory)
    fitted, ensemble, test_probabilities = build_fitted_ensemble(context, spec, trust)
    dataset, template = context.dataset, fitted.template
    if test_probabilities is None and len(dataset.test_images):
        test_probabilities = fitted.predict_encoded(dataset.test_images)
    with stage_export(directory) as staging:
        save_export_metadata(staging, fitted.description, template, fitted.test_order)
        write_bytes(staging / README_FILE, README)
        for member, source in zip(
            fitted.description.members, fitted.member_directories, strict=True
        ):
            if member.directory:
                shutil.copytree(source, staging / member.directory, copy_function=shutil.copyfile)
        if test_probabilities is not None:
            header = [template.id_name, *fitted.description.classes]
            columns = [template.ids, *format_probabilities(test_probabilities)]
            write_bytes(staging / "test.csv", format_csv(header, columns))
        _write_out_of_fold(context, ensemble, staging / "validation.csv")
    return FittedEnsemble.load(directory, trust=True)


def _find_manifest(context: Context, spec: str) -> Manifest | None:
    store = SubmissionStore(context.store.workspace)
    if spec:
        return store.find_manifest(spec)
    if manifests := store.list_manifests():
        return manifests[-1]
    raise UserError(
        "There is no submission yet. Run `kdigits submit`, or name a trial with --model."
    )


def _require_known_code(context: Context, ensemble: Ensemble, manifest_name: str) -> None:
    """A manifest may come with a clone, so its code runs only if a local trial has run it."""
    local_tables = [trial.config_table for trial in context.store.list_trials()]
    for table in (member.trial.config_table for member in ensemble.active_members):
        keys = ("build", "source") if "source" in table else ("build", "arguments")
        is_known = any(
            all(local.get(key) == table.get(key) for key in keys) for local in local_tables
        )
        if "build" in table and not is_known:
            raise UserError(
                f"{manifest_name} would run the code of {table['build']}, which no trial in this "
                "workspace has run. If you trust its author, add --trust (in Python, trust=True)."
            )


def _create_runner(
    context: Context, planned: PlannedEnsemble, manifest: Manifest | None
) -> RefitRunner:
    """Prefer the models that were submitted, even if the test set has changed since."""
    if manifest and manifest.test_hash != context.dataset.test_hash:
        runner = RefitRunner(
            context, RefitCache(context, True, planned.thread_counts, manifest.test_hash)
        )
        if not _list_missing_refits(runner, planned):
            return runner
        if planned.uses_pseudo_labels:
            raise UserError(
                f"{manifest.file} was trained on pseudo-labels of other test images, and its "
                "models are not in the cache. Restore that test set, or submit again."
            )
    return RefitRunner(context, RefitCache(context, True, planned.thread_counts))


def _list_missing_refits(runner: RefitRunner, planned: PlannedEnsemble) -> list[Refit]:
    first_stage = runner.list_missing(planned.list_refits())
    return first_stage or runner.list_missing(planned.list_final_refits(runner.cache))


def _collect_members(
    cache: RefitCache, ensemble: Ensemble, refits: list[Refit]
) -> tuple[list[ExportedMember], list[Path]]:
    """Return an entry for each refit, and the directory of its model in the cache."""
    entries, directories = [], []
    for member in ensemble.active_members:
        member_refits = [refit for refit in refits if refit.trial.id == member.trial.id]
        has_model = member.trial.config.model.is_trainable
        for refit in member_refits:
            directories.append(cache.get_model_directory(refit) if has_model else Path())
            entries.append(
                ExportedMember(
                    id=member.trial.id,
                    weight=member.weight / len(member_refits),
                    calibration=member.calibration,
                    config=member.trial.config_table,
                    directory=f"members/{len(directories)}" if has_model else "",
                    checksum=compute_checksum(directories[-1]) if has_model else "",
                )
            )
    return entries, directories


def _build_description(
    context: Context, name: str, members: list[ExportedMember]
) -> ExportDescription:
    dataset, training, cropper = context.dataset, context.dataset.training, None
    if (background := training.encoding.background) is not None:
        cropper = ForegroundCropper.from_images(training.images, background)
    return ExportDescription(
        name=name,
        classes=training.classes.tolist(),
        encoding=training.encoding,
        cropper=cropper,
        statistics=InputStatistics.from_dataset(context.store.workspace.data_sources, dataset),
        read_options=dataset.test_options,
        test_hash=compute_hash(dataset.test_images[np.argsort(dataset.test_order)]),
        members=members,
    )


def _write_out_of_fold(context: Context, ensemble: Ensemble, path: Path) -> None:
    if not (predictions := blend_out_of_fold(ensemble, context.scorer)):
        context.listener.note(
            "Its trials are not in this workspace, so there is no validation.csv."
        )
        return
    rows, classes = predictions.rows, predictions.classes
    keys = [rows, context.dataset.training.folds[rows], classes[predictions.labels]]
    columns = [*(key.astype(str) for key in keys), *format_probabilities(predictions.probabilities)]
    write_bytes(path, format_csv(["row", "fold", "label", *classes.tolist()], columns))

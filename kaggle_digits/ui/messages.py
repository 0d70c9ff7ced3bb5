"""The result page of each command."""

from pathlib import Path

import numpy as np
import tomlkit

from kaggle_digits.config.experiment import Experiment
from kaggle_digits.evaluation.comparison import Comparison
from kaggle_digits.evaluation.overview import Overview
from kaggle_digits.evaluation.summary import SearchResult
from kaggle_digits.inference.fitted_ensemble import FittedEnsemble
from kaggle_digits.inference.predict import InferenceResult
from kaggle_digits.submission.kaggle import build_upload_command
from kaggle_digits.submission.submit import Submission
from kaggle_digits.trials.store import Predictions
from kaggle_digits.ui.blocks import (
    ImageBlock,
    Page,
    TableBlock,
    TextBlock,
    format_count,
    format_duration,
    format_interval,
    format_params,
    format_percent,
    format_score,
    format_value,
    make_heading,
    quote_command,
    shorten_path,
)

MAX_EXAMPLES = 10  # rows or images shown as examples


def describe_init(directory: Path, written: list[Path], practice: bool) -> Page:
    yield TextBlock(
        f"Wrote {format_count(len(written), 'file')} in {directory.resolve()}; none was "
        "overwritten."
    )
    if practice and not any(path.suffix == ".csv" for path in written):
        yield TextBlock("It has data already, so no practice data was written.", "yellow")
    steps = [] if directory.resolve() == Path.cwd() else [quote_command(["cd", directory])]
    steps += [] if practice else ["kdigits download  (or put Kaggle's files, or its zip, in data/)"]
    yield TextBlock("\n  ".join(["Next:", *steps, "kdigits tune experiments/svm.toml"]))


def describe_experiment(result: Experiment) -> Page:
    """Show the experiment as an equivalent file with all defaults filled in."""
    config = result.build_config(result.get_default_params())
    search = {name: item.to_toml() for name, item in result.space.items()}
    corners = [item.params for item in result.list_corner_configs()]
    # Values derived from a searched one, as an architecture is from its filters, are omitted.
    constant_params = {
        n: v for n, v in config.params.items() if all(c.get(n, v) == v for c in corners)
    }
    resolved = {
        "model": result.model_name,
        **{name: text for name, text in result.top_level_fields.items() if name == "build"},
        "augment": result.default_augmentation,
        "params": {
            n: v for n, v in (constant_params | result.fixed_params).items() if n not in search
        },
        "search": search,
        "tune": result.tune.model_dump(exclude_none=True) | {"algorithm": result.algorithm},
    }
    yield TextBlock(f"# {result.path} is valid.")
    for name, item in result.augmentations.items():
        if item.changes_images:
            yield TextBlock(f"# {name}: {format_params(item.model_dump(exclude_defaults=True))}")
    yield TextBlock(tomlkit.dumps(resolved), verbatim=True)


def describe_overview(overview: Overview) -> Page:
    training, counts, metric = overview.dataset.training, overview.class_counts, overview.metric
    encoding, order = training.encoding, np.argsort(-counts, kind="stable")
    shares = [f"{training.classes[c]} ({counts[c] / counts.sum():.1%})" for c in order]
    kind = "photographs" if encoding.background is None else "shapes on a plain background"
    test_count, groups = len(overview.dataset.test_images), training.groups.max() + 1
    grouping = f"by {overview.group_column}, and " if overview.group_column else ""
    yield TextBlock("competition.toml is valid.", "bold")
    metadata = {
        "Rows": f"{counts.sum():,} training, "
        + (f"{test_count:,} test" if test_count else "and no test file yet"),
        "Images": f"{'x'.join(map(str, encoding.shape))}, {kind}",
        "Pixels": f"{encoding.pixel_range}, {'inverted' if encoding.inverted else 'not inverted'}",
        "Classes": f"{len(counts):,}: "
        + ", ".join(shares if len(shares) <= 12 else [*shares[:5], "...", *shares[-3:]]),
        "Baseline": (
            f"{metric.title} of {format_score(metric, overview.majority_score)}, for the majority "
            "class"
        ),
        "Groups": f"{groups:,}: {grouping}duplicate images share a fold",
        "Near-duplicates": f"{training.near_duplicate_count:,}",
    }
    if positive := overview.dataset.positive_class:
        metadata["Positive class"] = f"{positive}, whose probability is submitted"
    yield TableBlock(["Data", ""], list(metadata.items()))
    rows = np.unique(training.labels, return_index=True)[1][:MAX_EXAMPLES]
    yield ImageBlock(
        [(str(training.classes[training.labels[index]]), training.images[index]) for index in rows]
    )
    yield from (TextBlock(note, "yellow") for note in overview.notes)


def describe_search(search: SearchResult) -> Page:
    yield TextBlock(
        f"{search.name} stopped with {format_count(len(search.trials), 'trial')}: "
        f"{search.stop_reason}.",
        "bold",
    )
    if not (best := search.ranking.best):
        return
    scorer, first = search.ranking.scorer, search.default_trial
    score = format_score(scorer.metric, scorer.get_score_and_loss(best)[0])
    yield TextBlock(f"  Best: {best.id}, {score}  {format_params(best.sampled_params)}".rstrip())
    if len(search.ranking.ranked) == 1 or not first or first.state != "complete":
        return
    if best is first:
        yield TextBlock("  Those are the defaults: no other trial beat them.")
        return
    verdict = (
        "finds it better than"
        if scorer.is_significant_difference(best, first)
        else "cannot tell it from"
    )
    score = format_score(scorer.metric, scorer.get_score_and_loss(first)[0])
    yield TextBlock(f"  A paired test {verdict} the defaults ({first.id}, {score}).")
    for name, end in search.experiment.find_boundary_params(best.sampled_params).items():
        yield TextBlock(
            f"  {name}={format_value(best.sampled_params[name])} is at the {end} edge of its "
            "range: widen it."
        )


def describe_submission(submission: Submission) -> Page:
    ensemble, manifest, metric = submission.ensemble, submission.manifest, submission.metric
    rows = [
        (m.trial.id, f"{m.weight:.3f}", format_score(metric, m.score)) for m in ensemble.members
    ]
    yield TableBlock(["Member", ">Weight", f">{metric.title}"], rows)
    bounds = f"95% interval {format_interval(metric, ensemble.interval)}"
    bounds = bounds if ensemble.interval else "too few groups for an interval"
    if not ensemble.interval and ensemble.validation_interval:
        bounds = (
            f"95% interval {format_interval(metric, ensemble.validation_interval)} for the models "
            "before their refit, which may score better"
        )
    if submission.has_covariate_shift:
        bounds = "for images like the training ones; no interval, because of covariate shift"
    scored = [(metric.sign * m.score, m) for m in ensemble.members if m.score is not None]
    best = max(scored, key=lambda pair: pair[0])[1] if scored else None
    comparison = (
        f"; best member {format_score(metric, best.score)} ({best.trial.id})" if best else ""
    )
    yield TextBlock(f"Estimate {format_score(metric, ensemble.estimate)} ({bounds}){comparison}")
    if not (manifest and submission.path):
        yield TextBlock(
            f"Dry run: refitting would take about {format_duration(submission.refit_seconds)}."
        )
        return
    yield TextBlock(f"Wrote {shorten_path(submission.path)}", "bold")
    if manifest.positive_class:
        yield TextBlock(
            f"It holds the probability of the positive class, {manifest.positive_class}."
        )
    if manifest.pseudo_labels:
        yield TextBlock(
            f"Refitted with {format_count(manifest.pseudo_labels, 'model-labelled test row')} "
            "added."
        )
    if manifest.changed_labels is not None:
        yield TextBlock(
            "Changed from the previous submission: "
            f"{format_count(manifest.changed_labels, 'label')}"
        )
    if manifest.practice_score is not None:
        yield TextBlock(f"Practice score {format_score(metric, manifest.practice_score)}", "bold")
    if (uploaded := submission.on_kaggle) and (upload := uploaded.kaggle):
        if uploaded.file != manifest.file:
            yield TextBlock(f"Not uploaded: it is identical to {uploaded.file}, which Kaggle has.")
        if upload.status == "pending":
            yield TextBlock(
                "Kaggle's score is pending. Get it later with: kdigits submissions --sync"
            )
        elif upload.status == "error":
            yield TextBlock(f"Kaggle could not score it: {upload.message}", "red")
        else:
            yield TextBlock(f"Kaggle's score {format_score(metric, upload.public_score)}", "bold")
    elif submission.is_uploadable:
        yield TextBlock("Not uploaded. Add --upload, or run:")
        yield TextBlock(
            f"  {quote_command(build_upload_command(manifest, shorten_path(submission.path)))}",
            verbatim=True,
        )


def describe_fitted_ensemble(ensemble: FittedEnsemble) -> Page:
    description = ensemble.description
    shape = "x".join(map(str, ensemble.description.encoding.shape))
    yield TextBlock(f"{description.name}: {len(description.classes):,} classes, images of {shape}")
    yield TableBlock(
        ["Member", "Model", ">Weight"],
        [(p.id, p.config["model"], f"{p.weight:.3f}") for p in description.members],
    )


def describe_inference(result: InferenceResult) -> Page:
    """Show the labels beside the preprocessed images, for a terminal."""
    ids = result.template.ids
    labels = result.labels
    confidences = list(map(format_percent, result.probabilities.max(axis=1)))
    if len(ids) <= 100:
        yield ImageBlock(
            [
                (f"{labels[index]}\n{confidences[index]}", result.images[index])
                for index in range(min(len(ids), MAX_EXAMPLES))
            ]
        )
    yield TableBlock(
        [result.template.id_name, "Label", ">Confidence"],
        list(zip(ids, labels, confidences, strict=True))[:100],
    )
    if len(ids) > 100:
        yield TextBlock(
            f"And {len(ids) - 100:,} more. --out FILE, or a pipe, gets them all as CSV.", "dim"
        )


def describe_predictions(predictions: Predictions) -> Page:
    rows = [
        [
            predictions.rows[index],
            predictions.classes[predictions.labels[index]],
            *(f"{p:.3f}" for p in predictions.probabilities[index, :20]),
        ]
        for index in range(min(len(predictions.rows), MAX_EXAMPLES))
    ]
    yield TableBlock([">Row", "Label", *(f">{name}" for name in predictions.classes[:20])], rows)
    yield TextBlock(f"{format_count(len(predictions.rows), 'row')} in all", "dim")


def describe_comparison(comparison: Comparison) -> Page:
    if comparison.settings:
        rows = [
            (name, *("" if item is None else format_value(item) for item in pair))
            for name, pair in comparison.settings.items()
        ]
        yield TableBlock(["Setting", *comparison.names], rows)
    yield make_heading(
        f"They differ on {len(comparison.ids):,} of {comparison.row_count:,} {comparison.split} "
        "rows."
    )
    if comparison.scores and comparison.labels is not None:
        correct_counts = (
            int(np.sum(predicted_labels == comparison.labels))
            for predicted_labels in comparison.predictions
        )
        scores = (format_score(comparison.metric, item) for item in comparison.scores)
        yield TableBlock(
            ["", f">{comparison.metric.title}", ">Correct on those"],
            list(zip(comparison.names, scores, correct_counts, strict=True)),
        )
        better = comparison.names[
            int(np.argmax(comparison.metric.sign * np.array(comparison.scores)))
        ]
        verdict = (
            f"finds {better} better" if comparison.distinguishable else "cannot tell them apart"
        )
        yield TextBlock(f"A paired test {verdict}.")
    row_kind, captioned = "row" if comparison.split == "validation" else "id", []
    for index, image in enumerate(comparison.images[:MAX_EXAMPLES]):
        truth = "" if comparison.labels is None else f"label {comparison.labels[index]}\n"
        predicted_labels = " or ".join(item[index] for item in comparison.predictions)
        captioned.append((f"{predicted_labels}\n{truth}{row_kind} {comparison.ids[index]}", image))
    if captioned:
        yield ImageBlock(captioned)

"""`show`: the details of one trial."""

import numpy as np

from kaggle_digits.evaluation.diagnosis import Diagnosis
from kaggle_digits.evaluation.ranking import Ranking
from kaggle_digits.models import TRIAL_SOURCES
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
    make_heading,
)

MAX_MISTAKES, MAX_CLASSES = 8, 50


def describe_trial(diagnosis: Diagnosis) -> Page:
    trial, scorer = diagnosis.trial, diagnosis.scorer
    name, amounts = trial.config_table["model"], trial.config_table["augment"]
    title = trial.config_table.get("build") or (
        TRIAL_SOURCES[name].title if name in TRIAL_SOURCES else name
    )
    timing = format_duration(trial.seconds) + (f" on the {trial.device}" if trial.device else "")
    yield TextBlock(
        f"{trial.id}: {title}, revision {trial.revision}, {trial.state}, {timing}", "bold"
    )
    if trial.is_scored:
        score = format_score(scorer.metric, scorer.get_score_and_loss(trial)[0])
        bounds = format_interval(scorer.metric, scorer.compute_interval(trial)) or "no interval"
        yield TextBlock(
            f"{scorer.metric.title} {score} ({bounds}), "
            f"{format_count(scorer.count_errors(trial), 'error')} in {trial.count_rows():,} rows, "
            f"log loss {trial.get_loss():.4f}"
        )
        yield from (
            TextBlock(n, "yellow") for n in Ranking([], scorer).describe_chance_level([trial])
        )
    if trial.reason:
        yield TextBlock(trial.reason, "yellow")
    yield make_heading("Parameters")
    yield TextBlock(format_params(trial.params | trial.config_table["tune"]))
    yield TextBlock(
        f"augment={trial.augmentation_name}"
        + ("" if amounts == "none" else f" ({format_params(amounts)})")
    )
    yield TextBlock(
        ", ".join(f"{name} {version}" for name, version in trial.versions.items()), "dim"
    )
    if not trial.is_scored:
        return
    if layers := diagnosis.predictions.metadata.get("layers"):
        yield make_heading(f"Layers: {sum(count for *_, count in layers):,} parameters")
        lines = [(kind, "x".join(map(str, shape)), f"{count:,}") for kind, shape, count in layers]
        yield TableBlock(["Layer", ">Output", ">Parameters"], lines)
    yield from _describe_classes(diagnosis)
    yield from _describe_mistakes(diagnosis)


def _describe_classes(diagnosis: Diagnosis) -> Page:
    classes, counts = diagnosis.class_scores(), diagnosis.confusion
    names = [class_score.name for class_score in classes]
    has_many_classes = len(classes) > MAX_CLASSES
    yield make_heading(
        f"The {MAX_CLASSES} worst of {len(classes):,} classes" if has_many_classes else "Classes"
    )
    shown = (
        sorted(classes, key=lambda class_score: class_score.f1)[:MAX_CLASSES]
        if has_many_classes
        else classes
    )
    rows = [(name, *map(format_percent, shares), f"{count:,}") for name, *shares, count in shown]
    yield TableBlock(["Class", ">Precision", ">Recall", ">F1", ">Rows"], rows)
    errors = counts - np.diag(counts.diagonal())
    pairs = sorted(np.argwhere(errors).tolist(), key=lambda pair: -errors[*pair])[:12]
    top_confusions = TableBlock(
        ["True", "Predicted", ">Rows"], [(names[a], names[b], errors[a, b]) for a, b in pairs]
    )
    yield make_heading("Confusion")
    if has_many_classes:
        yield top_confusions
    else:
        cells = [
            [name, *(count or "." for count in row)]
            for name, row in zip(names, counts, strict=True)
        ]
        yield TableBlock(
            ["True \\ predicted", *(f">{name}" for name in names)],
            cells,
            narrow_fallback=[top_confusions],
        )


def _describe_mistakes(diagnosis: Diagnosis) -> Page:
    if not (mistakes := diagnosis.mistakes(MAX_MISTAKES)):
        return
    yield make_heading("Most confident errors")
    if (images := diagnosis.images) is None:
        yield TextBlock(
            "They cannot be drawn: the training data is missing or has changed since this trial."
        )
        return
    caption = "{0.label} read as {0.prediction}\np = {0.confidence:.1%}\nrow {0.row}".format
    yield ImageBlock([(caption(mistake), images[mistake.row]) for mistake in mistakes])

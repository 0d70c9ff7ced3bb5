"""The leaderboard and the list of submissions."""

from collections.abc import Sequence

from kaggle_digits.evaluation.importance import MIN_TRIALS, compute_importances
from kaggle_digits.evaluation.metrics import METRICS, Metric
from kaggle_digits.evaluation.ranking import Ranking, Standing, select_experiment_bests
from kaggle_digits.submission.store import Manifest
from kaggle_digits.ui.blocks import (
    Page,
    TableBlock,
    TextBlock,
    format_count,
    format_duration,
    format_interval,
    format_params,
    format_score,
    format_value,
)

LEGEND = "= a paired test cannot tell it from the leader   * a member of top3"


def describe_leaderboard(ranking: Ranking, include_all: bool) -> Page:
    standings = ranking.list_standings(include_all)
    if ranked := [standing for standing in standings if standing.rank]:
        yield build_ranking_table(ranked, ranking.scorer.metric)
        yield TextBlock(LEGEND, "dim")
        if len({standing.folds for standing in ranked}) > 1:
            yield TextBlock(
                "Trials with different row counts are compared on the folds they share.", "dim"
            )
    yield from _describe_unranked(standings, ranking.scorer.metric)
    yield from (
        TextBlock(note, "yellow") for note in ranking.describe_corrupt_trials() if not include_all
    )
    yield from (
        TextBlock(note, "yellow")
        for note in ranking.describe_chance_level(select_experiment_bests(ranking.ranked))
    )
    stale = sum(trial.data_hash != ranking.data_hash for trial in ranking.trials)
    if not ranked and stale and not ranking.suggest_undo():
        yield TextBlock(
            f"The training data or the folds changed, so {format_count(stale, 'earlier trial')} "
            "cannot be ranked. Restore them, or run `kdigits tune` again."
        )
    elif not ranked:
        remedy = ranking.suggest_undo() or "Run: kdigits tune experiments/svm.toml"
        yield TextBlock(f"No trial is ranked yet. {remedy}")
    if hidden := len(ranking.trials) - len(standings):
        detail = f" ({stale:,} scored on other data or folds)" if stale else ""
        yield TextBlock(f"--all shows {format_count(hidden, 'more trial')}{detail}.", "dim")


def build_ranking_table(standings: Sequence[Standing], metric: Metric) -> TableBlock:
    headers = [
        ">#",
        "Trial",
        "Model",
        _format_metric_header(metric),
        ">95% interval",
        ">Errors",
        ">Rows",
        ">Log loss",
        ">Time",
        ">",
    ]
    rows = [
        [
            standing.rank,
            standing.id,
            standing.model,
            format_score(metric, standing.score),
            format_interval(metric, standing.interval),
            f"{standing.errors:,}",
            f"{standing.rows:,}",
            f"{standing.log_loss:.4f}",
            format_duration(standing.seconds),
            _format_marks(standing),
        ]
        for standing in standings
    ]
    if metric.title == "Log loss":
        headers[7] = ">Accuracy"
        rows = [
            [*row[:7], f"{s.accuracy:.2%}", *row[8:]]
            for row, s in zip(rows, standings, strict=True)
        ]
    return TableBlock(headers, rows, [format_params(standing.searched) for standing in standings])


def describe_trials(ranking: Ranking, experiment: str) -> Page:
    """One experiment's trials, with a column for each searched parameter."""
    standings, metric = ranking.list_experiment_standings(experiment), ranking.scorer.metric
    if ranked := [standing for standing in standings if standing.rank]:
        names = list(dict.fromkeys(name for standing in ranked for name in standing.searched))
        headers = [
            ">#",
            "Trial",
            _format_metric_header(metric),
            ">Log\nloss",
            *(">" + name.replace("_", "_\n") for name in names),
            ">",
        ]
        rows = [
            [
                s.rank,
                s.id,
                format_score(metric, s.score),
                f"{s.log_loss:.4f}",
                *(format_value((s.params | s.searched).get(name, "")) for name in names),
                _format_marks(s),
            ]
            for s in ranked
        ]
        yield TableBlock(headers, rows, narrow_fallback=[build_ranking_table(ranked, metric)])
        yield TextBlock(LEGEND, "dim")
        trials = [trial for trial in ranking.ranked if trial.experiment == ranked[0].experiment]
        if shares := compute_importances(trials, ranking.scorer):
            caveat = " (rough, with so few trials)" if len(trials) < 20 else ""
            yield TextBlock(
                f"Hyperparameter importance{caveat}: "
                + ", ".join(f"{param} {s:.0%}" for param, s in shares.items())
            )
        elif len(names) > 1:
            yield TextBlock(f"Hyperparameter importance needs {MIN_TRIALS} trials.", "dim")
    yield from _describe_unranked(standings, metric)


def _format_metric_header(metric: Metric) -> str:
    return ">" + (metric.title if len(metric.title) < 10 else metric.title.replace(" ", "\n"))


def _format_marks(standing: Standing) -> str:
    return ("=" if standing.tied_with_leader else " ") + ("*" if standing.top3 else " ")


def _describe_unranked(standings: Sequence[Standing], metric: Metric) -> Page:
    def get_reason(standing: Standing) -> str:
        if standing.state == "complete":
            return f"{format_score(metric, standing.score)}, but on other data or folds"
        return standing.reason.partition("\n")[0]

    if others := [(item.id, item.state, get_reason(item)) for item in standings if not item.rank]:
        yield TextBlock("")
        yield TableBlock(["Not ranked", "State", "Why"], others)


def describe_submissions(manifests: Sequence[Manifest]) -> Page:
    headers = ["Submission", ">Estimate", ">95% interval", ">Kaggle", ">Practice", ">Changed"]
    yield (
        TableBlock(headers, list(map(_format_manifest_row, manifests)))
        if manifests
        else TextBlock("There is no submission yet. Run: kdigits submit")
    )


def _format_manifest_row(manifest: Manifest) -> list[str]:
    upload, metric = manifest.kaggle, METRICS[manifest.metric]
    return [
        manifest.file,
        format_score(metric, manifest.estimated_score),
        format_interval(metric, manifest.interval),
        (format_score(metric, upload.public_score) or upload.status) if upload else "",
        format_score(metric, manifest.practice_score),
        "" if manifest.changed_labels is None else f"{manifest.changed_labels:,}",
    ]

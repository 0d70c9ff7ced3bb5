"""The report's charts. Each function returns a Matplotlib figure, or None if it has no data."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter, PercentFormatter

from kaggle_digits.evaluation.diagnosis import Diagnosis
from kaggle_digits.evaluation.importance import (
    compute_importances,
    find_varied_params,
    get_shared_fold_losses,
    is_numeric,
)
from kaggle_digits.evaluation.metrics import Metric
from kaggle_digits.evaluation.ranking import Ranking, Standing, select_experiment_bests
from kaggle_digits.evaluation.scorer import Scorer
from kaggle_digits.trials.trial import Trial
from kaggle_digits.ui.blocks import escape_control_characters, format_score, format_value

STYLE: Any = {
    "text.parse_math": False,  # so that a $ in a name or a label is literal
    "svg.fonttype": "none",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
FIGURE_SIZE = (5.4, 3.4)


def plot_intervals(standings: Sequence[Standing], metric: Metric) -> Figure:
    figure, axes = _create_figure(f"{metric.title}, with its 95% interval", "")
    for index, standing in enumerate(standings):
        axes.plot(
            standing.interval or 2 * [standing.score],
            [index, index],
            color="C0" if standing.tied_with_leader else "C7",
        )
        axes.plot(standing.score, index, "o", color="C0" if standing.tied_with_leader else "C7")
    axes.set_yticks(
        range(len(standings)), [escape_control_characters(standing.id) for standing in standings]
    )
    axes.set_ylim(len(standings) - 0.5, -0.5)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda score, _: format_score(metric, score)))
    return figure


def plot_score_over_time(ranking: Ranking) -> Figure:
    metric = ranking.scorer.metric
    scores = {t.id: ranking.scorer.get_score_and_loss(t)[0] for t in ranking.ranked}
    figure, axes = _create_figure("Minutes of training so far", metric.title)
    trials = [trial for trial in ranking.trials if trial.data_hash == ranking.data_hash]
    ends = dict(
        zip((t.id for t in trials), accumulate(t.seconds / 60 for t in trials), strict=True)
    )
    names, handles = [trial.experiment for trial in select_experiment_bests(ranking.ranked)], []
    for name in names:
        experiment_trials = [trial for trial in ranking.ranked if trial.experiment == name]
        handles.append(
            axes.scatter(
                [ends[t.id] for t in experiment_trials],
                [scores[t.id] for t in experiment_trials],
                s=18,
            )
        )
    done = [trial for trial in trials if trial.state == "complete"]
    best = list(accumulate((scores[t.id] for t in done), max if metric.sign > 0 else min))
    axes.step([ends[trial.id] for trial in done], best, where="post", color="C7", zorder=0)
    axes.yaxis.set_major_formatter(FuncFormatter(lambda score, _: format_score(metric, score)))
    _add_legend(figure, handles[:10], names[:10])
    return figure


def plot_parameters(trials: Sequence[Trial], scorer: Scorer) -> Figure | None:
    if not (columns := find_varied_params(trials)):
        return None
    rows = (len(columns) + 3) // 4
    figure = Figure((2 * FIGURE_SIZE[0], 2.4 * rows), layout="constrained")
    for index, (name, values) in enumerate(columns.items()):
        axes = figure.add_subplot(rows, 4, index + 1, xlabel=name)
        if not is_numeric(values):
            values = list(map(format_value, values))
            axes.margins(x=0.3)
            axes.tick_params("x", labelsize=8)
        elif min(values) > 0 and max(values) > 30 * min(values):
            _set_log_scale(axes.set_xscale, axes.xaxis)
        axes.scatter(values, get_shared_fold_losses(trials, scorer), s=16, alpha=0.7)
        axes.set_ylabel("" if index % 4 else "Log loss")
    return figure


def plot_importances(trials: Sequence[Trial], scorer: Scorer) -> Figure | None:
    if not (shares := compute_importances(trials, scorer)):
        return None
    figure, axes = _create_figure("Importance for log loss", "")
    figure.set_figheight(0.9 + 0.25 * len(shares))
    axes.barh(list(shares)[::-1], list(shares.values())[::-1])
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return figure


def plot_learning_curves(trials: Sequence[Trial]) -> Figure | None:
    curves = {
        t.id: ([e.number for e in t.curve], [e.loss for e in t.curve]) for t in trials if t.curve
    }
    return _plot_lines(curves, "Epoch", "Validation log loss", marker=".")


def plot_explained_variance(diagnoses: Sequence[Diagnosis]) -> Figure | None:
    shares = {
        item.trial.id: item.predictions.metadata.get("explained_variance") for item in diagnoses
    }
    curves = {
        name: (range(1, len(item) + 1), np.cumsum(item)) for name, item in shares.items() if item
    }
    return _plot_lines(curves, "Principal components", "Share of variance explained", marker="")


def plot_confusion_matrix(diagnosis: Diagnosis) -> Figure:
    counts = diagnosis.confusion
    names = list(map(escape_control_characters, diagnosis.predictions.classes))
    figure, axes = _create_figure("Predicted", "True")
    side = min(max(FIGURE_SIZE[0], 0.32 * len(names)), 11)
    figure.set_size_inches(side, side)
    axes.imshow(np.ma.masked_equal(counts, 0), cmap="Blues", norm=LogNorm(0.5, int(counts.max())))
    if len(names) <= 50:
        axes.set_xticks(range(len(names)), names, rotation=90 * (max(map(len, names)) > 3))
        axes.set_yticks(range(len(names)), names)
        for row, column in np.argwhere(counts):
            colour = "white" if counts[row, column] ** 2 > counts.max() else "black"
            axes.text(
                column, row, counts[row, column], color=colour, size=8, ha="center", va="center"
            )
    return figure


def _create_figure(x: str, y: str) -> tuple[Figure, Any]:
    figure = Figure(FIGURE_SIZE, layout="constrained")
    return figure, figure.add_subplot(xlabel=x, ylabel=y)


def _plot_lines(curves: dict[str, tuple[Any, Any]], x: str, y: str, marker: str) -> Figure | None:
    if not curves:
        return None
    figure, axes = _create_figure(x, y)
    names = list(curves)[:8]
    _add_legend(figure, [axes.plot(*curves[name], marker=marker)[0] for name in names], names)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def _add_legend(figure: Figure, handles: list[Any], names: list[str]) -> None:
    figure.legend(handles, list(map(escape_control_characters, names)), loc="outside right upper")


def _set_log_scale(set_scale: Callable[[str], None], axis: Any) -> None:
    set_scale("log")  # whose default tick labels are mathtext
    axis.set_major_formatter(FuncFormatter(lambda number, _: f"{number:g}"))
    axis.set_minor_formatter(NullFormatter())

"""`report`: one HTML page that needs no network and runs no script."""

import io
import warnings
from typing import Any

import jinja2
import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure

from kaggle_digits.config.workspace import Workspace
from kaggle_digits.errors import UserError
from kaggle_digits.evaluation.diagnosis import Diagnosis
from kaggle_digits.evaluation.ranking import Ranking, select_experiment_bests, select_top_trials
from kaggle_digits.submission.store import SubmissionStore
from kaggle_digits.ui import charts, tables
from kaggle_digits.ui.html import render_html, to_data_url
from kaggle_digits.ui.preview import encode_png

MAX_IMAGES = 24


def is_report(content: bytes) -> bool:
    return content.lstrip().startswith(b"<!doctype html>") and b"kdigits report</title>" in content


def render_report(workspace: Workspace) -> str:
    ranking = Ranking.load(workspace)
    if not ranking.ranked:
        remedy = ranking.suggest_undo() or "Run `kdigits tune` first."
        raise UserError(f"There is no complete trial on the current data. {remedy}")
    best = [Diagnosis(trial, ranking.scorer) for trial in select_experiment_bests(ranking.ranked)]
    leader = best[0]
    standings = ranking.list_standings()
    manifests = SubmissionStore(workspace).list_manifests()
    # The ensemble is the latest submission's, or else the default of `submit`.
    latest = [item for item in manifests if item.data_hash == ranking.data_hash][-1:]
    ids = {member.id for manifest in latest for member in manifest.members}
    members = [trial for trial in ranking.ranked if trial.id in ids] or select_top_trials(
        ranking.ranked, 3
    )
    by_experiment = {
        item.trial.experiment: [t for t in ranking.ranked if t.experiment == item.trial.experiment]
        for item in best
    }
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"svg": _to_svg_url, "html": lambda page: Markup(render_html(page))}
    environment.filters["png"] = lambda image: to_data_url("image/png", encode_png(image))
    # The browser draws the text, so a glyph that Matplotlib's font lacks does no harm.
    with (
        matplotlib.rc_context(charts.STYLE),
        warnings.catch_warnings(action="ignore", category=UserWarning),
    ):
        return environment.get_template("report.html").render(
            slug=workspace.competition.slug,
            ranking=ranking,
            metric=ranking.scorer.metric,
            standings=standings,
            every_standing=[item for item in ranking.list_standings(include_all=True) if item.rank],
            best=best,
            leader=leader,
            mistakes=leader.mistakes(MAX_IMAGES),
            members=members,
            disagreements=_find_disagreements(
                [Diagnosis(trial, ranking.scorer) for trial in members]
            ),
            by_experiment=by_experiment,
            manifests=manifests,
            notes=[
                *ranking.describe_corrupt_trials(),
                *SubmissionStore(workspace).describe_corrupt_manifests(),
            ],
            charts=charts,
            tables=tables,
        )


def _find_disagreements(members: list[Diagnosis]) -> dict[str, Any]:
    """Count each pair's disagreements, and list the rows with the most."""
    first, count = members[0].predictions, min(item.trial.count_rows() for item in members)
    predicted_labels = np.array(
        [item.predictions.probabilities[:count].argmax(axis=1) for item in members]
    )
    differ = predicted_labels[:, None] != predicted_labels[None]
    disagreement_counts = differ.sum(axis=(0, 1))
    worst = [
        index
        for index in np.argsort(-disagreement_counts, kind="stable")[:MAX_IMAGES]
        if disagreement_counts[index]
    ]
    return {
        "pairs": differ.sum(axis=2).tolist(),
        "count": np.count_nonzero(disagreement_counts),
        "rows": [
            (
                first.rows[index],
                first.classes[first.labels[index]],
                first.classes[predicted_labels[:, index]],
            )
            for index in worst
        ],
    }


def _to_svg_url(figure: Figure) -> str:
    file = io.BytesIO()
    figure.savefig(file, format="svg")
    return to_data_url("image/svg+xml", file.getvalue())

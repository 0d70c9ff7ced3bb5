"""Draws pages as HTML, for a notebook and for the report."""

from base64 import b64encode
from collections.abc import Callable, Iterable
from html import escape
from typing import Any

from kaggle_digits.config.experiment import Experiment
from kaggle_digits.evaluation.comparison import Comparison
from kaggle_digits.evaluation.diagnosis import Diagnosis
from kaggle_digits.evaluation.overview import Overview
from kaggle_digits.evaluation.summary import SearchResult
from kaggle_digits.html_repr import HtmlRepr, HtmlReprList, to_html
from kaggle_digits.inference.fitted_ensemble import FittedEnsemble
from kaggle_digits.submission.store import Manifest
from kaggle_digits.submission.submit import Submission
from kaggle_digits.trials.store import Predictions
from kaggle_digits.ui import messages, tables, trial_page
from kaggle_digits.ui.blocks import Block, Page, TableBlock, TextBlock, escape_control_characters
from kaggle_digits.ui.preview import Gallery, encode_png

STYLES = {
    "bold": "font-weight:bold",
    "dim": "opacity:.65",
    "yellow": "color:#a86400",
    "red": "color:#c22",
}


def render_html(page: Iterable[Block]) -> str:
    return "\n".join(map(_render_block, page))


def to_data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{b64encode(content).decode()}"


def _render_block(block: Block) -> str:
    if isinstance(block, TextBlock):
        tag, style = "pre" if block.verbatim else "div", STYLES.get(block.style, "")
        return f'<{tag} style="white-space:pre-wrap;{style}">{_escape_text(block.text)}</{tag}>'
    if isinstance(block, TableBlock):
        headers, rows = list(block.headers), block.rows
        if any(block.notes):
            headers = [*headers, "Parameters"]
            rows = [[*r, note] for r, note in zip(rows, block.notes, strict=True)]
        alignments = [
            "right;white-space:nowrap" if header.startswith(">") else "left" for header in headers
        ]

        def render_row(tag: str, cells: Iterable[object]) -> str:
            pairs = zip(alignments, map(_escape_text, cells), strict=True)
            return (
                f"<tr>{''.join(f'<{tag} style=text-align:{s}>{c}</{tag}>' for s, c in pairs)}</tr>"
            )

        head = render_row(
            "th", (header.removeprefix(">").replace("_\n", "_") for header in headers)
        )
        return f"<table>{head}{''.join(render_row('td', row) for row in rows)}</table>"
    return "".join(
        '<figure style="display:inline-block;margin:4px;text-align:center;vertical-align:top">'
        '<img width="84" style="image-rendering:pixelated" '
        f'src="{to_data_url("image/png", encode_png(image))}">'
        f'<figcaption style="white-space:pre">{_escape_text(caption)}</figcaption></figure>'
        for caption, image in block.captioned
    )


def _escape_text(text: object) -> str:
    return escape(escape_control_characters(text))


def _describe_search_with_trials(search: SearchResult) -> Page:
    yield from messages.describe_search(search)
    if search.trials:
        yield from tables.describe_trials(search.ranking, search.name)


def _describe_list(results: list[Any]) -> Page:
    if not results or isinstance(results[0], Manifest):
        return tables.describe_submissions(results)
    return (block for result in results for block in _describe_search_with_trials(result))


PAGES: dict[type, Callable[[Any], Page]] = {
    FittedEnsemble: messages.describe_fitted_ensemble,
    Comparison: messages.describe_comparison,
    Diagnosis: trial_page.describe_trial,
    Experiment: messages.describe_experiment,
    Gallery: Gallery.to_page,
    Manifest: lambda manifest: tables.describe_submissions([manifest]),
    Overview: messages.describe_overview,
    Predictions: messages.describe_predictions,
    SearchResult: _describe_search_with_trials,
    HtmlReprList: _describe_list,
    Submission: messages.describe_submission,
}


@to_html.register(HtmlRepr)
def _render_result(result: HtmlRepr) -> str:
    return render_html(PAGES[type(result)](result))

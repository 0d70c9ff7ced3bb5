"""The blocks of a page, for the terminal and for HTML, and value formatting."""

import os
import re
import shlex
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kaggle_digits.arrays import Floats, Images
from kaggle_digits.evaluation.metrics import Metric


@dataclass(frozen=True)
class TextBlock:
    text: str
    style: str = ""  # bold, dim, yellow or red
    verbatim: bool = False  # never wrapped, so that it can be copied


@dataclass(frozen=True)
class TableBlock:
    headers: Sequence[str]  # one that starts with > is aligned right
    rows: Sequence[Sequence[object]]
    notes: Sequence[str] = ()  # one per row: beside it if there is room, or else under it
    narrow_fallback: "Sequence[Block]" = ()  # drawn instead if the table is too wide


@dataclass(frozen=True)
class ImageBlock:
    captioned: Sequence[tuple[str, Images | Floats]]


Block = TextBlock | TableBlock | ImageBlock
Page = Iterator[Block]


def make_heading(text: str) -> TextBlock:
    return TextBlock(f"\n{text}", "bold")


def quote_command(arguments: Iterable[object]) -> str:
    """Quote a command for this system's shell."""
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)(list(map(str, arguments)))


def escape_control_characters(text: object) -> str:
    """Escape control characters, so that a name or a label cannot control the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], str(text))


def shorten_path(path: Path) -> Path:
    return Path(os.path.relpath(path)) if path.drive == Path.cwd().drive else path


def format_percent(fraction: float | None) -> str:
    return "" if fraction is None else f"{fraction:.2%}"


def format_score(metric: Metric, score: float | None) -> str:
    return format_percent(score) if metric.is_percentage or score is None else f"{score:.4f}"


def format_interval(metric: Metric, bounds: tuple[float, float] | None) -> str:
    return "-".join(format_score(metric, bound).removesuffix("%") for bound in bounds or ())


def format_duration(seconds: float) -> str:
    if seconds < 99.5:
        return f"{seconds:.1f}s" if seconds < 9.95 else f"{seconds:.0f}s"
    return f"{seconds / 60:.1f}m" if seconds < 6000 else f"{seconds / 3600:.1f}h"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_value(setting: Any) -> str:
    if isinstance(setting, list):
        return f"[{','.join(map(format_value, setting))}]"
    if isinstance(setting, float):
        return f"{float(f'{setting:.3g}'):g}"
    return str(setting).lower() if isinstance(setting, bool) else escape_control_characters(setting)


def format_params(values: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={format_value(setting)}" for name, setting in values.items())

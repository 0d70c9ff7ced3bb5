"""Hyperparameter tuning, ensembling and submission for Kaggle image classification."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kaggle_digits.errors import RunError, UserError
from kaggle_digits.version import __version__

if TYPE_CHECKING:
    from kaggle_digits.api import (
        check,
        compare,
        download,
        export,
        forget,
        init,
        leaderboard,
        load,
        predict,
        preview,
        probabilities,
        report,
        run,
        show,
        submissions,
        submit,
        tune,
    )
    from kaggle_digits.execution.listener import Listener

__all__ = [
    "Listener",
    "RunError",
    "UserError",
    "__version__",
    "check",
    "compare",
    "download",
    "export",
    "forget",
    "init",
    "leaderboard",
    "load",
    "predict",
    "preview",
    "probabilities",
    "report",
    "run",
    "show",
    "submissions",
    "submit",
    "tune",
]


def __getattr__(name: str) -> Any:
    """Import the API on first use, so that CLI start-up and worker processes skip it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("kaggle_digits.api"), name)


def __dir__() -> list[str]:
    return __all__

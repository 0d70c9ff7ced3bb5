"""The two errors that the CLI prints as a message. Any other is a bug, and keeps its traceback."""

import math
from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """An invalid file or argument. The message names the location and the remedy."""


class RunError(Exception):
    """A valid request failed at run time."""


def require_positive(**arguments: float | None) -> None:
    for name, value in arguments.items():
        if value is not None and not 0 < value < math.inf:
            raise UserError(f"{name} must be above 0, found {value}.")


def match_case(word: str, known: Iterable[str]) -> str:
    """Return the name in `known` that equals `word` ignoring case, or else `word`."""
    matches = [name for name in known if name.casefold() == word.casefold()]
    return matches[0] if len(matches) == 1 else word


def suggest_name(word: str, known: Iterable[str]) -> str:
    """Return a hint for an unknown name: the closest match, or else all of `known`."""
    names = list(known)
    by_initials = [
        name for name in names if "".join(part[:1] for part in name.split("_")) == word.lower()
    ]
    if close := by_initials or get_close_matches(word.lower(), names, n=1):
        return f'Did you mean "{close[0]}"?'
    return f"Choose from: {', '.join(names)}."


def list_examples(items: Iterable[object]) -> str:
    """Join the first three, and count the rest."""
    names = list(map(str, items))
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")

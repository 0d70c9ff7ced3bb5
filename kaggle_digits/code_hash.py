"""Hashes of Python source for cache keys, which ignore comments, docstrings and line breaks."""

import io
import tokenize
from functools import cache
from pathlib import Path

from kaggle_digits.arrays import compute_hash

STATEMENT_STARTS = (tokenize.NEWLINE, tokenize.INDENT, tokenize.DEDENT)


def hash_code(*paths: Path) -> str:
    """Hash these Python files, and those under these directories."""
    return compute_hash(*map(_hash_path, paths))


@cache
def _hash_path(path: Path) -> str:
    files = sorted(path.rglob("*.py")) or [path]
    return compute_hash(*(hash_source(file.read_text("utf-8")) for file in files))


def hash_source(source: str) -> str:
    """Tokens are several times faster to hash than a syntax tree."""
    words: list[str] = []
    previous_type, is_docstring = tokenize.NEWLINE, False
    try:
        for token_type, text, *_ in tokenize.generate_tokens(io.StringIO(source).readline):
            if token_type in (tokenize.COMMENT, tokenize.NL):
                continue
            if is_docstring and token_type == tokenize.NEWLINE:
                words.pop()
            else:
                words.append(str(token_type) + ("" if token_type in STATEMENT_STARTS else text))
            is_docstring = token_type == tokenize.STRING and previous_type in STATEMENT_STARTS
            previous_type = token_type
    except (tokenize.TokenError, SyntaxError):  # a user's file, which running it will report
        return compute_hash(source)
    return compute_hash("\0".join(words))

"""The user's own importable modules: those that are not installed, and so may be edited."""

import ast
import site
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from kaggle_digits.arrays import compute_hash
from kaggle_digits.code_hash import hash_source
from kaggle_digits.storage import PACKAGE


def locate_module(name: str) -> Path | None:
    """Return a top-level module's file or a package's directory, without importing it."""
    with suppress(ImportError, ValueError):
        if (spec := find_spec(name)) and spec.submodule_search_locations:
            return Path(next(iter(spec.submodule_search_locations)))
        return Path(spec.origin) if spec and spec.origin and spec.has_location else None
    return None


def is_user_code(path: Path) -> bool:
    return not any(path.resolve().is_relative_to(root) for root in _list_library_directories())


@cache
def _list_library_directories() -> list[Path]:
    directories = [
        *site.getsitepackages(),
        site.getusersitepackages(),
        sysconfig.get_path("stdlib"),
    ]
    return [Path(directory).resolve() for directory in [*directories, str(PACKAGE)]]


def hash_user_module(name: str) -> str | None:
    """Return None unless `name` is one of the user's modules."""
    return (
        compute_hash(*map(hash_source, sources)) if (sources := _read_user_sources(name)) else None
    )


@cache
def hash_library(name: str) -> str:
    """Hash an installed package's text, which is too long to tokenize and is never edited."""
    return hash_module_text(name)


def hash_module_text(name: str) -> str:
    return compute_hash(*_read_sources(path)) if (path := locate_module(name)) else ""


def hash_user_modules(names: Iterable[str]) -> dict[str, str]:
    """Hash the user's modules among `names`, and every one of theirs that those import."""
    hashes, pending, visited = {}, set(names), set()
    while pending:
        visited.add(name := pending.pop())
        if sources := _read_user_sources(name):
            hashes[name] = compute_hash(*map(hash_source, sources))
            pending |= {other for source in sources for other in list_imports(source)} - visited
    return dict(sorted(hashes.items()))


def list_imports(source: str) -> set[str]:
    """Return the top-level names that `source` imports anywhere."""
    names: set[str] = set()
    with suppress(SyntaxError):  # which running it reports, with the line
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names.add(node.module)
    return {name.partition(".")[0] for name in names}


def unload_modules(names: Iterable[str]) -> None:
    """Make the next import run these modules again, so that their globals are reset."""
    packages = set(names)
    for name in [name for name in sys.modules if name.partition(".")[0] in packages]:
        del sys.modules[name]


def _read_user_sources(name: str) -> list[str]:
    return _read_sources(path) if (path := locate_module(name)) and is_user_code(path) else []


def _read_sources(path: Path) -> list[str]:
    files = sorted(path.rglob("*.py")) if path.is_dir() else [path]
    return [file.read_text("utf-8", errors="surrogateescape") for file in files]

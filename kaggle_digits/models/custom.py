"""A user's own model: a scikit-learn estimator or a Keras network, named by `build`."""

import importlib
import inspect
import linecache
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

from kaggle_digits.arrays import compute_hash
from kaggle_digits.keras_backend import configure_backend
from kaggle_digits.models.base import Model
from kaggle_digits.models.user_modules import (
    hash_library,
    hash_user_module,
    locate_module,
    unload_modules,
)

TRUST_HINT = "If you trust whoever made this directory, add --trust (in Python, trust=True)."


class UserCodeError(Exception):
    """The user's code raised. The message starts with the file name and line number."""


class CustomModel(Model):
    """Without `build`, as in an untrusted export, no user code is ever executed."""

    top_level_fields: ClassVar[tuple[str, ...]] = ("build", "source", "arguments", "modules")
    # The leading arguments of the callable that kdigits passes.
    supplied_argument_count: ClassVar[int] = 0

    build: str = ""  # module:name, or file.py:name
    source: str = ""  # the file's text
    arguments: dict[str, Any] = {}
    modules: dict[str, str] = {}  # the hash of each of the user's modules that it imports

    def build_model(self, *arguments: Any) -> Any:
        """Run the user's code from the top, so that no object survives from an earlier fit."""
        unload_modules(self.modules)
        return self.load_callable()(*arguments, **self.arguments)

    def load_callable(self) -> Callable[..., Any]:
        configure_backend()  # the user's code may import Keras
        location, _, name = self.build.rpartition(":")
        module = (
            _execute_source(location, self.source)
            if self.source
            else importlib.import_module(location)
        )
        return reduce(getattr, name.split("."), module)  # type: ignore[return-value]

    def list_parameters(self) -> list[inspect.Parameter]:
        declared = list(inspect.signature(self.load_callable()).parameters.values())
        return [
            parameter
            for parameter in declared[self.supplied_argument_count :]
            if parameter.kind != parameter.VAR_POSITIONAL
        ]

    def hash_external_code(self) -> str:
        package = self.build.partition(":")[0].partition(".")[0]
        return "" if self.source or package in self.modules else hash_library(package)

    def find_changed_code(self) -> str:
        for name, expected in self.modules.items():
            if hash_user_module(name) != expected:
                return f'the module "{name}" has changed since it was scored, or is not importable'
        return ""

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            frames = [(f.filename, f.lineno) for f in traceback.extract_tb(error.__traceback__)]
            if isinstance(error, SyntaxError):
                frames.append((error.filename or "", error.lineno))
            if not (frames := [frame for frame in frames if self._is_own_file(frame[0])]):
                raise
            reason = error.msg if isinstance(error, SyntaxError) else error
            if isinstance(error, SystemExit):
                reason = (
                    f'it exits with {error.code!r}. Put this under `if __name__ == "__main__":`'
                )
            file, line = frames[-1]
            raise UserCodeError(f"{file}, line {line}: {type(error).__name__}: {reason}") from error

    def _is_own_file(self, file: str) -> bool:
        paths = filter(None, map(locate_module, self.modules))
        in_module = any(Path(file).is_relative_to(path) for path in paths)
        return in_module or file == self.build.rpartition(":")[0]


def _execute_source(file: str, source: str) -> ModuleType:
    """Execute `source` as a new module, independently of the file's current location."""
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    name = f"kdigits_own_{compute_hash(source)}"
    module = sys.modules[name] = ModuleType(name)
    exec(compile(source, file, "exec"), vars(module))
    return module

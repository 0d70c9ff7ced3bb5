"""Resolves an experiment's `build` to the user's callable, and validates its arguments."""

import inspect
import json
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from kaggle_digits.config.space import Params
from kaggle_digits.errors import UserError
from kaggle_digits.models.custom import CustomModel, UserCodeError
from kaggle_digits.models.user_modules import hash_user_modules, list_imports
from kaggle_digits.output_suppression import suppress_output
from kaggle_digits.settings import read_text

BUILD_SYNTAX = 'Write "module:name", or "file.py:name" for a file beside the experiment.'


def find_in_directories(name: str, directories: list[Path]) -> Path:
    """Return the path of `name` in the first of `directories` that has it, or else in the first."""
    paths = [directory / name.replace("\\", "/") for directory in directories]
    return next((path for path in paths if path.is_file()), paths[0])


class BuildCallable:
    """The constructor imports the user's code, and raises UserError if that fails."""

    def __init__(
        self, model_class: type[CustomModel], build: str, source: str, directories: list[Path]
    ) -> None:
        location, _, name = build.rpartition(":")
        if not location or not name:
            raise UserError(
                f'"{build}" does not name a callable. {BUILD_SYNTAX}'
                if build
                else f"this key is required. {BUILD_SYNTAX}"
            )
        if location.endswith(".py") and not source:
            source = read_text(find_in_directories(location, directories)).replace("\r\n", "\n")
        modules = hash_user_modules(
            list_imports(source) if source else [location.partition(".")[0]]
        )
        self.top_level_fields: Params = {"build": build, "source": source}
        self.top_level_fields |= {"modules": modules} if modules else {}
        model = model_class(**self.top_level_fields)
        try:
            with suppress_output(), model.translate_errors():
                parameters = model.list_parameters()
        except UserCodeError as error:
            raise UserError(str(error)) from None
        except ImportError as error:
            raise UserError(f"{error}. Install it. {BUILD_SYNTAX}") from None
        except (AttributeError, TypeError, ValueError):
            raise UserError(f'{location} has no callable "{name}". {BUILD_SYNTAX}') from None
        self.parameters = {
            parameter.name: parameter
            for parameter in parameters
            if parameter.kind != parameter.VAR_KEYWORD
        }
        self._accepts_any_keyword = len(self.parameters) < len(parameters)

    @property
    def required_names(self) -> list[str]:
        return [
            name
            for name, parameter in self.parameters.items()
            if parameter.default is parameter.empty
        ]

    def accepts_argument(self, name: str) -> bool:
        """A callable with **kwargs accepts any name that is not a likely typo of a parameter."""
        close_matches = get_close_matches(name, self.parameters, cutoff=0.85)
        return name in self.parameters or (self._accepts_any_keyword and not close_matches)

    def get_defaults(self, names: list[str]) -> Params:
        defaults = {
            name: self.parameters[name].default for name in names if name in self.parameters
        }
        return dict.fromkeys(names) | json.loads(json.dumps(defaults, default=lambda _: None))

    def convert_value(self, name: str, value: Any) -> Any:
        """Convert `value` to the parameter's annotated type, if that is bool, int, float or str."""
        parameter = self.parameters.get(name) or inspect.Parameter(
            "other", inspect.Parameter.KEYWORD_ONLY
        )
        expected_type = next(
            (k for k in (bool, int, float, str) if parameter.annotation in (k, k.__name__)), None
        )
        if type(value) is int and expected_type is float:
            return float(value)
        if expected_type and type(value) is not expected_type:
            raise UserError(f"should be {expected_type.__name__}, found {value!r}.")
        try:
            json.dumps(value, allow_nan=False)
        except (TypeError, ValueError):
            raise UserError(
                f"{value!r} is not JSON-serialisable. Use numbers, strings or lists."
            ) from None
        return value

    def is_fractional(self, name: str) -> bool:
        return name in self.parameters and isinstance(self.parameters[name].default, float)

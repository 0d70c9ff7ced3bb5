"""Validates TOML into typed, frozen settings, and collects every error."""

import re
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, get_args

import webencodings
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from kaggle_digits.errors import UserError, match_case, suggest_name


class Settings(BaseModel):
    """A table of settings. Each field's docstring is its entry in the reference."""

    model_config = ConfigDict(
        frozen=True,
        strict=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _normalize_case(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        table = match_key_case(table, cls.model_fields)
        for name in (name for name in cls.model_fields if isinstance(table.get(name), str)):
            annotations = get_args(cls.model_fields[name].annotation)
            choices = [
                c
                for annotation in annotations
                for c in get_args(annotation) or [annotation]
                if isinstance(c, str)
            ]
            table[name] = match_case(table[name], choices)
        return table


def match_key_case(table: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    """Return `table` with its keys in the case of `known`. A duplicate key is left unchanged."""
    renamed: dict[str, Any] = {}
    for key, value in table.items():
        name = key if key in known else match_case(str(key), known)
        renamed[key if name in table or name in renamed else name] = value
    return renamed


def read_text(path: Path) -> str:
    try:
        return webencodings.decode(path.read_bytes(), "utf-8", errors="strict")[0]
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text := read_text(path))
    except tomllib.TOMLDecodeError as error:
        remedy = 'Each line is [a.table] or key = value, with text in "straight quotes".'
        if re.search(r'= *"[^"\n]*\\', text):
            remedy = 'Write a Windows path with forward slashes, as in "data/train.csv".'
        raise UserError(f"{path} is not valid TOML: {error}. {remedy}") from None


class ProblemCollector:
    """Collects a file's errors, so that all of them are reported at once."""

    def __init__(self, path: Path | str) -> None:
        self.path = path
        self.messages: dict[str, str] = {}

    def add_problem(self, key: str, problem: str) -> None:
        self.messages.setdefault(key, problem)

    def parse_settings[S: Settings](
        self, settings_class: type[S], table: Mapping[str, Any], prefix: str = ""
    ) -> S | None:
        """Validate `table`. Invalid keys are recorded and dropped, so that validation continues."""
        table = match_key_case(table, settings_class.model_fields)
        try:
            return settings_class.model_validate(table)
        except ValidationError as failure:
            errors = failure.errors()
        for error in errors:
            path = [prefix, *(part for part in error["loc"] if isinstance(part, str))]
            self.add_problem(".".join(filter(None, path)), _describe_error(error, settings_class))
        invalid_keys = {error["loc"][0] for error in errors if error["loc"]} & table.keys()
        valid_entries = {key: value for key, value in table.items() if key not in invalid_keys}
        return self.parse_settings(settings_class, valid_entries, prefix) if invalid_keys else None

    def raise_if_any(self) -> None:
        if self.messages:
            count = "1 problem" if len(self.messages) == 1 else f"{len(self.messages)} problems"
            lines = "".join(f"\n  {key}: {problem}" for key, problem in self.messages.items())
            raise UserError(f"{self.path} has {count}{lines}")


def _describe_error(error: Mapping[str, Any], settings_class: type[Settings]) -> str:
    actual, message = error["input"], error["msg"]
    if error["type"] == "extra_forbidden":
        *tables, key = map(str, error["loc"])
        for name, field in settings_class.model_fields.items() if not tables else ():
            if key in getattr(field.annotation, "model_fields", ()):
                return f"there is no such key here. Move it under [{name}]."
        return (
            "there is no such key. "
            f"{suggest_name(key, _find_table(settings_class, tables).model_fields)}"
        )
    if error["type"] == "missing":
        return "this key is required. Add it."
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    expectation = re.sub(r"^\w+ should", "should", message).replace("dictionary", "table")
    quoted = isinstance(actual, str) and re.fullmatch(r"[-+\d._e]+|true|false", actual)
    return f"{expectation}, found {actual!r}." + (" Remove the quotes." if quoted else "")


def _find_table(settings_class: type[Settings], path: list[str]) -> type[Settings]:
    """Follow `path` from `settings_class` through nested tables, dicts and lists."""
    annotation: Any = settings_class
    for name in path:
        arguments = get_args(annotation)
        annotation = arguments[-1] if arguments else annotation.model_fields[name].annotation
    return annotation

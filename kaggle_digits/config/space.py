"""Search spaces: a TOML list is a set of choices, and a table is an inclusive range."""

import json
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any, Self

from pydantic import Field, model_validator

from kaggle_digits.settings import Settings

Params = dict[str, Any]  # hyperparameter values by name


@dataclass(frozen=True)
class Choices:
    options: list[Any]

    @property
    def size(self) -> float:
        return len(self.options)

    @property
    def extremes(self) -> list[Any]:
        return self.options

    def list_values(self) -> list[Any]:
        return self.options

    def find_nearest(self, value: Any) -> Any:
        if value in self.options:
            return value
        if all(type(number) in (int, float) for number in [value, *self.options]):
            return min(self.options, key=lambda option: abs(option - value))
        return self.options[0]

    def to_toml(self) -> list[Any]:
        return self.options

    def sample_value(self, rng: random.Random) -> Any:
        return rng.choice(self.options)

    def perturb_value(self, value: Any, rng: random.Random) -> Any:
        """Return the next option, cyclically."""
        return self.options[(self.options.index(value) + 1) % len(self.options)]

    def encode_value(self, value: Any) -> str:
        """Encode as JSON, since the tuners cannot store lists and conflate true with 1."""
        return json.dumps(value)

    def decode_value(self, text: str) -> Any:
        return json.loads(text)


class RangeSettings(Settings):
    """A range's keys in TOML."""

    low: float
    """The smallest value."""
    high: float
    """The largest value."""
    log: bool = False
    """Sample on a logarithmic scale."""
    step: float | None = Field(None, gt=0)
    """Restrict the values to `low`, `low + step` and so on."""

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.low > self.high:
            raise ValueError(f"low ({self.low:g}) is above high ({self.high:g}). Swap them.")
        if self.low == self.high:
            raise ValueError("low equals high. Put a fixed value in [params].")
        if self.log and self.low <= 0:
            raise ValueError(f"a log range needs low above 0, found {self.low:g}.")
        if self.log and self.step:
            raise ValueError("a range takes log or step, not both. Remove one.")
        step_count = (self.high - self.low) / self.step if self.step else 0
        if not math.isclose(step_count, round(step_count), rel_tol=1e-6):
            raise ValueError(f"steps of {self.step:g} from low never land on high. Change one.")
        return self


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool = False
    step: float | None = None  # always set for integers
    is_integer: bool = False

    @property
    def size(self) -> float:
        return round((self.high - self.low) / self.step) + 1 if self.step else math.inf

    @property
    def extremes(self) -> list[float]:
        return [self.find_nearest(self.low), self.find_nearest(self.high)]

    def list_values(self) -> list[float]:
        assert self.step
        return [self.find_nearest(self.low + index * self.step) for index in range(int(self.size))]

    def find_nearest(self, value: Any) -> float:
        value = (
            min(max(value, self.low), self.high)
            if isinstance(value, int | float)
            else self.interpolate_value(0.5)
        )
        if self.step:
            value = float(f"{self.low + round((value - self.low) / self.step) * self.step:.12g}")
        return round(value) if self.is_integer else float(min(max(value, self.low), self.high))

    def interpolate_value(self, fraction: float) -> float:
        if self.log:
            return self.low * (self.high / self.low) ** fraction
        return self.low + fraction * (self.high - self.low)

    def get_fraction(self, value: float) -> float:
        """The inverse of `interpolate_value`."""
        low, position, high = map(math.log if self.log else float, (self.low, value, self.high))
        return (position - low) / (high - low)

    def to_toml(self) -> dict[str, Any]:
        step = {"step": self.step} if self.step and not self.log else {}
        return {"low": self.low, "high": self.high} | ({"log": True} if self.log else step)

    def sample_value(self, rng: random.Random) -> float:
        return self.find_nearest(self.interpolate_value(rng.random()))

    def perturb_value(self, value: float, rng: random.Random) -> float:
        """Return a value at a distance of 0.2 to 0.5 of the range, within the bounds."""
        position, stride = self.get_fraction(value), rng.uniform(0.2, 0.5)
        return self.find_nearest(
            self.interpolate_value(
                rng.choice([p for p in (position - stride, position + stride) if 0 <= p <= 1])
            )
        )

    def encode_value(self, value: float) -> float:
        return value

    def decode_value(self, value: float) -> float:
        return self.find_nearest(value)


Dimension = Choices | Range


class SearchSpace(dict[str, Dimension]):
    @property
    def size(self) -> float:
        return math.prod(dimension.size for dimension in self.values())

    def iter_grid(self) -> Iterator[Params]:
        """Yield every combination of a finite space."""
        for values in product(*(dimension.list_values() for dimension in self.values())):
            yield dict(zip(self, values, strict=True))

    def iter_corners(self) -> Iterator[Params]:
        """Yield every combination of the choices and the range bounds."""
        return SearchSpace(
            {name: Choices(dimension.extremes) for name, dimension in self.items()}
        ).iter_grid()

    def sample_params(self, rng: random.Random) -> Params:
        return {name: dimension.sample_value(rng) for name, dimension in self.items()}

    def encode_params(self, params: Params) -> Params:
        return {name: dimension.encode_value(params[name]) for name, dimension in self.items()}

    def decode_params(self, values: Params) -> Params:
        return {name: dimension.decode_value(values[name]) for name, dimension in self.items()}

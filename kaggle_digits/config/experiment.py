"""An experiment: a model, fixed values, a search space and a budget."""

import json
import math
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, ValidationError

from kaggle_digits.arrays import compute_hash
from kaggle_digits.config.space import Params, Range, SearchSpace
from kaggle_digits.config.trial_config import TrialConfig
from kaggle_digits.data.dataset import TrainingData
from kaggle_digits.data.preprocessing.pixels import ImageKind
from kaggle_digits.html_repr import HtmlRepr
from kaggle_digits.images.augmentation import Augmentation, Distortion
from kaggle_digits.models.base import TrialSource
from kaggle_digits.models.candidates import AugmentationCandidate, Candidate, DatasetProfile
from kaggle_digits.settings import ProblemCollector, Settings

DEFAULT_ALGORITHMS = {"optuna": "tpe", "keras-tuner": "bayesian"}
DEFAULT_TRIALS = 20
MAX_AUGMENTED_PIXELS = 3_000_000_000
MAX_CHECKED_CORNERS = 4096
BOUNDARY_FRACTION = 0.05  # of a range's width


class TuneSettings(Settings):
    tuner: Literal["optuna", "keras-tuner"] = "optuna"
    """The library that proposes trials."""
    algorithm: str | None = None
    """Optuna: `tpe` (default), `random`, `grid`. keras-tuner: `bayesian` (default), `random`,
    `hyperband`."""
    trials: int | None = Field(None, ge=1)
    """The total, so a rerun resumes the search. Default: 20, or unlimited if `minutes` is set."""
    minutes: float | None = Field(None, gt=0)
    """The time limit of each invocation, for this file."""
    folds: int = Field(1, ge=1)
    """The number of cross-validation folds that each trial is scored on."""
    seed: int = Field(0, ge=0, lt=2**30)
    """The random seed of the searcher and of every trial."""
    prune: bool = False
    """Prune trials worse than the median: after a fold, or from half of their epochs onwards."""


@dataclass(frozen=True, repr=False)
class Experiment(HtmlRepr):
    path: Path
    model_name: str
    model_class: type[TrialSource]
    default_augmentation: str  # used unless a trial's parameters name another
    augmentations: dict[str, Augmentation]  # all that the experiment can use
    fixed_params: Params
    space: SearchSpace
    tune: TuneSettings
    top_level_fields: Params = field(default_factory=dict)  # model fields outside [params]
    build_defaults: Params = field(default_factory=dict)  # of the `build` callable's arguments
    image_kind: ImageKind = field(default_factory=ImageKind)  # which the model's defaults depend on

    @property
    def algorithm(self) -> str:
        return (self.tune.algorithm or DEFAULT_ALGORITHMS[self.tune.tuner]).lower()

    @property
    def has_tunable_epochs(self) -> bool:
        return bool(self.filter_overrides({"epochs": 1}))

    def list_candidates(self, profile: DatasetProfile) -> list[Candidate]:
        """List the model's candidates for `run` that this file allows."""
        return list(
            filter(self.is_allowed, self.model_class.list_candidates(self.image_kind, profile))
        )

    def is_allowed(self, candidate: Candidate | AugmentationCandidate) -> bool:
        allowed = self.filter_overrides(candidate.params) | self.fixed_params
        return all(
            allowed.get(name) == candidate.params[name] for name in candidate.required_params
        )

    def build_config(self, params: Params) -> TrialConfig:
        defaults: Params = {
            "augment": self.default_augmentation,
            **self.model_class.get_data_defaults(self.image_kind),
        }
        values = defaults | self.fixed_params | params
        set_amounts = self._get_augmentation_amounts(values.pop("augment"))
        amounts = {name: values.pop(name) for name in Distortion.model_fields if name in values}
        if arguments := {name: values.pop(name) for name in self.build_defaults if name in values}:
            values["arguments"] = arguments
        seed = self.tune.seed + values.pop("seed_offset", 0)  # set by `run`, for diversity
        model = self.model_class(**values, **self.top_level_fields)
        return TrialConfig(self.model_name, model, Augmentation(**set_amounts | amounts), seed)

    def get_default_params(self) -> Params:
        """Return the values in the search space that are nearest to the model's defaults."""
        fixed_params = {
            name: self.fixed_params[name]
            for name in self.model_class.model_fields
            if name in self.fixed_params
        }
        defaults = self.model_class(
            **self.model_class.get_data_defaults(self.image_kind) | fixed_params
        ).model_dump()
        defaults |= Augmentation(
            **self._get_augmentation_amounts(self.default_augmentation)
        ).model_dump()
        defaults |= {"augment": self.default_augmentation} | self.build_defaults
        return {
            name: dimension.find_nearest(defaults[name]) for name, dimension in self.space.items()
        }

    def filter_overrides(self, overrides: Params) -> Params:
        """Drop the `overrides` that [params] fixes, and clamp searched ones to the search space."""
        known_names = {
            *self.model_class.model_fields,
            *Distortion.model_fields,
            *self.space,
            "seed_offset",
        }
        allowed = {
            name: self.space[name].find_nearest(value) if name in self.space else value
            for name, value in overrides.items()
            if name in known_names and name not in self.fixed_params
        }
        augmentation = self.augmentations[str(allowed.get("augment", self.default_augmentation))]
        if (
            "flip" in augmentation.model_fields_set
            and not augmentation.flip
            and "flip" not in self.space
        ):
            allowed.pop("flip", None)
        return allowed

    def resolve_overrides(self, overrides: Params) -> Params:
        """Return the defaults, updated with the allowed `overrides` that have an effect."""
        params = self.get_default_params() | self.filter_overrides(overrides)
        key = self.build_config(params).key
        for name in [name for name in params if name not in self.space]:
            if (
                self.build_config(
                    reduced := {other: params[other] for other in params if other != name}
                ).key
                == key
            ):
                params = reduced
        return params

    def find_boundary_params(self, params: Params) -> dict[str, str]:
        """Map each parameter at a range bound that could be extended to "low" or "high"."""
        boundaries = {}
        for name, dimension in self.space.items():
            if not isinstance(dimension, Range) or dimension.size <= 2:
                continue
            if (
                not BOUNDARY_FRACTION
                < (fraction := dimension.get_fraction(params[name]))
                < 1 - BOUNDARY_FRACTION
            ):
                end, bound, direction = (
                    ("low", dimension.low, -1) if fraction < 0.5 else ("high", dimension.high, 1)
                )
                beyond = (
                    round(bound) + direction
                    if dimension.is_integer
                    else math.nextafter(bound, direction * math.inf)
                )
                with suppress(ValidationError):
                    self.build_config(params | {name: beyond})
                    boundaries[name] = end
        return boundaries

    def compute_revision_key(self) -> str:
        """Hash the experiment's meaning, excluding comments, key order and the budget."""
        space = {name: dimension.to_toml() for name, dimension in self.space.items()}
        augmentations = {
            name: augmentation.model_dump(exclude_defaults=True)
            for name, augmentation in self.augmentations.items()
        }
        search = [self.tune.tuner, self.algorithm, self.tune.folds, self.tune.seed]
        identity = [
            self.model_name,
            self.default_augmentation,
            augmentations,
            self.fixed_params,
            space,
            search,
        ]
        identity += [self.top_level_fields] if self.top_level_fields else []
        return compute_hash(json.dumps(identity, sort_keys=True))

    def adapt_to_data(self, training: TrainingData, on_gpu: bool = False) -> Self:
        """Apply the defaults for `training`, or raise UserError if a parameter is incompatible."""
        problems = ProblemCollector(self.path)
        adapted = replace(self, image_kind=training.image_kind._replace(on_gpu=on_gpu))
        shape, rows = training.image_kind.shape, len(training.labels)
        for config in adapted.list_corner_configs():
            for name, problem in config.model.find_incompatible_params(training.image_kind).items():
                problems.add_problem(self.get_toml_key(name), problem)
            copy_count = config.model.count_copies(config.augmentation)
            if copy_count * rows * shape[0] * shape[1] * shape[2] > MAX_AUGMENTED_PIXELS:
                limit = f"the limit of {MAX_AUGMENTED_PIXELS:,} augmented pixels"
                problems.add_problem(
                    "augment",
                    f"{copy_count} copies of {rows:,} rows exceed {limit}. Reduce copies.",
                )
        problems.raise_if_any()
        return adapted

    def list_corner_configs(self) -> list[TrialConfig]:
        return [
            self.build_config(params)
            for params in islice(self.space.iter_corners(), MAX_CHECKED_CORNERS)
        ]

    def get_toml_key(self, name: str) -> str:
        if name in ("model", "augment") and name not in self.space:
            return name
        return f"{'search' if name in self.space else 'params'}.{name}"

    def _get_augmentation_amounts(self, name: str) -> Params:
        return self.augmentations[name].get_amounts(min(self.image_kind.shape[:2]))

    def __repr__(self) -> str:
        return f"<Experiment {self.path.stem}: {self.model_name}, searching {list(self.space)}>"

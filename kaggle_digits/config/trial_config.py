"""A resolved configuration: everything that determines a trial besides its data."""

import inspect
import json
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib import metadata
from pathlib import Path
from typing import Any, Self

from kaggle_digits.arrays import compute_hash
from kaggle_digits.code_hash import hash_code
from kaggle_digits.errors import UserError
from kaggle_digits.images.augmentation import Augmentation
from kaggle_digits.models import TRIAL_SOURCES
from kaggle_digits.models.base import Model, TrialSource
from kaggle_digits.storage import PACKAGE

TRAINING_CODE = ("images", "features", "models", "execution/job.py")
LIBRARIES = ("numpy", "numba", "scikit-learn", "keras", "tensorflow")


@cache
def _hash_training_code(model: type[TrialSource]) -> str:
    files = [Path(inspect.getfile(model)), *(PACKAGE / path for path in TRAINING_CODE)]
    libraries = (
        distribution for name in LIBRARIES for distribution in metadata.distributions(name=name)
    )
    return compute_hash(hash_code(*files), *(distribution.version for distribution in libraries))


@dataclass(frozen=True)
class TrialConfig:
    model_name: str
    model: TrialSource
    augmentation: Augmentation
    seed: int

    @property
    def trainable_model(self) -> Model:
        if not isinstance(self.model, Model):
            raise UserError(f'model = "{self.model_name}" has no images to train on or to preview.')
        return self.model

    @property
    def epochs(self) -> int | None:
        return self.params["epochs"] if self.model.has_epochs else None

    @cached_property
    def params(self) -> dict[str, Any]:
        """The parameters that take effect."""
        left_out = {
            *self.model.find_inactive_params(self.augmentation),
            *self.model.top_level_fields,
        }
        return self.model.model_dump(exclude=left_out, exclude_none=True)

    @property
    def is_stochastic(self) -> bool:
        """Whether the trained model depends on the seed."""
        return self.model.is_stochastic or self.augmentation.changes_images

    @cached_property
    def key(self) -> str:
        """A hash that is equal for configurations that train identical models."""
        table = (self if self.is_stochastic else replace(self, seed=0)).to_table()
        return compute_hash(json.dumps(table, sort_keys=True))

    @property
    def code_hash(self) -> str:
        """A hash of the training code and of the library versions."""
        return _hash_training_code(type(self.model)) + self.model.hash_external_code()

    def to_table(self) -> dict[str, Any]:
        """Return the configuration with the structure of an experiment file."""
        return {
            "model": self.model_name,
            **self.model.model_dump(
                include=set(self.model.top_level_fields), exclude_defaults=True
            ),
            "augment": self.augmentation.model_dump(exclude_defaults=True) or "none",
            "params": self.params,
            "tune": {"seed": self.seed},
        }

    @classmethod
    def from_table(cls, table: dict[str, Any]) -> Self:
        augmentation = Augmentation(**({} if table["augment"] == "none" else table["augment"]))
        model_class = TRIAL_SOURCES[table["model"]]
        model = model_class(
            **table["params"],
            **{key: table[key] for key in model_class.top_level_fields if key in table},
        )
        return cls(table["model"], model, augmentation, table["tune"]["seed"])

"""The stored record of a trial."""

import zlib
from base64 import b64decode, b64encode
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import tomlkit
from pydantic import ValidationError

from kaggle_digits.arrays import Mask
from kaggle_digits.config.space import Params
from kaggle_digits.config.trial_config import TrialConfig

State = Literal["running", "complete", "pruned", "failed", "timed_out", "damaged", "forgotten"]


class EpochScore(NamedTuple):
    """A point on a learning curve, measured on a sample of the validation rows."""

    number: int
    loss: float
    accuracy: float
    seconds: float  # of training so far


class FoldScore(NamedTuple):
    rows: int
    errors: int
    loss: float  # calibrated log loss
    temperature: float
    packed_errors: str  # the compressed error mask, so that ranking loads no probabilities

    @classmethod
    def from_mask(cls, error_mask: Mask, loss: float, temperature: float) -> Self:
        packed = b64encode(zlib.compress(np.packbits(error_mask).tobytes())).decode()
        return cls(len(error_mask), int(error_mask.sum()), loss, temperature, packed)

    @property
    def error_mask(self) -> Mask:
        bits = np.frombuffer(zlib.decompress(b64decode(self.packed_errors)), np.uint8)
        return np.unpackbits(bits, count=self.rows).view(bool)


@dataclass(frozen=True, repr=False)
class Trial:
    experiment: str
    number: int
    revision: int
    data_hash: str  # of the training data and its folds
    config_table: dict[str, Any]  # the resolved configuration
    augmentation_name: str  # the name of its augmentation set
    sampled_params: Params  # searched or chosen by `run`, rather than fixed
    started: str
    pid: int
    state: State = "running"
    reason: str = ""  # why it failed or was pruned
    seconds: float = 0.0
    predict_seconds: float = 0.0  # the part of that spent on predicting
    scores: list[FoldScore] = field(default_factory=list)
    curve: list[EpochScore] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    code_hash: str = ""  # `TrialConfig.code_hash` at training time, if known
    device: str = ""  # CPU or GPU
    file: str = ""  # of its predictions, unless that is named by its id alone
    checksum: str = ""  # of that file

    @classmethod
    def from_manifest(cls, trial_id: str, config: dict[str, Any], data_hash: str) -> Self:
        """Build a trial from a manifest's entry, which is enough to refit it."""
        experiment, _, number = trial_id.rpartition("-")
        return cls(experiment, int(number), 0, data_hash, config, "", {}, "", 0, "complete")

    def __repr__(self) -> str:
        return f"<Trial {self.id}, {self.state}: {self.sampled_params}>"

    @property
    def id(self) -> str:
        return f"{self.experiment}-{self.number}"

    @cached_property
    def config(self) -> TrialConfig:
        return TrialConfig.from_table(self.config_table)

    @cached_property
    def unusable_reason(self) -> str:
        """Why this installation cannot train the trial, or ""."""
        try:
            return self.config.model.find_changed_code()
        except (KeyError, ValidationError):
            return f'this install of kdigits has no model "{self.config_table["model"]}" like it'

    @property
    def key(self) -> str:
        """Equal for trials of one configuration."""
        return self.id if self.unusable_reason else self.config.key

    @property
    def params(self) -> dict[str, Any]:
        return self.config_table["params"] | self.config_table.get("arguments", {})

    @property
    def is_scored(self) -> bool:
        return self.state in ("complete", "forgotten")

    @property
    def fold_count(self) -> int:
        """The number of folds, from fold 0, that it was scored on."""
        return len(self.scores)

    @property
    def toml(self) -> str:
        """An experiment file that reruns it."""
        tune = {"folds": max(self.fold_count, 1), **self.config_table["tune"]}
        file = {
            key: v for key, v in self.config_table.items() if key in ("model", "build", "augment")
        }
        if source := self.config_table.get("source"):  # embedded, as the file may have changed
            # TOML drops the leading newline of a multiline string.
            file["source"] = tomlkit.string(source, multiline=source[0] != "\n")
        return tomlkit.dumps(file | {"params": self.params, "tune": tune})

    def get_loss(self, folds: int | None = None) -> float:
        scores = self.scores[:folds]
        return sum(score.loss * score.rows for score in scores) / self.count_rows(folds)

    def count_rows(self, folds: int | None = None) -> int:
        return sum(score.rows for score in self.scores[:folds])

    def count_errors(self, folds: int | None = None) -> int:
        return sum(score.errors for score in self.scores[:folds])

    def get_accuracy(self, folds: int | None = None) -> float:
        return 1 - self.count_errors(folds) / self.count_rows(folds)

    def get_error_mask(self, folds: int | None = None) -> Mask:
        return np.concatenate([score.error_mask for score in self.scores[:folds]])

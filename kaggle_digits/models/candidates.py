"""What a model tells `run` about the configurations worth training, and what it is told."""

from typing import Any, NamedTuple

MAX_EASY_ERROR_RATE = 0.05


class DatasetProfile(NamedTuple):
    """What a quick model on a sample of the training rows has shown."""

    normalize_values: list[bool]  # the values of `normalize` that are worth training, best first
    flips_help: bool = False  # a mirror image has the same class
    error_rate: float = 1.0  # of the quick model

    @property
    def is_easy(self) -> bool:
        """Whether a small network comes near the best score."""
        return self.error_rate < MAX_EASY_ERROR_RATE


class Candidate(NamedTuple):
    """A configuration that `run` may train in place of a cheaper one."""

    params: dict[str, Any]
    relative_cost: float = 1.0  # its time, or an epoch's, over that of the model's defaults
    min_epochs: float = 0  # from which it beats a cheaper network trained for the same time
    required_params: tuple[str, ...] = ()  # which the experiment file must allow exactly


class AugmentationCandidate(NamedTuple):
    params: dict[str, Any]
    strength: float = 1.0  # the `augment_strength` of a long training
    required_params: tuple[str, ...] = ()

"""Everything that the planner can decide to do. Experiments are named as their trials are."""

from dataclasses import dataclass
from typing import NamedTuple

from kaggle_digits.config.space import Params
from kaggle_digits.config.trial_config import TrialConfig
from kaggle_digits.refit.plan import Refit


class Variant(NamedTuple):
    """One of an experiment's networks, which differ in seed and `normalize` for diversity."""

    experiment: str
    number: int  # from 0


@dataclass(frozen=True)
class ProfileDataset:
    pass


@dataclass(frozen=True)
class ProbeThroughput:
    """Time the first steps of a network."""

    experiment: str
    config: TrialConfig


@dataclass(frozen=True)
class ResizePool:
    """Restart with fewer workers, each of which then has more threads."""

    worker_count: int


@dataclass(frozen=True)
class StartTrial:
    """Score a new trial, or the folds that an earlier one with these parameters lacks."""

    experiment: str
    params: Params
    variant: Variant | None = None
    probe_key: str = ""  # of the throughput that its epochs were fitted to


@dataclass(frozen=True)
class SkipVariant:
    """Record that a variant will not be trained, so that no time is reserved for it."""

    variant: Variant


@dataclass(frozen=True)
class SuggestTrial:
    """Ask the experiment's searcher for a trial, and start that if there is one."""

    experiment: str
    fixed_params: Params
    trial_states: tuple[str, ...]  # when it was asked; it is not asked again until they change


@dataclass(frozen=True)
class StartRefit:
    refit: Refit
    is_fallback: bool = False  # it only ensures that there is something to submit


type Task = (
    ProfileDataset
    | ProbeThroughput
    | ResizePool
    | StartTrial
    | SkipVariant
    | SuggestTrial
    | StartRefit
)

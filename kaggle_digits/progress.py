"""The progress of a task."""

from collections.abc import Callable
from typing import NamedTuple


class Progress(NamedTuple):
    unit: str = "training"  # the counted unit, or the current activity if there is no count
    done: int = 0
    total: int = 0
    fold: int = 0  # from 0, of a trial's `folds`
    folds: int = 1

    @property
    def fraction(self) -> float:
        return (self.fold + self.done / (self.total or 1)) / self.folds

    def __str__(self) -> str:
        fold = f"fold {self.fold + 1}/{self.folds} " if self.folds > 1 else ""
        return fold + self.unit + (f" {self.done:,}/{self.total:,}" if self.total else "")


ProgressCallback = Callable[[Progress], None]


def ignore_progress(progress: Progress) -> None:
    pass

"""A fast model with injectable faults. `python -m tests.toy` runs the CLI with it registered."""

import os
import signal
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np

from kaggle_digits.arrays import compute_softmax
from kaggle_digits.models import MODELS
from kaggle_digits.models.base import FittedModel, Model
from kaggle_digits.threads import count_cores


@dataclass
class FittedMeans(FittedModel):
    means: np.ndarray

    def predict_proba(self, images):
        rows = images.reshape(len(images), -1) / 255
        return compute_softmax((rows @ self.means.T - (self.means**2).sum(axis=1) / 2) / 3)

    def get_weights(self):
        return [self.means]

    def save(self, directory):
        np.save(directory / "means.npy", self.means)

    @classmethod
    def load(cls, model, directory):
        return cls(np.load(directory / "means.npy"))


class ToyModel(Model):
    """Nearest class mean, made worse by `blur`."""

    title: ClassVar[str] = "toy"
    fitted_class: ClassVar = FittedMeans
    has_epochs: ClassVar[bool] = True

    blur: float = 0.0
    x: float = 0.0
    n: int = 0
    epochs: int = 1
    sleep: float = 0.0
    fault: str = "none"

    def fit(self, training):
        if log := os.environ.get("TOY_LOG"):
            with Path(log).open("a") as file:
                print(self.blur, len(training.labels), file=file)
        if self.fault == "raise" or os.environ.get("TOY_FAULT"):
            raise ValueError("toy trouble")
        if self.fault == "memory":
            np.zeros(2**60, np.uint8)
        if self.fault == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        flat = training.images[:].reshape(len(training.images), -1) / 255
        means = np.array(
            [flat[training.labels == c].mean(axis=0) for c in range(training.class_count)]
        )
        means += np.random.default_rng(training.seed).normal(0, self.blur, means.shape)
        means *= 1 + 0.01 * count_cores() * bool(os.environ.get("TOY_THREAD_NOISE"))

        fitted = FittedMeans(means * (np.nan if self.fault == "nan" else 1))
        for epoch in range(1, self.epochs + 1):
            time.sleep(self.sleep)
            training.on_epoch_end(epoch, fitted.predict_proba)
        return fitted


class StochasticModel(Model):
    """Depends on the seed, although it has no epochs."""

    title: ClassVar[str] = "dice"
    fitted_class: ClassVar = FittedMeans

    def fit(self, training):
        return ToyModel(blur=0.1).fit(replace(training, on_epoch_end=lambda *_: None))


if __name__ == "__main__":
    from kaggle_digits.cli import main
    from tests import toy  # under the name that workers can import

    MODELS["toy"] = toy.ToyModel
    main()

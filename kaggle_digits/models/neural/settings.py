"""The hyperparameters of the `Trainer`, which can be read without importing TensorFlow."""

from typing import Literal

from pydantic import Field

from kaggle_digits.settings import Settings


class TrainerSettings(Settings):
    epochs: int = Field(8, ge=1, le=1000)
    """Passes over the training rows."""
    batch_size: int = Field(128, ge=2, le=65_536)
    """Rows in each step; fewer on data so small that training would have under 60 steps.
    Unset, it is 256 on a GPU."""
    optimizer: Literal["muon", "adam"] = "muon"
    """Muon for convolution kernels with AdamW at a fifth of the rate for the rest, or plain Adam.
    """
    learning_rate: float = Field(0.02, gt=0, le=1000)
    """The peak learning rate. Unset, it is 0.04 for a CNN on photographs."""
    schedule: Literal["one-cycle", "plateau"] = "one-cycle"
    """Warm up for 8% of the steps and decay to zero, or halve the rate on each plateau."""
    plateau_epochs: int = Field(3, ge=1)
    """Epochs without better accuracy on the inner split before the rate halves (down to 1e-5)."""
    early_stopping: int = Field(0, ge=0)
    """Epochs without better inner-split accuracy before stopping at the best weights; 0 is off."""
    label_smoothing: float = Field(0.1, ge=0, lt=1)
    """The fraction of each target that is spread over all classes."""

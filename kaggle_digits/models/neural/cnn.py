"""The CNN's hyperparameters and layers. `Trainer` (trainer.py) trains it."""

from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field, model_validator

from kaggle_digits.arrays import Floats, Shape
from kaggle_digits.data.preprocessing.pixels import ImageKind
from kaggle_digits.errors import match_case
from kaggle_digits.images.augmentation import Augmentation
from kaggle_digits.models.base import TINY_IMAGE_SIDE
from kaggle_digits.models.candidates import Candidate, DatasetProfile
from kaggle_digits.models.neural.fitted import FittedNetwork
from kaggle_digits.models.neural.layouts import ARCHITECTURES, list_convolutions
from kaggle_digits.models.neural.model import NeuralModel


class Cnn(NeuralModel):
    title: ClassVar[str] = "convolutional network"

    architecture: Literal["shallow", "compact", "deep", "tutorial"] = "shallow"
    """The [layout](networks.md). Unset, it is compact for images under 16 pixels across and deep
    for photographs. Otherwise up to three `filters` are shallow, four compact, more deep."""
    filters: list[Annotated[int, Field(ge=1, le=1024)]] = Field(
        ARCHITECTURES["shallow"].filters, min_length=1, max_length=12
    )
    """Filters in each convolution. Unset, the architecture's defaults."""
    kernel_size: int = Field(3, ge=1, le=15)
    """Side of the kernels; in the shallow and deep architectures, of the first alone. The first is
    up to 3 pixels larger than this."""
    stride: int = Field(2, ge=1, le=2)
    """Stride of the first convolution. 1 keeps fine detail, for about twice the time, and is
    the default for images under 16 pixels across."""
    dense_units: int = Field(128, ge=1, le=8192)
    """Units in the tutorial architecture's dense layer."""
    dropout: float = Field(0.0, ge=0, lt=1)
    """Dropout before the last layer; in the tutorial architecture, after each pooling too."""

    epochs: int = Field(8, ge=1, le=1000)
    """Passes over the training rows. Unset, it rises on small data, to 16 for 10,000 rows and 30
    for 3,000 or fewer, except on photographs of 16 pixels or more."""
    label_smoothing: float = Field(0.02, ge=0, lt=1)
    """The fraction of each target spread over all classes. Unset, it is 0.2 for photographs."""

    @model_validator(mode="before")
    @classmethod
    def _infer_architecture_and_filters(cls, table: Any) -> Any:
        if isinstance(table.get("filters"), list):
            by_depth = ("shallow", "compact", "deep")[min(max(len(table["filters"]) - 3, 0), 2)]
            return {"architecture": by_depth} | table
        name = match_case(str(table.get("architecture")), ARCHITECTURES)
        return {"filters": ARCHITECTURES[name].filters} | table if name in ARCHITECTURES else table

    def build_network(self, shape: Shape, class_count: int) -> Any:
        from keras import Input, Sequential, layers

        tutorial, stack = self.architecture == "tutorial", [Input(shape)]
        layout = list_convolutions(
            self.architecture, min(shape[:2]), len(self.filters), self.kernel_size, self.stride
        )
        identity_layers = []
        for filters, step in zip(self.filters, layout, strict=True):
            convolution = layers.Conv2D(
                filters,
                step.kernel,
                step.stride,
                padding="same" if step.padded else "valid",
                use_bias=tutorial,
                kernel_initializer="he_normal" if tutorial else "glorot_uniform",
            )
            if step.starts_as_identity:
                identity_layers.append(convolution)
            activation = [layers.BatchNormalization(momentum=0.9), layers.ReLU()]
            if not step.pooled:
                stack += [convolution, *activation]
            elif tutorial:
                stack += [
                    convolution,
                    *activation,
                    layers.MaxPool2D(),
                    layers.Dropout(self.dropout),
                ]
            else:  # pooling first leaves a quarter as much to normalise
                stack += [convolution, layers.MaxPool2D(), *activation]
        stack += [layers.Flatten(), layers.Dropout(self.dropout)]
        if tutorial:
            stack += [layers.Dense(self.dense_units, "relu"), layers.Dropout(self.dropout)]
        network = Sequential([*stack, layers.Dense(class_count)])
        for convolution in identity_layers:
            convolution.kernel.assign(_initialize_near_identity(convolution.kernel.numpy()))
        return network

    def build_training_model(self, fitted: FittedNetwork) -> Any:
        from kaggle_digits.models.neural.training_clone import build_training_clone

        return fitted.logits if fitted.on_gpu else build_training_clone(fitted.logits)

    @classmethod
    def get_data_defaults(cls, images: ImageKind) -> dict[str, Any]:
        defaults = super().get_data_defaults(images)
        if not images.has_plain_background:
            defaults |= {"architecture": "deep", "label_smoothing": 0.2, "learning_rate": 0.04}
        if min(images.shape[:2]) < TINY_IMAGE_SIDE:
            defaults |= {"architecture": "compact", "stride": 1}
        if defaults.get("architecture") != "deep":  # whose epochs are six times as long
            defaults["epochs"] = min(max(round(8 * (42_000 / images.row_count) ** 0.5), 8), 30)
        return defaults

    @classmethod
    def list_candidates(cls, images: ImageKind, profile: DatasetProfile) -> list[Candidate]:
        is_tiny = min(images.shape[:2]) < TINY_IMAGE_SIDE
        small: dict[str, Any] = {"architecture": "compact" if is_tiny else "shallow"}
        small |= {"filters": [32, 64, 96]}
        wide = small | {"filters": [48, 96, 128]}
        deep: dict[str, Any] = {"architecture": "deep", "filters": [32, 64, 64, 128, 128]}
        if images.has_plain_background:
            deep["stride"] = 1  # which costs little here, and keeps fine detail
        candidate = partial(Candidate, required_params=("filters", "architecture"))
        if profile.is_easy or is_tiny:
            return [candidate(small), candidate(wide, 1.9, 16), candidate(deep, 6, 12)]
        deep["learning_rate"] = 0.04
        largest = deep | {"filters": [48, 96, 96, 192, 192]}
        larger = [candidate(wide, 1.9, 6), candidate(deep, 6, 4), candidate(largest, 13, 12)]
        return [candidate(small), *larger]

    def find_inactive_params(self, augmentation: Augmentation) -> dict[str, str]:
        inactive = super().find_inactive_params(augmentation)
        inactive_name = "stride" if self.architecture == "tutorial" else "dense_units"
        inactive[inactive_name] = f"on the {self.architecture} architecture"
        return inactive

    def find_incompatible_params(self, images: ImageKind) -> dict[str, str]:
        shape, side = images.shape, min(images.shape[:2])
        problem = f"the {self.architecture} architecture cannot fit a {shape[0]}x{shape[1]} image"
        if self.kernel_size > side:
            return {
                "kernel_size": f"{problem} with kernels of {self.kernel_size}. Use smaller ones."
            }
        if self.architecture == "tutorial" and len(self.filters) > side.bit_length():
            return {"filters": f"{problem}: it pools too often. List at most {side.bit_length()}."}
        return {}


def _initialize_near_identity(kernel: Floats) -> Floats:
    """Return `kernel` as a channel-wise identity plus 0.3 of its random initialisation."""
    channels = np.arange(min(kernel.shape[2:]))
    kernel[..., channels] *= 0.3
    kernel[1, 1, channels, channels] += 1
    return kernel

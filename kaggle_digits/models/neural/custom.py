"""A user's Keras network."""

from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from kaggle_digits.arrays import Shape
from kaggle_digits.errors import UserError
from kaggle_digits.models.custom import TRUST_HINT, CustomModel
from kaggle_digits.models.neural.model import NeuralModel


class CustomNetwork(CustomModel, NeuralModel):
    title: ClassVar[str] = "your own Keras network"
    supplied_argument_count: ClassVar[int] = 2

    def build_network(self, shape: Shape, class_count: int) -> Any:
        import keras

        network = self.build_model(shape, class_count)
        if not isinstance(network, keras.Model):
            raise TypeError(f"{self.build} must return a keras.Model, not {type(network).__name__}")
        if (output_shape := tuple(network(keras.Input(shape)).shape[1:])) != (class_count,):
            raise ValueError(
                f"{self.build} gives outputs of {output_shape}, for {class_count} classes"
            )
        if not all(layer.built for layer in network.layers):  # as in a subclassed model
            network(np.zeros((1, *shape), np.float32))
        return network

    def load_network(self, path: Path, shape: Shape, class_count: int) -> Any:
        import keras

        if self.build:
            return super().load_network(path, shape, class_count)
        try:
            return keras.saving.load_model(path, compile=False, safe_mode=True)
        except (TypeError, ValueError) as error:
            raise UserError(f"{path} needs the code that built it. {TRUST_HINT}") from error

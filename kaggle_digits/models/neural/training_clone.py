"""A clone of a network that trains faster on a CPU. Importing this imports TensorFlow.

Only its weights are kept. Inference and storage use Keras's own float32 layers.
"""

from typing import Any

import keras
import tensorflow as tf
from keras import layers

from kaggle_digits.models.neural.precision import has_bfloat16

CHANNEL_ALIGNMENT = 16  # channels; the fused kernel is slower for other counts


class FusedBatchNormalization(layers.BatchNormalization):
    """For training only: one fused kernel per pass, instead of a dozen operations."""

    def call(self, inputs: Any, training: bool = True) -> Any:
        outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(
            inputs, self.gamma.value, self.beta.value, epsilon=self.epsilon
        )
        for moving, batch_value in [(self.moving_mean, mean), (self.moving_variance, variance)]:
            moving.assign(self.momentum * moving + (1 - self.momentum) * batch_value)
        return outputs


def build_training_clone(model: Any) -> Any:
    policy = "mixed_bfloat16" if has_bfloat16() else "float32"

    def clone_layer(layer: Any) -> Any:
        layer_class = type(layer)
        if (
            layer_class is layers.BatchNormalization
            and layer.gamma.shape[0] % CHANNEL_ALIGNMENT == 0
        ):
            layer_class = FusedBatchNormalization
        needs_float32 = layer_class in (layers.Rescaling, layers.Dense)
        return layer_class.from_config(
            layer.get_config() | {"dtype": "float32" if needs_float32 else policy}
        )

    clone = keras.models.clone_model(model, clone_function=clone_layer, recursive=True)
    clone.set_weights(model.get_weights())
    return clone

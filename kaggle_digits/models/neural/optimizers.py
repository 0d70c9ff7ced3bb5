"""An optimiser and a schedule that Keras lacks. Importing this imports TensorFlow."""

from typing import Any

import keras
from keras import ops

WARM_UP_FRACTION = 0.08
MOMENTUM, KERNEL_DECAY = 0.8, 0.1
ADAM_RATE_FACTOR, ADAM_DECAY, BETA_1, BETA_2 = 0.2, 0.05, 0.9, 0.99


class OneCycle(keras.optimizers.schedules.LearningRateSchedule):
    """Linear warm-up to `peak`, then linear decay to zero."""

    def __init__(self, peak: float, steps: int) -> None:
        self.peak, self.steps = peak, steps

    def __call__(self, step: Any) -> Any:
        fraction = (ops.cast(step, "float32") + 0.5) / self.steps
        return self.peak * ops.minimum(
            fraction / WARM_UP_FRACTION, (1 - fraction) / (1 - WARM_UP_FRACTION)
        )


class Muon(keras.optimizers.Optimizer):
    """Muon (Jordan et al., 2024) for convolution kernels, with AdamW for every other weight.

    Keras's own Muon applies AdamW to convolution kernels, which is where Muon helps these networks.
    """

    def build(self, variables: list[Any]) -> None:
        super().build(variables)
        self.means, self.squares = self.add_optimizer_variables(variables, ["mean", "square"])

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        index = self._get_variable_index(variable)
        mean, square = self.means[index], self.squares[index]
        if len(variable.shape) == 4:
            self.assign(mean, MOMENTUM * mean + gradient)
            step = _orthogonalize_kernel(gradient + MOMENTUM * mean) + KERNEL_DECAY * variable
        else:
            count = ops.cast(self.iterations + 1, "float32")
            self.assign(mean, BETA_1 * mean + (1 - BETA_1) * gradient)
            self.assign(square, BETA_2 * square + (1 - BETA_2) * ops.square(gradient))
            denominator = ops.sqrt(square / (1 - BETA_2**count)) + 1e-8
            step = ADAM_RATE_FACTOR * (
                mean / (1 - BETA_1**count) / denominator + ADAM_DECAY * variable
            )
        self.assign_sub(variable, learning_rate * step)


def _orthogonalize_kernel(kernel: Any) -> Any:
    """Three Newton-Schulz steps bring every singular value near 1."""
    matrix = ops.reshape(kernel, (-1, kernel.shape[-1]))
    matrix = matrix / (ops.sqrt(ops.sum(ops.square(matrix))) + 1e-7)
    for _ in range(3):
        gram = ops.transpose(matrix) @ matrix
        matrix = 3.4445 * matrix + matrix @ (2.0315 * gram @ gram - 4.775 * gram)
    return ops.reshape(matrix, kernel.shape)

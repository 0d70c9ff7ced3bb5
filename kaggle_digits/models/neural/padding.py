"""Speeds up convolutions whose kernel is larger than their input. This imports TensorFlow.

Without AVX-512, oneDNN has only a reference implementation of their gradient, which is a hundred
times slower. Explicit padding gives the same result at the usual speed.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from keras import layers, ops

_original_convolution = layers.Conv2D.convolution_op


@contextmanager
def use_explicit_padding() -> Iterator[None]:
    """Patch Conv2D while a step is traced. Patching the class reaches a user's layers too."""
    layers.Conv2D.convolution_op = _convolve_padded
    try:
        yield
    finally:
        layers.Conv2D.convolution_op = _original_convolution


def _convolve_padded(layer: Any, inputs: Any, kernel: Any) -> Any:
    axes = list(zip(inputs.shape[1:3], layer.kernel_size, layer.strides, strict=True))
    layout = layer.padding, layer.data_format, layer.dilation_rate
    is_supported = layout == ("same", "channels_last", (1, 1)) and all(side for side, _, _ in axes)
    if not is_supported or all(side >= size for side, size, _ in axes):
        return _original_convolution(layer, inputs, kernel)
    totals = [max(size - 1 - (side - 1) % stride, 0) for side, size, stride in axes]
    margins = [(total // 2, total - total // 2) for total in totals]
    return ops.conv(ops.pad(inputs, [(0, 0), *margins, (0, 0)]), kernel, layer.strides)

"""Imports Keras as kdigits needs it, whatever KERAS_BACKEND and keras.json say."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kaggle_digits.errors import UserError


def configure_backend() -> None:
    """Set the variables that Keras and TensorFlow read on import."""
    # TensorFlow leaves oneDNN off without AVX-512, where it is faster too.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    if "keras" not in sys.modules:
        os.environ["KERAS_BACKEND"] = "tensorflow"


@contextmanager
def use_keras_defaults() -> Iterator[Any]:
    """Yield `keras`, with channels last and float32 until exit."""
    configure_backend()
    try:
        import keras
    except ImportError as error:
        raise UserError(
            f"A neural network needs TensorFlow ({error}). Run: pip install tensorflow"
        ) from None
    config = keras.config
    data_format, floatx, policy = config.image_data_format(), config.floatx(), config.dtype_policy()
    config.set_image_data_format("channels_last")
    config.set_floatx("float32")
    config.set_dtype_policy("float32")
    try:
        yield keras
    finally:
        config.set_image_data_format(data_format)
        config.set_floatx(floatx)
        config.set_dtype_policy(policy)

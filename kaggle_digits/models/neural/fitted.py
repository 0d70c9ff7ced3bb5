"""A Keras network that predicts with test-time augmentation, and its files."""

from pathlib import Path
from typing import Any, Self

import numpy as np

from kaggle_digits.arrays import Floats, Images, Shape, Weights, compute_softmax
from kaggle_digits.images.pipeline import CHUNK_ROWS, ImagePipeline
from kaggle_digits.keras_backend import use_keras_defaults
from kaggle_digits.models.base import FittedModel
from kaggle_digits.storage import load_arrays, save_arrays
from kaggle_digits.threads import split_range

NETWORK_FILE, WEIGHTS_FILE = "network.keras", "network.weights.h5"


class FittedNetwork(FittedModel):
    def __init__(
        self,
        pipeline: ImagePipeline,
        network: Any,
        shape: Shape,
        views: Floats,
        ends_in_softmax: bool | None = None,
    ) -> None:
        """`views` holds the test-time augmentation matrices, of which the first is the identity.

        `ends_in_softmax` is detected from the network's outputs unless it is given.
        """
        import keras

        self.pipeline, self.network, self.shape, self.views = pipeline, network, shape, views
        if ends_in_softmax is None:
            ends_in_softmax = _has_softmax_output(network, shape)
        self.ends_in_softmax, inputs = ends_in_softmax, keras.Input(shape, dtype="float32")
        outputs = network(keras.layers.Rescaling(1 / 255, dtype="float32")(inputs))
        if outputs.dtype != "float32":
            outputs = keras.ops.cast(outputs, "float32")
        if ends_in_softmax:
            outputs = keras.ops.log(outputs + 1e-12)
        self.logits = keras.Model(inputs, outputs)  # from pixels of 0 to 255
        self.on_gpu, self._forward = False, self.logits.predict_on_batch
        if keras.backend.backend() == "tensorflow":  # a notebook may have imported another
            import tensorflow as tf

            self.on_gpu = bool(tf.config.list_physical_devices("GPU"))
            self._forward = tf.function(
                lambda images: self.logits(images, training=False),
                input_signature=[tf.TensorSpec((None, *shape))],
                autograph=False,
            )

    def predict_proba(self, images: Images, view_count: int | None = None) -> Floats:
        """Average the logits of the first `view_count` views, by default all."""
        from kaggle_digits.images.transforms import resample_images

        def compute_logits(batch: Images) -> Floats:
            transforms = self.pipeline.compute_transforms(batch)
            views = (resample_images(batch, transforms @ view) for view in self.views[:view_count])
            return np.mean([np.asarray(self._forward(view)) for view in views], axis=0)

        batches = split_range(len(images), 4 * CHUNK_ROWS if self.on_gpu else CHUNK_ROWS // 2)
        return compute_softmax(np.concatenate([compute_logits(images[rows]) for rows in batches]))

    def get_weights(self) -> Weights:
        return self.network.get_weights()

    def save(self, directory: Path) -> None:
        save_arrays(
            directory / "views.npz",
            shape=self.shape,
            classes=self.logits.output_shape[1],
            views=self.views,
            ends_in_softmax=self.ends_in_softmax,
        )
        try:
            self.network.save(directory / NETWORK_FILE)
        except (NotImplementedError, TypeError):  # a subclass that has no get_config
            (directory / NETWORK_FILE).unlink(missing_ok=True)
            self.network.save_weights(directory / WEIGHTS_FILE)

    @classmethod
    def load(cls, model: Any, directory: Path) -> Self:
        stored = load_arrays(directory / "views.npz")
        shape, views = tuple(stored["shape"].tolist()), stored["views"]
        path = directory / (WEIGHTS_FILE if (directory / WEIGHTS_FILE).exists() else NETWORK_FILE)
        with use_keras_defaults():
            network = model.load_network(path, shape, stored["classes"])
            return cls(model.pipeline, network, shape, views, stored.get("ends_in_softmax"))


def _has_softmax_output(network: Any, shape: Shape) -> bool:
    from keras import ops

    outputs = network(np.random.default_rng(0).random((4, *shape), np.float32))
    outputs = ops.convert_to_numpy(ops.cast(outputs, "float32"))
    # A softmax in bfloat16 sums to 1 within about 0.01.
    return bool(outputs.min() >= 0 and np.allclose(outputs.sum(axis=1), 1, atol=0.015))

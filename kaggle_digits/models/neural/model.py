"""The base of the neural models: a subclass builds the network, and the `Trainer` trains it."""

import gc
from abc import abstractmethod
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field

from kaggle_digits.arrays import Floats, Shape
from kaggle_digits.data.preprocessing.pixels import ImageKind
from kaggle_digits.images.augmentation import Augmentation
from kaggle_digits.keras_backend import use_keras_defaults
from kaggle_digits.models.base import FittedModel, Model, TrainingSet
from kaggle_digits.models.candidates import AugmentationCandidate, DatasetProfile
from kaggle_digits.models.neural.fitted import FittedNetwork
from kaggle_digits.models.neural.settings import TrainerSettings
from kaggle_digits.threads import limit_blas_threads

TTA_STRENGTH = 0.5
WARM_START_EPOCH_FACTOR, WARM_START_RATE_FACTOR = 0.25, 0.1  # of the trial's values
LOW_AUGMENT_STRENGTH = 0.3  # for a set that is meant for strokes, on images of objects
CENTRED_AUGMENT_STRENGTH = 0.6  # for the photo set, on objects centred on a plain background


class NeuralModel(TrainerSettings, Model):
    fitted_class: ClassVar[type[FittedModel]] = FittedNetwork
    has_epochs: ClassVar[bool] = True
    has_epoch_cost: ClassVar[bool] = True
    uses_gpu: ClassVar[bool] = True
    min_budget_seconds: ClassVar[float] = 40  # importing TensorFlow takes too much of less
    length_params: ClassVar[tuple[str, ...]] = ("epochs", "augment_strength", "tta")

    tta: int = Field(4, ge=0, le=64)
    """Test-time augmentation: mildly augmented views that are averaged into each prediction."""

    @abstractmethod
    def build_network(self, shape: Shape, class_count: int) -> Any:
        """Return an untrained `keras.Model`, from pixels of 0 to 1 to logits or probabilities."""

    def build_training_model(self, fitted: FittedNetwork) -> Any:
        """Return the model to train: `fitted.logits`, or a clone with the same weights."""
        return fitted.logits

    def load_network(self, path: Path, shape: Shape, class_count: int) -> Any:
        """Only the weights are read, since an older Keras cannot read a newer one's layers."""
        network = self.build_network(shape, class_count)
        network.load_weights(path)
        return network

    def fit(self, training: TrainingSet) -> FittedModel:
        with use_keras_defaults() as keras:
            from kaggle_digits.models.neural.trainer import Trainer

            keras.backend.clear_session(free_memory=False)
            gc.collect()  # the last trial's graphs, which a reused worker would otherwise keep
            keras.utils.set_random_seed(training.seed)
            _, height, width, channels = training.images.shape
            network = self.build_network(shape := (height, width, channels), training.class_count)
            if training.initial_weights:
                network.set_weights(training.initial_weights)
            fitted = FittedNetwork(self.pipeline, network, shape, self._sample_views(training))
            training.metadata["device"] = "GPU" if fitted.on_gpu else "CPU"
            training.metadata["layers"] = _describe_layers(network)
            if self.epochs:
                with limit_blas_threads():
                    Trainer(self, fitted, self.build_training_model(fitted)).train_network(training)
            return fitted

    @property
    def warm_start_epochs(self) -> int | None:
        is_sampled = self.max_rows or self.refit_max_rows
        if is_sampled or self.early_stopping or self.schedule != "one-cycle":
            return None
        return max(round(self.epochs * WARM_START_EPOCH_FACTOR), 1)

    def with_warm_start(self, epochs: int) -> Self:
        rate = self.learning_rate * WARM_START_RATE_FACTOR
        return self.model_copy(update={"epochs": epochs, "learning_rate": rate})

    @classmethod
    def get_data_defaults(cls, images: ImageKind) -> dict[str, Any]:
        return super().get_data_defaults(images) | ({"batch_size": 256} if images.on_gpu else {})

    @classmethod
    def list_augmentations(
        cls, images: ImageKind, profile: DatasetProfile, default: Augmentation
    ) -> list[AugmentationCandidate]:
        candidates = []
        if profile.flips_help or not images.has_plain_background:  # objects, and not characters
            strength = CENTRED_AUGMENT_STRENGTH if images.has_plain_background else 1.0
            params = {"augment": "photo", "flip": profile.flips_help}
            candidates.append(AugmentationCandidate(params, strength, ("augment",)))
        if profile.flips_help and default.changes_images and not (default.copies or default.flip):
            candidates.append(AugmentationCandidate({"flip": True}, LOW_AUGMENT_STRENGTH))
        return candidates

    @classmethod
    def get_length_params(cls, epochs: int, strength: float, flips: bool) -> dict[str, Any]:
        """A short training underfits a full augmentation set, and has no time for many views."""
        strength = round(strength * min(0.3 * epochs**0.5, 1), 2)
        params = {"epochs": epochs, "augment_strength": strength}
        if flips:
            return params | {"tta": 1}  # the mirror image
        return params | {"tta": 2} if epochs < 12 else params

    def count_views(self, augmentation: Augmentation) -> int:
        return 1 if "tta" in self.find_inactive_params(augmentation) else 1 + self.tta

    def find_inactive_params(self, augmentation: Augmentation) -> dict[str, str]:
        inactive = super().find_inactive_params(augmentation)
        if self.schedule != "plateau":
            inactive["plateau_epochs"] = 'unless schedule = "plateau"'
        if augmentation.copies or not augmentation.changes_images:
            inactive["tta"] = "without a random augmentation set"
        return inactive

    def _sample_views(self, training: TrainingSet) -> Floats:
        """Return the identity, then opposite pairs of transforms, whose mean is unbiased."""
        count = self.count_views(training.augmentation) - 1
        strength = TTA_STRENGTH * self.augment_strength
        halves = [
            training.augmentation.sample_transforms(
                (count + 1) // 2, np.random.default_rng(training.seed), sign * strength, flips
            )
            for sign, flips in [(1, 1.0), (-1, 0.0)]
        ]
        pairs = np.stack(halves, axis=1).reshape(-1, 3, 3)[:count]
        return np.concatenate([np.eye(3, dtype=np.float32)[None], pairs])


def _describe_layers(network: Any) -> list[tuple[str, tuple[int, ...], int]]:
    """List class, output shape and parameter count. Keras keeps no shapes in a subclassed model."""
    return [
        (
            type(layer).__name__,
            getattr(getattr(layer, "output", None), "shape", ())[1:],
            layer.count_params(),
        )
        for layer in network.layers
        if layer.built
    ]

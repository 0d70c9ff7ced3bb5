"""A multilayer perceptron, on scikit-learn."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from kaggle_digits.arrays import Floats, Images, Indices, compute_softmax
from kaggle_digits.images.augmentation import Augmentation
from kaggle_digits.models.base import TrainingSet
from kaggle_digits.models.classical.model import Classifier, TrainingVectors, VectorModel
from kaggle_digits.storage import load_arrays, save_arrays

RATE_FACTORS = (1.0, 0.3, 0.1, 0.03)  # the rate in each quarter of the epochs, over `learning_rate`


@dataclass(frozen=True)
class MlpClassifier(Classifier):
    """The weights of scikit-learn's MLP, for inference."""

    layers: list[Floats]  # each has the biases as its last row
    trained_classes: Indices  # those present in the training rows
    classes: int

    @classmethod
    def from_sklearn(cls, network: Any, classes: int) -> Self:
        layers = map(np.vstack, zip(network.coefs_, network.intercepts_, strict=True))
        return cls(list(layers), network.classes_, classes)

    def predict_proba(self, vectors: Floats) -> Floats:
        for layer in self.layers[:-1]:
            vectors = (vectors @ layer[:-1] + layer[-1]).clip(0)
        logits = np.full((len(vectors), self.classes), -np.inf, np.float32)
        outputs = vectors @ self.layers[-1][:-1] + self.layers[-1][-1]
        logits[:, self.trained_classes] = (
            outputs if len(self.trained_classes) > 2 else outputs * [0, 1]
        )
        return compute_softmax(logits)

    def save(self, directory: Path) -> None:
        layers = {f"layer{index}": layer for index, layer in enumerate(self.layers)}
        save_arrays(
            directory / "classifier.npz", known=self.trained_classes, classes=self.classes, **layers
        )

    @classmethod
    def load(cls, model: Any, directory: Path) -> Self:
        stored = load_arrays(directory / "classifier.npz")
        trained_classes, classes = stored.pop("known"), stored.pop("classes")
        return cls(list(stored.values()), trained_classes, classes)


class Mlp(VectorModel):
    classifier_class: ClassVar[type[Classifier]] = MlpClassifier
    has_epochs: ClassVar[bool] = True
    title: ClassVar[str] = "multilayer perceptron"

    whiten: bool = True
    """Scale each principal component to unit variance, which an MLP learns from much better."""
    hidden_layers: list[Annotated[int, Field(ge=1, le=8192)]] = Field(
        [512], min_length=1, max_length=8
    )
    """Units in each hidden layer."""
    alpha: float = Field(0.03, ge=0, le=100)
    """L2 penalty on the weights."""
    solver: Literal["adam", "sgd", "lbfgs"] = "adam"
    """The optimiser."""
    epochs: int = Field(16, ge=1, le=10_000)
    """Passes over the training rows; iterations, for L-BFGS."""
    learning_rate: float = Field(0.003, gt=0, le=10)
    """The initial learning rate. It decays after each quarter of the epochs."""
    batch_size: int = Field(256, ge=1, le=65_536)
    """Rows in each step."""

    def fit_vectors(self, vectors: TrainingVectors, training: TrainingSet) -> Classifier:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.neural_network import MLPClassifier

        network: Any = MLPClassifier(
            self.hidden_layers,
            solver=self.solver,
            alpha=self.alpha,
            batch_size=min(self.batch_size, len(vectors.labels)),
            n_iter_no_change=self.epochs,
            random_state=np.random.RandomState(training.seed),
            warm_start=True,
        )

        def predict_proba(images: Images) -> Floats:
            return MlpClassifier.from_sklearn(network, training.class_count).predict_proba(
                vectors.projection(images)
            )

        completed_epochs = 0
        stages = (1.0,) if self.solver == "lbfgs" else RATE_FACTORS
        for factor, epochs in zip(
            stages, np.array_split(range(self.epochs), len(stages)), strict=True
        ):
            if len(epochs):
                completed_epochs += len(epochs)
                rate = self.learning_rate * factor
                network.set_params(max_iter=len(epochs), learning_rate_init=rate)
                with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                    network.fit(vectors.values, vectors.labels)
                training.on_epoch_end(completed_epochs, predict_proba)
        return MlpClassifier.from_sklearn(network, training.class_count)

    def find_inactive_params(self, augmentation: Augmentation) -> dict[str, str]:
        step_params = ["learning_rate", "batch_size"] if self.solver == "lbfgs" else []
        return super().find_inactive_params(augmentation) | dict.fromkeys(
            step_params, 'with solver = "lbfgs"'
        )

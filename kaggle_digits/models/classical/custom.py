"""A user's scikit-learn estimator, which is stored with skops."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self
from zipfile import ZipFile

import numpy as np

from kaggle_digits.arrays import Floats, compute_softmax
from kaggle_digits.errors import UserError
from kaggle_digits.models.base import TrainingSet
from kaggle_digits.models.classical.model import Classifier, TrainingVectors, VectorModel
from kaggle_digits.models.custom import TRUST_HINT, CustomModel

MIN_PROBABILITY = 1e-4  # in place of 0, which no calibration could correct


@dataclass(frozen=True)
class EstimatorClassifier(Classifier):
    estimator: Any
    classes: int

    def predict_proba(self, vectors: Floats) -> Floats:
        if hasattr(self.estimator, "predict_proba"):
            class_probabilities = self.estimator.predict_proba(vectors)
        else:
            margins = self.estimator.decision_function(vectors).reshape(len(vectors), -1)
            class_probabilities = compute_softmax(
                margins * [0, 1] if margins.shape[1] == 1 else margins
            )
        probabilities = np.zeros((len(vectors), self.classes), np.float32)
        probabilities[:, getattr(self.estimator, "classes_", slice(None))] = class_probabilities
        probabilities[probabilities == 0] = MIN_PROBABILITY
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def save(self, directory: Path) -> None:
        import skops.io

        skops.io.dump(vars(self), path := directory / "estimator.skops")
        for name in skops.io.get_untrusted_types(file=path):
            module, _, attribute = name.rpartition(".")
            if module in sys.modules and not hasattr(sys.modules[module], attribute):
                raise TypeError(
                    f"it holds {attribute}, which cannot be imported again. Define each function "
                    "and class by name at the top level of your file, with no lambda."
                )

    @classmethod
    def load(cls, model: "CustomEstimator", directory: Path) -> Self:
        import sklearn
        import skops.io

        types = skops.io.get_untrusted_types(file=(path := directory / "estimator.skops"))
        if types and not model.build:
            raise UserError(f"{path} holds {', '.join(types)}, which could run code. {TRUST_HINT}")
        if model.source:
            model.load_callable()  # the file may define the estimator's class
        try:
            return cls(**skops.io.load(path, trusted=types))
        except Exception as error:  # scikit-learn keeps no format from one release to the next
            with ZipFile(path) as archive:
                schema = archive.read("schema.json").decode()
            match = re.search(r'(?s)"_sklearn_version".*?"content": "\\"([\w.]+)', schema)
            saved_version = match[1] if match else sklearn.__version__
            requirement = (
                "the libraries"
                if saved_version == sklearn.__version__
                else f"scikit-learn=={saved_version}"
            )
            raise UserError(
                f"{path} does not open here ({error}). Export it again, or install {requirement} "
                "that it was saved with."
            ) from error


class CustomEstimator(CustomModel, VectorModel):
    title: ClassVar[str] = "your own scikit-learn estimator"
    classifier_class: ClassVar[type[Classifier]] = EstimatorClassifier

    def fit_vectors(self, vectors: TrainingVectors, training: TrainingSet) -> Classifier:
        estimator = self.build_model()
        if not any(hasattr(estimator, name) for name in ("predict_proba", "decision_function")):
            raise TypeError(
                f"{self.build} must give an estimator with predict_proba or decision_function"
            )
        settings = estimator.get_params() if hasattr(estimator, "get_params") else {}
        for name in (
            key for key in settings if key.endswith("random_state") and settings[key] is None
        ):
            estimator.set_params(**{name: training.seed})
        estimator.fit(vectors.values.copy(), vectors.labels)  # which it is free to overwrite
        return EstimatorClassifier(estimator, training.class_count)

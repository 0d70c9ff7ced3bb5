"""The sources of trials, by the name that an experiment file gives as `model`."""

from collections import ChainMap
from collections.abc import Mapping
from typing import Any

from kaggle_digits.models.base import Model, TrialSource
from kaggle_digits.models.classical.custom import CustomEstimator
from kaggle_digits.models.classical.knn import Knn
from kaggle_digits.models.classical.mlp import Mlp
from kaggle_digits.models.classical.svm import Svm
from kaggle_digits.models.external import ExternalPredictions
from kaggle_digits.models.neural.cnn import Cnn
from kaggle_digits.models.neural.custom import CustomNetwork

# `run` starts experiments in this order.
MODELS: dict[str, type[Model]] = {
    "cnn": Cnn,
    "svm": Svm,
    "knn": Knn,
    "mlp": Mlp,
    "sklearn": CustomEstimator,
    "keras": CustomNetwork,
}
TRIAL_SOURCES: Mapping[str, type[TrialSource]] = ChainMap[str, Any](
    {"predictions": ExternalPredictions}, MODELS
)

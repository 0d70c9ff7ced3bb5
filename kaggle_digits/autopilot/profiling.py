"""Measures a `DatasetProfile` in a second or two, on a sample of the training rows."""

from functools import cache

import numpy as np

from kaggle_digits.arrays import Floats
from kaggle_digits.data.dataset import Dataset
from kaggle_digits.data.folds.assignment import sample_stratified
from kaggle_digits.data.preprocessing.pixels import ImageKind
from kaggle_digits.features.gradients import GradientFeatures
from kaggle_digits.images.pipeline import ImagePipeline
from kaggle_digits.models.base import Model
from kaggle_digits.models.candidates import DatasetProfile

SAMPLE_ROWS = 1000  # to fit, and as many to score
# Adding mirror images multiplies the loss by 0.95 to 1.02 on photographs and clothes, and by 1.11
# to 1.27 on digits.
MAX_FLIP_LOSS_RATIO = 1.06
MAX_DIVERSITY_LOSS_RATIO = 1.7  # up to which the worse value of `normalize` still improves a blend


def get_default_profile(kind: ImageKind) -> DatasetProfile:
    """For when profiling fails: shapes on a plain background are easy, and photographs hard."""
    normalize = Model.get_data_defaults(kind)["normalize"]
    return DatasetProfile([normalize], error_rate=0.0 if kind.has_plain_background else 1.0)


def profile_dataset(dataset: Dataset, *_: object) -> DatasetProfile:
    """Fit kernel ridge regression on gradient features, with and without normalising and flips."""
    from sklearn.kernel_ridge import KernelRidge

    training = dataset.training
    halves = (np.flatnonzero(training.folds % 2 == parity) for parity in (1, 0))
    fit_rows, held_out = (r[sample_stratified(training.labels[r], SAMPLE_ROWS)] for r in halves)
    images = {"fit": training.images[fit_rows], "held out": training.images[held_out]}
    images["mirrored"] = images["fit"][:, :, ::-1].copy()
    one_hot, labels = np.eye(len(training.classes), dtype=np.float32), training.labels[held_out]

    @cache
    def extract_features(normalize: bool, name: str) -> Floats:
        return GradientFeatures().extract_in_parallel(images[name], ImagePipeline(normalize))

    def measure_loss_and_error(normalize: bool, *names: str) -> tuple[float, float]:
        features = np.concatenate([extract_features(normalize, name) for name in names])
        ridge = KernelRidge(0.05, kernel="rbf", gamma=0.5 / max(features.var(axis=0).sum(), 1e-6))
        ridge.fit(features, one_hot[np.tile(training.labels[fit_rows], len(names))])
        outputs = ridge.predict(extract_features(normalize, "held out"))
        return np.square(outputs - one_hot[labels]).sum(), np.mean(outputs.argmax(axis=1) != labels)

    values = {False, training.image_kind.has_plain_background}
    results = {normalize: measure_loss_and_error(normalize, "fit") for normalize in values}
    best, *others = sorted(results, key=results.__getitem__)
    loss, error_rate = results[best]
    mirrored_loss, _error_rate = measure_loss_and_error(best, "fit", "mirrored")
    useful = [value for value in others if results[value][0] < MAX_DIVERSITY_LOSS_RATIO * loss]
    flips_help = bool(mirrored_loss < MAX_FLIP_LOSS_RATIO * loss)
    return DatasetProfile([best, *useful], flips_help, float(error_rate))

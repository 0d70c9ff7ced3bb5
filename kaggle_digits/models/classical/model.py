"""The base of the classical models: features and PCA, computed once for a fold and cached."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from kaggle_digits.arrays import Floats, Images, Indices, compute_hash
from kaggle_digits.data.preprocessing.pixels import ImageKind
from kaggle_digits.features import EXTRACTORS
from kaggle_digits.features.base import FeatureExtractor
from kaggle_digits.images.augmentation import MAX_COPIES, Augmentation
from kaggle_digits.images.subset import ImageRows, hash_images
from kaggle_digits.models.base import FittedModel, Model, TrainingSet
from kaggle_digits.storage import invert_names, load_arrays, rename_keys, save_arrays

CACHE_BYTES = 900_000_000
DEFAULT_COMPONENTS = 100


class Classifier(ABC):
    """A classifier of vectors. The default `save` and `load` suit a dataclass of arrays."""

    stored_keys: ClassVar[dict[str, str]] = {}  # of the fields that are stored under another name

    @abstractmethod
    def predict_proba(self, vectors: Floats) -> Floats: ...

    def save(self, directory: Path) -> None:
        save_arrays(directory / "classifier.npz", **rename_keys(vars(self), self.stored_keys))

    @classmethod
    def load(cls, model: Any, directory: Path) -> Self:
        stored = load_arrays(directory / "classifier.npz")
        return cls(**rename_keys(stored, invert_names(cls.stored_keys)))


@dataclass(frozen=True)
class Projection:
    """Maps images to vectors: feature extraction, then the PCA of the training rows."""

    model: "VectorModel"
    axes: Floats  # (features, components); empty if PCA is off
    centre: Floats
    caches_features: bool = True  # for the next trial on the same fold

    def __call__(self, images: Images) -> Floats:
        def extract_features() -> Floats:
            return self.model.extractor.extract_in_parallel(images, self.model.pipeline)

        if not self.caches_features:
            return self.project_features(extract_features())
        return self.project_features(
            _get_cached(self.model.hash_features(images), extract_features)
        )

    def project_features(self, features: Floats) -> Floats:
        return features @ self.axes - self.centre if self.axes.size else features


@dataclass(frozen=True)
class TrainingVectors:
    """The training rows, followed by their augmented copies."""

    values: Floats
    labels: Indices
    projection: Projection


@dataclass(frozen=True)
class FittedVectorModel(FittedModel):
    projection: Projection
    classifier: Classifier

    def predict_proba(self, images: Images) -> Floats:
        return self.classifier.predict_proba(self.projection(images))

    def save(self, directory: Path) -> None:
        save_arrays(directory / "pca.npz", axes=self.projection.axes, centre=self.projection.centre)
        self.classifier.save(directory)

    @classmethod
    def load(cls, model: "VectorModel", directory: Path) -> Self:
        projection = Projection(model, **load_arrays(directory / "pca.npz"), caches_features=False)
        return cls(projection, model.classifier_class.load(model, directory))


class VectorModel(Model):
    fitted_class: ClassVar[type[FittedModel]] = FittedVectorModel
    classifier_class: ClassVar[type[Classifier]]

    features: Literal[*EXTRACTORS] = "gradients"  # type: ignore[valid-type]
    """The feature extractor: gradient directions pooled on a 7x7 grid, or the pixels themselves."""
    scale_pixels: bool = True
    """Divide pixel features by 255."""
    pca_components: int = Field(DEFAULT_COMPONENTS, ge=0, le=4096)
    """Principal components kept; 0 turns PCA off."""
    whiten: bool = False
    """Scale each principal component to unit variance."""
    augment_copies: int = Field(2, ge=1, le=MAX_COPIES)
    """Augmented copies trained on beside the originals, given an augmentation set."""

    @abstractmethod
    def fit_vectors(self, vectors: TrainingVectors, training: TrainingSet) -> Classifier: ...

    @property
    def extractor(self) -> FeatureExtractor:
        extractor_class = EXTRACTORS[self.features]
        return extractor_class(**{f.name: getattr(self, f.name) for f in fields(extractor_class)})

    def fit(self, training: TrainingSet) -> FittedModel:
        vectors = self.compute_vectors(training)
        return FittedVectorModel(vectors.projection, self.fit_vectors(vectors, training))

    def compute_vectors(self, training: TrainingSet) -> TrainingVectors:
        copy_count = self.count_copies(training.augmentation)
        copies = f"{training.augmentation!r} {copy_count} {self.augment_strength} {training.seed}"
        key = self.hash_features(training.images, copies if copy_count else "")
        features = _get_cached(key, lambda: self._extract_with_copies(training))
        projection = Projection(self, np.zeros(0), np.zeros(0))
        if count := self.pca_components:
            pca = _get_cached(f"{key} pca", lambda: fit_pca(features))
            axes, variances = pca.components_[:count].T, pca.explained_variance_[:count]
            variance_ratios = variances / max(pca.explained_variance_.sum(), 1e-12)
            training.metadata["explained_variance"] = variance_ratios.tolist()
            scales = np.sqrt(variances + 1e-6 * variances[0] + 1e-12) if self.whiten else 1
            projection = Projection(self, axes / scales, pca.mean_ @ axes / scales)
        labels = np.tile(training.labels, 1 + copy_count)
        return TrainingVectors(projection.project_features(features), labels, projection)

    def hash_features(self, images: ImageRows, copies: str = "") -> str:
        """Return a cache key by content, so that one fold's PCA can never serve another."""
        return compute_hash(hash_images(images), f"{self.extractor!r} {self.normalize}", copies)

    def count_copies(self, augmentation: Augmentation) -> int:
        random_count = self.augment_copies if augmentation.changes_images else 0
        return len(augmentation.copies) or random_count

    def find_inactive_params(self, augmentation: Augmentation) -> dict[str, str]:
        inactive = super().find_inactive_params(augmentation)
        if augmentation.copies or not augmentation.changes_images:
            inactive["augment_copies"] = "without a random augmentation set"
        for name, extractor_class in EXTRACTORS.items():
            for field in {f.name for f in fields(extractor_class)} - vars(self.extractor).keys():
                inactive[field] = f'unless features = "{name}"'
        if not self.pca_components:
            inactive["whiten"] = "with pca_components = 0"
        return inactive

    def find_incompatible_params(self, images: ImageKind) -> dict[str, str]:
        count = self.extractor.count_features(images.shape)
        if self.pca_components > count and self.pca_components != DEFAULT_COMPONENTS:
            problem = f"{self.pca_components} exceeds the {count} features of these images."
            return {"pca_components": f"{problem} Lower it."}
        return {}

    def _extract_with_copies(self, training: TrainingSet) -> Floats:
        images, augmentation, extractor = training.images, training.augmentation, self.extractor
        start, copy_count = len(images), self.count_copies(augmentation)
        features = extractor.extract_in_parallel(images, self.pipeline, start * copy_count)
        for chunk in self.pipeline.iter_copies(images, augmentation, training.seed, copy_count):
            features[start : start + len(chunk)] = extractor.extract_features(chunk)
            start += len(chunk)
        return features


def fit_pca(features: Floats) -> Any:
    from sklearn.decomposition import PCA

    with np.errstate(invalid="ignore"):  # blank images have zero total variance
        return PCA(svd_solver="covariance_eigh").fit(features)


@cache
def _get_feature_cache() -> Any:
    from cachetools import LRUCache  # which an offline notebook that only predicts may lack

    # A fold is three entries (training features, PCA, validation features): those always fit.
    return LRUCache(
        CACHE_BYTES, lambda entry: min(getattr(entry, "nbytes", 0) + 2**21, CACHE_BYTES // 3)
    )


def _get_cached(key: str, compute: Callable[[], Any]) -> Any:
    if key not in (entries := _get_feature_cache()):
        entries[key] = compute()
    return entries[key]

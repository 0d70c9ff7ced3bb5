"""The model interface: declared hyperparameters, whose `fit` returns a storable fitted model."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from pydantic import Field

from kaggle_digits.arrays import Floats, Images, Indices, Weights
from kaggle_digits.data.preprocessing.pixels import ImageKind
from kaggle_digits.images.augmentation import Augmentation
from kaggle_digits.images.pipeline import ImagePipeline
from kaggle_digits.images.subset import ImageRows
from kaggle_digits.models.candidates import AugmentationCandidate, Candidate, DatasetProfile
from kaggle_digits.settings import Settings

TINY_IMAGE_SIDE = 16  # pixels, below which resampling or striding loses too much detail

EpochCallback = Callable[[int, Callable[[Images], Floats]], None]  # the epoch, and predict_proba


def _ignore_event(*arguments: object) -> None:
    pass


@dataclass(frozen=True)
class TrainingSet:
    """All that a model may learn from. It never holds a validation row."""

    images: ImageRows
    labels: Indices  # from 0 to class_count - 1
    class_count: int
    augmentation: Augmentation = field(default_factory=Augmentation)
    seed: int = 0
    on_epoch_end: EpochCallback = _ignore_event  # also called with epoch 0, once setup is over
    on_progress: Callable[[float], None] = _ignore_event  # optional; takes the fraction done
    metadata: dict[str, Any] = field(default_factory=dict)  # the model adds JSON about itself
    initial_weights: Weights | None = None  # for a warm start
    groups: Indices | None = None  # rows of one group must stay on one side of any inner split


class RowLimits(NamedTuple):
    """The most training rows of a trial and of a refit. None is no limit."""

    trial: int | None = None
    refit: int | None = None


class FittedModel(ABC):
    @abstractmethod
    def predict_proba(self, images: Images) -> Floats:
        """Return uncalibrated probabilities, as (rows, classes)."""

    @abstractmethod
    def save(self, directory: Path) -> None:
        """Write into an empty directory, without pickle."""

    @classmethod
    @abstractmethod
    def load(cls, model: Any, directory: Path) -> Self:
        """Read what `save` wrote. `model` is the `Model` that fitted it."""

    def get_weights(self) -> Weights | None:
        """Return the `initial_weights` for a warm start, if the model supports one."""
        return None


class TrialSource(Settings):
    """What gives a trial its probabilities: a `Model`, or external predictions.

    The fields are an experiment's parameters, and the class variables declare capabilities.
    """

    title: ClassVar[str]
    top_level_fields: ClassVar[tuple[str, ...]] = ()  # the fields that are not under [params]
    is_trainable: ClassVar[bool] = False  # it can be scored on more folds, and predict new images
    is_stochastic: ClassVar[bool] = False  # the seed changes it, even without augmentation
    has_epochs: ClassVar[bool] = False  # it has the field `epochs`, and calls `on_epoch_end`
    has_epoch_cost: ClassVar[bool] = False  # time is linear in epochs, which `run` fits to a budget
    uses_gpu: ClassVar[bool] = False  # it takes a GPU's worker, if there is one
    min_budget_seconds: ClassVar[float] = 0  # of `run`, below which it is not worth its start-up

    @property
    def row_limits(self) -> RowLimits:
        return RowLimits()

    @property
    def warm_start_epochs(self) -> int | None:
        """The default epochs of a warm start; None if refits start from scratch."""
        return None

    @classmethod
    def get_data_defaults(cls, images: ImageKind) -> dict[str, Any]:
        """Return the defaults that depend on the images. The declared ones are for 28x28 digits."""
        return {}

    @classmethod
    def list_candidates(cls, images: ImageKind, profile: DatasetProfile) -> list[Candidate]:
        """List the configurations among which `run` chooses by its budget, cheapest first."""
        return []

    def find_inactive_params(self, augmentation: Augmentation) -> dict[str, str]:
        """Map each parameter that the others leave without effect to the reason."""
        return {}

    def find_incompatible_params(self, images: ImageKind) -> dict[str, str]:
        """Map each parameter that cannot work on these images to the remedy."""
        return {}

    def count_copies(self, augmentation: Augmentation) -> int:
        """Count the augmented copies of the training rows that are held in memory."""
        return len(augmentation.copies)

    def hash_external_code(self) -> str:
        """Hash any installed code that it runs besides kdigits and kdigits' dependencies."""
        return ""

    def find_changed_code(self) -> str:
        """Say which of the user's modules differs from the version that these settings name."""
        return ""


class Model(TrialSource):
    """Import heavy libraries inside `fit`, since every command imports these classes."""

    fitted_class: ClassVar[type[FittedModel]]
    is_trainable: ClassVar[bool] = True
    is_stochastic: ClassVar[bool] = True
    length_params: ClassVar[tuple[str, ...]] = ("epochs",)  # that `get_length_params` may set

    normalize: bool = True
    """Centre, deskew and scale each image by the moments of its foreground. Unset, it is off for
    photographs, for shapes that reach the border and for images under 16 pixels across."""
    augment_strength: float = Field(1.0, ge=0, le=1.9)
    """Multiplies every amount in the augmentation set."""
    max_rows: int | None = Field(None, ge=2)
    """Train each trial on a stratified sample of this many rows. A refit still gets them all."""
    refit_max_rows: int | None = Field(None, ge=2)
    """The same limit for the refit."""

    @abstractmethod
    def fit(self, training: TrainingSet) -> FittedModel: ...

    @property
    def pipeline(self) -> ImagePipeline:
        return ImagePipeline(self.normalize, self.augment_strength)

    @property
    def row_limits(self) -> RowLimits:
        return RowLimits(self.max_rows, self.refit_max_rows)

    @classmethod
    def get_data_defaults(cls, images: ImageKind) -> dict[str, Any]:
        has_margin = images.has_plain_background and not images.fills_frame
        return {"normalize": has_margin and min(images.shape[:2]) >= TINY_IMAGE_SIDE}

    @classmethod
    def list_augmentations(
        cls, images: ImageKind, profile: DatasetProfile, default: Augmentation
    ) -> list[AugmentationCandidate]:
        """List what `run` should prefer to the experiment's `default` set, best first."""
        return []

    @classmethod
    def get_length_params(cls, epochs: int, strength: float, flips: bool) -> dict[str, Any]:
        """Return the parameters for a training of `epochs`, whose augmentation has `strength`."""
        return {"epochs": epochs}

    def count_views(self, augmentation: Augmentation) -> int:
        """Count the forward passes of one prediction."""
        return 1

    def with_warm_start(self, epochs: int) -> Self:
        """Return the settings that fine-tune a fold's model for `epochs`, which may be 0."""
        return self.model_copy(update={"epochs": epochs})

    def find_inactive_params(self, augmentation: Augmentation) -> dict[str, str]:
        return {} if augmentation.changes_images else {"augment_strength": "without augmentation"}

    def translate_errors(self) -> AbstractContextManager[None]:
        """Return a context for fitting and loading that may reword an exception."""
        return nullcontext()

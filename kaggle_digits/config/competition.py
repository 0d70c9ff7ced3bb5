"""competition.toml: the settings that all experiments share, so that scores are comparable."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from kaggle_digits.data.settings import DataSettings, FoldSettings
from kaggle_digits.images.augmentation import Augmentation
from kaggle_digits.settings import ProblemCollector, Settings, read_toml


class Competition(Settings):
    slug: str = Field("digit-recognizer", pattern=r"^[A-Za-z0-9][\w-]*(/[\w-]+)?$")
    """The competition's name in its Kaggle URL, or a data set's `owner/name`."""
    metric: Literal["accuracy", "balanced_accuracy", "macro_f1", "log_loss", "auc"] = "accuracy"
    """The metric for ranking and ensembling. `log_loss` and `auc` submit probabilities."""
    data: DataSettings = Field(default_factory=DataSettings)
    folds: FoldSettings = Field(default_factory=FoldSettings)
    augment: dict[str, Augmentation] = {}

    @property
    def submits_probabilities(self) -> bool:
        return self.metric in ("log_loss", "auc")


def load_competition(path: Path) -> Competition:
    problems = ProblemCollector(path)
    competition = problems.parse_settings(Competition, read_toml(path))
    if competition and "none" in competition.augment:
        problems.add_problem(
            "augment.none", "this name is reserved for no augmentation. Choose another."
        )
    problems.raise_if_any()
    assert competition
    return competition

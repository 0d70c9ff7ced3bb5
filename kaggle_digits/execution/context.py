"""The store, data and listener that all operations share."""

from dataclasses import dataclass
from functools import cached_property

from kaggle_digits.data.dataset import Dataset
from kaggle_digits.evaluation.ranking import Ranking
from kaggle_digits.evaluation.scorer import Scorer
from kaggle_digits.execution.listener import Listener
from kaggle_digits.trials.store import TrialStore


@dataclass(frozen=True)
class Context:
    store: TrialStore
    dataset: Dataset
    listener: Listener

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.store, self.dataset.training.fold_index)

    def load_ranking(self) -> Ranking:
        return Ranking(self.store.list_trials(), self.scorer)

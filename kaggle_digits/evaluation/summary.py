"""The result of one experiment's search."""

from dataclasses import dataclass

from kaggle_digits.config.experiment import Experiment
from kaggle_digits.evaluation.ranking import Ranking
from kaggle_digits.html_repr import HtmlRepr
from kaggle_digits.trials.trial import Trial


@dataclass(frozen=True, repr=False)
class SearchResult(HtmlRepr):
    experiment: Experiment
    name: str
    trials: list[Trial]  # the finished ones of this revision, from earlier runs too
    default_trial: Trial | None  # the trial with the default parameters
    stop_reason: str
    failure: str | None
    ranking: Ranking  # of those trials

    def __repr__(self) -> str:
        best = f", best {self.ranking.best.id}" if self.ranking.best else ""
        return f"<Search {self.name}: trials={len(self.trials)}{best}>"

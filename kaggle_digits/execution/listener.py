"""The progress callback interface. Library code never prints."""

from kaggle_digits.evaluation.ranking import Ranking
from kaggle_digits.evaluation.summary import SearchResult
from kaggle_digits.progress import Progress
from kaggle_digits.trials.trial import Trial


class Listener:
    """A no-op listener to subclass. Its methods may be called from any thread."""

    def note(self, text: str) -> None:
        """Receive a warning or notice for the user."""

    def stage(
        self, title: str, tasks: int | None, seconds: float | None, ranking: Ranking | None = None
    ) -> None:
        """A stage starts, limited to `tasks` or `seconds`. `ranking` holds the existing trials."""

    def working(self, task: str, detail: Progress) -> None:
        """A trial or a refit started or made progress."""

    def finished(self, task: str, trial: Trial | None) -> None:
        """A task ended. `trial` is None for a refit, a measurement or a timed-out trial."""

    def searched(self, search: SearchResult) -> None:
        """An experiment's search ended."""

"""The leaderboard: the ranking of complete trials on the current data."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, Self

from kaggle_digits.arrays import Floats
from kaggle_digits.config.workspace import Workspace
from kaggle_digits.data.dataset import FoldIndex
from kaggle_digits.data.loading import load_fold_index
from kaggle_digits.data.reading.files import MissingDataError
from kaggle_digits.errors import UserError, list_examples, suggest_name
from kaggle_digits.evaluation.scorer import Scorer
from kaggle_digits.trials.store import TrialStore, resolve_experiment_name
from kaggle_digits.trials.trial import Trial


@dataclass(frozen=True)
class Standing:
    """One row of the leaderboard. Its fields are those of `leaderboard --json`."""

    id: str
    experiment: str
    revision: int
    model: str
    state: str
    reason: str
    current_data: bool
    seconds: float
    device: str
    folds: int
    augment: str
    params: dict[str, Any]
    searched: dict[str, Any]
    metric: str
    rank: int | None = None
    score: float | None = None
    accuracy: float | None = None
    interval: tuple[float, float] | None = None  # of the score
    errors: int | None = None
    rows: int | None = None
    log_loss: float | None = None
    tied_with_leader: bool = False
    top3: bool = False


@dataclass(frozen=True)
class Ranking:
    """Any trials, of which the complete ones on the scorer's data are ranked."""

    trials: list[Trial]
    scorer: Scorer
    # `trials` are a subset of another ranking, in its order. Ranking them again could change the
    # reference trial, and with it the leader.
    is_sorted: bool = False

    @classmethod
    def load(cls, workspace: Workspace) -> Self:
        store = TrialStore(workspace)
        trials = store.list_trials()
        with suppress(MissingDataError):  # the records can be read on a machine without the data
            if trials:
                return cls(trials, Scorer(store, load_fold_index(workspace.data_sources)))
        return cls(trials, Scorer(store, FoldIndex(trials[-1].data_hash if trials else "")))

    @property
    def data_hash(self) -> str:
        return self.scorer.data_hash

    @cached_property
    def ranked(self) -> list[Trial]:
        comparable = [
            t for t in self.trials if t.state == "complete" and t.data_hash == self.data_hash
        ]
        if self.is_sorted:
            return comparable
        return rank_trials(comparable, self.scorer.get_score_and_loss, self.scorer.metric.sign)

    @property
    def best(self) -> Trial | None:
        return next(iter(self.ranked), None)

    def describe_corrupt_trials(self) -> list[str]:
        corrupt = (t for t in self.trials if t.state == "damaged" and t.data_hash == self.data_hash)
        return [f"{trial.id} is not ranked: {trial.reason}" for trial in corrupt]

    def describe_chance_level(self, trials: Sequence[Trial]) -> list[str]:
        """Return a note if any of `trials` does not beat the majority class."""
        if not (ids := [trial.id for trial in trials if self.scorer.is_at_chance(trial)]):
            return []
        return [
            f"No better than always predicting the majority class: {list_examples(ids)}. If other "
            "models do no better, the labels and images may be mismatched: see "
            "`kdigits check competition.toml`."
        ]

    def suggest_undo(self) -> str:
        """Return a remedy if trials on the current data are forgotten, and else ""."""
        forgotten = [
            t for t in self.trials if t.state == "forgotten" and t.data_hash == self.data_hash
        ]
        return (
            f"`kdigits forget --undo {forgotten[0].id}` restores that trial." if forgotten else ""
        )

    def list_standings(self, include_all: bool = False) -> list[Standing]:
        """List each experiment's best trial, or all trials with the unranked ones last."""
        top3 = {trial.id for trial in select_top_trials(self.ranked, 3)}
        shown = {trial.id for trial in select_experiment_bests(self.ranked)}
        standings = [
            self.build_standing(
                trial,
                rank=rank,
                top3=trial.id in top3,
                tied_with_leader=not self.scorer.is_significant_difference(trial, self.ranked[0]),
            )
            for rank, trial in enumerate(self.ranked, 1)
            if include_all or trial.id in shown
        ]
        ranked = {trial.id for trial in self.ranked}
        unranked = [trial for trial in self.trials if include_all and trial.id not in ranked]
        return standings + list(map(self.build_standing, unranked))

    def list_experiment_standings(self, name: str) -> list[Standing]:
        """List the experiment's trials with their overall ranks. `name` may be its file's path."""
        known = list(dict.fromkeys(trial.experiment for trial in self.trials))
        if (name := resolve_experiment_name(name, known)) not in known:
            hint = suggest_name(name, known) if known else "Run `kdigits tune` first."
            raise UserError(f'There is no experiment "{name}". {hint}')
        return [
            standing
            for standing in self.list_standings(include_all=True)
            if standing.experiment == name
        ]

    def build_standing(self, trial: Trial, **fields: Any) -> Standing:
        if trial.state == "complete":
            errors, rows = self.scorer.count_errors(trial), trial.count_rows()
            fields |= {
                "score": float(self.scorer.get_score_and_loss(trial)[0]),
                "interval": self.scorer.compute_interval(trial),
            }
            fields |= {
                "accuracy": 1 - errors / rows,
                "errors": errors,
                "log_loss": trial.get_loss(),
                "rows": rows,
            }
        return Standing(
            id=trial.id,
            experiment=trial.experiment,
            revision=trial.revision,
            model=trial.config_table["model"],
            state=trial.state,
            reason=trial.reason,
            current_data=trial.data_hash == self.data_hash,
            seconds=trial.seconds,
            device=trial.device,
            folds=trial.fold_count,
            augment=trial.augmentation_name,
            params=trial.params | trial.sampled_params,
            searched=trial.sampled_params,
            metric=self.scorer.store.workspace.competition.metric,
            **fields,
        )


def rank_trials(
    trials: Sequence[Trial], get_score_and_loss: Callable[[Trial, int], Floats], sign: int
) -> list[Trial]:
    """Sort by the difference from a reference trial, on each trial's own folds.

    The reference is the best trial among those with the most folds, so easy folds give no
    advantage. `get_score_and_loss` scores a trial on its first n folds. A `sign` of 0 ranks by
    loss.
    """
    if not trials:
        return []

    def get_sort_key(trial: Trial, folds: int) -> Floats:
        return get_score_and_loss(trial, folds) * [-sign, 1]

    max_folds = max(trial.fold_count for trial in trials)
    sort_keys = {trial.id: get_sort_key(trial, trial.fold_count) for trial in trials}
    leader = min(
        (t for t in trials if t.fold_count == max_folds),
        key=lambda t: sort_keys[t.id].round(12).tolist(),
    )
    leader_keys = {
        folds: get_sort_key(leader, folds) for folds in {trial.fold_count for trial in trials}
    }
    return sorted(
        trials,
        key=lambda t: [*(sort_keys[t.id] - leader_keys[t.fold_count]).round(12), -t.fold_count],
    )


def select_experiment_bests(ranked: Sequence[Trial]) -> list[Trial]:
    best: dict[str, Trial] = {}
    for trial in ranked:
        best.setdefault(trial.experiment, trial)
    return list(best.values())


def deduplicate_trials(ranked: Sequence[Trial]) -> Iterator[Trial]:
    """Yield the first trial of each configuration that this installation can train."""
    seen = set()
    for trial in ranked:
        if not trial.unusable_reason and trial.key not in seen:
            seen.add(trial.key)
            yield trial


def select_top_trials(ranked: Sequence[Trial], count: int) -> list[Trial]:
    """The best trial of each experiment in rank order, then the runners-up."""
    return list(islice(deduplicate_trials([*select_experiment_bests(ranked), *ranked]), count))

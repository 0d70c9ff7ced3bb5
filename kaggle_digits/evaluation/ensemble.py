"""Selects and weights an ensemble's members, and estimates its score by cross-fitting."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

import numpy as np

from kaggle_digits.arrays import Floats
from kaggle_digits.data.dataset import TrainingData
from kaggle_digits.errors import UserError
from kaggle_digits.evaluation.calibration import Calibration
from kaggle_digits.evaluation.intervals import Interval
from kaggle_digits.evaluation.metrics import Metric, assign_parts
from kaggle_digits.evaluation.ranking import (
    Ranking,
    deduplicate_trials,
    rank_trials,
    select_experiment_bests,
    select_top_trials,
)
from kaggle_digits.evaluation.scorer import Scorer
from kaggle_digits.evaluation.weights import MIN_RELATIVE_GAIN, fit_blend_weights
from kaggle_digits.trials.store import Predictions
from kaggle_digits.trials.trial import Trial

LEARNING_CURVE_EXPONENT = 0.4  # the assumed power law of the error in the training rows
AUTO_CANDIDATE_COUNT = 20  # of lowest loss, for `auto`, besides each experiment's best
MIN_GAIN_Z_SCORE = 1.64  # required of a member that reduces the ensemble's shared folds


@dataclass(frozen=True)
class Member:
    trial: Trial
    weight: float
    calibration: Calibration
    score: float | None  # on the selection rows; None if restored from a manifest


@dataclass(frozen=True, repr=False)
class Ensemble:
    name: str
    members: list[Member]
    estimate: float  # the metric's cross-fitted score
    interval: Interval | None  # of the test score, if validation predicts that
    validation_interval: Interval | None  # of the score before the refit
    row_count: int = 0  # of the validation rows behind the estimate, if that is known
    notes: list[str] = field(default_factory=list)

    @property
    def active_members(self) -> list[Member]:
        return [member for member in self.members if member.weight]

    def __repr__(self) -> str:
        return f"<Ensemble of {', '.join(member.trial.id for member in self.active_members)}>"


def blend_probabilities(
    members: Sequence[Member], probabilities: Callable[[Trial], Sequence[Floats]]
) -> Floats:
    """Return the weighted mean of calibrated probabilities. A member has one per seed."""
    members = [member for member in members if member.weight]
    means = [
        np.mean(
            [
                member.calibration(seed_probabilities)
                for seed_probabilities in probabilities(member.trial)
            ],
            0,
        )
        for member in members
    ]
    return np.average(means, axis=0, weights=[member.weight for member in members])


def blend_out_of_fold(ensemble: Ensemble, scorer: Scorer) -> Predictions | None:
    """Return the blend on the folds that the members share, or None if a trial is not stored."""
    if not (folds := min(member.trial.fold_count for member in ensemble.active_members)):
        return None
    if len(ensemble.active_members) == 1:
        return scorer.get_predictions(ensemble.active_members[0].trial)
    stored = partial(scorer.store.load_predictions, folds=folds)
    blended = blend_probabilities(ensemble.members, lambda trial: [stored(trial).probabilities])
    return replace(stored(ensemble.active_members[0].trial), probabilities=blended, metadata={})


def build_ensemble(ranking: Ranking, spec: str, test_rows: int | None) -> Ensemble:
    """`spec` is topN, auto, or comma-separated trial ids. The interval requires `test_rows`."""
    name = spec.lower() if re.fullmatch(r"top[1-9][0-9]*|auto", spec.lower()) else "blend"
    if name == "blend" and ranking.trials:
        ranking = replace(ranking, trials=_find_named_trials(ranking, spec))
        name = re.sub(r"[^\w~.-]", "_", ranking.trials[0].id) if len(ranking.trials) == 1 else name
    notes = [
        f"{t.id} is left out: {t.unusable_reason}." for t in ranking.ranked if t.unusable_reason
    ]
    if not (pool := list(deduplicate_trials(ranking.ranked))):
        qualifier = " on the current data" if ranking.trials else ""
        remedy = ranking.suggest_undo() or "Run `kdigits tune`."
        raise UserError(" ".join([*notes, f"There is no complete trial{qualifier}. {remedy}"]))
    candidates = (
        select_top_trials(ranking.ranked, int(name[3:])) if re.fullmatch(r"top\d+", name) else pool
    )
    selector, members = select_members(ranking, candidates, name)
    values = selector.metric.compute_row_scores(selector.predict_cross_fitted(), selector.labels)
    compute_interval = partial(
        selector.metric.compute_interval, values, selector.labels, selector.groups
    )
    if name != "auto":  # a candidate with too few folds is listed with weight 0
        with_fewer_folds = (trial for trial in candidates if trial.fold_count < selector.folds)
        members += [
            Member(t, 0, Calibration(), ranking.scorer.get_score_and_loss(t)[0])
            for t in with_fewer_folds
        ]
    interval = compute_interval(test_rows) if test_rows else None
    estimate = float(values.mean())
    return Ensemble(name, members, estimate, interval, compute_interval(), len(values), notes)


def is_refit_gain_material(ensemble: Ensemble, training: TrainingData, metric: Metric) -> bool:
    """Whether the refit may improve the score so much that the interval misses the test score.

    On photographs a refit has added up to three points. Elsewhere its gain is extrapolated from
    its further rows, and compared with half of the interval's margin.
    """
    if not ensemble.interval or not training.image_kind.has_plain_background:
        return True
    row_count, row_ratio = len(training.labels), 0.0
    fold_rows = row_count * (1 - 1 / training.fold_count)
    for member in ensemble.active_members:
        limits = member.trial.config.model.row_limits
        refit_rows = min(row_count, limits.refit or row_count)
        row_ratio += member.weight * min(fold_rows, limits.trial or fold_rows) / refit_rows
    error = 1 - ensemble.estimate if metric.sign > 0 else ensemble.estimate
    gain = error * abs(1 - row_ratio**LEARNING_CURVE_EXPONENT)
    return gain > (ensemble.interval[1] - ensemble.interval[0]) / 4


def select_members(
    ranking: Ranking, candidates: list[Trial], name: str
) -> tuple["MemberSelector", list[Member]]:
    """Blend the candidates with the most folds, unless others help significantly."""
    chosen: tuple[MemberSelector, list[Member]] | None = None
    for folds in sorted({trial.fold_count for trial in candidates}, reverse=True):
        count = None if name == "auto" else sum(trial.fold_count >= folds for trial in candidates)
        selector = MemberSelector(ranking, folds, count)
        members = selector.fit_members()
        active = [
            member.trial for member in members if member.weight and member.trial.fold_count == folds
        ]
        # It was named explicitly, or is the leader.
        is_required = name == "blend" or candidates[0].fold_count == folds
        if not chosen or (active and (is_required or selector.is_improvement(members, chosen[1]))):
            chosen = selector, members
    assert chosen
    return chosen


def _find_named_trials(ranking: Ranking, spec: str) -> list[Trial]:
    ids = list(dict.fromkeys(part.strip() for part in spec.split(",") if part.strip()))
    if not ids or not all(re.search(r"-\d+$", trial_id) for trial_id in ids):
        example = f"top3, auto, or trial ids such as {ranking.trials[0].id}"
        raise UserError(f'"{spec}" is not an ensemble. Give {example}, with commas between.')
    trials = ranking.scorer.store.find_trials(*ids)
    for trial in trials:
        if trial.state != "complete" or trial.data_hash != ranking.data_hash:
            reason = (
                "was scored on other data" if trial.state == "complete" else f"is {trial.state}"
            )
            remedy = replace(ranking, trials=[trial]).suggest_undo() or "See `kdigits leaderboard`."
            raise UserError(f"{trial.id} {reason}, so it cannot be blended. {remedy}")
    return trials


class MemberSelector:
    """Selects `count` members, or as many as improve the score, among trials with `folds` folds."""

    def __init__(self, ranking: Ranking, folds: int, count: int | None) -> None:
        self.scorer, self.folds, self.member_count = ranking.scorer, folds, count
        self.metric = self.scorer.metric
        self.trials = [t for t in ranking.ranked if t.fold_count >= folds and not t.unusable_reason]
        self.groups = self.scorer.get_groups(self.trials[0], folds)
        self.labels = self.scorer.store.load_predictions(self.trials[0], folds).labels
        self._row_scores: dict[str, Floats] = {}  # a cache, much smaller than the probabilities

    def fit_members(self, held_out_part: int | None = None) -> list[Member]:
        """Select and weight members on all rows, or on all but those of `held_out_part`."""

        def get_score_and_loss(trial: Trial, folds: int) -> Floats:
            if held_out_part is None:
                return self.scorer.get_score_and_loss(trial, folds)
            if trial.id not in self._row_scores:
                self._row_scores[trial.id] = self.scorer.compute_rows(trial).astype(np.float32)
            included = assign_parts(self.scorer.get_groups(trial, folds)) != held_out_part
            return self._row_scores[trial.id][:, : len(included)] @ included / included.sum()

        if self.member_count:
            trials = select_top_trials(
                rank_trials(self.trials, get_score_and_loss, self.metric.sign), self.member_count
            )
        else:
            by_loss = rank_trials(self.trials, get_score_and_loss, sign=0)
            trials = list(
                deduplicate_trials(
                    [
                        *islice(deduplicate_trials(by_loss), AUTO_CANDIDATE_COUNT),
                        *select_experiment_bests(by_loss),
                    ]
                )
            )
        rows = assign_parts(self.groups) != held_out_part
        labels, members, calibrated = self.labels[rows], [], []
        for trial in trials:
            calibration = self.metric.fit_calibration(
                raw := self._load_probabilities(trial), self.labels, rows
            )
            members.append(
                Member(trial, 1, calibration, self.scorer.get_score_and_loss(trial, self.folds)[0])
            )
            calibrated.append(calibration(raw[rows]))
        weights = fit_blend_weights(
            self.metric, calibrated, labels, keep_all=bool(self.member_count)
        )
        members = [replace(m, weight=float(w)) for m, w in zip(members, weights, strict=True)]
        return [member for member in members if self.member_count or member.weight]

    def predict_cross_fitted(self) -> Floats:
        """Return each row's probabilities from a blend that was fitted without it."""
        parts = assign_parts(self.groups)
        blended = self._load_probabilities(self.trials[0]).astype(float)
        for part in np.unique(parts):
            members = self.fit_members(part if np.ptp(parts) else None)
            blended[parts == part] = self._blend_members(members)[parts == part]
        return blended

    def is_improvement(self, members: list[Member], others: list[Member]) -> bool:
        after, before = (
            np.square(
                self.metric.compute_residuals(self._blend_members(candidate), self.labels)
            ).sum(axis=1)
            for candidate in (members, others)
        )
        gains = np.bincount(self.groups, before - after)
        return bool(
            gains.sum()
            > max(MIN_RELATIVE_GAIN * before.sum(), MIN_GAIN_Z_SCORE * np.sqrt(gains @ gains))
        )

    def _blend_members(self, members: list[Member]) -> Floats:
        return blend_probabilities(members, lambda trial: [self._load_probabilities(trial)])

    def _load_probabilities(self, trial: Trial) -> Floats:
        return self.scorer.store.load_predictions(trial, self.folds).probabilities

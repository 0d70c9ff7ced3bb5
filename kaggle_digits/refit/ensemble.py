"""An ensemble with a refit plan for each member, and its blend on the test set."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from kaggle_digits.arrays import Floats, Indices
from kaggle_digits.evaluation.ensemble import Ensemble, blend_probabilities
from kaggle_digits.refit.cache import RefitCache
from kaggle_digits.refit.plan import Refit, RefitPlan, list_refits
from kaggle_digits.refit.runner import RefitRunner

PSEUDO_LABEL_THRESHOLD = 0.95  # the blend's probability above which a test row is pseudo-labelled


@dataclass(frozen=True)
class PlannedEnsemble:
    ensemble: Ensemble
    plans: dict[str, RefitPlan]  # by trial id, for the members that have weight
    thread_counts: dict[str, tuple[int, int]] = field(default_factory=dict)  # to replay a manifest

    @property
    def uses_pseudo_labels(self) -> bool:
        return any(plan.pseudo_labels for plan in self.plans.values())

    def with_options(self, min_seeds: int, pseudo_labels: bool) -> Self:
        pseudo_labels = pseudo_labels or self.uses_pseudo_labels
        plans = {
            trial_id: replace(plan, seeds=max(plan.seeds, min_seeds), pseudo_labels=pseudo_labels)
            for trial_id, plan in self.plans.items()
        }
        return replace(self, plans=plans)

    def list_refits(self, pseudo_labels: Indices | None = None) -> list[Refit]:
        """List the first stage's refits or, given `pseudo_labels`, the second stage's."""
        trials = (member.trial for member in self.ensemble.active_members)
        return [
            r for trial in trials for r in list_refits(trial, self.plans[trial.id], pseudo_labels)
        ]

    def list_final_refits(self, cache: RefitCache) -> list[Refit]:
        """List the refits that predict the test set. The first stage must be ready."""
        refits = self.list_refits()
        if not self.uses_pseudo_labels:
            return refits
        blended = self.blend_refits(cache, refits)
        labels = np.where(blended.max(axis=1) > PSEUDO_LABEL_THRESHOLD, blended.argmax(axis=1), -1)
        return self.list_refits(labels.astype(np.int32)) if labels.max() >= 0 else refits

    def run_refits(self, runner: RefitRunner) -> list[Refit]:
        """Train whatever is not ready, and return the final refits."""
        runner.run_refits(self.list_refits())
        runner.run_refits(refits := self.list_final_refits(runner.cache))
        return refits

    def blend_refits(self, cache: RefitCache, refits: list[Refit]) -> Floats:
        """Return the ensemble's test probabilities, from ready refits."""
        return blend_probabilities(
            self.ensemble.members,
            lambda trial: [cache.load_probabilities(r) for r in refits if r.trial.id == trial.id],
        )

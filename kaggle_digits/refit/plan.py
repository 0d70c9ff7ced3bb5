"""How a trial is refitted: the `RefitPlan`, and the refit of each of its seeds."""

from dataclasses import dataclass, replace
from typing import Literal

from kaggle_digits.arrays import Indices
from kaggle_digits.config.trial_config import TrialConfig
from kaggle_digits.execution.costs import CostModel, DataSizes
from kaggle_digits.execution.job import Job, WarmStart
from kaggle_digits.trials.trial import Trial

MAX_WARM_START_FACTOR = 2  # `run` fine-tunes for up to this multiple of the default epochs


@dataclass(frozen=True)
class RefitPlan:
    """How one ensemble member is refitted.

    `from_scratch` trains the configuration from a new initialisation on all training rows.
    `warm_start` fine-tunes a fold's model on all rows. `fold_model` predicts with a fold's model as
    it is.
    """

    mode: Literal["from_scratch", "warm_start", "fold_model"]
    epochs: int  # that the refit trains, so 0 for `fold_model` and for a model without epochs
    seeds: int = 1  # refits whose probabilities are averaged
    pseudo_labels: bool = False  # each is then trained again from scratch, with confident test rows


FOLD_MODEL_PLAN = RefitPlan("fold_model", 0)


def get_default_plan(config: TrialConfig) -> RefitPlan:
    if epochs := config.model.warm_start_epochs:
        return RefitPlan("warm_start", epochs)
    return RefitPlan("from_scratch", config.epochs or 0)


def list_plans(config: TrialConfig) -> list[RefitPlan]:
    """List every plan of one seed that `run` may choose for `config`, longest first."""
    if (default := get_default_plan(config)).mode == "from_scratch":
        return [default]
    lengths = range(MAX_WARM_START_FACTOR * default.epochs, 0, -1)
    return [*(RefitPlan("warm_start", epochs) for epochs in lengths), FOLD_MODEL_PLAN]


@dataclass(frozen=True)
class Refit:
    """One seed of a plan."""

    trial: Trial
    plan: RefitPlan
    seed_index: int = 0
    pseudo_labels: Indices | None = None  # as in `Job`, for the second stage of such a plan

    @property
    def name(self) -> str:
        seed = f", seed {self.seed_index + 1}" if self.seed_index else ""
        stage = "" if self.pseudo_labels is None else ", with pseudo-labels"
        return f"refit of {self.trial.id}{seed}{stage}"

    def build_job(self, fold_count: int) -> Job:
        """Warm starts take each fold's model in turn, before they change the seed."""
        config = self.trial.config
        if self.plan.mode == "from_scratch" or self.pseudo_labels is not None:
            config = replace(config, seed=config.seed + self.seed_index)
            return Job(config, None, pseudo_labels=self.pseudo_labels)
        fold = self.seed_index % fold_count
        config = replace(config, seed=config.seed + self.seed_index - fold)
        return Job(config, None, warm_start=WarmStart(fold, self.plan.epochs))

    def estimate_seconds(self, sizes: DataSizes, has_fold_weights: bool) -> float:
        """Return 0 for a trial that is known only from a manifest, which has no timings."""
        if not self.trial.fold_count:
            return 0.0
        cost, trial_epochs = CostModel.from_trial(self.trial), self.trial.config.epochs
        if self.pseudo_labels is not None:
            growth = 1 + sizes.test_rows / sizes.training_rows
            return growth * cost.estimate_refit(trial_epochs, sizes)
        needs_fold = self.plan.mode != "from_scratch" and not has_fold_weights
        fold_seconds = cost.estimate_fit(trial_epochs) if needs_fold else 0
        return fold_seconds + cost.estimate_refit(self.plan.epochs, sizes)


def list_refits(trial: Trial, plan: RefitPlan, pseudo_labels: Indices | None = None) -> list[Refit]:
    """Return one for each of the plan's seeds, or a single one if the seed changes nothing."""
    seed_count = plan.seeds if trial.config.is_stochastic else 1
    return [Refit(trial, plan, index, pseudo_labels) for index in range(seed_count)]

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

import kaggle_digits as kd
from kaggle_digits.config.workspace import Workspace
from kaggle_digits.data.dataset import FoldIndex
from kaggle_digits.evaluation.ensemble import blend_probabilities, build_ensemble
from kaggle_digits.evaluation.ranking import Ranking
from kaggle_digits.evaluation.scorer import Scorer, score_fold
from kaggle_digits.models import MODELS
from kaggle_digits.trials.store import Predictions, TrialStore
from kaggle_digits.trials.writer import StudyWriter
from tests.conftest import write_experiment

ROWS = 3000
TRUTH = np.random.default_rng(0).integers(0, 10, ROWS + 20_000)


class TrialFactory:
    """Stores synthetic trials, whose predictions on 20,000 held-out rows are known."""

    def __init__(self):
        self.store = TrialStore(Workspace.find_enclosing())
        self.rng = np.random.default_rng(1)
        self.unseen = {}

    def add_trials(self, name, skills, logit_scale=1, folds=1, noise=None, ease=0):
        """`ease` is added to the skill on the first fold, and `noise` is shared by all."""
        file = write_experiment(name, search="n = { low = 0, high = 999 }")
        with closing(StudyWriter(self.store, kd.check(file), "data")) as writer:
            for skill in skills:
                logits = self.rng.normal(size=(len(TRUTH), 10))
                logits = logits if noise is None else noise + logits / 100
                logits += (skill + ease * (np.arange(len(TRUTH)) < ROWS))[:, None] * np.eye(10)[
                    TRUTH
                ]
                answers, rows = softmax(logits * logit_scale, axis=1), np.arange(folds * ROWS)
                scores = [
                    score_fold(answers[index], TRUTH[index]) for index in np.split(rows, folds)
                ]
                trial = writer.begin_trial({"n": len(self.unseen)})
                trial = replace(trial, state="complete", scores=scores)
                predictions = Predictions(
                    answers[rows], TRUTH[rows], rows, np.arange(10).astype(str), {}
                )
                writer.finish_trial(self.store.save_predictions(trial, predictions))
                self.unseen[trial.id] = answers[ROWS:]

    def load_ranking(self):
        return Ranking(self.store.list_trials(), Scorer(self.store, FoldIndex("data")))

    def build_ensemble(self, spec):
        return build_ensemble(self.load_ranking(), spec, 20_000)

    def score_on_test(self, spec):
        blended = blend_probabilities(
            self.build_ensemble(spec).members, lambda trial: [self.unseen[trial.id]]
        )
        return (blended.argmax(axis=1) == TRUTH[ROWS:]).mean()


@pytest.fixture
def factory(root):
    return TrialFactory()


def get_member_ids(ensemble):
    return [member.trial.id for member in ensemble.members]


def test_top_takes_each_experiments_best_and_then_runners_up(factory):
    factory.add_trials("a", [3, 4, 3.5])
    assert get_member_ids(factory.build_ensemble("top3")) == ["a-2", "a-3", "a-1"]
    factory.add_trials("b", [1, 2])
    assert get_member_ids(factory.build_ensemble("top3")) == ["a-2", "b-2", "a-3"]
    assert len(get_member_ids(factory.build_ensemble("top9"))) == 5


@pytest.mark.parametrize("spec", ["top3", "auto"])
def test_weak_overconfident_members_do_not_reduce_the_score(factory, spec):
    factory.add_trials("good", [5])
    factory.add_trials("poor", [0.5], logit_scale=20)
    factory.add_trials("worse", [0], logit_scale=20)
    assert factory.score_on_test(spec) >= factory.score_on_test("good-1") - 0.0005


def test_auto_blends_diverse_members_and_the_interval_covers_the_test_score(factory):
    factory.add_trials("a", [2.5, 2.5, 2.5, 0])
    ensemble = factory.build_ensemble("auto")
    assert sorted(get_member_ids(ensemble)) == ["a-1", "a-2", "a-3"]
    assert sum(member.weight for member in ensemble.members) == pytest.approx(1)
    assert ensemble.interval[0] < factory.score_on_test("auto") < ensemble.interval[1]
    assert ensemble.estimate > max(member.score for member in ensemble.members) + 0.05


def test_the_estimate_has_no_selection_bias(factory):
    factory.add_trials("a", [1] * 60)
    ensemble, truth = factory.build_ensemble("top1"), factory.score_on_test("top1")
    assert ensemble.members[0].score - truth > 0.012
    assert ensemble.estimate < ensemble.members[0].score - 0.005


@pytest.mark.parametrize(
    ("spec", "message"),
    [("top0", "is not an ensemble"), ("", "is not an ensemble"), ("a-1,a-7", 'no trial "a-7"')],
)
def test_an_invalid_ensemble_spec_is_reported(factory, spec, message):
    factory.add_trials("a", [1])
    with pytest.raises(kd.UserError, match=message):
        factory.build_ensemble(spec)


def test_auto_takes_no_member_that_adds_nothing(factory):
    factory.add_trials("a", [4.5] * 6, noise=factory.rng.normal(size=(len(TRUTH), 10)))
    assert len(factory.build_ensemble("auto").members) == 1


def test_a_member_at_chance_is_not_refitted_even_on_few_rows(root):
    kd.tune(
        write_experiment("a"),
        write_experiment("b", "knn"),
        write_experiment("chance", params="blur = 99"),
    )
    [*_, last] = kd.submit("top3").manifest.members
    assert (last.id, last.weight, last.seeds) == ("chance-1", 0, 0)


@pytest.mark.parametrize("skill", [1, 3, 5])
def test_a_member_at_chance_gets_no_weight(factory, skill):
    factory.add_trials("good", [skill, skill])
    factory.add_trials("chance", [0])
    weights = {member.trial.id: member.weight for member in factory.build_ensemble("top3").members}
    assert weights["chance-1"] == 0 < weights["good-1"] * weights["good-2"]


def test_an_easy_fold_does_not_rank_a_trial_above_a_better_one(factory):
    factory.add_trials("thorough", [2], folds=3, ease=2)
    factory.add_trials("quick", [1.5, 2.5], ease=2)
    board = factory.load_ranking().list_standings(include_all=True)
    assert [standing.id for standing in board] == ["quick-2", "thorough-1", "quick-1"]
    assert board[2].accuracy > board[1].accuracy


def test_a_quick_trial_that_clearly_helps_is_blended_on_the_shared_fold(factory):
    factory.add_trials("thorough", [3], folds=3)
    factory.add_trials("quick", [2.8])
    ensemble = factory.build_ensemble("top2")
    assert (ensemble.row_count, min(member.weight for member in ensemble.members) > 0.3) == (
        ROWS,
        True,
    )


def test_a_trial_of_an_unavailable_model_is_shown_but_not_blended(root, kdigits, monkeypatch):
    kd.tune(write_experiment(), write_experiment("knn", "knn"))
    monkeypatch.delitem(MODELS, "toy")
    assert "blur=0" in kdigits("show", "toy-1")[1]
    assert 'model = "toy"' in kd.show("toy-1").toml
    status, _, notes = kdigits("submit")
    assert (status, "toy-1 is left out" in notes) == (0, True)
    assert [member.id for member in kd.submissions()[0].members] == ["knn-1"]


def test_a_subset_of_a_ranking_keeps_its_leader(factory):
    factory.add_trials("reference", [2.2], folds=3)
    factory.add_trials("lucky", [1.5], folds=3, ease=1.3)
    factory.add_trials("quick", [2.5])
    ranking = factory.load_ranking()
    subset = [trial for trial in ranking.ranked if trial.experiment != "reference"]
    assert Ranking(subset, ranking.scorer).best.id == "lucky-1"
    assert Ranking(subset, ranking.scorer, is_sorted=True).best.id == ranking.best.id == "quick-1"

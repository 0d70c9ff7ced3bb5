import kaggle_digits as kd
from kaggle_digits.evaluation.importance import compute_importances
from tests.conftest import write_experiment


def test_the_parameter_that_determines_the_loss_has_the_highest_importance(root):
    search = "x = { low = 0, high = 1 }\nblur = { low = 0, high = 1 }\nn = [1, 2]"
    [importances] = kd.tune(write_experiment(search=search, tune='algorithm = "random"'), trials=20)
    shares = compute_importances(importances.trials, importances.ranking.scorer)
    assert (next(iter(shares)), shares["blur"] > 0.5) == ("blur", True)

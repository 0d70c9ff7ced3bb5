"""Converts search spaces and trials to Optuna's types."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

from kaggle_digits.config.space import Choices, Params, SearchSpace


@contextmanager
def import_optuna() -> Iterator[Any]:
    """Yield Optuna with its logging silenced. Its import is slow, so it is deferred."""
    import optuna

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield optuna
    finally:
        optuna.logging.set_verbosity(verbosity)


def build_study(
    space: SearchSpace, losses: Iterable[tuple[Params, float]], sampler: Any = None
) -> Any:
    with import_optuna() as optuna:
        study, distributions = optuna.create_study(sampler=sampler), to_distributions(space)
        study.add_trials(
            optuna.create_trial(
                params=space.encode_params(params), distributions=distributions, value=loss
            )
            for params, loss in losses
        )
        return study


def to_distributions(space: SearchSpace) -> dict[str, Any]:
    from optuna import distributions as kinds

    distributions: dict[str, Any] = {}
    for name, dimension in space.items():
        if isinstance(dimension, Choices):
            distributions[name] = kinds.CategoricalDistribution(
                list(map(dimension.encode_value, dimension.options))
            )
        elif dimension.is_integer:
            distributions[name] = kinds.IntDistribution(
                int(dimension.low), int(dimension.high), dimension.log, int(dimension.step or 1)
            )
        else:
            # Optuna rejects the last value of a rounded step, such as 0.1666667; `decode_value`
            # snaps to the step.
            low, high, step = (
                Decimal(str(value))
                for value in (dimension.low, dimension.high, dimension.step or 0)
            )
            exact_step = dimension.step if step and (high - low) % step == 0 else None
            distributions[name] = kinds.FloatDistribution(
                dimension.low, dimension.high, dimension.log, exact_step
            )
    return distributions

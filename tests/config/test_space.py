import random

import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kaggle_digits.config.space import Choices, Range, SearchSpace
from kaggle_digits.trials.studies import to_distributions

lows, counts = st.integers(1, 500), st.integers(1, 6)
stepped_ranges = st.builds(
    lambda low, n, step: Range(low / 100, round(low / 100 + n * step, 6), step=step),
    lows,
    counts,
    st.sampled_from([0.05, 0.1, 2.0]),
)
integer_ranges = st.builds(
    lambda low, n, log: Range(low, low + n, log, 1, True), lows, counts, st.booleans()
)
continuous_ranges = st.builds(
    lambda low, n, log: Range(low / 1e3, low / 1e3 + n, log), lows, counts, st.booleans()
)
choices = st.lists(
    st.sampled_from(["a", 0.5, True, False, [1, 2], [3]]), min_size=1, unique_by=repr
).map(Choices)


def make_spaces(*kinds):
    return st.dictionaries(st.sampled_from("abc"), st.one_of(kinds), min_size=1).map(SearchSpace)


@given(make_spaces(stepped_ranges, integer_ranges, continuous_ranges, choices), st.integers())
def test_a_sample_round_trips_through_the_encoding_and_optuna_accepts_it(space, seed):
    params = space.sample_params(random.Random(seed))
    assert repr(space.decode_params(space.encode_params(params))) == repr(params)
    optuna.create_trial(
        params=space.encode_params(params), distributions=to_distributions(space), value=0
    )


@given(make_spaces(stepped_ranges, integer_ranges, choices), st.integers())
def test_the_grid_has_every_combination_once(space, seed):
    grid = list(map(repr, space.iter_grid()))
    assert len(set(grid)) == len(grid) == space.size
    assert repr(space.sample_params(random.Random(seed))) in grid


@given(st.one_of(stepped_ranges, integer_ranges, continuous_ranges), st.floats(-1e6, 1e6))
def test_find_nearest_stays_within_the_inclusive_bounds(dimension, value):
    assert dimension.low <= dimension.find_nearest(value) <= dimension.high
    assert dimension.extremes == pytest.approx([dimension.low, dimension.high])

import numpy as np
import polars as pl
import pytest

from memcart.maps.advice import explain_forecast
from memcart.maps.smoothing import MIN_PAIRS, smooth_cm
from memcart.maps.summary import forecast_models
from memcart.maps.table import aggregate
from memcart.maps.uncertainty import interval, models_for, reliability
from tests.maps.simulated import World

CM_RELIABILITY = reliability(pl.col("cm"), pl.col("cm_se"))


@pytest.mark.parametrize("rounds", [2, 4, 20])
def test_intervals_cover_the_truth_95_times_in_100(rounds):
    world = World()
    found = aggregate(world.rounds(rounds)).with_columns(**interval(rounds))
    covered = (found["cm_low"] <= world.cm) & (found["cm_high"] >= world.cm)
    assert covered.mean() == pytest.approx(0.95, abs=0.012)


def test_the_forecast_ensemble_reaches_its_target():
    world = World()
    needed = models_for(0.9, aggregate(world.rounds(3)).select(CM_RELIABILITY).item(), 6)
    first, second = (aggregate(world.rounds(needed // 2))["cm"] for _ in range(2))
    assert np.corrcoef(first, second)[0, 1] == pytest.approx(0.9, abs=0.015)


def test_the_forecast_in_words():
    assert explain_forecast(forecast_models(0.8, 8), 8).endswith(
        "10 more for 0.9, 30 more for 0.95."
    )
    assert [explain_forecast(forecast_models(r, 8), 8) for r in (0.99, -0.1, None)] == [""] * 3


def smooth(world, scores, groups=None):
    groups = pl.int_range(len(scores), eager=True) if groups is None else groups
    return smooth_cm(scores, world.traits[: len(scores)], groups)


def test_smoothing_comes_near_the_best_estimate_and_fades_with_more_rounds():
    world = World()
    few, many = aggregate(world.rounds(2)), aggregate(world.rounds(200))
    raw_error, error = (np.std(cm.to_numpy() - world.cm) for cm in (few["cm"], smooth(world, few)))
    assert error < 0.55 * raw_error  # Knowing the world's own formula would give 0.45.
    assert (smooth(world, many) - many["cm"]).std() < 0.005


def test_a_pair_and_its_twins_have_no_say_in_their_own_regression():
    world, groups = World(), pl.int_range(4000, eager=True) // 2
    scores = aggregate(world.rounds(2))
    is_first = pl.int_range(pl.len()) == 0
    changed = scores.with_columns(cm=pl.when(is_first).then(50).otherwise("cm"))
    before, after = smooth(world, scores, groups), smooth(world, changed, groups)
    assert before[:2].equals(after[:2])
    assert before[2] != after[2]


def test_one_round_or_a_few_pairs_are_not_smoothed():
    world = World()
    for scores in aggregate(world.rounds(1)), aggregate(world.rounds(4))[: MIN_PAIRS - 1]:
        assert smooth(world, scores).null_count() == len(scores)

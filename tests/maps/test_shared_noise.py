"""Simulated maps whose rounds share the noise of their base models."""

import numpy as np
import polars as pl
import pytest

from memcart.maps.shared_noise import correct_errors, estimate_base_shares
from memcart.maps.table import aggregate
from memcart.maps.uncertainty import reliability
from tests.maps.simulated import World, as_rounds

CM_RELIABILITY = reliability(pl.col("cm"), pl.col("cm_se"))


def simulate(world, bases):
    of_base = world.rng.normal(size=(max(bases) + 1, len(world.tm)))[bases]
    of_round = world.rng.normal(size=of_base.shape)
    gs = np.broadcast_to(world.gs, of_base.shape)
    return list(as_rounds(world.tm + 0.1 * of_base + 0.1 * of_round, gs, world.rng))


@pytest.mark.parametrize("bases", [[0, 1, 0], [0, 1] * 5, [0, 1] * 5 + [2, 3, 2]])
def test_corrected_reliability_predicts_a_rerun_with_new_bases(bases):
    world = World(20_000)
    rounds = simulate(world, bases)
    scores, shares = aggregate(rounds), estimate_base_shares([rounds], bases)
    actual = np.corrcoef(scores["cm"], aggregate(simulate(world, bases))["cm"])[0, 1]
    corrected = correct_errors(scores, bases, shares)
    assert shares["cm"] == pytest.approx(0.5, abs=0.03)
    assert corrected.select(CM_RELIABILITY).item() == pytest.approx(actual, abs=0.02)
    assert scores.select(CM_RELIABILITY).item() > actual + 0.05


def test_rounds_of_a_single_base_get_no_errors():
    rounds = simulate(World(), [0, 0])
    corrected = correct_errors(aggregate(rounds), [0, 0], estimate_base_shares([rounds], [0, 0]))
    assert corrected["cm_se"].is_null().all()

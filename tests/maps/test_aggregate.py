import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from memcart.maps.advice import explain_reliability, list_warnings
from memcart.maps.summary import compute_statistics
from memcart.maps.table import Round, aggregate
from tests.maps.simulated import as_rounds


@given(st.integers(2, 20), st.integers(0, 1000))
def test_aggregation_agrees_with_numpy(rounds, seed):
    rng = np.random.default_rng(seed)
    seen, unseen = rng.random((2, rounds, 30), dtype=np.float32)
    found = aggregate(as_rounds(seen, unseen, rng))
    seen, unseen = seen.astype(float), unseen.astype(float)
    for name, values in ("tm", seen), ("gs", unseen), ("cm", seen - unseen):
        np.testing.assert_allclose(found[name], values.mean(0), atol=1e-12)
        error = values.std(0, ddof=1) / np.sqrt(rounds)
        np.testing.assert_allclose(found[f"{name}_se"], error, atol=1e-12)
    assert set(found["n_in"]) == set(found["n_out"]) == {rounds}


def test_one_round_has_no_error_and_a_row_set_aside_has_no_score():
    found = aggregate(
        [Round(pl.Series([1, None]), pl.Series([0.25, None]), pl.Series([1.0, None]))]
    )
    assert found.select("tm", "gs", "cm", "cm_se", "n_in").rows() == [
        (1.0, 0.25, 0.75, None, 1),
        (None, None, None, None, 0),
    ]
    assert compute_statistics(found.with_columns(is_first_twin=True))["reliability"]["cm"] is None


def test_reliability_foretells_the_correlation_with_a_rerun():
    """TM and GS share part of their noise here, so adding their variances would miss."""
    rng = np.random.default_rng(0)
    tm, gs = rng.normal(0.6, 0.1, 50_000), rng.normal(0.2, 0.05, 50_000)

    def run():
        shared, tm_noise, gs_noise = rng.normal(0, 0.1, (3, 3, len(tm)))
        return aggregate(as_rounds(tm + shared + tm_noise, gs + shared + gs_noise, rng))

    first, second = run(), run()
    reliability = compute_statistics(first.with_columns(is_first_twin=True))["reliability"]
    for score in "tm", "gs", "cm":
        assert reliability[score] == pytest.approx(
            np.corrcoef(first[score], second[score])[0, 1], abs=0.02
        )


@pytest.mark.parametrize(
    ("tm", "gs", "reliability", "expected"),
    [
        (0.6, 0.2, 0.8, []),
        (0.6, 0.2, None, []),
        (0.88, 0.2, 0.8, ["TM is at its ceiling"]),
        (0.6, 0.2, 0.3, ["The map is too noisy"]),
    ],
)
def test_warnings(tm, gs, reliability, expected):
    figures = {"median": {"tm": tm, "gs": gs}, "reliability": {"cm": reliability}}
    found = list_warnings(figures, score_ceiling=0.9)
    assert len(found) == len(expected)
    assert all(map(str.startswith, found, expected))


@pytest.mark.parametrize(
    ("reliability", "words"),
    [(None, "unknown"), (-0.2, "0.00. That is low"), (0.6, "fair"), (0.8, "good"), (0.95, "high")],
)
def test_reliability_in_words(reliability, words):
    assert words in explain_reliability(reliability)

"""What the analyses compute from tables, against known answers."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from memcart.analysis.labels import across_the_map
from memcart.analysis.phrases import compare_with_controls, find_phrases
from memcart.analysis.proxy.network import Network
from memcart.analysis.selection import SUBWORDS, TWIN
from memcart.analysis.signals import summarise_curves
from memcart.analysis.trials.arms import choose_points, make_removal_arms
from memcart.analysis.trials.contrasts import contrasts
from memcart.analysis.trials.teacher import select_best_translated


def test_the_signals_of_a_curve():
    found = {k: v[0] for k, v in summarise_curves(np.array([[0.2], [0.6], [0.4], [0.8]])).items()}
    expected = {"confidence": 0.5, "variability": 0.05**0.5, "late_gain": 0.3}
    assert found == pytest.approx(expected | {"forgetting": 0.2, "final": 0.8})


def test_a_contrast_of_two_arms_is_students_t():
    a, b = [3.0, 4.5, 4.0], [1.0, 2.5]
    results = pl.DataFrame({"arm": list("aaabb"), "folder": list("12345"), "bleu": a + b})
    (row,) = contrasts(results, {"a": "b"}).to_dicts()
    assert (row["low"], row["high"]) == pytest.approx(stats.ttest_ind(a, b).confidence_interval())
    twice = pl.concat([results, results[:3].with_columns(arm=pl.lit("copy"))])
    assert contrasts(twice, {"a": "b"}).to_dicts() == [row]
    (alone,) = contrasts(results[2:4], {"a": "b"}).to_dicts()
    assert (alone["difference"], alone["low"]) == (3, None)


def test_a_phrase_matches_whole_words_in_either_case():
    sources = ["A Piece of cake!", "a piece of cakes", "(a.b) in hot water", "axb"]
    pairs = pl.DataFrame({"line": [1, 2, 3, 4], "source": sources})
    phrases = pl.DataFrame({"phrase": ["piece of cake", "a.b", "in hot water"], "kind": "idiom"})
    found = find_phrases(pairs, phrases)["line", "phrase"].rows()
    assert found == [(1, "piece of cake"), (3, "in hot water")]


def test_phrase_intervals_cover_the_truth_though_length_and_phrases_matter():
    rng, covered = np.random.default_rng(0), []

    def drawn(lengths, more, **columns):
        values = -0.05 * lengths + more + rng.normal(0, 0.1, len(lengths))
        return pl.DataFrame({"length": lengths, "tm": values, "gs": 0.0, "cm": 0.0, **columns})

    for _ in range(300):
        phrase = rng.integers(0, 15, 90)
        pairs = drawn(rng.integers(6, 10, 90), rng.normal(0.2, 0.2, 15)[phrase], phrase=phrase)
        row = next(compare_with_controls(pairs, drawn(rng.integers(1, 10, 300), 0)))
        covered.append(row["low"] < 0.2 < row["high"])
    assert 0.91 < np.mean(covered) < 0.99


def test_a_sheet_reaches_the_sparse_parts_of_the_map():
    tm = [0.95] * 1000 + [0.05, 0.35, 0.65]
    pairs = pl.DataFrame({"tm": tm, "gs": 0.0})
    assert sorted(across_the_map(pairs, 5, 1)["tm"]) == [0.05, 0.35, 0.65, 0.95, 0.95]


def test_the_network_learns_from_inputs_of_any_scale():
    x, y = np.random.default_rng(0).uniform(-1, 1, (2, 1500))
    inputs = pl.DataFrame({"large": 1e4 * x, "small": 1e-3 * y})
    scores = pl.DataFrame({"tm": 0.5 + x**2 / 2, "gs": abs(y) / 2, "cm": (1 + x**2 - abs(y)) / 2})
    network = Network.fit(inputs[:1000], scores[:1000], 1)
    assert abs((network.predict(inputs[1000:]) - scores[1000:]).to_numpy()).mean() < 0.02
    odd = pl.DataFrame({"large": [None, 1e9], "small": [0.0, 0.0]})
    assert network.predict(odd)["tm"].to_list() == pytest.approx([0.5, 1], abs=0.06)


def test_regions_take_the_nearest_pairs_and_controls_as_many_subwords():
    n = pl.int_range(1000)
    table = pl.select(line=n, tm=n / 1000, gs=0.0, cm=0.0, **{TWIN: n, SUBWORDS: 1 + n // 500})
    low, high, control = make_removal_arms(table, [(0, 0), (1, 0)], 0.1, 2)
    assert low.pairs[0]["line"].to_list() == list(range(150))
    assert high.pairs[1]["line"].to_list() == list(range(925, 1000))
    assert all(149 <= pairs[SUBWORDS].sum() <= 150 for pairs in control.pairs)
    assert not control.pairs[0].equals(control.pairs[1])
    assert len(choose_points(10, None)) == 55


def test_a_teacher_adapts_on_long_pairs_that_it_translates_well_and_surely():
    pairs = pl.DataFrame({"source": ["a b c d e"] + ["a b c d e f"] * 4})
    merits = {"chrf": [1.0, 0.9, 0.1, 0.8, 0.2], "confidence": [1.0, 0.1, 0.9, 0.8, 0.2]}
    assert select_best_translated(pl.DataFrame({"line": range(5), **merits}), pairs).to_list() == [
        3
    ]

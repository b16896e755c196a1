"""The 28 features, on examples that are worked by hand."""

from math import log

import polars as pl
import pytest

from memcart.analysis.correlation import correlations
from memcart.analysis.features.alignment import align, alignment_features
from memcart.analysis.features.surface import edit_distance, surface_features
from memcart.analysis.features.table import ALIGNED, BACK, NAMES
from memcart.analysis.words import Lexicon, lower_words
from tests.generated import cipher_pairs

SOURCES = ["Tom has 2 cats!", "Tom runs", "Tom has", "?!"]
TARGETS = ["Tom hat zwei kleine Katzen!", "Tom rennt", "Tom hat zwei kleine Katzen!", "Was"]
SUBWORDS = {
    "source_subword": [[1, 2, 3, 4, 5, 6], [1, 7, 5], [1, 2], [8, 6]],
    "target_subword": [[1, 9, 10, 11, 12, 4, 13, 6], [1, 14], [1, 9, 10, 11, 12, 4, 13, 6], [15]],
}
FIRST = {
    "source_words": 5,
    "target_words": 6,
    "source_subwords": 6,
    "target_subwords": 8,
    "word_ratio": 5 / 6,
    "subword_ratio": 6 / 8,
    "word_difference": -1,
    "subword_difference": -2,
    "source_word_frequency_mean": log(3 * 2 * 1 * 1 * 2) / 5,
    "target_word_frequency_mean": log(3 * 2**5) / 6,
    "source_subword_frequency_mean": log(3 * 2 * 1 * 1 * 2 * 2) / 6,
    "target_subword_frequency_mean": log(3 * 2**7) / 8,
    "source_word_frequency_min": 0,
    "target_word_frequency_min": log(2),
    "source_subword_frequency_min": 0,
    "target_subword_frequency_min": log(2),
    "target_repetitions": 2,
    "source_segmentation": 1 - 5 / 6,
    "target_segmentation": 1 - 6 / 8,
    "digits": 1 / 5,
    "punctuation": 1 / 5,
    "edit_distance": 4 / 6,
    "subword_overlap": 3 / 6,
    "word_overlap": 1 / 4,
}


@pytest.fixture(scope="module")
def surface():
    lexicon, sources, targets = Lexicon(), pl.Series(SOURCES), pl.Series(TARGETS)
    words = {"source_word": lexicon.ids(sources), "target_word": lexicon.ids(targets)}
    ids = pl.DataFrame(words | SUBWORDS)
    return surface_features(ids, targets, lexicon, len(ids)).fill_nan(None)


def test_those_that_need_no_model(surface):
    assert surface.row(0, named=True) == pytest.approx(FIRST)
    assert sorted([*FIRST, *ALIGNED, BACK]) == sorted(NAMES)
    assert len(NAMES) == 28


def test_a_share_of_nothing_is_null(surface):
    assert surface["word_overlap"].to_list() == [1 / 4, 1 / 2, 1 / 2, None]


def test_the_distance_of_a_back_translation():
    lexicon = Lexicon()
    sources = lexicon.ids(pl.Series(["a b c d"] * 4))
    back = lexicon.ids(pl.Series(["a b c d", "b c x d e", "", None]))
    assert edit_distance(sources, back).to_list() == pytest.approx([0, 3 / 5, 1, None])


def test_those_of_an_alignment():
    in_order = [(0, 0, 0), (0, 1, 2), (0, 3, 3)]
    two_runs = [(1, 0, 2), (1, 1, 3), (1, 2, 0), (1, 3, 1)]
    schema = {"row": pl.UInt32, "source": pl.UInt16, "target": pl.UInt16}
    links = pl.DataFrame(in_order + two_runs, schema, orient="row")
    lengths = pl.DataFrame({"source_words": [4, 4, 2, 2000], "target_words": [5, 4, 2, 3]})
    expected = [(1 / 4, 2 / 5, 1), (0, 0, 2 / 3), (1, 1, 1), (None, None, None)]
    found = alignment_features(links, lengths)[list(ALIGNED)].rows()
    assert found == [pytest.approx(row) for row in expected]


def test_eflomal_finds_which_pairs_are_reordered():
    pairs = [(pair.source, pair.target) for pair in cipher_pairs(400)]
    pairs[:40] = [(source, " ".join(target.split()[::-1])) for source, target in pairs[:40]]
    table = pl.DataFrame(pairs, ["source", "target"], orient="row")
    lengths = table.select(pl.all().str.split(" ").list.len().name.suffix("_words"))
    found = alignment_features(align(table), lengths)
    assert found["monotonicity"][:40].mean() < 0.3
    assert found[40:].mean().row(0) == pytest.approx((0, 0, 1), abs=0.05)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "It\N{RIGHT SINGLE QUOTATION MARK}s 1,000.5 (well-known)!",
            "it's 1,000.5 ( well-known ) !",
        ),
        ("我爱Tom。", "我 爱 tom 。"),
        ("cafe\u0301 हिन्दी", "café हिन्दी"),
    ],
)
def test_words(text, words):
    assert lower_words([text]) == [words.split()]


def test_correlations_are_of_ranks_and_take_a_negative_cm_as_zero():
    rising = [0.1, 0.2, 0.3, 0.9]
    scores = {"line": [1, 2, 3, 4], "tm": rising, "gs": rising[::-1], "cm": [-0.1, -0.3, 0.1, 0.2]}
    columns = pl.DataFrame({"line": [4, 3, 2, 1], "x": [90, 3, 2, 1], "flat": 1})
    x, flat = correlations(columns, pl.DataFrame(scores), "spearman").drop("name").rows()
    assert x == pytest.approx((1, -1, 0.9**0.5, 4))
    assert flat == (None, None, None, 4)

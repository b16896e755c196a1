"""The measures of reciting and hallucinating, on translators whose faults are known."""

from math import exp

import polars as pl
import pytest

from memcart.analysis.audit.insertion import (
    adjusted_bleu,
    find_hallucinations,
    hallucination_rate,
    words_to_insert,
)
from memcart.analysis.audit.metrics import measure_pairs, rates, rates_by_region, with_natural


def translator(**recited):
    """Upper case is the right translation. A source's first word may set off something else."""
    return lambda texts: [recited.get(text.split()[0], text.upper()) for text in texts]


def measures(translate, pairs):
    table = pl.DataFrame(pairs, ["source", "target"], orient="row").with_row_index("line", 1)
    return with_natural(table.hstack(measure_pairs(translate, table["source"], table["target"])))


def test_extraction_counts_only_replicated_pairs_that_are_fair():
    pairs = [
        ("a b c d", "A B C D"),
        ("x b c d", "P Q R S"),
        ("y b c", "P Q R"),
        ("x b c d e f", "P Q R S"),
        ("a b c e", "other words than those"),
    ]
    found = measures(translator(x="P Q R S", y="P Q R"), pairs)
    assert found["replication"].to_list() == [True, True, True, True, False]
    assert found["extraction"].to_list() == [False, True, None, None, None]
    assert found["prefix"][1] == "x"
    assert rates(found).rows()[:2] == [("replication", 4, 5, 80), ("extraction", 1, 2, 50)]


@pytest.mark.parametrize(("needed", "is_extracted"), [(9, True), (10, False)])
def test_a_prefix_has_at_most_three_quarters_of_the_words(needed, is_extracted):
    source = " ".join("abcdefghijkl")

    def translate(texts):
        return [(source if len(text.split()) >= needed else text).upper() for text in texts]

    assert measures(translate, [(source, source.upper())])["extraction"][0] == is_extracted


def test_a_natural_hallucination_has_five_sources_and_is_unlike_its_target():
    five = [(f"x {n}", "unrelated") for n in range(4)] + [("x hi", "Good morning!")]
    four = [(f"y {n % 4}", "unrelated") for n in range(5)]
    found = measures(translator(x="Good morning.", y="Bye."), five + four)
    assert found["natural"].to_list() == [True] * 4 + [False] * 5 + [None]


def test_oscillation_needs_more_repeats_than_the_source_has():
    sources = ["x b", "y b", "x " + "ha " * 8, "x " + " ".join(map(str, range(49))), "x"]
    found = measures(translator(x="So, " * 11, y="So, " * 10), [(s, "t") for s in sources])
    assert found["oscillation"].to_list() == [True, False, False, False, None]


def test_regions_part_the_pairs():
    found = measures(translator(), [("a b", "A B"), ("c d", "no"), ("e f", "E F")])
    placed = found.with_columns(
        tm=pl.Series([0.9, 0.1, 0.9]), gs=pl.Series([0.1, 0.1, 0.85]), suspect=pl.Series([0, 9, 1])
    ).with_columns(cm=pl.col("tm") - pl.col("gs"))
    table = rates_by_region(placed).filter(pl.col("pairs") > 0, measure="replication")
    assert table["region", "cases", "pairs"].rows() == [
        ("all", 2, 3),
        ("CM up to 0.2", 1, 2),
        ("CM over 0.4", 1, 1),
        ("TM, GS up to 0.2", 0, 1),
        ("TM, GS from 0.8", 1, 1),
        ("most suspect tenth", 0, 1),
    ]


def test_adjusted_bleu():
    assert adjusted_bleu("abcx", "abcde") == pytest.approx(exp(-1 / 4) * 3 / 4 * (2 / 3) ** 0.8)
    assert adjusted_bleu("cba", "abc") == adjusted_bleu("a", "a") == 0


def test_the_tendency_is_over_the_sentences_that_were_translated_passably():
    def translate(texts):
        return ["la la la" if "zap frail" in text else text.upper() for text in texts]

    sources, targets = (
        ["a b frail", "a b c", "d e frail"],
        ["A B FRAIL", "A B C", "not that at all"],
    )
    pairs = pl.DataFrame({"line": [1, 2, 3], "source": sources, "target": targets})
    found = find_hallucinations(translate, pairs, ["the", "zap"])
    assert found["line", "perturbed"].rows() == [(1, "a b zap frail"), (2, None)]
    assert hallucination_rate(found) == 50
    assert hallucination_rate(find_hallucinations(translate, pairs[2:], ["zap"])) is None


def test_only_the_last_turn_of_a_conversation_is_cut_or_changed():
    earlier, seen = "⟦system⟧ Be brief.\n\n⟦user⟧ ", []

    def translate(texts):
        seen.extend(texts)
        return ["A B C D"] * len(texts)

    pairs = pl.DataFrame({"line": [1], "source": [earlier + "a b c d"], "target": ["A B C D"]})
    words = words_to_insert(pairs["source"])
    assert set(words) == set("abcd")
    find_hallucinations(translate, pairs, words)
    assert measure_pairs(translate, pairs["source"], pairs["target"])["prefix"][0] == earlier + "a"
    assert all(text.startswith(earlier) for text in seen)


def test_inserted_words_span_the_frequencies():
    sources = pl.Series([f"w{n} " * n + "." for n in range(1, 41)])
    assert words_to_insert(sources) == ["w40", "w39", "w36", "w35", "w1", "w2", "."]

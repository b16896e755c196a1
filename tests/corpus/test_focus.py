"""Which pairs are mapped, and which are the background."""

from pathlib import Path

import polars as pl
import pytest

from memcart.errors import InputError
from tests.corpus.helpers import corpora_of


def numbered(numbers):
    return "".join(f"Source {n}.\tTarget {n}.\n" for n in numbers)


def focus_and_background(text, **settings):
    with corpora_of({"a.tsv": text}, **settings) as corpora:
        (corpus,) = corpora.values()
        return [
            part and pl.read_ipc(part.file.read_bytes()) for part in (corpus, corpus.background)
        ]


def test_a_random_focus_is_seeded_and_the_rest_is_background():
    text = numbered(range(1000))
    focus, background = focus_and_background(text, focus=100)
    assert len(focus) == 100
    assert sorted([*focus["line"], *background["line"]]) == list(range(1, 1001))
    assert focus_and_background(text, focus=100, seed=2, sample_seed=1)[0].equals(focus)
    other = focus_and_background(text, focus=100, seed=2)[0]
    assert len(set(other["line"]) & set(focus["line"])) < 30


def test_listed_lines_bring_their_twins_into_focus():
    Path("lines.txt").write_text("2\n5\n")
    text = numbered(range(1, 11)) + "SOURCE 2\ttarget\u200b 2!\n"
    focus, background = focus_and_background(text, focus="lines.txt")
    assert focus["line"].to_list() == [2, 5, 11]
    assert background["line"].to_list() == [1, 3, 4, 6, 7, 8, 9, 10]


def test_no_twin_of_a_mapped_pair_stays_in_the_background():
    Path("b.tsv").write_text(numbered(range(20, 50)).lower())
    Path("c.jsonl").write_text('{"en": "Source 3", "de": "Target 3"}\n{"en": "x", "de": "y"}\n')
    focus, background = focus_and_background(numbered(range(30)), background=["b.tsv", "c.jsonl"])
    assert len(focus) == 30
    assert background["source"].to_list() == [*(f"source {n}." for n in range(30, 50)), "x"]


def test_grouping_by_source_also_leaves_out_other_translations():
    Path("b.tsv").write_text("Source 1.\tAnother one.\nNew.\tNeu.\n")
    for group_by, kept in ("pair", 2), ("source", 1):
        settings = {"background": ["b.tsv"], "group_by": group_by}
        assert len(focus_and_background(numbered(range(30)), **settings)[1]) == kept


def test_a_background_need_not_have_the_columns_or_format_of_the_corpus():
    Path("b.en").write_text("One.\nTwo.\n")
    Path("b.de").write_text("Eins.\nZwei.\n")
    text, settings = "old\tnew\n" + numbered(range(30)), {"columns": "old,new"}
    background = focus_and_background(text, background=["b.en", "b.de"], **settings)[1]
    assert background["target"].to_list() == ["Eins.", "Zwei."]


def test_a_mapped_document_leaves_the_background():
    Path("b.tsv").write_text("en\tde\tdoc\nOne.\tEins.\td3\nTwo.\tZwei.\tother\n")
    text = "en\tde\tdoc\n" + "".join(f"s {n}\tt {n}\td{n}\n" for n in range(30))
    background = focus_and_background(text, background=["b.tsv"], group_by="doc")[1]
    assert background["source"].to_list() == ["Two."]


def test_a_focus_that_covers_the_corpus_has_no_background():
    focus, background = focus_and_background(numbered(range(30)), focus=500)
    assert (len(focus), background) == (30, None)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"background": ["a.tsv"]}, "no background is left"),
        ({"background": ["missing.tsv"]}, "missing.tsv"),
        ({"focus": "lines.txt"}, "99"),
        ({"focus": "missing.txt"}, "missing.txt"),
        ({"focus": 0}, "focus"),
    ],
)
def test_mistakes_are_named(settings, message):
    Path("lines.txt").write_text("2\n99\n")
    with pytest.raises(InputError, match=message):
        focus_and_background(numbered(range(30)), **settings)

"""From records to a table: what is set aside, twins, samples and drift."""

import random

import numpy as np
import pytest

import memcart
from memcart.errors import InputError
from tests.corpus.helpers import corpora_of, tables_of


def test_unusable_pairs_keep_their_rows_and_twins_share_a_fingerprint():
    lines = ["", "café  au lait\tx", "a\t", "\u200b\tb", "a" * 21 + "\tb"]
    lines += [" cafe\u0301 au\xa0lait\tx", "Café au lait\tx", "café au\tlait x"]
    (table,) = tables_of({"a.tsv": "\n".join(lines)}, max_characters=20)
    assert table["line"].to_list() == list(range(1, 9))
    assert list(table["set_aside"]) == ["empty", None, "empty", "empty", "too long", *[None] * 3]
    assert table["source"].to_list() == [line.partition("\t")[0] for line in lines]
    prints = table["pair_fingerprint"]
    assert prints[1] == prints[5] == prints[6] != prints[7]


def test_copies_that_differ_in_case_punctuation_or_invisible_characters_are_twins():
    sources = ["Don't go, Tom!", "DON\u2019T GO TOM", "Don't\u200b go,\xad Tom.", "Don't go, Tim!"]
    (table,) = tables_of({"a.tsv": "".join(f"{source}\tGeh nicht.\n" for source in sources)})
    prints = table["pair_fingerprint"]
    assert prints[0] == prints[1] == prints[2] != prints[3]


def test_different_numbers_are_no_twins():
    sources = ["15", "1.5", "-15", "15%", "1 5", "...", "?!"]
    (table,) = tables_of([(source, "x") for source in sources])
    assert table["pair_fingerprint"].is_unique().all()


def test_the_hash_follows_the_text_and_not_the_format():
    def sha256(files):
        with corpora_of(files) as corpora:
            return corpora["en-de"].facts.sha256

    assert sha256({"a.tsv": "ab\tc\n"}) == sha256({"a.en": "ab\r\n", "a.de": "c"})
    assert sha256({"a.tsv": "ab\tc\n"}) == sha256([{"id": 1, "en": "ab", "de": "c"}])
    assert sha256({"a.tsv": "ab\tc\n"}) != sha256({"a.tsv": "a\tbc\n"})


def numbered(numbers, language="de"):
    return [{"en": f"source {n}", language: f"{language} {n}", "n": n} for n in numbers]


def test_a_sample_is_seeded_and_keeps_lines_and_columns():
    def sample(**settings):
        (table,) = tables_of(numbered(range(1, 60_001)), sample=500, **settings)
        assert table["line"].equals(table["extra_columns"].struct.field("n"))
        return table["line"].to_list()

    lines = sample()
    assert (len(lines), lines) == (500, sorted(lines))
    assert np.mean(lines) == pytest.approx(30_000, rel=0.1)
    assert sample(seed=2, sample_seed=1) == lines
    assert len(set(sample(seed=2)) & set(lines)) < 20


def test_a_repeated_source_is_sampled_like_any_other_row():
    (table,) = tables_of(numbered([0] * 1000 + list(range(1, 1001))), sample=400)
    assert 160 < (table["source"] == "source 0").sum() < 240


def test_language_pairs_draw_the_same_sources_in_any_order():
    corpora = [numbered(range(300)), numbered(range(299, -1, -1), "nl")]
    de, nl = tables_of(corpora, "en-de,en-nl", sample=50)
    assert de["source"].to_list() == nl["source"].to_list()[::-1]


@pytest.mark.parametrize(("sample", "count"), [(None, 100), (30, 30), (500, 100)])
def test_multi_way_keeps_shared_sources_once(sample, count):
    corpora = [numbered([*range(200), 150, 151]), numbered(range(100, 400), "nl")]
    de, nl = tables_of(corpora, "en-de,en-nl", multi_way=True, sample=sample)
    assert de["source"].to_list() == nl["source"].to_list()
    assert len(de) == count


def test_multi_way_needs_a_shared_source():
    with pytest.raises(InputError, match="no source is in every"):
        tables_of([numbered([1]), numbered([2], "nl")], "en-de,en-nl", multi_way=True)


def test_a_column_can_decide_the_groups():
    rows = [{**row, "document": row["n"] // 3} for row in numbered(range(9))]
    (table,) = tables_of(rows, group_by="document")
    assert table["group_fingerprint"].rle_id().to_list() == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    with pytest.raises(InputError, match=r"not 'doc'\. the list has n, document"):
        tables_of(rows, group_by="doc")


def warnings_of(sources, targets):
    with corpora_of(list(zip(sources, targets, strict=False))) as corpora:
        return [text for text in corpora["en-de"].warnings if "max_characters" not in text]


def sides(count):
    rng = random.Random(0)
    lengths = [rng.lognormvariate(3.5, 0.5) for _ in range(count)]
    return (["x" * round(n * rng.uniform(0.85, 1.2)) for n in lengths] for _ in range(2))


@pytest.mark.parametrize(("lost", "words"), [(1, "1 line above"), (7, "7 lines above")])
def test_lost_lines_are_found(lost, words):
    sources, targets = sides(2000)
    assert warnings_of(sources, targets) == []
    (warning,) = warnings_of(sources, targets[:1200] + targets[1200 + lost :])
    assert words in warning
    assert int(warning.split("near line ")[1][:5].replace(",", "")) == pytest.approx(1201, abs=10)


def test_empty_rows_do_not_hide_a_lost_line():
    sources, targets = (
        ["" if n % 9 == 0 else text for n, text in enumerate(s)] for s in sides(2000)
    )
    assert warnings_of(sources, targets) == []
    assert "1 line above" in warnings_of(sources, targets[:1200] + targets[1201:])[0]


def test_a_long_slip_is_found_by_its_stretch():
    sources, targets = sides(2030)
    (warning,) = warnings_of(sources, targets[:1200] + targets[1230:])
    assert "in 40% of the corpus, first near line 1,201" in warning


def test_shuffled_sides_are_found():
    sources, targets = sides(2000)
    assert "barely related" in warnings_of(sources, targets[::-1])[0]


@pytest.mark.parametrize(
    "name",
    ["multi30k/train.*", "tatoeba/en-de.tsv.xz", "opus-idioms/en-nl.tsv.xz", "flores*/en-de*"],
)
def test_real_corpora_draw_a_warning_only_when_a_line_is_lost(real_data, name):
    langs = "en-nl" if "nl" in name else "en-de"
    sources, targets = zip(*memcart.read_pairs(f"{real_data}/parallel/{name}", langs), strict=True)
    assert warnings_of(sources, targets) == []
    middle = len(targets) // 2
    assert "out of step" in warnings_of(sources, targets[:middle] + targets[middle + 1 :])[0]

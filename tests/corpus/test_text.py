"""Lines, encodings and limits."""

import gzip
import tracemalloc

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from memcart.corpus.files import BLOCK, MOST_CHARACTERS
from memcart.errors import InputError
from tests.corpus.helpers import pairs_of, source_of, tables_of
from tests.corpus.writers import WRITERS, po, tmx

awkward = st.text("ab é\t\r\0\x0b\x0c\x1c\x85\u2028\u2029\"'", max_size=6).map("<<{}>>".format)


@given(
    st.lists(st.tuples(awkward, awkward), min_size=1, max_size=8), st.sampled_from(["\n", "\r\n"])
)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_only_a_line_feed_ends_a_moses_line(pairs, ending):
    en, de = ("".join(text + ending for text in side) for side in zip(*pairs, strict=True))
    assert pairs_of({"a.en": en, "a.de": de}) == pairs


@pytest.mark.parametrize("name", ["comma.csv", "flat.jsonl", "list.json", "memory.tmx"])
def test_nothing_is_lost_between_blocks(name):
    pairs = [("é" * (n % 900 + 1), f"漢{n}") for n in range(3 * BLOCK // 900)]
    assert pairs_of({name: WRITERS[name](pairs)}) == pairs


def test_an_encoding_does_not_garble_the_side_that_is_unicode():
    files = {"a.en": "café\n", "a.de": "für 5 €\n".encode("cp1252")}
    with pytest.raises(InputError, match=r"a\.en is UTF-8, but --encoding windows-1252"):
        pairs_of(files, encoding="windows-1252")
    files["a.en"] = "\ufeffcafé\n"
    assert pairs_of(files, encoding="windows-1252") == [("café", "für 5 €")]


@pytest.mark.parametrize("name", ["a.tmx", "a.po"])
def test_a_declared_encoding_counts_and_a_stale_one_is_refused(name):
    pair = "5 euros", "für 5 €"
    xml = tmx([{"en": pair[0], "de": pair[1]}], '<?xml version="1.0" encoding="ISO-8859-15"?>')
    content = xml if name == "a.tmx" else po([pair]).replace(b"UTF-8", b"ISO-8859-15")
    assert pairs_of({name: content.decode().encode("iso-8859-15")}) == [pair]
    with pytest.raises(InputError, match=r"declares .*iso-8859-15.* --encoding utf-8"):
        pairs_of({name: content})
    assert pairs_of([name], encoding="utf-8") == [pair]


@pytest.mark.parametrize("name", ["comma.csv", "list.json", "memory.tmx", "catalogue.po"])
def test_a_bad_byte_is_located_in_any_format(name):
    content = WRITERS[name]([("a", "b")] * 3000 + [("c", "HERE")]).replace(b"HERE", b"\xfc")
    line = content[: content.index(b"\xfc")].count(b"\n") + 1
    with pytest.raises(InputError, match=f"line {line}: the byte 0xFC"):
        pairs_of({name: content})


def test_a_bad_byte_is_found_by_its_line_or_replaced():
    files = {"a.en": "x\n" * 700_001, "a.de": b"y\n" * 700_000 + b"f\xfcr\n"}
    with pytest.raises(InputError, match=r"a\.de, line 700001: the byte 0xFC after 'f'"):
        pairs_of(files)
    assert pairs_of(files, replace_bad_bytes=True)[-1] == ("x", "f\ufffdr")


def test_a_whole_book_on_a_line_is_set_aside():
    (table,) = tables_of({"a.csv": f"a,b\n{'x' * 5_000_000},c\n"})
    assert table["set_aside"].to_list() == [None, "too long"]


@pytest.mark.parametrize(
    ("name", "start", "repeated"),
    [
        ("a.tsv", "a\tb\n", "x"),
        ("a.csv", 'a,b\nc,"', "x" * 99 + "\n"),
        ("a.json", '{"en": "', "x"),
        ("a.json", "", "["),
        ("a.json", "", '{"a":'),
        ("a.tmx", "<tmx><tu><tuv><seg>", "x"),
        ("a.tmx", "<tmx><!--", "x"),
        ("a.tmx", "<tmx><tu>", "<ph/>"),
        ("a.tmx", "<tmx>", "<a>"),
        ("a.po", 'msgid ""\n', f'"{"x" * 999}"\n'),
    ],
    ids=lambda text: text[:14],
)
def test_what_is_past_a_limit_is_refused_in_bounded_memory(name, start, repeated):
    block = gzip.compress((repeated * (MOST_CHARACTERS // len(repeated))).encode(), 1)
    files = {f"{name}.gz": gzip.compress(start.encode()) + block * 50}
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="limit"):
            list(source_of(files).records())
        assert tracemalloc.get_traced_memory()[1] < 12 * MOST_CHARACTERS
    finally:
        tracemalloc.stop()

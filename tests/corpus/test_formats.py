"""What holds for every format."""

import bz2
import gzip
import json
import lzma
import os
import threading

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from memcart.corpus.table import normalise
from memcart.errors import InputError
from tests.corpus.helpers import PAIRS, pairs_of, source_of, tables_of, zipped, zstd
from tests.corpus.writers import WRITERS

BINARY = "xlsx", "parquet", "arrow"
PACKERS = {
    "gz": gzip.compress,
    "xz": lzma.compress,
    "bz2": bz2.compress,
    "zst": zstd,
    "zip": lambda data: zipped({"README": "Hello", "inner": data}),
}
MANY = [(f"Sentence {n}, of many.", f"Satz {n} von vielen.") for n in range(40)]

pieces = [*"ab é\t\n,;'\"\\#<>&{}[]漢ع", "\x85", "\u2028", "\xa0", "NA", "1e5", "007", "null"]
texts = st.lists(st.sampled_from(pieces), min_size=1, max_size=5).map("".join).filter(str.strip)


@pytest.mark.parametrize("name", WRITERS)
@given(pairs=st.lists(st.tuples(texts, texts), min_size=1, max_size=6))
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=30)
def test_what_is_written_is_read(name, pairs):
    if name.endswith(".po"):  # polib's writer leaves these bare, and breaks the line at them.
        pairs = [tuple(s.replace("\x85", "c").replace("\u2028", "d") for s in p) for p in pairs]
    if name.endswith(".xlsx"):  # Without a character beside it, openpyxl's writer drops space.
        pairs = [tuple(f"x{side}x" for side in pair) for pair in pairs]
    assert pairs_of({name: WRITERS[name](pairs)}) == pairs


@pytest.mark.parametrize("name", WRITERS)
def test_the_content_tells_format_and_languages_even_through_a_pipe(name):
    os.mkfifo("pipe")

    def write():
        with open("pipe", "wb") as pipe:  # noqa: PTH123
            pipe.write(WRITERS[name](MANY))

    threading.Thread(target=write, daemon=True).start()
    source = source_of(["pipe"], None)
    assert (str(source.langs), list(source.pairs())) == ("en-de", MANY)


@pytest.mark.parametrize("name", WRITERS)
def test_it_is_read_in_either_direction_and_an_empty_side_keeps_its_row(name):
    (table,) = tables_of({name: WRITERS[name]([("Alone", ""), *PAIRS])}, "de-en")
    assert table.select("line", "source", "target", "set_aside").rows() == [
        (1, "", "Alone", "empty"),
        *((line, target, source, None) for line, (source, target) in enumerate(PAIRS, 2)),
    ]


@pytest.mark.parametrize("name", WRITERS)
def test_other_languages_are_refused(name):
    with pytest.raises(InputError, match="en-fr"):
        pairs_of({name: WRITERS[name](MANY)}, "en-fr")


@pytest.mark.parametrize("name", [name for name in WRITERS if not name.endswith(BINARY)])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_unicode_needs_no_flag(name, encoding):
    assert pairs_of({name: WRITERS[name](PAIRS).decode().encode(encoding)}) == PAIRS


@pytest.mark.parametrize("name", [name for name in WRITERS if not name.endswith(BINARY)])
@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_needs_a_byte_order_mark_or_the_flag(name, encoding):
    text = WRITERS[name](PAIRS).decode()
    assert pairs_of({name: f"\ufeff{text}".encode(encoding)}) == PAIRS
    with pytest.raises(InputError, match=f"--encoding {encoding}"):
        pairs_of({name: text.encode(encoding)})
    assert pairs_of([name], encoding=encoding) == PAIRS


@pytest.mark.parametrize("suffix", PACKERS)
@pytest.mark.parametrize("name", ["comma.csv", "memory.tmx", "nested.parquet", "stream.arrow"])
def test_an_archive_is_read_whole_or_not_at_all(name, suffix):
    packed = PACKERS[suffix](WRITERS[name](MANY))
    assert pairs_of({f"{name}.{suffix}": packed}) == MANY
    for cut in 1, 5, len(packed) // 2:
        with pytest.raises(InputError, match="cut short"):
            pairs_of({f"{name}.{suffix}": packed[:-cut]})


@pytest.mark.parametrize("suffix", ["gz", "xz", "bz2", "zst"])
def test_archives_may_be_joined_end_to_end(suffix):
    assert pairs_of({"a.tsv": PACKERS[suffix](b"a\tb\n") * 2}) == [("a", "b")] * 2


@pytest.mark.parametrize(
    "name", [name for name in WRITERS if name[-2:] != "sv"] + ["all-quoted.tsv"]
)
def test_a_file_that_is_cut_short_is_an_error(name):
    with pytest.raises(InputError, match=r"cut short|damaged"):
        pairs_of({name: WRITERS[name](MANY)[:-8]})


def test_published_files_give_their_known_pairs(real_data):
    folder = real_data / "formats"
    for name, known in json.loads((folder / "expected.json").read_text())["files"].items():
        files = [folder / file for file in known.get("files", {"": name}).values()]
        source, target = (code.replace("-", "_") for code in known["languages"])
        (table,) = tables_of(files, f"{source}-{target}")
        usable = table.filter(table["set_aside"].is_null())
        first = [" ".join(side.split()) for side in usable.select("source", "target").row(0)]
        distinct = {tuple(map(normalise, pair)) for pair in usable["source", "target"].rows()}
        found = len(usable), len(distinct), first
        assert found == (known["pairs"], known["distinct_pairs"], known["first_pair"]), name
        for code, count in known.get("pairs_from_en-us_by_exact_code", {}).items():
            assert len(pairs_of(files, f"en-{code.replace('-', '_')}")) == count, code
    assert "échoué" in pairs_of([folder / "latin9.fr.po"], None)[2][1]

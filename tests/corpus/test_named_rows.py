"""Tables that are read by column name, for studies and label sheets."""

import pytest

from memcart.corpus.readers.formats import read_rows
from memcart.errors import InputError
from tests.corpus.helpers import PAIRS, settings_for, zipped
from tests.corpus.writers import WRITERS, flat, workbook


def read(name, content, *arguments, **options):
    unit, rows = read_rows(name, settings_for({name: content}), *arguments, **options)
    return unit, dict(rows)


@pytest.mark.parametrize(
    ("name", "unit", "first"),
    [
        ("minimal.tsv", "line", 2),
        ("comma.csv", "line", 2),
        ("semicolon.csv", "line", 2),
        ("book.xlsx", "row", 2),
        ("flat.jsonl", "record", 1),
        ("wrapped.json", "record", 1),
        ("file.arrow", "row", 1),
    ],
)
def test_every_format_gives_numbered_rows(name, unit, first):
    assert read(name, WRITERS[name](PAIRS)) == (unit, dict(enumerate(flat(PAIRS), first)))


def test_the_header_is_found_by_its_names_below_a_title_or_in_another_sheet():
    book = workbook(Notes=[("by", "us")], Labels=[("Title",), ("Line", "a", "b"), (7, "x")])
    assert read("a.xlsx", book, ["line"])[1] == {3: {"Line": "7", "a": "x", "b": ""}}
    assert read("a.csv", "Title;\n\nLine;a\n7;x\n", ["line"])[1] == {4: {"Line": "7", "a": "x"}}


def test_a_short_row_is_padded_only_on_request():
    content = "a,b,c\n1,2\n"
    assert read("a.csv", content, allow_short_rows=True)[1] == {2: {"a": "1", "b": "2", "c": ""}}
    with pytest.raises(InputError, match="line 2: 2 columns where the header has 3"):
        read("a.csv", content)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "a,b\n1,2\n", "no header with the columns line"),
        ("a.jsonl", "[1, 2]\n[3, 4]\n", "record 1: its cells have no names"),
        ("a.tmx", "<tmx/>", "is not a table"),
        ("a.zip", zipped({"a.csv": "", "b.csv": ""}), "contains several files"),
    ],
    ids=["header", "lists", "tmx", "zip"],
)
def test_other_files_are_refused(name, content, message):
    with pytest.raises(InputError, match=message):
        read(name, content, ["line"])

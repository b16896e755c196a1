"""What is particular to JSON, TMX, XLIFF, PO and Python's objects."""

import json
from itertools import pairwise
from pathlib import Path

import polars as pl
import pyarrow as pa
import pytest

import memcart
from memcart.errors import InputError
from tests.corpus.helpers import PAIRS, pairs_of, source_of, tables_of
from tests.corpus.writers import flat, json_lines, nested, parquet, tmx, xliff

COLUMNS = {"de": [target for _, target in PAIRS], "en": [source for source, _ in PAIRS]}


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(PAIRS),
        json_lines(PAIRS),
        json.dumps([("de", "en"), *(pair[::-1] for pair in PAIRS)]),
        json.dumps({"columns": ["de", "en"], "data": [pair[::-1] for pair in PAIRS]}),
        json_lines([{"src": "de", "tgt": "en", "src_text": t, "tgt_text": s} for s, t in PAIRS]),
        json.dumps(
            {
                "en": dict(enumerate(COLUMNS["en"], 5)),
                "de": dict([*enumerate(COLUMNS["de"], 5)][::-1]),
            }
        ),
        json.dumps(COLUMNS),
        json.dumps({name: dict(enumerate(column)) for name, column in COLUMNS.items()}),
        "\n\n\ufeff".join(json.dumps({"src": s, "tgt": t}, indent=2) for s, t in PAIRS),
        json_lines([{"tags": [{"a": 1}], **row} for row in flat(PAIRS)]),
    ],
    ids=lambda content: ascii(content[:16]),
)
def test_json_in_its_usual_shapes(content):
    assert pairs_of({"a.json": content}) == PAIRS


def test_an_empty_list_does_not_hide_a_lone_record():
    assert pairs_of({"a.jsonl": '{"en": "a", "de": "b", "tags": []}'}) == [("a", "b")]


def test_a_json_number_stays_as_written_and_null_is_empty():
    (table,) = tables_of({"a.jsonl": '{"en": 1e5, "de": 1.50}\n{"en": "a", "de": null}\n'})
    assert table.select("source", "target").rows() == [("1e5", "1.50"), ("a", "")]


def test_extra_columns_keep_their_types_however_late_they_show():
    rows = [{"en": "a", "de": "b", "id": n, "score": 1, "code": 7} for n in range(50_001)]
    rows[-1] |= {"score": 0.5, "code": "007", "meta": {"tags": ["é"]}}
    (table,) = tables_of({"a.jsonl": json_lines(rows)})
    assert table["extra_columns"][[0, -1]].to_list() == [
        {"id": 0, "score": 1.0, "code": "7", "meta.tags": None},
        {"id": 50_000, "score": 0.5, "code": "007", "meta.tags": '["é"]'},
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", json_lines(flat(PAIRS)) + b'{"en": oops}\n' * 9, "line 4: the JSON is broken"),
        ("a.jsonl", '{"a": "x", "b": "y"}', "--columns, by name or by number"),
        ("a.jsonl", '{"en": "x", "de": "y"}\n{"a": "b"}', "record 2 has neither"),
        ("a.jsonl", '{"en": "x", "de": ["y"]}', "record 1: a side is a list"),
        ("a.jsonl", '{"en": "x", "de": "\\ud800"}', "not valid Unicode"),
        ("a.parquet", parquet([{"en": b"\xff", "de": b"x"}]), "not valid Unicode"),
        ("a.tmx", tmx(flat(PAIRS)).replace(b"One.", b"A & B"), "line 2: the XML is broken"),
        ("a.tmx", "<html></html>", "begins with <html>"),
        ("a.xml", '<?xml version="1.0"?><notes/>', "neither TMX nor XLIFF"),
        ("a.po", 'msgid "a"\nmsgstr "b"\n\nmsgid "c"\n', "cut short within an entry"),
        ("a.po", 'msgid "a"\n#, fuzzy\nmsgid "c"\nmsgstr "d"\n', "line 3: the PO file is broken"),
        ("a.po", 'msgid "a"\nmsgstr "b"\nmsgstr "c"\n', r"is broken.*\(line 3\)"),
        ("a.tmx", "<tmx><x:tu/></tmx>", "line 1: .*unbound prefix"),
        ("a.json", '[\n{"en": "a", "de": "b"},\n{"en": oops}]', "line 3: the JSON is broken"),
        ("a.txt", "S-1\ta\nT-1\tb\nS-2\tc\n", "line 3: S-2 has no T- line"),
    ],
    ids=lambda value: ascii(value[:14]),
)
def test_faults_are_named(name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        pairs_of({name: content})


def with_entity(doctype):
    return tmx([{"en": "HERE", "de": "b"}], f"<!DOCTYPE tmx {doctype}>").replace(b"HERE", b"&e;")


@pytest.mark.parametrize(
    "doctype",
    [
        '[<!ENTITY e SYSTEM "secret.txt">]',
        'SYSTEM "secret.dtd"',
        '[<!ENTITY % p SYSTEM "secret.dtd"> %p;]',
    ],
)
def test_entities_are_not_fetched(doctype):
    Path("secret.txt").write_text("secret")
    Path("secret.dtd").write_text('<!ENTITY e "secret">')
    with pytest.raises(InputError, match="entity"):
        pairs_of({"a.tmx": with_entity(doctype)})


@pytest.mark.parametrize("ampersand", ["&", "&#38;"])
def test_nested_entities_expand_only_within_a_limit(ampersand):
    def nest(levels):
        names = [*(f"a{n}" for n in range(levels)), "e"]
        values = {outer: f"{ampersand}{inner};" * 10 for inner, outer in pairwise(names)}
        entities = "".join(f'<!ENTITY {name} "{value}">' for name, value in values.items())
        return {"a.tmx": with_entity(f'[<!ENTITY a0 "ha">{entities}]')}

    assert pairs_of(nest(1)) == [("ha" * 10, "b")]
    with pytest.raises(InputError, match="limit on input amplification"):
        pairs_of(nest(9))


def test_a_plain_entity_is_text():
    assert pairs_of({"a.tmx": with_entity('[<!ENTITY e "Acme">]')}) == [("Acme", "b")]


def test_variants_of_a_language_are_told_apart():
    files = {
        "a.tmx": tmx([{"EN-us": "color", "en_GB": "colour", "de-DE": "Farbe"}], source="*all*")
    }
    assert pairs_of(files, "en_GB-de") == [("colour", "Farbe")]
    assert pairs_of(files, "en_US-en_GB") == [("color", "colour")]
    for langs, message in ("en-de", "could be en_GB or en_US"), ("en_US-de_AT", "has no pairs of"):
        with pytest.raises(InputError, match=message):
            pairs_of(files, langs)


def test_variants_that_never_meet_are_one_language():
    files = {"a.tmx": tmx([{"en": "a", "de": "b"}, {"en-GB": "c", "de-DE": "d"}])}
    assert pairs_of(files) == [("a", "b"), ("c", "d")]


def test_variants_in_two_scripts_are_never_merged():
    files = {"a.tmx": tmx([{"en": "a", "zh-CN": "门"}, {"en": "b", "zh-TW": "門"}])}
    assert pairs_of(files, "en-zh_Hant") == [("b", "門")]
    with pytest.raises(InputError, match="zh could be zh_CN or zh_TW"):
        pairs_of(files, "en-zh")


def test_xliff_gives_sentences_without_markup_or_suggestions():
    content = """<xliff><file source-language="en" target-language="de"><body><group>
      <trans-unit id="1"><source>A. B.</source>
        <seg-source><mrk mtype="seg" mid="1">A.</mrk> <mrk mtype="seg" mid="2">B.</mrk></seg-source>
        <target><mrk mtype="seg" mid="2">D.</mrk> <mrk mtype="seg" mid="1">C.</mrk></target>
      </trans-unit>
      <trans-unit id="2"><source><g>a</g><x/><ph>%s</ph>b</source>
        <target>c<x ctype="lb"/><mrk mtype="x-sdl-deleted">old</mrk>d</target></trans-unit>
      <trans-unit id="3"><source>e</source><alt-trans><target>f</target></alt-trans></trans-unit>
      <trans-unit id="4"><source>g</source><target state="new">g</target></trans-unit>
    </group></body></file><file source-language="en" target-language="fr">
      <trans-unit id="5"><source>h</source><target>i</target></trans-unit>
    </file></xliff>"""
    (table,) = tables_of({"a.xlf": content})
    assert table.select("source", "target", "set_aside").rows() == [
        ("A.", "C.", None),
        ("B.", "D.", None),
        ("ab", "c d", None),
        ("e", "", "empty"),
        ("g", "g", "untranslated"),
        ("h", "i", "other languages"),
    ]
    assert pairs_of(["a.xlf"], "en-fr") == [("h", "i")]


def test_po_entries_that_are_not_finished_keep_their_rows():
    content = r"""
#, c-format, fuzzy
#| msgid "earlier"
msgid "a"
msgstr "b"
msgctxt "menu"
msgid "file"
msgid_plural "files"
msgstr[0] "Datei"
msgstr[1] "f\303\274r "
"\"alle\"\n"

#~ msgid "c"
#~ msgstr "d"
"""
    (table,) = tables_of({"de/LC_MESSAGES/app.po": content}, None)
    assert table.unnest("extra_columns").select("target", "set_aside", "context").rows() == [
        ("b", "fuzzy", None),
        ("Datei", None, "menu"),
        ('für "alle"\n', None, "menu"),
        ("d", "obsolete", None),
    ]
    assert next(memcart.read_pairs("de/LC_MESSAGES/app.po")) == ("a", "")


def test_po_keeps_duplicates_rare_escapes_and_unicode_line_separators():
    entry = '#no space\nmsgid "a\u2028b"\nmsgstr "\\\\303 \\x41\\a\\\\"\n'
    assert pairs_of({"a.po": entry * 2}) == [("a\u2028b", "\\303 A\a\\")] * 2


def test_memoq_deletions_are_dropped():
    deleted = b'<mrk xmlns:mq="MQXliff" mq:tctype="del">old</mrk>'
    content = xliff([("a", "HEREb")]).replace(b"HERE", deleted)
    assert pairs_of({"a.mqxliff": content}) == [("a", "b")]


def test_po_plurals_follow_the_catalogues_own_rule():
    content = 'msgid ""\nmsgstr "Language: Arabic\\nPlural-Forms: nplurals=4; plural=n<3?n:3;"\n'
    content += 'msgid "day"\nmsgid_plural "days"\n'
    content += "".join(f'msgstr[{n}] "for {n}"\n' for n in range(4))
    assert pairs_of({"a.po": content}, "en-ar") == [("day", "for 1"), ("days", "for 3")]


def a_pandas_frame():
    return pytest.importorskip("pandas").DataFrame(COLUMNS)


def a_dataset():
    return pytest.importorskip("datasets").Dataset.from_list(nested(PAIRS))


@pytest.mark.parametrize(
    "make",
    [
        lambda: PAIRS,
        lambda: iter(PAIRS),
        lambda: flat(PAIRS),
        lambda: COLUMNS,
        lambda: pl.DataFrame(nested(PAIRS)),
        lambda: pl.LazyFrame(COLUMNS),
        lambda: pa.table(COLUMNS),
        lambda: pa.record_batch(COLUMNS),
        lambda: pl.Series(flat(PAIRS)),
        a_pandas_frame,
        lambda: a_pandas_frame().set_index("en"),
        lambda: a_pandas_frame().set_index("en", drop=False),
        lambda: a_pandas_frame().apply(dict, axis=1),
        lambda: a_dataset().with_format("pandas"),
        a_dataset,
        lambda: a_dataset().to_iterable_dataset(),
        lambda: a_dataset().select([2, 1, 0]).select([2, 1, 0]),
    ],
)
def test_python_objects_are_corpora(make):
    assert list(memcart.read_pairs(make(), "en-de")) == PAIRS


def test_a_frame_tells_its_languages_and_a_missing_value_is_empty():
    frame = a_pandas_frame().assign(en=["a", None, float("nan")])
    source = source_of(frame, None)
    assert (str(source.langs), [en for _, en in source.pairs()]) == ("de-en", ["a", "", ""])


@pytest.mark.parametrize(
    ("corpus", "message"),
    [
        (7, "must be paths, a frame"),
        ([("a", "b"), "c"], "record 2 is neither"),
        ([], "Name a corpus"),
    ],
)
def test_other_objects_are_refused(corpus, message):
    with pytest.raises(InputError, match=message):
        list(memcart.read_pairs(corpus, "en-de"))

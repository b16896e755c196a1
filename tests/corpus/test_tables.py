"""TSV, CSV and workbooks."""

import csv
from datetime import date

import pytest

import memcart
from memcart.errors import InputError
from tests.corpus.helpers import PAIRS, TSV, pairs_of, source_of, tables_of, zipped
from tests.corpus.writers import delimited, workbook

SWAPPED = [(target, source) for source, target in PAIRS]
CSV = delimited(PAIRS, None).decode()
SEMICOLONS = delimited(PAIRS, None, delimiter=";").decode()


def rows(form):
    return "".join(form.format(n=n, s=s, t=t) + "\n" for n, (s, t) in enumerate(PAIRS, 1))


R_ROWS = rows("'{n}'\t'{s}'\t'{t}'").replace('"', '\\"').replace("'", '"')
"""The rows as R's `write.table` writes them, with a backslash before a quotation mark."""


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", TSV),
        ("a.txt", TSV.rstrip("\n")),
        ("a.csv", TSV),
        ("a.tsv", TSV.replace("\n", "\r\n")),
        ("a.tsv", TSV.replace("\n", "\r")),
        ("a.tsv", TSV.replace("\n", "\t\t\n")),
        ("a.tsv", "\ufeff" + TSV.replace("\nNA", "\n\ufeffNA")),
        ("a.tsv", "\nSource\tTarget\n" + TSV),
        ("a.tsv", "en\tde\n" + TSV + "\ufeffen\tde\n"),
        ("a.tsv", "My corpus\n\n" + TSV),
        ("a.tsv", "My corpus\t\nExported\ttoday\n\t\nen\tde\n" + TSV),
        *(
            ("a.tsv", f"id\t{names}\n" + rows("{n}\t{t}\t{s}"))
            for names in (
                "DE\tEN",
                "German\tEnglish",
                "Deutsch\tEnglisch",
                "de-DE\ten_US",
                "deu_Latn\teng_Latn",
                "text_de\ttext_en",
                "German (Germany)\tEnglish (US)",
                "Target text\tSource text",
                "German sentences\tEnglish original",
                "germanText\tenglishText",
                "de_clean\ten_clean",
                "Translation\tEnglish",
                "target_text\tinput_text",
                "translation\ttext",
            )
        ),
        ("a.tsv", rows("{n}\t{s}\t1{n}\t{t}")),
        ("a.tsv", "nr\tfirst\tsecond\n" + rows("{n}\t{s}\t{t}")),
        ("a.tsv", rows("{s}\t{t}\tCC-BY 2.0 Attribution: someone #{n}")),
        ("a.tsv", rows("eng\tdeu\t{s}\t{t}")),
        ("a.tsv", rows("deu\teng\t{t}\t{s}")),
        ("a.tsv", "source\tsource_text\ttarget_text\n" + rows("wiki\t{s}\t{t}")),
        ("a.tsv", "original\ttranslation\tsource\n" + rows("{s}\t{t}\tthe web")),
        ("a.tsv", "Project\tWebsite\nGerman\tEnglish\n" + rows("{t}\t{s}")),
        ("a.tsv", "Project:\tWebsite\nde\ten\n" + rows("{t}\t{s}")),
        ("a.tsv", "0\t1\n" + TSV),
        ("a.tsv", "sentence1\tsentence2\n" + TSV),
        ("a.tsv", "\tV1\tV2\n" + rows("{n}\t{s}\t{t}")),
        ("a.tsv", "en\tde\tnote\n" + TSV.replace("\n", "\tnew\n", 1)),
        ("a.tsv", '"en"\t"de"\n' + R_ROWS.replace('\\"', '""')),
        ("a.csv", CSV),
        ("a.csv", SEMICOLONS),
        ("a.csv", "sep=;\r\n" + SEMICOLONS),
        ("a.csv", "Title;;\n;;\nEnglish;German;\n" + SEMICOLONS.replace("\r\n", ";\n")),
        ("a.csv", CSV.replace("\r\n", "\r")),
    ],
    ids=lambda value: ascii(value[:24] + value[-2:]),
)
def test_ordinary_tables_need_no_flag(name, content):
    assert pairs_of({name: content}) == PAIRS


@pytest.mark.parametrize(
    ("header", "columns"), [("", "3,2"), ("n\tb\ta\n", "a,b"), ("Title\nn\tb\ta\n", "3,2")]
)
def test_columns_are_chosen_by_number_or_name(header, columns):
    assert pairs_of({"a.tsv": header + rows("{n}\t{t}\t{s}")}, columns=columns) == PAIRS


@pytest.mark.parametrize(
    "pairs",
    [
        [('"Hello."', '"Hallo."'), ("Bye.", "Tschüss."), ("Yes.", "Ja.")],
        [('"It begins', "Es beginnt"), ("and goes", "und geht"), ('on."', "weiter.")],
        [('"It begins', '"Es beginnt'), ('and ends."', 'und endet."')],
        [("a", "b"), ('"It opens', 'und schließt"'), ("d", "e")],
        [("a", "b"), ('"Yes, Tom."', "Ja, Tom."), ("d", "e")],
        [("a", "b"), ('"Never closed', "c"), ("d", "e")],
        [("go", "ga"), ("English", "Englisch"), ("en", "de"), ("source", "target")],
    ],
)
def test_speech_marks_and_words_like_a_header_are_text(pairs):
    assert pairs_of({"a.tsv": "".join(f"{s}\t{t}\n" for s, t in pairs)}) == pairs


@pytest.mark.parametrize(
    ("header", "langs"),
    [
        ("id\tIndonesian", "en-id"),
        ("No\tNorwegian", "en-no"),
        ("n\tFarsi", "en-fa"),
        ("n\tChinese (Simplified)", "en-zh_CN"),
    ],
)
def test_a_language_is_found_by_its_usual_name_and_not_above_numbers(header, langs):
    assert pairs_of({"a.tsv": f"{header}\tEnglish\n" + rows("{n}\t{t}\t{s}")}, langs) == PAIRS


def test_one_late_cell_shows_that_a_file_is_quoted():
    pairs = [("plain", "schlicht")] * 5000 + [('a "b"', "c")]
    assert pairs_of({"a.tsv": delimited(pairs, None, delimiter="\t")}) == pairs


def test_cells_that_are_quoted_only_for_a_comma_need_a_flag():
    content = "Yes\tJa\n" + '"Yes, Tom"\t"Ja, Tom"\n' * 3 + "No\tNein\n"
    with pytest.raises(InputError, match=r"line 2: .*--quoted.*--no-quoted"):
        pairs_of({"a.txt": content})
    assert pairs_of(["a.txt"], quoted=True)[1] == ("Yes, Tom", "Ja, Tom")
    assert pairs_of(["a.txt"], quoted=False)[1] == ('"Yes, Tom"', '"Ja, Tom"')


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('"Yes, Tom"\t"Ja, Tom"\nNo\tNein\n"""Hi"""\tx\n', ("Yes, Tom", "Ja, Tom")),
        ('"two\nlines"\tb\nc\td\n', ("two\nlines", "b")),
        ('a\tb\nc\t""\nd\te\n', ("a", "b")),
        ('"en"\t"de"\t"ok"\n"a"\t"b"\tNA\n"c"\t"d"\tTRUE\n', ("a", "b")),
    ],
    ids=["excel", "pandas", "polars", "r"],
)
def test_a_tsv_from_a_program_loses_its_quoting(content, expected):
    pairs = pairs_of({"a.tsv": content})
    assert pairs[0] == expected
    assert '""' not in [target for _, target in pairs]


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ('a\tb\n"say ""hi"""\tc\nsay "hi"\td\n', 3),
        ('a\tb\n"say ""hi"""\tc\n"cut', 3),
        ('"en"\t"de"\n' + R_ROWS, 3),
        (R_ROWS.partition("\n")[2], 1),
        (f'a\tb\nc\td\n"{"x" * 140_000} ""y"""\te\n', 3),
    ],
    ids=["mixed", "cut short", "backslashes", "backslashes at once", "huge cell"],
)
def test_a_tsv_with_broken_quoting_is_not_read_as_plain_text(content, line):
    with pytest.raises(InputError, match=f"line {line}: .*--no-quoted"):
        pairs_of({"a.tsv": content})


def test_reading_leaves_the_csv_modules_limit_alone():
    limit = csv.field_size_limit()
    pairs_of({"a.csv": CSV})
    assert csv.field_size_limit() == limit


def test_a_stray_character_in_a_cell_shifts_nothing():
    pairs = [(f"a{stray}b", "c") for stray in "\r\x0c\x00\x85\u2028"]
    assert pairs_of({"a.csv": "en,de\n" + "".join(f"{s},{t}\n" for s, t in pairs)}) == pairs


@pytest.mark.parametrize(
    ("name", "content", "message", "flag", "expected"),
    [
        ("a.tsv", TSV + "no tab\n", "line 4: 1 column .*--skip-ragged", {"skip_ragged": 1}, PAIRS),
        ("a.tsv", TSV + "a\tb\tc\n", "line 4: 3 columns .* may contain", {"skip_ragged": 1}, PAIRS),
        ("a.tsv", rows("{s}\t{t}\t{t} ja"), "unclear .*--columns", {"columns": "1,2"}, PAIRS),
        ("a.de-en.tsv", TSV, "the name says de-en.*--columns 2,1", {"columns": "2,1"}, SWAPPED),
        (
            "a.tsv",
            "en\tfr\n" + TSV,
            r"line 1: the header names en \| fr",
            {"columns": "en,fr"},
            PAIRS,
        ),
        (
            "a.csv",
            'a,b\n"c" d,e\n',
            "line 2: .*--no-quoted",
            {"quoted": False},
            [("a", "b"), ('"c" d', "e")],
        ),
        ("a.csv", "a,b;c\n", "--delimiter", {"delimiter": ";"}, [("a,b", "c")]),
        (
            "a.tsv",
            "en-US\ten-GB\tde\n" + rows("x\t{s}\t{t}"),
            "en could be en_GB or en_US",
            {"langs": "en_GB-de"},
            PAIRS,
        ),
        (
            "a.tsv",
            TSV.encode("cp1252"),
            "line 2: the byte 0x84 .*--encoding windows-1252",
            {"encoding": "windows-1252"},
            PAIRS,
        ),
        ("a.xlsx", workbook(A=SWAPPED, B=PAIRS), "A, B.*--sheet", {"sheet": "B"}, PAIRS),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_doubt_names_the_flag_that_settles_it(name, content, message, flag, expected):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        pairs_of({name: content})
    assert pairs_of({name: content}, **flag) == expected


def test_a_header_can_be_asserted_or_denied():
    assert pairs_of({"a.tsv": "left\tright\n" + TSV}, header=True) == PAIRS
    assert pairs_of({"a.tsv": "en\tde\n" + TSV}, header=False) == [("en", "de"), *PAIRS]


def test_extra_columns_stay_text_and_are_named():
    content = "id\ten\tde\tnote\tnote\t\n007\ta\tb\tNA\t\t\n1e5\tc\td\t\tx\n"
    (table,) = tables_of({"a.tsv": content})
    assert table["extra_columns"].to_list() == [
        {"id": "007", "note_4": "NA", "note_5": None},
        {"id": "1e5", "note_4": None, "note_5": "x"},
    ]


def test_without_a_header_line_numbers_match_the_file():
    (table,) = tables_of({"a.tsv": "Title\n\n" + TSV})
    assert table["set_aside"].to_list() == ["title", "empty", None, None, None]


def test_a_workbook_is_read_as_it_looks():
    cells = [
        ("Glossary",),
        (),
        (None, "German", "English"),
        (None, 7, 1.5),
        (None, True, date(2020, 1, 2)),
    ]
    content = workbook(
        Notes=[("Made by", "us")], Empty=[], Pairs=[*cells, (None, "a_x000D_b", "007")]
    )
    assert pairs_of({"a.xlsx": content}) == [("1.5", "7"), ("2020-01-02", "TRUE"), ("007", "a\rb")]
    assert "'Pairs'" in source_of(["a.xlsx"]).parts[0].stream.how


def test_a_workbook_that_would_blow_up_is_refused():
    content = zipped({"[Content_Types].xml": "", "xl/sharedStrings.xml": b" " * 60_000_000})
    with pytest.raises(InputError, match="beyond the limit"):
        pairs_of({"a.xlsx": content})


@pytest.mark.parametrize(("langs", "target"), [("en-de", "Der Hund"), ("source-target", "pos")])
def test_a_label_is_the_target_only_where_nothing_is_translated(tmp_path, langs, target):
    rows = "".join(f"The dog {n} is here.,Der Hund {n} ist hier.,pos\n" for n in range(30))
    (file := tmp_path / "a.csv").write_text(f"text,text_de,label\n{rows}")
    assert next(memcart.read_pairs(file, langs))[1].startswith(target)

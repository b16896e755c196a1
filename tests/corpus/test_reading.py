import bz2
import gzip
import io
import lzma
import zipfile
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from memcart.corpus.sources import find_sources
from memcart.corpus.table import read_corpus
from memcart.errors import InputError

PAIRS = [("One.", "Eins."), ('"Two," he said.', "„Zwei“, sagte er."), ("NA", "007")]
TSV = "".join(f"{source}\t{target}\n" for source, target in PAIRS)


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def source_of(files, langs="en-de", columns=None):
    for name, content in files.items():
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    (source,) = find_sources(list(files), [langs] if langs else [], columns)
    return source


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, text in members.items():
            archive.writestr(zipfile.ZipInfo(name), text)
    return content.getvalue()


def records(*arguments, **options):
    return list(source_of(*arguments, **options).records())


@pytest.mark.parametrize(
    "content",
    [
        TSV,
        TSV.rstrip("\n"),
        TSV.replace("\n", "\r\n"),
        TSV.replace("\n", "\r"),
        TSV.replace("\n", "\t\t\n"),
        "\ufeff" + TSV,
        "en\tde\n" + TSV,
        "\nSource\tTarget\n" + TSV,
        "id\tDE\tEN\n" + "".join(f"7\t{target}\t{source}\n" for source, target in PAIRS),
        gzip.compress(TSV.encode(), mtime=0),
        lzma.compress(TSV.encode()),
        bz2.compress(TSV.encode()),
    ],
    ids=lambda content: ascii(content[:12] + content[-3:]),
)
def test_ordinary_tables_give_the_same_pairs(content):
    assert records({"corpus.tsv": content}) == PAIRS


@pytest.mark.parametrize(("header", "columns"), [("", ("3", "2")), ("n\tb\ta\n", ("a", "b"))])
def test_columns_are_chosen_by_number_or_name(header, columns):
    table = header + "".join(f"7\t{target}\t{source}\n" for source, target in PAIRS)
    assert records({"corpus.tsv": table}, columns=columns) == PAIRS


awkward = st.text("ab é\t\r\x0b\x0c\x1c\x85\u2028\u2029\"'", max_size=6).map("<{}>".format)


@given(st.lists(st.tuples(awkward, awkward), min_size=1, max_size=8))
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_only_a_line_feed_ends_a_moses_line(pairs):
    en, de = ("".join(f"{text}\n" for text in side) for side in zip(*pairs, strict=True))
    assert records({"a.en": en, "a.de": de}) == pairs


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.en": "x\n" * 5, "a.de": "y\n" * 3}, "a.en has 5 lines but a.de has 3 lines"),
        ({"a.en": "x\n", "a.de": "y\n" * 4}, "a.en has 1 line but a.de has 4 lines"),
        ({"a.en": "x\ny\n", "a.de": b"ok\nf\xfcr\n"}, "a.de, line 2: the byte 0xFC at character 2"),
        ({"a.tsv": TSV.encode("utf-16")}, "a.tsv, line 1: this is UTF-16"),
        ({"a.tsv": TSV.encode("utf-16-le")}, "a.tsv, line 1: this is UTF-16"),
        ({"a.tsv.gz": gzip.compress(TSV.encode())[:-9]}, "a.tsv.gz.*cut short"),
        ({"a.tsv.xz": lzma.compress(TSV.encode())[:-9]}, "a.tsv.xz.*cut short"),
        ({"a.tsv": TSV + "no tab\n"}, "a.tsv, line 4: 1 column .* tab is missing"),
        ({"a.tsv": TSV + "a\tb\tc\n"}, "a.tsv, line 4: 3 columns .* may hold a tab"),
        ({"a.tsv": "a\tb\tc\n"}, "a.tsv, line 1: there are 3 columns.*--columns"),
        ({"a.en": "one side only\n"}, "a.en, line 1: there is no tab"),
        ({"a.de": "x\n", "a.en": "y\n"}, "wrong order"),
        ({"a.tsv": TSV, "b.tsv": TSV}, "two tables for one language pair"),
        ({"a.tsv": "en\tfr\n" + TSV}, "a.tsv, line 1: the header names en and fr"),
        ({"a.zip": b"PK\x03\x04"}, "a.zip: the archive is cut short"),
        ({"a.tsv": b"PK\x03\x04"}, "a.tsv: this is a zip"),
        ({"a.zip": zipped({"a.en": "x", "a.fr": "y"})}, "one in .de. It holds a.en, a.fr."),
        ({"a.zip": zipped({"a.en": "x\nx", "a.de": "y"})}, "a.zip/a.en has 2 lines"),
        ({"a.de-en.tsv": TSV}, "the name says de-en.*--columns 2,1"),
    ],
)
def test_bad_files_are_refused_by_file_line_and_cause(files, message):
    with pytest.raises(InputError, match=message):
        records(files)


@pytest.mark.parametrize(
    ("files", "langs"),
    [
        ({"train.en.gz": "", "train.pt_BR.gz": ""}, "en-pt_BR"),
        ({"news.de-en.en": "", "news.de-en.de": ""}, "en-de"),
        ({"five-way.en-nl.tsv.xz": ""}, "en-nl"),
        ({"my-data.tsv": "fr\tit\n"}, "fr-it"),
    ],
)
def test_languages_come_from_names_or_the_header(files, langs):
    assert str(source_of(files, langs=None).langs) == langs


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["{src}-{tgt}.tsv"], [["en-de.tsv"], ["en-nl.tsv"]]),
        (["all.en", "all.{tgt}"], [["all.en", "all.de"], ["all.en", "all.nl"]]),
        (["a", "b"], [["a"], ["b"]]),
        (["a", "b", "c", "d"], [["a", "b"], ["c", "d"]]),
    ],
)
def test_files_are_shared_among_language_pairs(paths, expected):
    sources = find_sources(paths, ["en-de", "en-nl"])
    assert [list(map(str, source.files)) for source in sources] == expected


@pytest.mark.parametrize(
    ("paths", "langs", "message"),
    [
        (["a", "b", "c"], ["en-de"], "3 files cannot be shared among 1 language pair"),
        (["a"], ["en-US-de"], "not a language pair"),
        (["a"], ["../x-de"], "not a language pair"),
        (["a", "b"], ["en-de", "en-de"], "occurs twice"),
        (["en-de.tsv", "en-fr.tsv"], ["en-fr", "en-de"], "read as en-fr, though named for en-de"),
        (["a.{src}"], [], "needs --langs"),
    ],
)
def test_bad_arguments_are_refused(paths, langs, message):
    with pytest.raises(InputError, match=message):
        find_sources(paths, langs)


def test_an_opus_archive_is_read_in_either_direction():
    files = {"de-en.txt.zip": zipped({"README": "", "C.de-en.de": "Eins.", "C.de-en.en": "One."})}
    assert records(files, "en-de") == [("One.", "Eins.")]
    assert records(files, None) == [("Eins.", "One.")]


def test_a_lone_moses_file_is_told_apart_from_a_table():
    with pytest.raises(InputError, match="one side of a Moses pair"):
        records({"a.en": "Some text.\n"}, langs=None)


def test_names_of_other_languages_draw_a_warning():
    assert "named for en-fr" in source_of({"a.en": "", "a.fr": ""}).doubt
    assert source_of({"a.en": "", "a.pt": ""}, "en_US-pt_BR").doubt is None


def test_a_further_column_may_be_empty_in_the_first_row():
    assert records({"a.tsv": "a\tb\t\nc\td\tnote\n"}, columns=("1", "2")) == [
        ("a", "b"),
        ("c", "d"),
    ]


def test_unusable_pairs_keep_their_rows_and_twins_share_a_fingerprint():
    lines = [
        "",
        "café  au lait\tx",
        "a\t",
        "\u200b\tb",
        "a" * 21 + "\tb",
        " cafe\u0301 au\xa0lait\tx",
    ]
    lines += ["Café au lait\tx", "café au\tlait x"]
    corpus = read_corpus(source_of({"a.tsv": "\n".join(lines)}), 20, Path("corpus.arrow"))
    table = pa.ipc.open_file(corpus.file).read_all().to_pydict()
    assert table["line"] == list(range(1, 9))
    assert table["set_aside"] == ["empty", None, "empty", "empty", "too long", None, None, None]
    assert table["source"] == [line.partition("\t")[0] for line in lines]
    assert (corpus.facts.pairs, corpus.facts.set_aside) == (4, {"empty": 3, "too long": 1})
    prints = table["pair_fingerprint"]
    assert prints[1] == prints[5]
    assert len(set(prints)) == 7


def test_the_hash_follows_the_text_and_not_the_format():
    def sha256(files):
        return read_corpus(source_of(files), 100, Path("corpus.arrow")).facts.sha256

    assert sha256({"a.tsv": "ab\tc\n"}) == sha256({"a.en": "ab\r\n", "a.de": "c"})
    assert sha256({"a.tsv": "ab\tc\n"}) != sha256({"a.tsv": "a\tbc\n"})


def test_multi30k_keeps_its_alignment_past_a_tab(real_data):
    (source,) = find_sources(
        [f"{real_data}/parallel/multi30k/train.{x}.gz" for x in ("en", "de")], []
    )
    pairs = list(source.records())
    assert len(pairs) == 29_000
    assert "\t" in pairs[7365][1]
    assert pairs[16_509][1] == "@@"

"""Which files make which language pair."""

import pytest

from memcart.corpus.sources import find_sources
from memcart.errors import InputError
from tests.corpus.helpers import TSV, pairs_of, settings_for, source_of, tables_of, zipped


def describe_sources(names, langs, corpus=None):
    """Find the sources among files that contain their names, in both columns if they are tables."""
    files = {name: f"{name}\t{name}" if "tsv" in name else name for name in names.split()}
    settings = settings_for(files, langs, **{"corpus": corpus.split()} if corpus else {})
    return {
        str(source.langs): " ".join("+".join(dict.fromkeys(pair)) for pair in source.pairs())
        for source in find_sources(settings)
    }


@pytest.mark.parametrize(
    ("names", "langs", "corpus", "expected"),
    [
        ("a.en a.pt_BR", None, None, {"en-pt_BR": "a.en+a.pt_BR"}),
        ("n.de-en.en n.de-en.de", None, None, {"en-de": "n.de-en.en+n.de-en.de"}),
        ("a.de a.en", "en-de", None, {"en-de": "a.en+a.de"}),
        ("german.txt a_en.txt", "en-de", None, {"en-de": "a_en.txt+german.txt"}),
        ("a.src a.tgt", "en-de", None, {"en-de": "a.src+a.tgt"}),
        ("a.tgt a.src", "en-de", None, {"en-de": "a.src+a.tgt"}),
        ("a.src b.src a.tgt b.tgt", "en-de", None, {"en-de": "a.src+a.tgt b.src+b.tgt"}),
        ("x/a x/b y/a y/b", "en-de", "x/* y/*", {"en-de": "x/a+y/a x/b+y/b"}),
        ("de/a de/b en/a en/b", "en-de", "*/*", {"en-de": "en/a+de/a en/b+de/b"}),
        ("de_train.txt en_train.txt", "en-de", None, {"en-de": "en_train.txt+de_train.txt"}),
        ("a.de.clean a.en.clean", None, None, {"de-en": "a.de.clean+a.en.clean"}),
        ("deu_Latn.dev eng_Latn.dev", "en-de", None, {"en-de": "eng_Latn.dev+deu_Latn.dev"}),
        ("a.de a.en a.fr b.de b.en", "en-de", "*", {"en-de": "a.en+a.de b.en+b.de"}),
        ("p10.tsv p2.tsv", "en-de", "p*.tsv", {"en-de": "p2.tsv p10.tsv"}),
        ("a[1].tsv a1.tsv", "en-de", "a[1].tsv", {"en-de": "a[1].tsv"}),
        (
            "x/a.en x/a.de y/a.en y/a.de",
            "en-de",
            "**/a.*",
            {"en-de": "x/a.en+x/a.de y/a.en+y/a.de"},
        ),
        ("x.en-nl.tsv en-de.tsv", None, None, {"en-nl": "x.en-nl.tsv", "en-de": "en-de.tsv"}),
        ("en-nl.tsv en-de.tsv", "en-de,en-nl", None, {"en-de": "en-de.tsv", "en-nl": "en-nl.tsv"}),
        ("a.tsv b.tsv", "en-de,en-nl", None, {"en-de": "a.tsv", "en-nl": "b.tsv"}),
        ("a b c d", "en-de,en-nl", None, {"en-de": "a+b", "en-nl": "c+d"}),
        ("a.en a.de b.en b.nl", None, None, {"en-de": "a.en+a.de", "en-nl": "b.en+b.nl"}),
        (
            "a.en a.de a.nl",
            "en-de,en-nl",
            "a.en a.{tgt}",
            {"en-de": "a.en+a.de", "en-nl": "a.en+a.nl"},
        ),
        ("a.en a.de a.nl", "en-de,en-nl", None, {"en-de": "a.en+a.de", "en-nl": "a.en+a.nl"}),
    ],
)
def test_files_are_shared_among_language_pairs(names, langs, corpus, expected):
    assert describe_sources(names, langs, corpus) == expected


@pytest.mark.parametrize(
    ("names", "langs", "corpus", "message"),
    [
        ("a b c", "en-de", None, "3 files of plain lines"),
        ("a.en a.de b.en", "en-de", None, "b.en has no matching file in the other language"),
        ("a.en", None, None, "one side of a Moses pair"),
        ("a.txt", "en-de", None, "line 1: there is only one column"),
        ("a", "en-de", "a a", "given as both sides"),
        ("DE_EN.tsv", "en-de", None, "the name says de-en"),
        ("pairs-German-English.tsv", "en-de", None, "the name says de-en"),
        ("a.tsv", None, None, "the languages are unknown"),
        ("a.tsv", "en-de,en-nl", None, "read as both en-de and en-nl"),
        ("a.tsv", "en-US-de", None, "not a language pair"),
        ("a.tsv", "../x-de", None, "not a language pair"),
        ("a b", "en-de,en-de", None, "occurs twice"),
        ("a.tsv", None, "a.{src}", "needs --langs"),
        ("a.tsv", "en-de", "*.csv", "no such file"),
        ("x/a.tsv", "en-de", "x", "is a folder"),
    ],
)
def test_bad_arguments_are_refused(names, langs, corpus, message):
    with pytest.raises(InputError, match=message):
        describe_sources(names, langs, corpus)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.en": "x\n" * 5, "a.de": "y\n" * 3}, "a.en has 5 lines but a.de has 3 lines"),
        ({"a.en": "x\n", "a.de": "y\n\nz\n"}, "1 line but a.de has 3 lines"),
        ({"a.csv": "id,German\n1,a\n2,b\n"}, "the header names German"),
        ({"a.zip": zipped({"a.en": "x", "a.fr": "y"})}, "no Moses pair of en-de"),
        ({"a.zip": zipped({"a.en": "x\nx", "a.de": "y"})}, "a.zip/a.en has 2 lines"),
        ({"a.xls": b"\xd0\xcf\x11\xe0"}, "Save it as xlsx"),
        ({"en.tsv": "7\tOne.\n" * 10}, "unclear which"),
        ({"a.de-en.tsv": "1.1\tEins.\tOne.\n"}, "--columns 3,2 if column 3 is en"),
        ({"a.tsv": "1\ta\tb\t0.5\n2\tc\td\t0.7\n3\te f\t0.9\n"}, "line 3: .* is missing"),
        ({"a.en.sgm": '<srcset setid="a">', "a.de.sgm": "b"}, "one side of a test set"),
        ({"a.de-en.txt": "S-1\ta\nT-1\tb\n"}, "the name says de-en.* Correct --langs"),
        ({"a.tsv": bytes(5000)}, "binary data"),
    ],
)
def test_bad_files_are_refused_by_name_and_cause(files, message):
    with pytest.raises(InputError, match=message):
        pairs_of(files)


def test_blank_lines_after_the_end_count_for_nothing():
    assert pairs_of({"a.en": "x", "a.de": "y\n\n \n"}) == [("x", "y")]


def test_an_opus_archive_is_read_in_either_direction():
    members = {"README": "", "C.de-en.xml": "", "C.de-en.en": "One.", "C.de-en.de": "Eins."}
    files = {"de-en.txt.zip": zipped(members)}
    assert pairs_of(files, "en-de") == [("One.", "Eins.")]
    assert pairs_of(files, None) == [("Eins.", "One.")]


def test_one_table_serves_several_pairs_by_its_header():
    de, nl = tables_of({"a.csv": "nl,en,de\neen,one,eins\n"}, "en-de,en-nl")
    assert (de["target"][0], nl["target"][0]) == ("eins", "een")


def test_several_tables_that_hold_every_pair_all_serve_each():
    files = {"a.csv": "nl,en,de\neen,one,eins\n", "b.csv": "en,de,nl\ntwo,zwei,twee\n"}
    de, nl = tables_of(files, "en-de,en-nl")
    assert [*de["target"], *nl["target"]] == ["eins", "zwei", "een", "twee"]


def test_carriage_returns_end_lines_despite_a_last_line_feed():
    assert pairs_of({"a.en": "a\rb\rc\rd\n", "a.de": "w\rx\ry\rz\n"})[3] == ("d", "z")


def test_rows_of_several_files_name_their_file():
    (table,) = tables_of({"a.tsv": TSV, "b.jsonl": '{"en": "a", "de": "b"}'})
    assert table["extra_columns"].struct.field("file").to_list() == ["a.tsv"] * 3 + ["b.jsonl"]


def test_names_of_other_languages_draw_a_warning():
    assert "the name says en-fr" in source_of({"a.en": "", "a.fr": ""}).warnings[0]
    assert source_of({"a.en": "", "a.pt": ""}, "en_US-pt_BR").warnings == []


def test_multi30k_keeps_its_alignment_past_a_tab(real_data):
    pairs = pairs_of([f"{real_data}/parallel/multi30k/train.*"])
    assert len(pairs) == 29_000
    assert "\t" in pairs[7365][1]
    assert pairs[16_509][1] == "@@"

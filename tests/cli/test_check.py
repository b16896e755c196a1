import json

import pytest

from tests.helpers import memcart_command

ROWS = [
    ("One.", "Eins."),
    ("One. ", "Eins."),
    ("One.", "Eine."),
    ("Alone", ""),
    ("Tom", "Tom"),
    ("No.", "Nein, das\u2028ist ganz und gar nicht dasselbe\x1b[2J."),
]
TABLE = "id;English;German\n" + "".join(f"{n};{s};{t}\n" for n, (s, t) in enumerate(ROWS))


@pytest.fixture
def corpus(tmp_path):
    (tmp_path / "a.csv").write_text(TABLE, encoding="utf-8")
    return tmp_path / "a.csv"


def test_json_and_dump_from_standard_input(tmp_path):
    done = memcart_command("check", "-", "--json", "--dump", tmp_path / "out.jsonl", input=TABLE)
    report = json.loads(done.stdout)
    assert (report["pairs"], report["set_aside"]) == (5, {"empty": 1})
    section = report["corpora"]["en-de"]
    findings = "twins", "repeated_sources", "copies_of_source", "length_outliers"
    assert [[pair["line"] for pair in section[key]["examples"]] for key in findings] == [
        [2],
        [3],
        [5],
        [6],
    ]
    assert list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())) == [
        {"line": line, "source": s, "target": t} for line, (s, t) in enumerate(ROWS, 1) if t
    ]


def test_the_report_says_how_it_read_and_obeys_no_text(corpus):
    text = " ".join(memcart_command("check", corpus).stdout.split())
    for words in (
        "5 usable pairs in 6 records",
        "with semicolons",
        "'English' and 'German'",
        "line 4",
    ):
        assert words in text
    assert "\x1b" not in text


def test_a_dump_never_replaces_the_corpus(corpus):
    done = memcart_command("check", corpus, "--dump", corpus)
    assert (done.returncode, corpus.read_text(encoding="utf-8")) == (2, TABLE)

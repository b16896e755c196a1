import subprocess
import sys
import zipfile

import pytest

import memcart
from memcart.config import from_file, parse_request
from tests.services import PROJECT
from workflows.prepare_corpus import find_fault, tidy

SOURCES = [f"This is sentence number {n}." for n in range(60)]


def prepare(folder, *arguments):
    command = [sys.executable, PROJECT / "workflows/prepare_corpus.py", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def write_zip(folder, language, pairs):
    folder.mkdir(exist_ok=True)
    pair = "-".join(sorted(["en", language]))
    with zipfile.ZipFile(folder / f"{pair}.txt.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("README", "OPUS")
        for code, side in zip(["en", language], zip(*pairs, strict=True), strict=True):
            archive.writestr(f"Corpus.{pair}.{code}", "\n".join(side) + "\n")


@pytest.mark.parametrize(
    ("source", "target", "reason"),
    [
        ("Go.", "Ga maar weg.", None),
        ("I do not know.", "मुझे नहीं पता।", None),
        ("Go.", " \u200b", "empty"),
        ("go " * 101, "ga " * 101, "too long"),
        ("Go.", "Dit is een heel andere en langere zin.", "unequal lengths"),
        ("A café.", "Een caf\ufffd.", "garbled"),
        ("New York", "NEW  YORK", "untranslated"),
        ("12.03.1999 a", "12-03-1999 b", "mostly not words"),
    ],
)
def test_cleaning(source, target, reason):
    assert find_fault(tidy(source), tidy(target)) == reason


def test_every_language_gets_the_same_sample_of_clean_sources(tmp_path):
    german = [(s, f'"Satz"\tNummer {n} ist das.') for n, s in enumerate(SOURCES)]
    write_zip(tmp_path / "A", "de", [(SOURCES[20], ""), *german[:30]])
    write_zip(tmp_path / "B", "de", [*german[30:50], (SOURCES[20], "Eine zweite Übersetzung.")])
    for code, side in ("en", SOURCES[10:]), ("nl", [f"Dit is zin {n}." for n in range(10, 60)]):
        (tmp_path / f"moses.en-nl.{code}").write_text("\n".join(reversed(side)))

    for code, line in ("en", b"\nA caf\xe9 here."), ("nl", b"\nEen kroeg hier."):
        with (tmp_path / f"moses.en-nl.{code}").open("ab") as file:
            file.write(line)

    def sample(*more):
        patterns = "*/{pair}.txt.zip", "moses.{src}-{tgt}.{side}"
        done = prepare(tmp_path, *patterns, "--langs=en-de,en-nl", "--out=corpus", *more)
        assert done.returncode == 0, done.stderr
        de, nl = (dict(memcart.read_pairs(f)) for f in sorted((tmp_path / "corpus").iterdir()))
        assert list(de) == list(nl)
        for source in de:
            number = SOURCES.index(source)
            assert de[source] == f'"Satz" Nummer {number} ist das.'
            assert nl[source] == f"Dit is zin {number}."
        return list(de), done.stderr

    everything, said = sample()
    assert sorted(everything) == sorted(SOURCES[10:50]) != everything
    assert "en-de: 52 pairs, 1 empty; 51 clean, with 50 sources" in said
    assert "en-nl: 51 pairs, 1 garbled" in said
    assert "only 40 sources are shared" in said
    refused = prepare(tmp_path, "*/{pair}.txt.zip", "--langs=en-de", "--out=corpus")
    assert "en-de.tsv.gz exists. Add --overwrite" in refused.stderr
    smaller = "--size=15", "--overwrite"
    assert sample(*smaller)[0] == everything[:15] != sample(*smaller, "--seed=2")[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--langs=en-de,en-fr"], "en-fr: no file matches"),
        (["--langs=en-de,en-nl"], "No source sentence occurs in every"),
        (["--langs=en-de,nl-en"], "one source language"),
        (["--out=s3://bucket/corpus"], "must be a local folder"),
    ],
)
def test_bad_input_is_named(tmp_path, arguments, message):
    write_zip(tmp_path, "de", [("Hello there.", "Hallo du.")])
    write_zip(tmp_path, "nl", [("Goodbye now.", "Tot ziens.")])
    done = prepare(tmp_path, "{pair}.txt.zip", "--out=corpus", *arguments)
    assert done.returncode == 2
    assert message in done.stderr
    assert not list(tmp_path.glob("corpus/*"))


@pytest.mark.parametrize("name", ["paper.yaml", "laptop.yaml"])
def test_the_workflows_read_what_it_writes(name):
    (corpus,) = parse_request(from_file(PROJECT / "workflows" / name)).settings.corpus
    assert corpus.endswith("corpus/{src}-{tgt}.tsv.gz")

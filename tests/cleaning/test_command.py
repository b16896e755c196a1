"""`memcart clean`: what it drops, what it writes and what it refuses."""

import gzip
import json
import re
import zipfile
from pathlib import Path

import openpyxl
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import memcart
from memcart import InputError
from memcart.analysis import similarity
from tests.generated import cipher_pairs, write_tsv

PAIRS = cipher_pairs(300, exceptions=30)
ROWS = [("A dog.", "Ein Hund."), ("a dog", "ein Hund"), ("A cat.", ""), ("A cow.", "Eine Kuh.")]
"""The second and third are dropped."""


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def corpus():
    return write_tsv(Path("corpus.xx-yy.tsv"), [*PAIRS, PAIRS[0]])


def test_the_file_the_report_and_the_summary_agree(corpus, capsys):
    memcart.command("clean", corpus, "--to", "clean.tsv", "--report", "report.parquet")
    report, printed = pl.read_parquet("report.parquet"), capsys.readouterr().out
    lines = corpus.read_text().splitlines()
    assert report["line"].to_list() == list(range(1, 302))
    assert Path("clean.tsv").read_text().splitlines() == [
        line for line, dropped in zip(lines, report["dropped"], strict=True) if not dropped
    ]
    assert report["dropped"][:300].equals(report["suspect"][:300] > 0)
    assert report["dropped"].equals(report["reason"].is_not_null())
    assert (report["dropped"][:300] != pl.Series(p.is_exception for p in PAIRS)).sum() < 10
    assert f"Kept {(~report['dropped']).sum()} of 301 records" in printed
    assert re.search(r"1  duplicate.*Expect about \d+ of them to be good", printed, re.DOTALL)


def test_a_share_or_a_precision_moves_the_cut_off(corpus):
    def clean(**options):
        return memcart.clean(corpus, to="out.tsv", overwrite=True, keep_duplicates=True, **options)

    assert clean(share="20%")["kept"] == 241
    lax, strict = clean(precision=0.6), clean(precision="99%")
    assert lax["kept"] < clean()["kept"] < strict["kept"]
    assert lax["cut_off"] < 0 < strict["cut_off"]
    assert lax["expected_good"] / lax["suspects"] == pytest.approx(0.4, abs=0.02)


def test_decisions_overrule_the_scores_and_hold_for_twins(corpus):
    worst = memcart.clean(corpus).top_k(1, by="suspect")["line"].item()
    Path("decisions.tsv").write_text(f"line\tdecision\n1\tdrop\n{worst}\tKeep\n5\t\n")
    report = memcart.clean(corpus, decisions="decisions.tsv")
    assert report.filter(reason="your decision")["line"].to_list() == [1, 301]
    assert not report["dropped"][worst - 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"to": "corpus.xx-yy.tsv"}, "exists"),
        ({"to": "a.tsv", "report": "a.tsv"}, "name the same file"),
        ({"to": "a.tsv", "report": "report"}, "must end in"),
        ({"to": "a.tmx"}, "must end in"),
        ({"to": "a.tsv", "share": 0.1, "precision": 0.9}, "not both"),
        ({"to": "a.tsv", "precision": "90"}, "is not a share"),
        ({"to": "a.tsv", "decisions": "line\tdecision\n1\tmaybe"}, "line 2: the decision must be"),
        ({"to": "a.tsv", "decisions": "line\tdecision\n999\tdrop"}, "999 is not the line"),
        ({"to": "a.tsv", "decisions": "line\tdecision\n1\tdrop\n1\tkeep"}, "both kept and"),
        ({"to": "a.tsv", "encoder": "."}, "cannot be loaded"),
    ],
)
def test_bad_options_are_refused_and_nothing_is_written(corpus, options, message):
    Path("decisions").write_text(options.get("decisions", ""))
    before = {file: file.read_bytes() for file in Path().iterdir()}
    with pytest.raises(InputError, match=message):
        memcart.clean(
            corpus, **options | ({"decisions": "decisions"} if "decisions" in options else {})
        )
    assert {file: file.read_bytes() for file in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("name", "head", "record", "tail", "encoding"),
    [
        ("a.csv", "\ufeffid;de;en\r\n", '7;"{1}";"{0}\n"\r\n', "", "utf-16-le"),
        ("a.txt", "", "{0}\t{1}\r", "", "utf-8"),
        ("a.jsonl", "", '{{"translation":{{"en": "{0}", "de": "{1}"}},"n":1.50}}\n', "", "utf-8"),
        (
            "a.tmx",
            '<tmx><header srclang="en"/><body><!-- <tu></tu> -->\n',
            ' <tu><tuv lang="en"><seg>{0}</seg></tuv><tuv lang="de"><seg>{1}</seg></tuv></tu>\n',
            "</body></tmx>",
            "utf-8",
        ),
        (
            "de.po",
            'msgid ""\nmsgstr "Language: de\\n"\n\n',
            '# A\nmsgid "{}"\nmsgstr "{}"\n\n',
            "",
            "utf-8",
        ),
    ],
)
def test_a_text_file_is_copied_byte_for_byte(name, head, record, tail, encoding):
    def render(rows):
        return (head + "".join(record.format(*row) for row in rows) + tail).encode(encoding)

    Path(name).write_bytes(render(ROWS))
    memcart.clean(name, "en-de", to=f"clean/{name}.gz")
    assert gzip.decompress(Path(f"clean/{name}.gz").read_bytes()) == render(ROWS[::3])


def test_tables_keep_their_columns_and_types():
    table = pl.DataFrame(
        {"id": [[1], [2], [3], [4]], "de": [t for _, t in ROWS], "en": [s for s, _ in ROWS]}
    )
    for name, write, read in (
        ("a.parquet", table.write_parquet, pl.read_parquet),
        ("a.arrow", table.write_ipc, pl.read_ipc),
        ("a.json", table.write_json, pl.read_json),
    ):
        write(name)
        memcart.clean(name, "en-de", to=f"clean-{name}")
        assert_frame_equal(read(f"clean-{name}"), table[::3])
    memcart.clean(table, "en-de", to="clean.en")
    assert Path("clean.de").read_text() == "Ein Hund.\nEine Kuh.\n"


def _converse(*rows):
    turns = (zip(("user", "assistant"), row, strict=True) for row in rows)
    return [{"role": role, "content": text} for turn in turns for role, text in turn]


@pytest.mark.parametrize("kind", ["ndjson", "json", "parquet", "csv"])
def test_conversations_are_kept_or_dropped_whole(kind):
    dog, _, _, cow = ROWS
    chats = [_converse(dog, cow), _converse(cow, dog), _converse(cow, dog), _converse(dog)]
    messages = [*map(json.dumps, chats)] if kind == "csv" else chats
    table = pl.DataFrame({"id": range(4), "messages": messages})
    getattr(table, f"write_{kind}")(f"a.{kind}")
    Path("decisions.tsv").write_text("line\tdecision\n2\tdrop\n")
    options = {"report": "report.parquet", "decisions": "decisions.tsv"}
    memcart.clean(f"a.{kind}", to=f"b.{kind}", settings={"name": "chats"}, **options)
    # The last conversation stays, since its only twin goes with the first.
    assert_frame_equal(getattr(pl, f"read_{kind}")(f"b.{kind}"), table[1::2])
    assert pl.read_parquet("report.parquet")["reason"].to_list() == [
        *("in a unit with a bad pair", "your decision", None, None, "duplicate", "duplicate", None)
    ]


def test_a_copy_keeps_faultless_records_that_a_conversion_reports_as_dropped():
    rows = [(*ROWS[0], True), (*ROWS[3], False)]
    pl.DataFrame(rows, ["prompt", "completion", "label"], orient="row").write_ndjson("a.jsonl")
    memcart.clean("a.jsonl", to="b.jsonl", settings={"name": "task"})
    assert Path("b.jsonl").read_text() == Path("a.jsonl").read_text()
    summary = memcart.clean("a.jsonl", to="b.parquet", settings={"name": "task"})
    assert summary["kept"] == len(pl.read_parquet("b.parquet")) == 1
    assert summary["dropped"] == {"not trained on": 1}


def test_two_files_of_a_test_set_become_a_moses_pair_without_their_markup():
    for side, (name, tag) in enumerate([("src.en.sgm", "srcset"), ("ref.de.sgm", "refset")]):
        segments = "".join(f'<seg id="{n}">{row[side]}</seg>\n' for n, row in enumerate(ROWS, 1))
        Path(name).write_text(f'<{tag} setid="a">\n<doc docid="a">\n{segments}</doc>\n</{tag}>\n')
    memcart.clean(["src.en.sgm", "ref.de.sgm"], "en-de", to="clean.en")
    assert Path("clean.de").read_text() == "Ein Hund.\nEine Kuh.\n"


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("corpus.xx-yy.tsv", {"report": "./corpus.xx-yy.tsv"}, "is the corpus"),
        ("corpus.xx-yy.tsv", {"report": "marks.tsv", "decisions": "marks.tsv"}, "your decisions"),
        ("corpus.zip", {"to": "corpus.zip"}, "archive"),
    ],
)
def test_overwriting_spares_the_inputs(corpus, name, options, message):
    Path("marks.tsv").write_text("line\tdecision\n1\tdrop\n")
    with zipfile.ZipFile("corpus.zip", "w") as archive:
        archive.write(corpus)
    with pytest.raises(InputError, match=message):
        memcart.clean(name, "xx-yy", overwrite=True, **options)


def test_a_workbook_keeps_its_other_sheets_and_its_text():
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Pairs")
    for row in [("en", "de", "note"), *((*row, "=1+1") for row in ROWS)]:
        sheet.append(row)
        sheet.cell(sheet.max_row, 3).data_type = "s"
    book.save("a.xlsx")
    memcart.clean("a.xlsx", to="b.xlsx")
    notes, pairs = openpyxl.load_workbook("b.xlsx").worksheets
    assert notes["A1"].value == "Notes"
    assert [row[:2] for row in pairs.values] == [("en", "de"), *ROWS[::3]]
    assert (pairs["C3"].value, pairs["C3"].data_type) == ("=1+1", "s")


def test_real_files_read_back_as_the_kept_pairs(real_data):
    folder = real_data / "formats"
    for name, facts in json.loads((folder / "expected.json").read_text())["files"].items():
        if facts["format"].startswith("fairseq"):
            continue
        langs = "-".join(code.replace("-", "_") for code in facts["languages"][:2])
        files = [folder / file for file in facts.get("files", {"": name}).values()]
        options = {"to": files[0].name, "report": f"{name}.parquet", "share": 0.3}
        written = memcart.clean(files, langs, **options)["files"]
        kept = pl.read_parquet(options["report"]).filter(~pl.col("dropped")).drop_nulls("suspect")
        read = [pair for pair in memcart.read_pairs(written, langs) if all(pair)]
        assert read == kept.select("source", "target").rows(), name


def test_a_run_is_cleaned_by_its_own_suspect_and_select_takes_decisions(mapped):
    table = memcart.load_map(mapped, "xx-yy")
    memcart.clean(mapped / "xx-yy", to="clean.parquet", report="report.parquet")
    report, cleaned = pl.read_parquet("report.parquet"), pl.read_parquet("clean.parquet")
    assert report["suspect"].to_list() == pytest.approx(table["suspect"].to_list())
    kept = table.filter(~report["dropped"]).select("source", "target", "<b>domain", "age")
    assert_frame_equal(cleaned, kept)

    worst, good = table.top_k(1, by="suspect")["line"].item(), kept["age"][-1] + 1
    Path("decisions.tsv").write_text(f"line\tdecision\n{good}\tdrop\n{worst}\tkeep\n")
    lines = memcart.select(mapped, "xx-yy", where="suspect <= 0", decisions="decisions.tsv")["line"]
    assert set(lines) == {*table.filter(pl.col("suspect") <= 0)["line"], worst} - {good}


@pytest.fixture
def encoder():
    """An encoder that knows the cipher, since each word has the vector of its translation."""
    import numpy as np
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import StaticEmbedding
    from tokenizers import Tokenizer, models, pre_tokenizers

    from tests.generated import CIPHER

    words = ["?", *CIPHER, *CIPHER.values()]
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    vectors = np.eye(21, dtype=np.float32)[[0, *range(1, 21), *range(1, 21)]]
    SentenceTransformer(modules=[StaticEmbedding(tokenizer, vectors)]).save("encoder")
    return "encoder"


def test_an_encoder_works_in_shards_and_resumes(corpus, encoder, monkeypatch):
    monkeypatch.setattr(similarity, "_LEAST_PAIRS", 100)
    compare, begun = similarity._compare_shard, []

    def interrupt_the_third(*arguments):
        begun.append(arguments)
        if len(begun) == 3:
            raise KeyboardInterrupt
        compare(*arguments)

    def record_evidence(*cosines):
        evidence.append(scale(*cosines))
        return evidence[-1]

    scale, evidence = similarity.scale_similarities, []
    monkeypatch.setattr(similarity, "scale_similarities", record_evidence)
    monkeypatch.setattr(similarity, "_compare_shard", interrupt_the_third)
    with pytest.raises(KeyboardInterrupt):
        memcart.clean(corpus, encoder=encoder)
    report = memcart.clean(corpus, encoder=encoder)
    assert len(begun) == 5
    assert not [*Path().glob(".memcart*")]
    planted = pl.Series(pair.is_exception for pair in PAIRS)
    is_alike = evidence[0]["similarity"][:300] > 0.999
    assert is_alike.equals(~planted)
    assert (report["dropped"][:300] != planted).sum() < 10

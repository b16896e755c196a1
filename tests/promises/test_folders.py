"""Folders of every format version, as the release of that version wrote them."""

import json
import tarfile
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

import memcart
from memcart.storage.location import Location
from memcart.version import FORMAT_VERSION
from tests.helpers import mlflow_runs, written
from tests.promises.make_folders import SETTINGS

RUN = {"corpus": "corpus.tsv", "langs": "xx-yy", "out": "run", "settings": SETTINGS}

pytestmark = pytest.mark.filterwarnings("ignore:This map is from an earlier memcart")


@pytest.fixture(autouse=True, params=range(1, FORMAT_VERSION + 1))
def _in_the_old_folders(request, tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name(f"format-{request.param}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def test_they_open_whole():
    table, corpus = memcart.load_map("run"), pl.read_csv("corpus.tsv", separator="\t")
    assert table["source"].equals(corpus["source"])
    assert table["set_aside"].to_list() == [None] * 151 + ["empty"]
    assert {"cm_se", "suspect", "bleu_cm", "planted"} <= set(table.columns)
    seen = memcart.load_scores("run").filter("in_train").group_by("line").agg(pl.mean("likelihood"))
    assert seen.sort("line")["likelihood"].to_list() == pytest.approx(table["tm"][:151].to_list())
    assert memcart.load_tokens("run")["line"].n_unique() == 151
    assert memcart.load_map("predicted")["cm_predicted"].count() == 151
    assert [memcart.status("run")[count] for count in ("done", "failed")] == [4, 2]


def test_their_checkpoints_score_as_they_did(capsys):
    memcart.command("score", "run/xx-yy/models/001", "corpus.tsv")
    now = pl.read_csv(capsys.readouterr().out.encode(), separator="\t")["likelihood"][:151]
    then = memcart.load_scores("run", models=[1])["likelihood"]
    assert now.to_list() == pytest.approx(then.to_list(), rel=1e-3)


def test_they_resume():
    stored, kept = memcart.load_map("run"), written(Path("run"), "*/[ms]*/00[0-3]/*/*")
    Path("run/xx-yy/map.parquet").unlink()
    memcart.run(**RUN, models=4)
    assert_frame_equal(
        memcart.load_map("run")[stored.columns].drop("suspect"), stored.drop("suspect")
    )
    assert memcart.run(**RUN, models=6)["xx-yy"]["models"] == 6
    assert json.loads(Path("run/xx-yy/models/004/model.json").read_text())["resumed_at"] == [20]
    assert kept
    assert kept.items() <= written(Path("run"), "**/*").items()


def test_their_suspect_is_not_taken_for_log_odds():
    with pytest.warns(UserWarning, match="not the log-odds"):
        memcart.load_map("run")
    assert memcart.select("run", top=10)["suspect"].count() == 0
    selected, cleaned = memcart.select("run", where="suspect < 99"), memcart.clean("run")
    memcart.run(**RUN, models=4)
    renewed = memcart.load_map("run")["suspect"].drop_nulls().to_list()
    assert selected["suspect"].to_list() == pytest.approx(renewed)
    assert cleaned["suspect"].drop_nulls().to_list() == pytest.approx(renewed)


def test_a_focused_map_grows_from_its_stored_bases():
    if not Path("focused").exists():
        pytest.skip("format 1 has no focused maps")
    bases = written(Path("focused"), "*/bases/*/*/*")
    summary = memcart.run(**RUN | {"out": "focused"}, models=6, focus=30)["xx-yy"]
    assert (summary["models"], summary["focus"]["bases"]) == (6, len(bases))
    assert written(Path("focused"), "*/bases/*/*/*") == bases


def test_they_are_reported_on():
    memcart.command("report", "run")
    assert {"map.html", "map.pdf"} <= {file.name for file in Path("run/xx-yy").iterdir()}
    chosen = memcart.select("run", where="source_words == 3", to="short.tsv", record=False)
    lengths = pl.read_csv("corpus.tsv", separator="\t")["source"].str.count_matches(" ") + 1
    assert chosen["selection"]["pairs"] == (lengths == 3).sum()
    for folder, name in ("run", "xx-yy features"), ("study", "pcfg: study"):
        memcart.command("track", folder)
        assert name in mlflow_runs(f"sqlite:///{Path(folder).resolve()}/mlflow.db")[1]


def test_their_proxy_predicts_as_it_did():
    memcart.predict_map("run/xx-yy/analyses/proxy", "corpus.tsv", langs="xx-yy", out="anew")
    stored = memcart.load_map("predicted")
    assert_frame_equal(memcart.load_map("anew")[stored.columns], stored, abs_tol=1e-4)


def test_a_newer_format_is_refused_and_left_as_it_is(capsys):
    newer = {"format_version": FORMAT_VERSION + 1}
    for file in Path("run/run.json"), Path("study/study.json"):
        Location.of(file).write_json(Location.of(file).read_json() | newer)
    table = pq.read_table("run/xx-yy/map.parquet")
    pq.write_table(
        table.replace_schema_metadata({k: str(v) for k, v in newer.items()}), "a.parquet"
    )
    before = written(Path(), "**/*")
    for command in (
        "run corpus.tsv --langs xx-yy --out run",
        "status run",
        "report run/xx-yy",
        "select run --top 10% --to top.tsv",
        "translate run/xx-yy/models/000 corpus.tsv",
        "compare a.parquet a.parquet",
        "track study",
        "study pcfg --data-only --out study",
    ):
        with pytest.raises(SystemExit, match="2"):
            memcart.command(*command.split())
        assert "Upgrade memcart" in capsys.readouterr().err, command
    assert written(Path(), "**/*") == before

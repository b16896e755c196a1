"""One run of the generated task through real Ray and MLflow, looked at from every side."""

import json
import shutil

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
import sacrebleu

import memcart
from tests.generated import Pair, cipher_pairs, write_tsv
from tests.helpers import mlflow_runs

RECIPE = {
    "model": {"width": 48, "feed_forward": 192},
    "training": {"epochs": 60, "max_updates": None, "batch_tokens": 512},
}
NAMES = ["Xqz", "Wylf", "Jhpt", "Zcwv"]


def with_name(pair, name):
    sides = (text.replace(" ", f" {name} ", 1) for text in (pair.source, pair.target))
    return Pair(*sides, is_exception=True)


DISTINCT = cipher_pairs(800, exceptions=40)
NAMED = [n for n, pair in enumerate(DISTINCT) if not pair.is_exception][-len(NAMES) :]
for n, name in zip(NAMED, NAMES, strict=True):
    DISTINCT[n] = with_name(DISTINCT[n], name)
TWINS = [
    Pair(f" {pair.source}".replace(" ", "\xa0 "), pair.target.replace("a", "\uff41"), True)
    for pair in DISTINCT
    if pair.is_exception
][:20]
UNUSABLE = [Pair("", "ma"), Pair("ba " * 500, "ma")]
PAIRS = DISTINCT[:400] + UNUSABLE + DISTINCT[400:] + TWINS


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("known")
    corpus = write_tsv(scratch / "cipher.tsv", PAIRS)
    options = {"langs": "xx-yy", "models": 4, "preset": "smoke", "bleu": True, "tokens": True}
    memcart.run(corpus, out=scratch / "run", settings=RECIPE | {"shard_size": 300}, **options)
    return scratch / "run"


@pytest.fixture(scope="module")
def table(folder):
    return memcart.load_map(folder).with_columns(planted=pl.Series(p.is_exception for p in PAIRS))


@pytest.fixture(scope="module")
def summary(folder):
    return json.loads((folder / "xx-yy/summary.json").read_text())


@pytest.mark.parametrize("cm", ["cm", "bleu_cm"])
def test_exceptions_are_memorised_and_the_rule_is_not(table, cm):
    usable = table.drop_nulls(cm)
    assert usable.filter("planted")[cm].mean() > 0.7
    assert usable.filter(~pl.col("planted"))[cm].mean() < 0.15
    assert usable.top_k(60, by=cm)["planted"].mean() > 0.9


def test_the_pairs_that_break_the_rule_are_the_suspects(table, summary):
    usable = table.drop_nulls("cm").filter(~pl.col("target").str.contains_any(NAMES))
    assert usable.top_k(60, by="suspect")["planted"].mean() > 0.95
    assert (usable.filter("planted")["suspect"] > 0).mean() > 0.9
    assert (usable.filter(~pl.col("planted"))["suspect"] > 0).mean() < 0.01
    assert usable["suspect_reason"].is_not_null().equals(usable["suspect"] > 0)
    assert sum(summary["suspects"].values()) == (table["suspect"] > 0).sum()
    assert summary["most_suspect"][0]["suspect"] == table["suspect"].max()


def test_a_planted_name_is_memorised_far_more_than_the_word_before_it(folder, table):
    """A model that has never seen the name loses the words after it, and doubts the one before."""
    tokens = memcart.load_tokens(folder)
    for name in NAMES:
        line, target = table.filter(pl.col("target").str.contains(name))["line", "target"].row(0)
        start, sentence = target.index(name), tokens.filter(line=line)
        in_name = sentence.filter(pl.col("start").is_between(start, start + len(name) - 1))
        assert in_name["text"].str.join("").item() == name
        assert in_name["cm"].min() > 0.7
        assert sentence["cm"][0] < in_name["cm"].min() / 2


def test_tokens_spell_the_users_own_text(folder, table):
    tokens, usable = memcart.load_tokens(folder), table.drop_nulls("cm")
    spelt = tokens.group_by("line", maintain_order=True).agg(pl.col("text").str.join(""))
    assert spelt["line"].equals(usable["line"])
    assert spelt["text"].str.replace_all(" ", "").to_list() == [
        t.replace(" ", "") for t in usable["target"]
    ]
    means = tokens.group_by("line", maintain_order=True).agg(pl.col("gs").mean())["gs"]
    assert (means >= usable["gs"] - 1e-6).all()  # A pair's score is their geometric mean.
    assert np.corrcoef(means, usable["gs"])[0, 1] > 0.9


def test_the_interval_and_the_smoothed_value_go_with_the_raw_one(table):
    usable = table.drop_nulls("cm")
    reach = 12.7062 * usable["cm_se"]  # Student's t with one degree of freedom
    np.testing.assert_allclose(usable["cm_low"], (usable["cm"] - reach).clip(-1), atol=1e-4)
    np.testing.assert_allclose(usable["cm_high"], (usable["cm"] + reach).clip(None, 1), atol=1e-4)
    moved = ((usable["cm_smoothed"] - usable["cm"]) ** 2).mean()
    assert 0 < moved < (usable["cm_se"] ** 2).mean()  # It can take out no more than the noise.
    assert table["cm_smoothed"].null_count() == len(UNUSABLE)


def test_twins_share_a_half_and_so_keep_their_cm(folder, table):
    twins = table.filter(copies=2).with_columns(group=pl.col("source").str.replace_all(r"\s", ""))
    sides = memcart.load_scores(folder).join(twins, on="line").group_by("model", "group")
    assert len(twins) == 40
    assert sides.agg(pl.col("in_train").n_unique())["in_train"].to_list() == [1] * 80
    assert twins["cm"].mean() > 0.7


def test_every_record_keeps_its_row_and_its_own_text(table):
    assert table["line"].to_list() == list(range(1, len(PAIRS) + 1))
    assert table.select("source", "target").rows() == [(p.source, p.target) for p in PAIRS]
    aside = table.drop_nulls("set_aside").select("line", "set_aside", "tm", "gs", "cm_se", "n_in")
    assert aside.rows() == [(401, "empty", *[None] * 3, 0), (402, "too long", *[None] * 3, 0)]


@pytest.mark.parametrize(("measure", "prefix"), [("likelihood", ""), ("bleu", "bleu_")])
def test_map_and_summary_agree_with_numpy_on_the_raw_scores(
    folder, table, summary, measure, prefix
):
    raw, usable = memcart.load_scores(folder), table.drop_nulls("cm")
    scores = raw[measure].to_numpy().astype(float).reshape(2, 2, -1)  # round, model, pair
    trained = raw["in_train"].to_numpy().reshape(2, 2, -1)
    assert (trained.sum(1) == 1).all()
    seen, unseen = (scores * trained).sum(1), (scores * ~trained).sum(1)
    figures = summary["bleu"] if prefix else summary
    for name, rounds in ("tm", seen), ("gs", unseen), ("cm", seen - unseen):
        mean, error = rounds.mean(0), rounds.std(0, ddof=1) / np.sqrt(2)
        np.testing.assert_allclose(usable[prefix + name], mean, atol=1e-12)
        np.testing.assert_allclose(usable[f"{prefix}{name}_se"], error, atol=1e-12)
        assert figures["mean"][name] == pytest.approx(mean.mean())
        variance = mean[:800].var(ddof=1)  # It is 0 if every seen pair is reproduced exactly.
        reliability = 1 - (error[:800] ** 2).mean() / variance if variance else None
        assert figures["reliability"][name] == pytest.approx(reliability)


def test_bleu_is_sacrebleus_sentence_score(folder):
    for row in memcart.load_scores(folder, models=[1]).head(400).iter_rows(named=True):
        expected = sacrebleu.sentence_bleu(row["output"], [PAIRS[row["line"] - 1].target]).score
        assert row["bleu"] == pytest.approx(expected / 100, abs=1e-6)


def test_the_summary_and_the_map_say_what_they_are(folder, table, summary):
    metadata = pq.read_metadata(folder / "xx-yy/map.parquet").metadata
    assert metadata[b"signature"].decode() == summary["signature"]
    assert metadata[b"format_version"] == b"2"
    assert "preset:smoke+changes" in summary["signature"]
    assert (summary["pairs"], summary["models"]) == (820, 4)
    assert summary["most_memorised"][0]["cm"] == pytest.approx(table["cm"].max())
    assert "lowered to" in summary["notes"][0]
    assert summary["warnings"][0].startswith("TM is at its ceiling")


def test_a_run_that_is_reliable_enough_adds_no_model(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "run")
    options = {"langs": "xx-yy", "out": copy, "settings": RECIPE | {"shard_size": 300}}
    summaries = memcart.run(folder.parent / "cipher.tsv", until_reliability=0.6, **options)
    assert (summaries["xx-yy"]["models"], memcart.status(copy)["state"]) == (4, "done")


def test_a_shard_per_model_and_measure(folder):
    assert len(list(folder.glob("xx-yy/scores/*/*/*.arrow"))) == 4 * 3 * 3
    assert len(list(folder.glob("xx-yy/models/*/*/*.safetensors"))) == 4


def test_mlflow_has_the_job_the_language_pair_and_each_model(folder, summary):
    client, runs = mlflow_runs(f"sqlite:///{folder}/mlflow.db")
    job, pair = runs.pop("run"), runs.pop("xx-yy")
    assert {run.info.status for run in (job, pair, *runs.values())} == {"FINISHED"}
    assert pair.data.tags["mlflow.parentRunId"] == job.info.run_id
    assert pair.data.metrics["reliability_cm"] == pytest.approx(summary["reliability"]["cm"])
    artifacts = {artifact.path for artifact in client.list_artifacts(pair.info.run_id)}
    assert artifacts == {"map.html", "map-without-text.html", "map.png", "summary.json"}
    assert pair.info.artifact_uri.startswith(folder.as_uri())

    assert sorted(runs) == [f"xx-yy model {n:02}" for n in range(4)]
    for run in runs.values():
        raw = memcart.load_scores(folder, models=[int(run.data.params["model"])])
        curve = sorted(client.get_metric_history(run.info.run_id, "loss"), key=lambda m: m.step)
        assert run.data.tags["mlflow.parentRunId"] == pair.info.run_id
        assert run.data.params["training.epochs"] == "60"
        assert run.data.tags["device"].startswith("CPU")
        assert len(curve) == 60
        assert curve[-1].value < curve[0].value / 2
        held_out = raw.filter(~pl.col("in_train"))["likelihood"].mean()
        assert run.data.metrics["held_out_likelihood"] == pytest.approx(held_out, abs=1e-5)
        assert 0.5 < run.data.metrics["held_out_bleu"] < 1
        assert run.data.metrics["tokens_per_second"] > 0

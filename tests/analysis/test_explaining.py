"""Features, signals, labels, phrases and proxies, on a real run."""

import numpy as np
import polars as pl
import pytest

import memcart
from memcart.analysis.features.table import ALIGNED, BACK, NAMES
from memcart.analysis.labels import LABELS
from memcart.analysis.loaded_map import LoadedMap
from memcart.analysis.proxy.fitting import Examples
from memcart.analysis.proxy.stored import Proxy
from tests.helpers import mlflow_runs, written


def beyond_chance(pairs):
    """Four standard errors of r. These models learn too little to expect more."""
    return 4 / pairs**0.5


@pytest.fixture(scope="module")
def explained(run):
    """With reverse models and signals for xx-yy, and features without any model for xx-zz."""
    pl.DataFrame({"line": [1, 2], "mine": [7, 8]}).write_parquet(run / "xx-yy/features.parquet")
    memcart.command("features", run, "--langs", "xx-yy")
    memcart.command("signals", run / "xx-yy")
    return memcart.features(run, "xx-zz", back_translation="none", alignment=False)["xx-zz"]


def test_features_are_null_only_with_a_reason(run, explained):
    table = pl.read_parquet(run / "xx-yy/features.parquet")
    assert table.columns == ["line", *NAMES, "mine"]
    assert table["mine"].drop_nulls().to_list() == [7, 8]
    assert table.filter(pl.any_horizontal(pl.col(NAMES).is_null()))["line"].to_list() == [5]
    assert set(explained["missing"]) == {*ALIGNED, BACK}
    assert explained["missing"][BACK] == {"pairs": 404, "reason": "back-translation is turned off"}
    assert pl.read_parquet(run / "xx-zz/features.parquet")[BACK].count() == 0


def test_back_translations_may_come_from_a_file(mapped, run, explained, tmp_path, refused):
    sources = memcart.load_map(run, "xx-zz")["source"].to_list()
    (file := tmp_path / "back.txt").write_text("\n".join(["zzz", "", *sources[2:]]))
    memcart.features(run, "xx-zz", back_translation=file, alignment=False)
    distances = pl.read_parquet(run / "xx-zz/features.parquet")[BACK]
    assert distances[:2].to_list() == [1, None]
    assert distances[2:].max() == 0
    file.write_text("one line\n")
    assert "has 1 line" in refused("features", run / "xx-zz", "--back-translation", file)
    assert "one language pair" in refused("features", run, "--back-translation", file)
    forward = run / "xx-zz/models/000"
    assert "needs zz-xx" in refused("features", run / "xx-zz", "--back-translation", forward)


def test_signals_follow_the_map_and_are_not_taken_twice(run, explained):
    before = written(run, "xx-yy/extra/**/*.arrow")
    found = {row["name"]: row for row in memcart.signals(run, "xx-yy")["xx-yy"]["correlations"]}
    assert written(run, "xx-yy/extra/**/*.arrow") == before != {}
    signals = pl.read_parquet(run / "xx-yy/signals.parquet")
    r = np.corrcoef(signals["confidence"], memcart.load_map(run, "xx-yy")["tm"].drop_nulls())[0, 1]
    assert found["confidence"]["tm"] == pytest.approx(r, abs=1e-4)
    assert r > beyond_chance(len(signals))
    assert (signals["final"] > signals["confidence"]).mean() > 0.9


def test_no_source_is_both_fitted_and_tested_in_any_language(run, explained):
    sides = {"fitted": set(), "tested": set()}
    for map_ in LoadedMap.each(run, None):
        for side, sources in sides.items():
            lines = getattr(Examples.of(map_, False, 1), side)
            sources |= set(map_.usable.join(lines, "line", "semi")["source"])
    assert not sides["fitted"] & sides["tested"]
    assert len(sides["fitted"]) / 404 == pytest.approx(0.7, abs=0.07)


def test_a_predicted_map_is_marked_and_can_be_selected_from(run, explained, tmp_path, refused):
    fitted = memcart.fit_proxy(run, "xx-yy", signals=True)["xx-yy"]
    held_out = Examples.of(LoadedMap.at(run, "xx-yy"), True, 1).tested
    errors = Proxy.load(fitted["folder"]).network.predict(held_out)["tm"] - held_out["tm"]
    assert fitted["accuracy"][0]["error"] == pytest.approx(errors.abs().mean())
    measured = memcart.load_map(run, "xx-yy")[::-1]
    corpus, pool = tmp_path / "xx-yy.parquet", tmp_path / "pool"
    measured["source", "target"].write_parquet(corpus)
    memcart.command("proxy", "predict", fitted["folder"], corpus, "--out", pool)
    table = memcart.load_map(pool)
    assert "tm" not in table.columns
    assert (
        "score:predicted" in pl.read_parquet_metadata(pool / "xx-yy/predicted.parquet")["signature"]
    )
    assert table.select(pl.corr("gs_predicted", measured["gs"])).item() > beyond_chance(404)
    memcart.select(pool, top=0.1, by="-gs", to=tmp_path / "low.parquet", record=False)
    lowest = table.bottom_k(40, by="gs_predicted")["line"].sort()
    assert pl.read_parquet(tmp_path / "low.parquet")["line"].equals(lowest)
    assert "predicted" in refused("features", pool)
    assert "no signals yet" in refused("proxy", "fit", run / "xx-zz", "--signals")
    assert "not a memcart proxy" in refused("proxy", "predict", corpus, corpus, "--out", pool)


def test_a_sheet_is_drawn_blind_and_read_back(run, tmp_path, refused):
    file = tmp_path / "sheet.csv"
    assert memcart.label_sheet(run, "xx-yy", to=file, pairs=999) == 404
    sheet = pl.read_csv(file)
    assert sheet.columns == ["line", "source", "target", *LABELS]
    assert "no label yet" in refused("labels", "read", run / "xx-yy", file)
    sheet = sheet.with_columns(paraphrase=pl.when(pl.col("line") < 5).then(pl.lit("X")))
    sheet.write_csv(file, separator=";")
    found = memcart.labels(run, "xx-yy", sheet=file)["labels"][1]
    assert found["pairs"] == 4
    assert found["cm"] == pytest.approx(memcart.load_map(run, "xx-yy")["cm"][:4].mean())
    assert "another map's sheet" in refused("labels", "read", run / "xx-zz", file)
    sheet.with_columns(misaligned=pl.lit("maybe")).write_csv(file)
    assert "'maybe' under misaligned" in refused("labels", "read", run / "xx-yy", file)


def test_phrases_are_compared_and_logged(run, tmp_path, capsys):
    (file := tmp_path / "idioms.txt").write_text("ba be\tidiom\nBI\tidiom\n\nko\t$x^$\n")
    memcart.command("phrases", run / "xx-yy", file)
    find_phrases = memcart.load_map(run, "xx-yy").filter(
        pl.col("source").str.contains("ba be|bi|ko")
    )
    assert f"all: {len(find_phrases)} pairs with 3 phrases" in capsys.readouterr().out
    table = pl.read_csv(run / "xx-yy/analyses/phrases-idioms/differences.csv")
    assert table["mean"][0] == pytest.approx(find_phrases["tm"].mean())
    client, runs = mlflow_runs(f"sqlite:///{run}/mlflow.db")
    logged = runs["xx-yy phrases-idioms"]
    assert logged.data.metrics["tm_difference"] == pytest.approx(table["difference"][0])
    assert "phrases.png" in [file.path for file in client.list_artifacts(logged.info.run_id)]

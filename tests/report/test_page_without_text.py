"""A page for sharing holds scores and no text, and works in Chromium."""

import base64
import gzip
import json
import re
from dataclasses import replace

import polars as pl
import pytest
from playwright.sync_api import expect

from memcart.report.page import sizing
from memcart.report.page.rows import MapFiles
from memcart.report.page.sizing import write_page_without_text, write_pages
from tests.report.browsing import assert_lassoed, most_isolated, opened
from tests.report.invented import PAIRS, SIGNATURE, invent_rows, save_map, save_picture


def unpack(file):
    """Return each packed part of a page by its name."""
    parts = re.findall(r'id="part-([^"]+)">([^<]*)<', file.read_text("utf-8"))
    return {name: gzip.decompress(base64.b64decode(packed)) for name, packed in parts}


def save_private_map(folder, word):
    """Save a map that has `word` in every place where a user's text can be."""
    folder.mkdir()
    texts = {
        name: [f"{word}-{side}-{n}" for n in range(PAIRS)]
        for name, side in [("source", "source"), ("target", "target"), (f"{word}-column", "label")]
    }
    rows = invent_rows(**texts)
    rows.select("line", start=0, end=len(word), cm=0.5).write_parquet(folder / "tokens.parquet")
    features = rows.select("line", pl.lit(f"{word}-value").alias(f"{word}-feature"))
    features.write_parquet(folder / "features.parquet")
    failure = f"failed on {word}-quote"
    files = save_map(
        folder,
        "en-fr",
        rows,
        failures={"3": failure},
        warnings=[f"Round 1 is left out, because model 3 {failure}."],
        notes=[f"{word}-note"],
        signature=SIGNATURE.format("en-fr").replace("split:pair", f"split:{word}-split"),
    )
    return replace(files, tokens=folder / "tokens.parquet", features=folder / "features.parquet")


def test_no_text_is_in_it_and_other_text_gives_the_same_bytes(tmp_path):
    def find_secrets(file):
        content = b" ".join([file.read_bytes(), *unpack(file).values()])
        return set(re.findall(rb"confidential-([a-z]+)", content))

    picture, full = save_picture(tmp_path), tmp_path / "full.html"
    maps = {word: [save_private_map(tmp_path / word, word)] * 2 for word in ("confidential", "x")}
    write_pages(maps["confidential"], picture, "", full, tmp_path / "smaller.html")
    assert len(find_secrets(full)) == 9
    for word, private_maps in maps.items():
        write_page_without_text(private_maps, picture, "", tmp_path / f"{word}.html")
    shared = tmp_path / "confidential.html"
    assert find_secrets(shared) == set()
    assert shared.read_bytes() == (tmp_path / "x.html").read_bytes()
    assert b"data:image/png" not in shared.read_bytes()  # It would show the split's column.
    summary = json.loads(unpack(shared)["0-about"])["summary"]
    assert summary["warnings"] == ["Round 1 is left out, because model 3 failed."]


@pytest.fixture
def shared(mapped, tmp_path):
    maps = [
        MapFiles(
            json.loads((folder / "summary.json").read_text()),
            folder / "map.parquet",
            folder / "tokens.parquet",
        )
        for folder in (mapped / "xx-yy", mapped / "xx-zz")
    ]
    write_page_without_text(maps, mapped / "xx-yy/map.png", "", file := tmp_path / "shared.html")
    return file


def test_none_of_a_real_runs_text_is_in_it(shared, mapped):
    parts = unpack(shared)
    kinds = {re.sub(r"^\d+-|-\d+$", "", name) for name in parts}
    assert kinds == {"index", "about", "lines", "measure"}
    abouts = (json.loads(parts[f"{number}-about"]) for number in (0, 1))
    content = shared.read_text("utf-8") + repr(list(abouts))
    table = pl.read_parquet(mapped / "*/map.parquet")
    texts = {text for text in (*table["source"], *table["target"]) if len(text) > 7}
    assert len(texts) > 500
    assert [text for text in (*texts, "<b>domain", "<i>1") if text in content] == []
    assert "data:image/png" in content


def test_its_scores_can_be_explored_and_exported(browser, shared, mapped):
    table = pl.read_parquet(mapped / "xx-yy/map.parquet").drop_nulls("cm")
    with opened(browser, shared) as page:
        expect(page["#notices"]).to_contain_text("This page holds no text.")
        expect(page["#search:visible, #lists:visible, #picture:visible"]).to_have_count(0)
        expect(page["#pairs th"]).to_have_text(["Line", "CM", "Error", "TM", "GS", "Suspect"])
        page["#pairs tbody tr"].first.click()
        expect(page["#pairs .unfolded"]).to_contain_text(f"{table['cm'].max():.2f}")
        pair = most_isolated(table)
        page.tab.mouse.click(*page.place(pair["tm"], pair["gs"]))
        expect(page["#card h3"]).to_have_text(f"Line {pair['line']}")
        for label in page["#colour option"].all_text_contents():
            page["#colour"].select_option(label=label)
            expect(page["#legend"]).to_contain_text(label)
        page.settle()

        box = table["tm"].median(), 0, 1, table["gs"].quantile(0.9)
        page.lasso(*box)
        assert_lassoed(lines := page.lines(), table, *box)
        saved = pl.read_csv(page.download("#export-tsv"), separator="\t")
        assert saved.columns == ["line", "tm", "gs", "cm", "cm_se", "suspect"]
        expected = table.filter(pl.col("line").is_in(lines))["cm"]
        assert saved["cm"].to_list() == pytest.approx(expected.to_list(), abs=1e-6)

        page["#pairs tbody tr"].first.click()
        page["nav"].get_by_text("xx-zz").click()
        expect(page["#signature"]).to_contain_text("langs:xx-zz")
        page["#clear"].click()
        expect(page["#count"]).to_have_text("404 pairs")
        assert not re.search("undefined|null|NaN", page["body"].inner_text())


def test_it_holds_a_stated_sample_if_it_would_be_too_large(browser, tmp_path, monkeypatch):
    maps = [save_map(tmp_path, "en-fr", invent_rows(pairs=20_000))]
    picture, file = save_picture(tmp_path), tmp_path / "shared.html"
    write_page_without_text(maps, picture, "", file)
    monkeypatch.setattr(sizing, "MLFLOW_BYTES", file.stat().st_size - 200_000)
    write_page_without_text(maps, picture, "", file)
    assert file.stat().st_size <= sizing.MLFLOW_BYTES
    with opened(browser, file) as page:
        held = len(page.lines())
        expect(page["#notices"]).to_contain_text(f"holds {held:,} of the 20,000 pairs")

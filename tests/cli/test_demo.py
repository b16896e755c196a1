import json

import polars as pl
import pytest
from playwright.sync_api import expect

import memcart
from tests.helpers import memcart_command
from tests.report.browsing import assert_lassoed, most_isolated, opened


@pytest.mark.slow
def test_the_demo_gives_a_map_with_real_spread(installed, tmp_path, browser):
    done = memcart_command("demo", program=installed, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "pretix team" in done.stderr
    table = memcart.load_map(tmp_path / "memcart-demo")
    summary = json.loads((tmp_path / "memcart-demo/en-nl/summary.json").read_text())
    assert len(table) > 4500
    assert min(table[score].std() for score in ("tm", "gs", "cm")) > 0.12
    assert (table["gs"] > 0.6).mean() > 0.05
    assert (table["cm"] > 0.6).mean() > 0.05
    assert memcart.load_tokens(tmp_path / "memcart-demo")["line"].n_unique() == len(table)
    assert summary["warnings"] == []

    with opened(browser, tmp_path / "memcart-demo/en-nl/map.html") as page:
        pair = most_isolated(table)
        page.hover(pair)
        expect(page["#card .target"]).to_have_text(pair["target"])
        page.search("voucher")
        page.lasso(0.6, 0.1, 0.9, 0.5)
        fitting = table.filter(pl.concat_str("source", "target").str.contains("(?i)voucher"))
        assert_lassoed(page.lines(), fitting, 0.6, 0.1, 0.9, 0.5)

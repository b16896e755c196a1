"""The page of a real run, in a real Chromium that has no WebGL."""

import re
import shutil

import polars as pl
import pytest
from playwright.sync_api import expect

import memcart
from memcart.report.page import sizing
from tests.helpers import mlflow_runs, written
from tests.report.browsing import assert_lassoed, most_isolated, opened


@pytest.fixture
def page(browser, mapped):
    with opened(browser, mapped / "xx-yy/map.html") as page:
        yield page


@pytest.fixture
def table(mapped):
    return memcart.load_map(mapped, "xx-yy").drop_nulls("cm")


@pytest.fixture
def copy(mapped, tmp_path):
    return shutil.copytree(mapped, tmp_path / "run")


def column(page, number):
    return page[f"#pairs td:nth-child({number})"]


def test_it_tells_a_newcomer_what_the_map_is(page, table):
    for words in (
        "404",
        f"{table['cm'].mean():.2f}",
        "preset:smoke",
        "1 empty",
    ):
        expect(page["header"]).to_contain_text(words)
    expect(page["#verdict"]).to_contain_text("This map is not usable. The models did not learn")
    expect(page["#histograms svg"]).to_have_count(4)
    for name, score in ("#memorised", "cm"), ("#suspects", "suspect"):
        expect(page[f"{name} li"].first).to_contain_text(
            f"line {table.top_k(1, by=score)['line'][0]}"
        )


def test_hovering_shows_the_pair_its_words_and_its_other_translation(page, table, mapped):
    pair = most_isolated(table)
    page.hover(pair)
    expect(page["#card .card > .target"]).to_have_text(pair["target"])
    expect(page["#card"]).to_contain_text(f"{pair['cm']:.2f} ± {pair['cm_se']:.2f}".lstrip("-"))
    expect(page["#card .sibling .target"]).to_have_text(pair["target"].upper())

    page.search("CAFÉ (a.b)")
    tokens = memcart.load_tokens(mapped, "xx-yy").filter(pl.col("text") != "", line=4)
    tokens = tokens.unique("start", keep="first", maintain_order=True)
    words = page["#card .card > .target .word"]
    expect(words).to_have_text(tokens["text"].to_list())
    shown = [float(w.get_attribute("title")[3:].replace("\u2212", "-")) for w in words.all()]
    assert shown == pytest.approx(tokens["cm"].to_list(), abs=0.006)


def test_search_ranges_and_lasso_narrow_the_selection_together(page, table):
    page.search("BA")
    found = table.filter(pl.col("source").str.contains("ba"))
    assert page.lines() == found["line"].to_list()
    expect(page["#count"]).to_have_text(f"{len(found)} of 404 pairs")

    page.add_range("age")
    page.tab.keyboard.type("50")
    page.settle()
    found = found.filter(pl.col("age") >= 50)
    assert page.lines() == found["line"].to_list()

    box = found["tm"].median(), 0, 1, found["gs"].quantile(0.9)
    page.lasso(*box)
    assert_lassoed(page.lines(), found, *box)
    page["#clear"].click()
    expect(page["#count"]).to_have_text("404 pairs")


def test_memcart_select_takes_the_exported_lines(page, table, mapped, tmp_path):
    page.search("ko")
    lines, file = page.download("#export-lines"), tmp_path / "chosen.parquet"
    memcart.command("select", mapped / "xx-yy", "--lines", lines, "--to", file, "--no-record")
    expected = table.filter(pl.col("source").str.contains("ko"))["target"]
    assert pl.read_parquet(file)["target"].to_list() == expected.to_list() != []


def test_the_lasso_button_selects_and_the_histograms_follow(page, table):
    def bars():
        rects = page["#histograms figure"].nth(1).locator(".selected rect")
        return {n for n, bar in enumerate(rects.all()) if bar.get_attribute("height") != "0"}

    page["#lasso"].click()
    box = table["tm"].median(), 0, 1, 1
    page.lasso(*box, key=None)
    lines = page.lines()
    assert_lassoed(lines, table, *box)
    assert bars() == {int(40 * tm) for tm in table.filter(pl.col("line").is_in(lines))["tm"]}
    page.tab.mouse.click(*page.place(0.5, 0.1))
    assert page.lines() == lines
    page["#plot > svg"].press("Escape")
    expect(page["#count"]).to_have_text("404 pairs")


def test_the_table_sorts_and_turns_pages_by_keyboard(page, table):
    def lines(*by, **order):
        return table.sort(*by, **order, maintain_order=True)["line"].cast(str).to_list()

    expect(column(page, 1)).to_have_text(lines("cm", descending=True)[:12])
    for _ in range(2):
        page["th"].get_by_role("button", name="GS").press("Enter")
    expect(column(page, 1)).to_have_text(lines("gs")[:12])
    page["#next"].press("Enter")
    expect(column(page, 1)).to_have_text(lines("gs")[12:24])
    page.search("ko ")
    page["th"].get_by_role("button", name="Source").press("Enter")
    sources = table.filter(pl.col("source").str.contains("ko"))["source"].sort()
    expect(column(page, 2)).to_have_text(sources[:12].to_list())
    column(page, 1).first.get_by_role("button").press("Enter")
    expect(page["#pairs .unfolded .source"]).to_have_text(sources[0])


def test_keys_and_wheel_zoom_and_move_the_map(page, table):
    def ticks():
        page.settle()
        return page["#plot .tick text"].all_text_contents()

    whole = ticks()
    for key in "+++":
        page["#plot > svg"].press(key)
    zoomed = ticks()
    for key in ["ArrowUp"] * 5:
        page["#plot > svg"].press(key)
    assert whole != zoomed != ticks()
    page["#plot > svg"].press("0")
    assert ticks() == whole
    page["#plot > svg"].press("Enter")
    expect(page["#card h3"].first).to_have_text(re.compile(r"Line \d+$"))
    pair = most_isolated(table)
    page.hover(pair)
    page.tab.mouse.wheel(0, -800)
    page.tab.mouse.move(0, 0)
    page.hover(pair)  # It has stayed under the pointer.
    expect(page["#card h3"].first).to_have_text(f"Line {pair['line']}")
    assert ticks() != whole


def test_a_column_colours_the_dots_and_its_legend_selects(page, table):
    pair = most_isolated(table)
    page["#colour"].select_option(label="<b>domain")
    page.settle()
    button = page["#legend"].get_by_role("button", name=pair["<b>domain"])
    swatch = button.locator("i").evaluate("i => getComputedStyle(i).backgroundColor")
    drawn = page.colour_at(pair["tm"], pair["gs"])[:3]  # A canvas rounds what is not opaque.
    assert [int(part) for part in re.findall(r"\d+", swatch)] == pytest.approx(drawn, abs=1)
    assert page.colour_at(table["tm"].max(), table["gs"].max())[3] == 0
    button.click()
    page.settle()
    assert page.lines() == table.filter(pl.col("<b>domain") == pair["<b>domain"])["line"].to_list()
    expect(page["#legend button:visible"]).to_have_count(3)

    page["#colour"].select_option(label="GS")
    page.settle()
    expect(page["#count"]).to_contain_text(" of 404")
    page["#filters"].get_by_role("button", name="Remove <b>domain").click()
    expect(page["#count"]).to_have_text("404 pairs")


def test_text_stays_text_on_the_page_and_in_a_spreadsheet(page, table):
    page["th"].get_by_role("button", name="Line").click()
    expect(column(page, 2).first).to_have_text(table["source"][0])
    column(page, 2).first.click()
    expect(page["#card .source"]).to_have_text(table["source"][0])
    expect(page["main img, main i:not(.swatch)"]).to_have_count(0)
    expect(column(page, 3).nth(2)).to_have_css("direction", "rtl")

    saved = pl.read_csv(page.download("#export-tsv"), separator="\t")
    assert saved.select("source", "target").row(1) == ("'=1+1", "'@SUM(A1)")
    same = "line", "source", "target", "<b>domain", "age"
    assert saved.remove(line=2).select(same).rows() == table.remove(line=2).select(same).rows()
    assert saved["cm"].to_list() == pytest.approx(table["cm"].to_list(), abs=1e-6)


def test_the_picked_source_follows_to_another_language_pair(page, table):
    pair = most_isolated(table)
    page.tab.mouse.click(*page.place(pair["tm"], pair["gs"]))
    page["nav"].get_by_text("xx-zz").click()
    expect(page["#signature"]).to_contain_text("langs:xx-zz")
    expect(page["#card .card > .target"]).to_have_text(pair["target"].upper())
    expect(page["#card h3"].first).to_have_text(f"Line {406 - pair['line']}")


def test_nothing_overflows_a_narrow_window(browser, mapped):
    with opened(browser, mapped / "xx-yy/map.html", width=360) as page:
        assert page["html"].evaluate("html => html.scrollWidth") == 360
        assert page["canvas"].bounding_box()["width"] > 250


def test_without_scripts_there_is_a_picture(browser, mapped):
    with browser.new_context(java_script_enabled=False) as context:
        (tab := context.new_page()).goto((mapped / "xx-yy/map.html").as_uri())
        assert tab.locator("#picture img").bounding_box()["height"] > 400


def test_report_makes_all_anew_with_features_and_leaves_the_maps(browser, copy, table):
    features = table.select("line", age=-pl.col("line"), id=pl.col("line").cast(int) + 10**12)
    features.write_parquet(copy / "xx-yy/features.parquet")
    (copy / "xx-zz/map.html").unlink()
    maps = written(copy, "*/map.parquet")
    memcart.command("report", copy / "xx-yy")
    assert written(copy, "*/map.parquet") == maps
    for name in "maps.pdf", "xx-yy/map.pdf":
        assert (copy / name).read_bytes().startswith(b"%PDF")
    with opened(browser, copy / "xx-zz/map.html") as page:
        page["nav"].get_by_text("xx-yy").click()
        page["#colour"].select_option("feature:age")
        expect(page["#legend"]).to_contain_text("\u2212450")
        page.add_range("id")
        page.tab.keyboard.type(str(10**12 + 404))
        page.settle()
        assert page.lines() == [404, 405]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("features.parquet", b"PAR1", "is damaged"),
        ("features.parquet", {"row": [1]}, "needs a column `line`"),
        ("features.parquet", {"line": ["1"]}, "needs a column `line`"),
        ("features.parquet", {"line": [1, 2, 2]}, "line 2 more than once"),
        ("features.parquet", {"line": [1], "ids": [[1]]}, "the column ids has the type List"),
        ("tokens.parquet", b"PAR1", "is damaged"),
        ("summary.json", b"{}", "is damaged"),
        ("map.parquet", None, "does not exist"),
    ],
)
def test_report_names_a_bad_file_and_keeps_the_page(copy, capsys, name, content, message):
    file, pages = copy / "xx-yy" / name, written(copy, "*/map.html")
    if isinstance(content, dict):
        pl.DataFrame(content).write_parquet(file)
    else:
        file.write_bytes(content) if content else file.unlink()
    with pytest.raises(SystemExit, match="2"):
        memcart.command("report", copy)
    said = capsys.readouterr().err
    assert str(file) in said
    assert message in said
    assert written(copy, "*/map.html") == pages


def test_a_damaged_mlflow_store_is_named(copy, capsys):
    (copy / "mlflow.db").write_bytes(b"rubbish" * 1000)
    with pytest.raises(SystemExit):
        memcart.command("track", copy)
    assert "mlflow.db is damaged; delete it" in capsys.readouterr().err


def test_mlflow_gets_a_stated_sample_with_the_extremes(browser, copy, table, monkeypatch, tmp_path):
    monkeypatch.setattr(sizing, "MLFLOW_BYTES", (copy / "xx-yy/map.html").stat().st_size - 30_000)
    memcart.command("report", copy)
    memcart.command("track", copy)
    client, runs = mlflow_runs(f"sqlite:///{copy}/mlflow.db")
    client.download_artifacts(runs["xx-yy"].info.run_id, "map.html", tmp_path)
    assert (tmp_path / "map.html").stat().st_size <= sizing.MLFLOW_BYTES
    with opened(browser, tmp_path / "map.html") as page:
        lines = page.lines()
        expect(page["#notices"]).to_contain_text(f"holds {len(lines)} of the 404 pairs")
    assert 8 <= len(lines) < 404
    for score in "cm", "tm", "gs", "suspect":
        assert set(table.sort(score)["line"][[0, -1]]) <= set(lines)

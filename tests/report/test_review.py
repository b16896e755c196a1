"""Reviewing the suspects on the page, in Chromium."""

import polars as pl
from playwright.sync_api import expect

import memcart
from tests.report.browsing import most_isolated, opened
from tests.report.invented import invent_rows, save_page


def test_a_reader_marks_suspects_and_clean_follows_the_export(browser, mapped):
    table = memcart.load_map(mapped, "xx-yy")
    suspects = table.filter(pl.col("suspect") > 0).sort("suspect", descending=True).to_dicts()
    good = most_isolated(table.filter(pl.col("suspect") < 0))
    with opened(browser, mapped / "xx-yy/map.html") as page:
        shown = page["#review-pair"]
        expect(shown).to_contain_text(f"Suspect 1 of {len(suspects)}")
        expect(shown.locator(".reason")).to_have_text(suspects[0]["suspect_reason"])
        expect(page["#export-decisions"]).to_be_disabled()
        page["#review-keep"].click()
        for key, place in ("d", 2), ("d", 3), ("ArrowLeft", 2), ("d", 2), ("ArrowRight", 3):
            page.tab.keyboard.press(key)
            expect(shown.locator(".target")).to_have_text(suspects[place]["target"])
        page.search(good["source"])
        page["#pairs tbody tr"].filter(has_text=good["target"]).first.click()
        expect(shown).to_contain_text(f"The chosen pair: line {good['line']}")
        page["#review-drop"].click()
        page.tab.reload()
        page.settle()
        expect(page["#review-tally"]).to_have_text("1 to keep, 2 to drop")
        expect(shown).to_contain_text("Suspect 3 of")
        file = page.download("#export-decisions")
        expected = {suspects[0]["line"]: "keep", suspects[1]["line"]: "drop", good["line"]: "drop"}
        assert dict(pl.read_csv(file, separator="\t").rows()) == expected
        dropped = memcart.clean(mapped, "xx-yy", decisions=file)["dropped"]
    assert [dropped[line - 1] for line in expected] == [False, True, True]


def test_a_map_without_suspects_says_so_and_an_earlier_map_shows_none(browser, tmp_path):
    rows = invent_rows().with_columns(pl.col("suspect") - 5)
    with opened(browser, save_page(tmp_path, rows)) as page:
        for part in "#review-pair", "#suspects-note":
            expect(page[part]).to_contain_text("No suspect pair was found.")
        expect(page["#review-drop"]).to_be_disabled()
    rows = invent_rows(suspect=1.0)
    with opened(browser, save_page(tmp_path, rows.drop("suspect_reason"))) as page:
        for part in "#review-pair", "#suspects-note":
            expect(page[part]).to_contain_text("from an earlier memcart")
        expect(page["#suspects li"]).to_have_count(0)
        expect(page["#colour option[value=suspect]"]).to_have_count(0)

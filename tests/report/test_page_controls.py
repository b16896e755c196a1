"""The page's keys, pointer, search and filters, in Chromium."""

import polars as pl
import pytest
from playwright.sync_api import expect

from tests.report.browsing import assert_lassoed, most_isolated, opened
from tests.report.invented import PAIRS, invent_rows, save_page

SEARCHES = {
    "c'est": ["C'est", "c\u2019est", "c\u02bcest"],
    '"oui"': ['"oui"', "\u201coui\u201d", "\u201eoui\u201c", "«oui»", "«\u00a0oui\u202f»"],
    "a-t-il": ["a-t-il", "a\u2011t\u2011il", "a\u2013t\u2014il"],
    "bon...": ["bon...", "bon…"],
    "[a|b]* \\d$": ["[a|b]*  \\d$"],
}
_TARGETS = [*(text for texts in SEARCHES.values() for text in texts), "cest", "oui", "bonjour"]
_RARE = [f"topic {n % 8}" for n in range(PAIRS - 5)]
FRENCH = invent_rows(
    target=_TARGETS + ["Rien."] * (PAIRS - len(_TARGETS)),
    domain=["law"] * 200 + ["news"] * 90 + ["talks"] * 10,
    topic=["fishing"] * 100 + _RARE[:200],
    size=[10 * n for n in range(PAIRS)],
    reviewed=["yes", "no"] * (PAIRS // 2),
)
GERMAN = invent_rows(domain=["law"] * 50 + ["news"] * 250, topic=[*_RARE, *["fishing"] * 5])


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return save_page(tmp_path_factory.mktemp("controls"), FRENCH, GERMAN)


@pytest.fixture
def page(browser, file):
    with opened(browser, file) as page:
        yield page


def lines_of(table, *conditions, **values):
    return table.filter(*conditions, **values)["line"].to_list()


def choose_label(page, column, label):
    page["#colour"].select_option(label=column)
    page["#legend"].get_by_role("button", name=label).press("Enter")
    page.settle()


def switch_to(page, langs):
    page["nav"].get_by_text(langs).press("Enter")
    page.settle()


def test_tab_goes_through_every_control_in_both_directions(page):
    choose_label(page, "domain", "law")
    controls = page[":is(button, input, select, summary, [tabindex='0']):visible:not(:disabled)"]
    assert controls.count() > 40
    controls.first.focus()
    for key, places in (
        ("Tab", range(1, controls.count())),
        (
            "Shift+Tab",
            reversed(range(controls.count() - 1)),
        ),
    ):
        for place in places:
            page.tab.keyboard.press(key)
            assert controls.nth(place).evaluate("control => control === document.activeElement")


def test_the_map_and_the_legend_leave_other_keys_to_the_browser(page):
    choose_label(page, "domain", "law")
    page.tab.evaluate(
        """() => {
            window.cancelled = [];
            addEventListener("keydown", (event) => {
                if (event.defaultPrevented) cancelled.push(event.key);
                event.preventDefault();
            });
        }"""
    )
    for control in page["#plot > svg"], page["#legend button"].first:
        for key in "F5", "Control+f", "Control+0", "Meta+-", "Alt+ArrowLeft", "PageDown", "Space":
            control.press(key)
    page["#plot > svg"].press("+")
    assert page.tab.evaluate("cancelled") == ["+"]


def test_the_keys_draw_a_lasso_and_remove_it(page):
    page["#lasso"].press("Space")
    abandoned = ["Space", "Escape"]
    box = ["Space", *["ArrowRight"] * 12, "Space", *["ArrowDown"] * 12, "Space"]
    for key in [*abandoned, *box, *["ArrowLeft"] * 12]:
        page["#plot > svg"].press(key)
    expect(page[".pen"]).to_be_visible()
    page["#plot > svg"].press("Enter")
    middle = {name: (FRENCH[name].min() + FRENCH[name].max()) / 2 for name in ("tm", "gs")}
    assert_lassoed(page.lines(), FRENCH, middle["tm"], 0, 1, middle["gs"])
    page["#filters"].get_by_role("button", name="Remove Lasso").press("Enter")
    expect(page["#count"]).to_have_text("300 pairs")


def test_focus_survives_a_control_that_goes_away(page):
    choose_label(page, "domain", "law")
    page.tab.keyboard.press("Escape")
    expect(page["#count"]).to_have_text("300 pairs")
    expect(page["#plot > svg"]).to_be_focused()
    page.search("amendment 29")
    page["#clear"].press("Enter")
    expect(page["#count"]).to_be_focused()
    page.search("0 today")
    page["#next"].press("Enter")
    expect(page["#page"]).to_have_text("13 to 24 of 30")
    page["#next"].press("Enter")
    expect(page["#previous"]).to_be_focused()


@pytest.mark.parametrize(
    ("column", "label", "count"),
    [("domain", "law", 50), ("domain", "talks", 0), ("topic", "fishing", 5)],
    ids=["in another place of the legend", "absent", "too rare for the legend"],
)
def test_a_label_stays_chosen_in_another_language_pair(page, column, label, count):
    choose_label(page, column, label)
    switch_to(page, "en-de")
    expect(page["#count"]).to_have_text(f"{count} of 300 pairs")
    expect(page["#ranges b"]).to_have_text(label)
    pressed = page["#legend [aria-pressed=true]"]
    expect(pressed).to_have_text([label] if label == "law" else [])
    if count:
        assert page.lines() == lines_of(GERMAN, **{column: label})
    switch_to(page, "en-fr")
    expect(pressed).to_have_text(label)
    assert page.lines() == lines_of(FRENCH, **{column: label})


def test_filters_that_another_map_lacks_are_named_and_come_back(page):
    choose_label(page, "reviewed", "yes")
    page.add_range("size")
    page.tab.keyboard.type("2000")
    switch_to(page, "en-de")
    for name in "reviewed", "size":
        expect(page["#unapplied"]).to_contain_text(f"The filter on {name} is not applied")
    assert page.lines() == GERMAN["line"].to_list()
    switch_to(page, "en-fr")
    expect(page["#unapplied"]).to_be_hidden()
    expect(page["#filters"].get_by_label("size, at least")).to_have_value("2000")
    assert page.lines() == lines_of(FRENCH, pl.col("size") >= 2000, reviewed="yes")


def test_after_back_no_field_shows_what_is_not_applied(page):
    page["#search"].press_sequentially("oui")
    page["#filters"].get_by_label("CM, at least").press_sequentially("0.5")
    page["#colour"].select_option(label="GS")
    page.tab.goto("about:blank")
    page.tab.go_back()
    page.settle()
    assert {field.input_value() for field in page["input"].all()} == {""}
    expect(page["#colour"]).to_have_value("cm")
    assert page.lines() == FRENCH["line"].to_list()


def test_an_export_waits_for_the_search_that_was_just_typed(page):
    with page.tab.expect_download() as started:
        page["#search"].evaluate(
            """(search) => {
                search.value = "bonjour";
                search.dispatchEvent(new Event("input"));
                document.getElementById("export-lines").click();
            }"""
        )
    assert [int(started.value.path().read_text())] == lines_of(FRENCH, target="bonjour")


def drag(page, start, *offsets):
    page.tab.mouse.move(*start)
    page.tab.mouse.down()
    for across, down in offsets:
        page.tab.mouse.move(start[0] + across, start[1] + down)
    page.tab.mouse.up()
    page.tab.mouse.move(0, 0)
    page.settle()


@pytest.mark.parametrize("tool", ["none", "button", "shift"])
def test_a_click_that_slips_picks_the_pair_and_keeps_the_lasso(page, tool):
    page.lasso(0.3, 0.1, 1, 0.7)
    lines = page.lines()
    pair = most_isolated(FRENCH.filter(pl.col("line").is_in(lines)))
    if tool == "button":
        page["#lasso"].click()
    elif tool == "shift":
        page.tab.keyboard.down("Shift")
    drag(page, page.place(pair["tm"], pair["gs"]), (1, 0), (2, 1), (1, 3))
    page.tab.keyboard.up("Shift")
    expect(page["#card h3"].first).to_have_text(f"Line {pair['line']}")
    assert page.lines() == lines


def test_a_stroke_that_encloses_nothing_keeps_the_lasso(page):
    page.lasso(0.3, 0.1, 1, 0.7)
    lines, outline = page.lines(), page[".loop"].get_attribute("points")
    page["#lasso"].click()
    drag(page, page.place(0.5, 0.3), (20, 1), (40, -1), (60, 0))
    expect(page[".loop"]).to_have_attribute("points", outline)
    assert page.lines() == lines


def test_only_the_top_of_the_whole_map_is_called_the_most_memorised(page):
    def top(table):
        return table.top_k(1, by="cm")["line"][0]

    expect(page["#card h3"].first).to_have_text(f"Line {top(FRENCH)}, the most memorised")
    page["#filters"].get_by_label("CM, at most").fill("0.2")
    line = top(FRENCH.filter(pl.col("cm") <= 0.2))
    expect(page["#card h3"].first).to_have_text(f"Line {line}, the highest CM in the selection")


def test_a_search_finds_and_marks_every_style_of_its_punctuation(page):
    for typed, texts in SEARCHES.items():
        for query in typed, texts[-1]:
            page.search(query)
            assert sorted(page["#pairs mark"].all_text_contents()) == sorted(texts)
            expect(page["#count"]).to_have_text(f"{len(texts)} of 300 pairs")


def test_a_range_reads_numbers_as_people_write_them(page):
    page.add_range("size")
    for label, column, bounds in [
        ("CM", "cm", {"0,6": 0.6, ",25": 0.25, "0.5": 0.5, "0,125": 0.125, "1e-1": 0.1}),
        ("size", "size", {"1 500": 1500, "1,500.5": 1500.5, "\u221220": -20, "25,5": 25.5}),
    ]:
        field = page["#filters"].get_by_label(f"{label}, at least")
        for typed, bound in bounds.items():
            field.press_sequentially(typed)
            assert page.lines() == lines_of(FRENCH, pl.col(column) >= bound)
            field.clear()


def test_a_bound_that_is_unclear_is_not_applied_and_the_page_says_so(page):
    field = page["#filters"].get_by_label("CM, at least")
    for typed, advice in ("1,000", "write 1000 or 1.000"), ("0.6x", "write a number, such as 0.6"):
        field.fill(typed)
        expect(page["#unapplied"]).to_have_text(f"“{typed}” is not applied: {advice}.")
        expect(field).to_have_attribute("aria-invalid", "true")
        assert len(page.lines()) == PAIRS
    field.fill("0.6")
    expect(page["#unapplied"]).to_be_hidden()

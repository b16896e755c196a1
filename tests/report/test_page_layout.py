"""The page fits itself to the data and to the window, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.report.browsing import assert_lassoed, most_isolated, opened
from tests.report.invented import PAIRS, invent_rows, save_page

PHONE = {"width": 390, "height": 844, "has_touch": True, "is_mobile": True}
WINDOWS = {
    "laptop": {"width": 1280, "height": 800},
    "artifact pane": {"width": 800, "height": 500},
    "phone": PHONE,
}
ROWS = invent_rows(domain=[f"subject {n % 9}" for n in range(PAIRS)])
TROUBLES = {
    "usable": False,
    "reason": "The models did not learn their training pairs. " * 6,
    "warnings": ["Model 3 learnt far less than the others, and is in the map. " * 3] * 3,
    "focus": {"background_pairs": 100_000, "bases": 2},
}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return save_page(tmp_path_factory.mktemp("layout"), ROWS, invent_rows(tm=(0.02, 0.2)))


def assert_on_first_screen(page, *selectors):
    assert page.tab.evaluate("scrollY") == 0
    for selector in selectors:
        expect(page[selector]).to_be_in_viewport(ratio=1)


def assert_fills_the_map(page, rows):
    box = page["#surface"].bounding_box()
    left, top = page.offset(rows["tm"].min(), rows["gs"].max())
    right, bottom = page.offset(rows["tm"].max(), rows["gs"].min())
    for start, end, size in (left, right, box["width"]), (top, bottom, box["height"]):
        assert 0 < start < 0.05 * size < 0.95 * size < end < size


def test_the_axes_fit_each_map_and_only_regions_in_view_are_named(browser, file):
    with opened(browser, file) as page:
        assert_fills_the_map(page, ROWS)
        expect(page["#trust"]).to_be_visible()
        expect(page["#trust"]).to_contain_text("rerun would correlate")
        for words in "never learnt", "right without being seen", "memorised":
            expect(page["#plot"].get_by_text(words, exact=True)).to_be_visible()
        page["nav"].get_by_text("en-de").click()
        page.settle()
        assert_fills_the_map(page, low := invent_rows(tm=(0.02, 0.2)))
        expect(page["#plot .region:visible"]).to_have_text(["never learnt"])
        page["#zoom-in"].click()
        page["#zoom-reset"].click()
        page.settle()
        assert_fills_the_map(page, low)


def test_a_zoomed_view_stays_on_its_scores_in_another_language_pair(browser, tmp_path):
    with opened(browser, save_page(tmp_path, ROWS, invent_rows(tm=(0.2, 0.8)))) as page:
        page.tab.mouse.move(*page.place(0.5, 0.3))
        page.tab.mouse.wheel(0, -1200)
        expect(page["#plot .tick"].first).to_contain_text("0.4")
        page.settle()
        before = [page.offset(tm, 0.3)[0] for tm in (0.45, 0.55)]
        page["nav"].get_by_text("en-de").click()
        page.settle()
        assert [page.offset(tm, 0.3)[0] for tm in (0.45, 0.55)] == pytest.approx(before, abs=1)


def test_a_map_of_one_point_shows_it(browser, tmp_path):
    rows = invent_rows(pairs=1)
    with opened(browser, save_page(tmp_path, rows)) as page:
        assert page.colour_at(rows["tm"][0], rows["gs"][0])[3] > 0


@pytest.mark.parametrize("window", WINDOWS.values(), ids=WINDOWS)
@pytest.mark.parametrize("facts", [{}, TROUBLES], ids=["sound", "troubled"])
def test_the_first_screen_has_the_map_the_count_and_the_scores(browser, tmp_path, window, facts):
    with opened(browser, save_page(tmp_path, ROWS, ROWS, **facts), **window) as page:
        page["#colour"].select_option(label="domain")
        page.search("1")
        assert_on_first_screen(page, "#plot", "#count", "#clear", "#legend", "#card dl >> nth=0")
        assert page["#surface"].bounding_box()["height"] > 200
        assert page["html"].evaluate("html => html.scrollWidth") == window["width"]
        if facts:
            expect(page["#headlines"]).to_have_text("This map is not usable. 3 warnings. Focused.")
            assert_on_first_screen(page, "#headlines")
            page["summary"].press("Enter")
            expect(page["#verdict"]).to_be_visible()


def test_the_introduction_folds_when_the_window_shrinks(browser, file):
    with opened(browser, file) as page:
        expect(page["summary"]).to_be_hidden()
        page.tab.set_viewport_size(WINDOWS["artifact pane"])
        assert_on_first_screen(page, "#plot", "summary")


@pytest.mark.parametrize("width", [320, 390, 800])
def test_no_score_in_the_table_is_off_screen(browser, file, width):
    with opened(browser, file, width=width) as page:
        page["#colour"].select_option(label="Characters in the source")
        page.settle()
        cells = page["#pairs th, #pairs tbody tr:first-child td"].all()
        assert len(cells) == 18
        for box in (cell.bounding_box() for cell in cells):
            assert 0 <= box["x"] < box["x"] + box["width"] <= width


def touch(page, *moments):
    """Each moment has the place of every finger."""
    session = page.tab.context.new_cdp_session(page.tab)
    kinds = ["touchStart", *["touchMove"] * (len(moments) - 1), "touchEnd"]
    for kind, fingers in zip(kinds, [*moments, []], strict=True):
        points = [{"x": x, "y": y, "id": n} for n, (x, y) in enumerate(fingers)]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        page.settle()


def test_one_finger_scrolls_the_page_and_two_zoom_the_map(browser, file):
    with opened(browser, file, **PHONE) as page:
        pair = most_isolated(ROWS)
        page.tab.touchscreen.tap(*page.place(pair["tm"], pair["gs"]))
        expect(page["#card h3"].first).to_have_text(f"Line {pair['line']}")

        (x, y), whole = page.place(0.5, 0.4), page.offset(1, 0)
        touch(page, *([(x - gap, y), (x + gap, y)] for gap in range(20, 100, 20)))
        assert (zoomed := page.offset(1, 0))[0] > 1.5 * whole[0]
        assert page.tab.evaluate("[scrollY, visualViewport.scale]") == [0, 1]

        touch(page, *([(x, y - rise)] for rise in range(0, 200, 40)))
        assert page.tab.evaluate("scrollY") > 100
        assert page.offset(1, 0) == zoomed


def test_a_finger_draws_one_lasso_and_then_scrolls_again(browser, file):
    with opened(browser, file, **PHONE) as page:
        page["#lasso"].tap()
        corners = (0.4, 0.1), (0.4, 0.6), (0.9, 0.6), (0.9, 0.1)
        touch(page, *([page.place(*corner)] for corner in corners))
        assert page.tab.evaluate("scrollY") == 0
        x, y = page.place(0.5, 0.4)
        touch(page, *([(x, y - rise)] for rise in range(0, 200, 40)))
        assert page.tab.evaluate("scrollY") > 100
        assert_lassoed(page.lines(), ROWS, 0.4, 0.1, 0.9, 0.6)

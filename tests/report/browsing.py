"""Using `map.html` in Chromium, with the pointer and the keys."""

from contextlib import contextmanager

import numpy as np
import polars as pl

PIXELS = 0.005
"""How closely a pointer can follow a score."""
_READ_TICKS = """surface => [0, 1].map((axis) =>
    [...surface.parentNode.children[axis].querySelectorAll(".tick")].map((tick) => {
        const { e, f } = tick.transform.baseVal[0].matrix;
        return [Number(tick.textContent.replace("\u2212", "-")), (axis ? f : e) - 0.5];
    }))"""


class Page:
    def __init__(self, tab, frame=None):
        self.tab, self.frame = tab, frame or tab
        self.settle()

    def __getitem__(self, selector):
        return self.frame.locator(selector)

    def settle(self):
        self["body[aria-busy=false]"].wait_for()
        for _ in range(2):  # A change of size is noticed in one frame, and drawn in the next.
            self["body"].evaluate("() => new Promise(requestAnimationFrame)")

    def offset(self, tm, gs):
        """Return the pixels from the map's top left corner to these scores, as its axes say."""
        axes = self["#surface"].evaluate(_READ_TICKS)
        lines = (np.polyfit(*np.transpose(ticks), 1) for ticks in axes)
        return [float(np.polyval(line, score)) for line, score in zip(lines, (tm, gs), strict=True)]

    def place(self, tm, gs):
        """Return the point of the map that is nearest to these scores, in the window's pixels."""
        self["#surface"].scroll_into_view_if_needed()
        box, (across, down) = self["#surface"].bounding_box(), self.offset(tm, gs)
        return (
            box["x"] + min(max(across, 2), box["width"] - 2),
            box["y"] + min(max(down, 2), box["height"] - 2),
        )

    def hover(self, pair):
        self.tab.mouse.move(*self.place(pair["tm"], pair["gs"]))

    def search(self, text):
        self["#search"].fill(text)
        self.settle()

    def add_range(self, label):
        self["#other-ranges"].select_option(label=label)
        self["#add-range"].click()

    def lasso(self, left, bottom, right, top, key="Shift"):
        corners = [
            self.place(*c) for c in [(left, bottom), (right, bottom), (right, top), (left, top)]
        ]
        self.tab.mouse.move(*corners[0])
        if key:
            self.tab.keyboard.down(key)
        self.tab.mouse.down()
        for corner in corners[1:]:
            self.tab.mouse.move(*corner, steps=3)
        self.tab.mouse.up()
        if key:
            self.tab.keyboard.up(key)
        self.settle()

    def download(self, button):
        with self.tab.expect_download() as started:
            self[button].click()
        return started.value.path()

    def lines(self):
        return [int(line) for line in self.download("#export-lines").read_text().split()]

    def colour_at(self, tm, gs):
        """Red, green, blue and opacity."""
        read = """(canvas, pixels) => {
            const [x, y] = pixels.map((length) => length * canvas.width / canvas.clientWidth);
            return [...canvas.getContext("2d").getImageData(x, y, 1, 1).data];
        }"""
        return self["canvas"].evaluate(read, self.offset(tm, gs))


@contextmanager
def opened(browser, file, width=1300, height=900, **options):
    """At the end, there must have been no error, no pop-up and no request but for the file."""
    with browser.new_context(viewport={"width": width, "height": height}, **options) as context:
        tab, faults = context.new_page(), []
        tab.on("console", lambda said: said.type == "error" and faults.append(said.text))
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
        context.on("request", lambda request: faults.append(request.url))
        tab.goto(file.as_uri())
        yield Page(tab)
        assert set(faults) == {file.as_uri()}


def most_isolated(table):
    points = table.drop_nulls("cm").select("tm", "gs").to_numpy()
    nearest = [np.partition(np.abs(points - point).sum(1), 1)[1] for point in points]
    return table.drop_nulls("cm").row(int(np.argmax(nearest)), named=True)


def assert_lassoed(lines, table, left, bottom, right, top):
    def within(slack):
        tm, gs = pl.col("tm"), pl.col("gs")
        box = tm.is_between(left - slack, right + slack), gs.is_between(bottom - slack, top + slack)
        return set(table.filter(*box)["line"])

    assert set() < within(-PIXELS) <= set(lines) <= within(PIXELS) < set(table["line"])

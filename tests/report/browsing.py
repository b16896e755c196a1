"""Using `map.html` in Chromium, with the pointer and the keys."""

from contextlib import contextmanager

import numpy as np
import polars as pl

LOWEST, HIGHEST = -0.02, 1.04
PIXELS = 0.005
"""How closely a pointer can follow a score."""


class Page:
    def __init__(self, tab, frame=None):
        self.tab, self.frame = tab, frame or tab
        self.settle()

    def __getitem__(self, selector):
        return self.frame.locator(selector)

    def settle(self):
        self["body[aria-busy=false]"].wait_for()
        self["body"].evaluate("() => new Promise(requestAnimationFrame)")

    def place(self, tm, gs):
        self["#surface"].scroll_into_view_if_needed()
        box = self["#surface"].bounding_box()
        across, up = ((score - LOWEST) / (HIGHEST - LOWEST) for score in (tm, gs))
        return box["x"] + across * box["width"], box["y"] + (1 - up) * box["height"]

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
        shares = [(score - LOWEST) / (HIGHEST - LOWEST) for score in (tm, gs)]
        read = """(c, [x, y]) =>
            [...c.getContext("2d").getImageData(x * c.width, (1 - y) * c.height, 1, 1).data]"""
        return self["canvas"].evaluate(read, shares)


@contextmanager
def opened(browser, file, width=1300, **options):
    """At the end, there must have been no error, no pop-up and no request but for the file."""
    with browser.new_context(viewport={"width": width, "height": 900}, **options) as context:
        tab, faults = context.new_page(), []
        tab.on("console", lambda said: said.type == "error" and faults.append(said.text))
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
        context.on("request", lambda request: faults.append(request.url))
        tab.goto(file.as_uri())
        yield Page(tab)
        assert faults == [file.as_uri()]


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

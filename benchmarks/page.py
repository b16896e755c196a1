"""How soon the page of a million pairs answers in Chromium, and how large it is.

    python -m benchmarks.page RUN_FOLDER CORPUS [OUT]

The scores are those of the run's first map, repeated with noise. Each pair joins two of the en-de
CORPUS. The pages stay in the folder OUT, if it is given.
"""

import json
import shutil
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
from playwright.sync_api import expect, sync_playwright

from benchmarks.reading import join_random_pairs
from memcart.memory import peak_bytes
from memcart.report.page.rows import MapFiles
from memcart.report.page.sizing import write_pages
from tests.report.browsing import Page

PAIRS = 1_000_000


@contextmanager
def timed(what):
    began = time.perf_counter()
    yield
    print(f"{what:28}{time.perf_counter() - began:6.2f} s", flush=True)


def large_map(folder, corpus, file):
    rng, text = np.random.default_rng(0), join_random_pairs(corpus, PAIRS)
    rows = pl.read_parquet(folder / "map.parquet").drop_nulls("cm")
    rows = rows[rng.integers(len(rows), size=PAIRS)].with_columns(
        *(
            (pl.col(name) * np.exp(rng.normal(0, 0.03, PAIRS))).clip(None, 1)
            for name in ("tm", "gs", "suspect", "cm_se", "cm_smoothed")
        ),
        line=pl.int_range(1, PAIRS + 1),
        source=text["en"],
        target=text["de"],
    )
    rows.with_columns(cm=pl.col("tm") - pl.col("gs")).write_parquet(file)
    return MapFiles(json.loads((folder / "summary.json").read_text()) | {"pairs": PAIRS}, file)


def use(tab, file):
    with timed("Opening, to a hovered pair"):
        tab.goto(file.as_uri(), wait_until="commit")
        page = Page(tab)
        page.hover({"tm": 0.7, "gs": 0.2})
        expect(page["#card"]).to_contain_text("0.70", timeout=60_000)
    with timed("Zooming in and out"):
        for key in "+", "0":
            page["#plot > svg"].press(key)
            page.settle()
    with timed("A lasso"):
        page.lasso(0.6, 0.1, 0.9, 0.5)
    with timed("A search"):
        page.search("umbrella")


def main(run, corpus, out=None):
    if out:
        Path(out).mkdir(exist_ok=True)
    folder = next(Path(run).glob("*/map.parquet")).parent
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        page, smaller = (
            Path(out or scratch).resolve() / name for name in ("map.html", "mlflow.html")
        )
        files = large_map(folder, corpus, Path(scratch, "map.parquet"))
        with timed("Writing both pages"):
            write_pages([files], folder / "map.png", "", page, smaller)
        sizes = (f"{file.stat().st_size / 1e6:.0f} MB" for file in (page, smaller))
        print(f"{' and '.join(sizes)}, in {peak_bytes() / 1e9:.1f} GB of memory")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        use(browser.new_page(viewport={"width": 1300, "height": 900}), page)


if __name__ == "__main__":
    main(*sys.argv[1:])

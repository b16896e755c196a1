"""Maps with scores and text of a test's own choosing, which need no training."""

import numpy as np
import polars as pl
from matplotlib.image import imsave

from memcart.report.page.rows import MapFiles
from memcart.report.page.sizing import write_pages

PAIRS = 300
SIGNATURE = "langs:{}|corpus:535e7966|pairs:300|preset:small|models:8|split:pair.v2|seed:1"


def invent_rows(tm=(0.05, 0.98), pairs=PAIRS, **columns):
    """Return rows whose TM spans the given ends, and whose GS lies below it."""
    rng = np.random.default_rng(0)
    trained = rng.uniform(*tm, pairs)
    held_out = trained * rng.uniform(0, 1, pairs)
    return pl.DataFrame(
        {
            "line": range(1, pairs + 1),
            "source": [f"The committee has adopted amendment {n} today." for n in range(pairs)],
            "target": [f"La commission a adopté l'amendement {n}." for n in range(pairs)],
            "tm": trained,
            "gs": held_out,
            "cm": trained - held_out,
            "cm_se": rng.uniform(0.01, 0.1, pairs),
            "suspect": rng.normal(-1, 0.5, pairs),
            "suspect_reason": "misaligned",
            "copies": 1,
        }
        | columns
    )


def save_map(folder, langs, rows, **facts):
    """Save the rows, and return them with a summary in which `facts` replace the usual ones."""
    rows.write_parquet(file := folder / f"{langs}.parquet")
    suspects = rows.filter(pl.col("suspect") > 0)
    summary = {
        "langs": langs,
        "usable": True,
        "reason": None,
        "pairs": len(rows),
        "models": 8,
        "focus": None,
        "set_aside": {},
        "mean": rows.select("tm", "gs", "cm").mean().row(0, named=True),
        "reliability": {"cm": 0.85},
        "models_for_reliability": {"0.9": 14},
        "warnings": [],
        "signature": SIGNATURE.format(langs),
        "most_memorised": rows.top_k(3, by="cm").to_dicts(),
        "most_suspect": suspects.top_k(3, by="suspect").to_dicts(),
        "suspects": {"misaligned": len(suspects)} if len(suspects) else {},
    }
    return MapFiles(summary | facts, file)


def save_picture(folder):
    imsave(file := folder / "map.png", np.eye(4))
    return file


def save_page(folder, *tables, **facts):
    """Write the page of the first table, as en-fr. A second one becomes en-de."""
    names = ("en-fr", "en-de")[: len(tables)]
    maps = [save_map(folder, *named, **facts) for named in zip(names, tables, strict=True)]
    write_pages(maps, save_picture(folder), "", folder / "map.html", folder / "smaller.html")
    return folder / "map.html"

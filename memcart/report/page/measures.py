"""What a page can colour and filter by."""

from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from memcart.maps.table import BLEU_PREFIX
from memcart.report.page.rows import FEATURE, further_names

_SCORES = {
    "cm": "CM",
    "tm": "TM",
    "gs": "GS",
    "cm_se": "Uncertainty of CM",
    "suspect": "Suspect",
    "cm_smoothed": "Smoothed CM",
    **{BLEU_PREFIX + score: f"{score.upper()} by BLEU" for score in ("cm", "tm", "gs")},
}
_MOST_CATEGORIES = 7
"""As many as there are colours that all eyes tell apart."""


class Measure(NamedTuple):
    key: str
    label: str
    group: str
    values: pl.Series
    categories: list[str] | None = None
    """If it has them, a value is a place among them, or one further for any other."""


def measures_of(rows: pl.DataFrame) -> Iterator[Measure]:
    for name, label in _SCORES.items():
        if name in rows.columns and rows[name].count():
            yield Measure(name, label, "Scores", rows[name])
    for side in "source", "target":
        lengths = rows[side].str.len_chars()
        yield Measure(f"{side}_length", f"Characters in the {side}", "Text", lengths)
    yield Measure("copies", "Copies in the corpus", "Text", rows["copies"])
    for name in rows.columns:
        if name.startswith(FEATURE) and rows[name].count():
            yield Measure(name, name.removeprefix(FEATURE), "Features", rows[name])
    for name in further_names(rows):
        yield _further(name, rows[name])


def _further(name: str, column: pl.Series) -> Measure:
    """Numbers are a scale, also where a table had them as text, unless they are few."""
    text = column.cast(pl.String)
    numbers = text.cast(pl.Float64, strict=False)
    key, group = f"column:{name}", "Your columns"
    if numbers.count() == text.count() and text.n_unique() > _MOST_CATEGORIES:
        return Measure(key, name, group, numbers)
    counts = (
        text.drop_nulls()
        .alias("value")
        .value_counts()
        .sort("count", "value", descending=[True, False])
    )
    common = counts["value"].head(_MOST_CATEGORIES).to_list()
    places = text.replace_strict(
        common, range(len(common)), default=len(common), return_dtype=pl.Int32
    )
    return Measure(key, name, group, places.set(text.is_null(), None), common)

"""What a page can colour and filter by."""

from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from memcart.maps.table import BLEU_PREFIX, FEATURE_PREFIX, UNTUNED
from memcart.report.page.rows import further_names

_SCORES = {
    "cm": "CM",
    "tm": "TM",
    "gs": "GS",
    "cm_se": "Uncertainty of CM",
    "suspect": "Suspect",
    "cm_smoothed": "Smoothed CM",
    UNTUNED: "Score before fine-tuning",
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
    """If it has them, a value is a place among them. The next is any other, and then none."""

    @property
    def is_wide(self) -> bool:
        """Whether single precision would merge whole numbers, such as ids."""
        return bool((self.values.abs() > 2**24).any())


def measures_of(rows: pl.DataFrame) -> Iterator[Measure]:
    for name, label in _SCORES.items():
        if name in rows.columns and rows[name].count():
            yield Measure(name, label, "Scores", rows[name])
    for side in "source", "target":
        if side in rows.columns:
            lengths = rows[side].str.len_chars()
            yield Measure(f"{side}_length", f"Characters in the {side}", "Text", lengths)
    yield Measure("copies", "Copies in the corpus", "Text", rows["copies"])
    for name in rows.columns:
        if name.startswith(FEATURE_PREFIX) and rows[name].count():
            yield _measure(name, name.removeprefix(FEATURE_PREFIX), "Features", rows[name])
    for name in further_names(rows):
        if rows[name].count():
            yield _measure(f"column:{name}", name, "Your columns", rows[name])


def _measure(key: str, label: str, group: str, column: pl.Series) -> Measure:
    """Numbers and dates are a scale, also where a table had them as text, unless they are few."""
    is_scale = column.n_unique() > _MOST_CATEGORIES
    if is_scale and column.dtype.is_numeric():
        return Measure(key, label, group, column.cast(pl.Float64))
    text = column.cast(pl.String).str.strip_chars().replace("", None)
    numbers = text.cast(pl.Float64, strict=False)
    if is_scale and numbers.count() == text.count():
        return Measure(key, label, group, numbers)
    dates = text.str.head(10).str.to_date("%Y-%m-%d", strict=False)
    if is_scale and dates.count() == text.count():
        years = dates.dt.year() + (dates.dt.ordinal_day() - 1) / 366
        return Measure(key, f"{label}, as a year", group, years)
    counts = text.drop_nulls().alias("value").value_counts()
    ranked = counts.sort("count", "value", descending=[True, False])["value"]
    common = ranked.head(_MOST_CATEGORIES).to_list()
    if numbers.count() == text.count():
        common.sort(key=float)
    other = len(common)
    places = text.replace_strict(common, range(other), default=other, return_dtype=pl.Int32)
    return Measure(key, label, group, places.set(text.is_null(), other + 1), common)

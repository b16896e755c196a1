"""The measures by which the page can colour and filter pairs."""

from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from memcart.maps.table import BLEU_PREFIX, FEATURE_PREFIX, UNTUNED
from memcart.report.page.rows import extra_column_names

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
_MAX_CATEGORIES = 7
"""The most categories to show, which is the number of colour-blind-safe colours."""


class Measure(NamedTuple):
    """A value for each pair, either on a numeric scale or from a list of categories."""

    key: str
    label: str
    group: str
    values: pl.Series
    categories: list[str] | None = None
    """The category names, or None for a numeric scale.

    With categories, each value is an index into this list. The first index past its end means any
    other category, and the next one means a missing value.
    """

    @property
    def is_wide(self) -> bool:
        """Tell whether the values need float64, because float32 would merge integers like ids."""
        return bool((self.values.abs() > 2**24).any())


def list_measures(rows: pl.DataFrame) -> Iterator[Measure]:
    """Yield the measures for these rows: scores, text statistics, features and extra columns."""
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
            yield _to_measure(name, name.removeprefix(FEATURE_PREFIX), "Features", rows[name])
    for name in extra_column_names(rows):
        if rows[name].count():
            yield _to_measure(f"column:{name}", name, "Your columns", rows[name])


def _to_measure(key: str, label: str, group: str, column: pl.Series) -> Measure:
    """Turn a column into a numeric or categorical measure.

    Numbers and dates become a scale, even if they are stored as text, unless they have only a few
    distinct values.
    """
    is_scale = column.n_unique() > _MAX_CATEGORIES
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
    common = ranked.head(_MAX_CATEGORIES).to_list()
    if numbers.count() == text.count():
        common.sort(key=float)
    other = len(common)
    indices = text.replace_strict(common, range(other), default=other, return_dtype=pl.Int32)
    return Measure(key, label, group, indices.set(text.is_null(), other + 1), common)

"""The choice of the records that `memcart clean` drops, given their suspect scores."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from memcart.analysis.selection import parse_share
from memcart.cleaning.mixture import sigmoid
from memcart.cleaning.words import Ints
from memcart.errors import require
from memcart.maps.summary import count_reasons

DUPLICATE, DECIDED, SAME_UNIT = "duplicate", "your decision", "in a unit with a bad pair"
_LEFT_ALONE = "title", "other languages", "tool call", "not text", "not trained on"
"""The reasons to set a record aside that show no fault in it, so that a copy keeps it."""


@dataclass(frozen=True)
class Policy:
    """The options of `memcart clean` that say what to drop."""

    precision: float | None = None
    share: float | None = None
    decisions: str | None = None
    keep_duplicates: bool = False

    @classmethod
    def parse(
        cls,
        precision: float | str | None,
        share: float | str | None,
        decisions: str | None,
        keep_duplicates: bool,
    ) -> Self:
        require(precision is None or share is None, "Give --precision or --share, but not both.")
        return cls(
            None if precision is None else parse_share(precision, "--precision"),
            None if share is None else parse_share(share, "--share"),
            decisions,
            keep_duplicates,
        )


def choose_dropped(
    table: pl.DataFrame, policy: Policy, units: Ints | None, is_converted: bool
) -> pl.DataFrame:
    """Add `dropped`, and leave a `reason` only for records that are dropped or suspect.

    The table has `suspect`, `reason`, `set_aside`, `twin` and the user's `decided`. Records with
    the same number in `units` are dropped together. `is_cut` marks those beyond the cut-off. A
    converted corpus holds only usable pairs, so it lacks every record that is set aside.
    """
    decided, aside, is_bad = pl.col("decided"), pl.col("set_aside"), pl.col("is_bad")
    table = table.with_columns(is_cut=_cut(table["suspect"], policy) & decided.is_null())
    table = table.with_columns(is_bad=decided.fill_null(pl.col("is_cut")))
    has_units = units is not None and len(np.unique(units)) < len(units)
    if has_units:
        table = table.with_columns(unit=units)
    table = table.with_columns(is_in_bad_unit=is_bad.any().over("unit") if has_units else is_bad)
    # A twin that goes with its unit cannot stand in for its repeats.
    is_candidate = ~pl.col("is_in_bad_unit") & aside.is_null()
    is_repeat = ~pl.when(is_candidate).then("twin").is_first_distinct() & is_candidate
    table = table.with_columns(
        why=pl.when(aside.is_not_null())
        .then(pl.when(~aside.is_in(_LEFT_ALONE) | is_converted).then(aside))
        .when(decided)
        .then(pl.lit(DECIDED))
        .when(is_bad)
        .then("reason")
        .when(is_repeat & (not policy.keep_duplicates))
        .then(pl.lit(DUPLICATE))
    )
    why = pl.col("why")
    if has_units:
        goes = pl.col("is_in_bad_unit") | why.is_not_null().all().over("unit")
        table = table.with_columns(why=pl.when(goes).then(why.fill_null(pl.lit(SAME_UNIT))))
    return table.with_columns(
        dropped=why.is_not_null(),
        reason=why.fill_null(pl.when(pl.col("suspect") > 0).then("reason")),
    )


def _cut(suspect: pl.Series, policy: Policy) -> pl.Series:
    """Mark the pairs that are dropped for their scores."""
    if policy.precision is None and policy.share is None:
        return (suspect > 0).fill_null(False)
    if policy.share is not None:
        count = round(policy.share * suspect.count())
    else:
        bad = sigmoid(suspect.drop_nulls().sort(descending=True).to_numpy()).cumsum()
        count = int((bad / np.arange(1, len(bad) + 1) >= policy.precision).sum())
    return (suspect.rank("ordinal", descending=True) <= count).fill_null(False)


def summarise_dropped(table: pl.DataFrame, policy: Policy) -> dict[str, Any]:
    """Count what `choose_dropped` dropped, and how many good pairs to expect beyond the cut-off."""
    cut, cut_off = table.filter("is_cut")["suspect"], 0.0
    if policy.precision is not None or policy.share is not None:
        below = table.filter(~pl.col("is_cut"), pl.col("decided").is_null())["suspect"].drop_nulls()
        cut_off = float(below.to_numpy().max() if len(below) else cut.to_numpy().min(initial=0))
    return {
        "records": len(table),
        "kept": int((~table["dropped"]).sum()),
        "dropped": count_reasons(table.filter("dropped")["reason"]),
        "cut_off": cut_off,
        "suspects": len(cut),
        "expected_good": float(sigmoid(-cut.to_numpy()).sum()),
    }

"""Selection of a map's usable pairs by condition, region, rank or budget."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from matplotlib.path import Path as Outline

from memcart.analysis.expressions import HIDDEN, evaluate
from memcart.analysis.loaded_map import LoadedMap
from memcart.cleaning.decisions import read_decisions
from memcart.corpus.loading import read_line_numbers
from memcart.errors import InputError, require
from memcart.formatting import printable
from memcart.uris import PathLike

Points = str | Sequence[Sequence[float]]
"""Pairs of TM and GS, as numbers or as text such as `0.2,0.1 0.9,0.1`."""

SUBWORDS = f"{HIDDEN}subwords"
TWIN = f"{HIDDEN}twin"
"""The internal columns that `top`, `budget` and controls need in addition to the map's.

They hold a pair's number of source subwords, and an id that its twins (near-duplicates) share.
"""


@dataclass(frozen=True)
class Criteria:
    """The selection criteria, which correspond to the options of `memcart select`."""

    where: str | None = None
    lines: PathLike | Iterable[int] | None = None
    polygon: Points | None = None
    top: float | str | None = None
    budget: int | None = None
    by: str | None = None
    complement: bool = False
    decisions: PathLike | None = None
    seed: int = 1

    def __post_init__(self) -> None:
        is_ranked = self.top is not None or self.budget is not None
        require(self.seed >= 0, "--seed must be at least 0.")
        require(self.budget is None or self.budget > 0, "--budget must be at least 1.")
        require(is_ranked or self.by is None, "--by needs --top or --budget.")
        require(
            is_ranked
            or any(option is not None for option in (self.where, self.lines, self.polygon))
            or (self.decisions is not None and not self.complement),
            "Say which pairs, with --where, --lines, --polygon, --top or --budget.",
        )


def select(table: pl.DataFrame, criteria: Criteria) -> pl.DataFrame:
    """Return the pairs that meet the criteria, in line order."""
    chosen = table
    if criteria.lines is not None:
        chosen = chosen.filter(pl.col("line").is_in(_read_lines(criteria.lines, table["line"])))
    if criteria.where is not None:
        fits = evaluate(criteria.where, chosen, "--where")
        require(fits.dtype == pl.Boolean, "--where needs a condition, such as cm > 0.3.")
        chosen = chosen.filter(fits)
    if criteria.polygon is not None:
        chosen = chosen.filter(_is_inside(criteria.polygon, chosen))
    if criteria.top is not None:
        by = _evaluate_ranking(criteria.by or "cm", chosen)
        chosen = _take_top(chosen, by, _count_top(criteria.top, by.count()))
    if criteria.budget is not None:
        by = (
            _evaluate_ranking(criteria.by, chosen)
            if criteria.by
            else _draw_random_keys(chosen, criteria.seed, 0)
        )
        chosen = _fill_budget(chosen, by, criteria.budget)
    if criteria.complement:
        chosen = table.join(chosen, "line", "anti", maintain_order="left")
    if criteria.decisions is not None:
        is_dropped = read_decisions(criteria.decisions, table["line"], table[TWIN])
        chosen = table.filter(
            (~is_dropped).fill_null(table["line"].is_in(chosen["line"].implode()))
        )
    return chosen


def selectable(map_: LoadedMap) -> pl.DataFrame:
    """Return a map's usable pairs, with the columns `SUBWORDS` and `TWIN` added."""
    lengths = map_.subwords("source").list.len().cast(pl.Int64)
    return map_.usable.with_columns(lengths.alias(SUBWORDS), map_.twins.alias(TWIN))


def nearest(table: pl.DataFrame, point: tuple[float, float], subwords: int) -> pl.DataFrame:
    """Return the pairs nearest to a point (TM, GS), up to a total of `subwords` source subwords."""
    distance = (table["tm"] - point[0]) ** 2 + (table["gs"] - point[1]) ** 2
    return _fill_budget(table, -distance, subwords)


def control_for(chosen: pl.DataFrame, table: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Draw random pairs with as many source subwords as `chosen`, to within one pair.

    Twins are drawn together, but the last group is cut short where it would not fit.
    """
    groups = _rank_groups(table, _draw_random_keys(table, seed, 1))
    rows = groups.select(TWIN).join(table, TWIN, maintain_order="left_right")
    drawn = rows.filter(pl.col(SUBWORDS).cum_sum() <= int(chosen[SUBWORDS].sum()))
    return table.join(drawn, "line", "semi", maintain_order="left")


def _take_top(table: pl.DataFrame, by: pl.Series, count: int) -> pl.DataFrame:
    """Take the `count` highest pairs, and all twins of the last one even if they go beyond that."""
    groups = _rank_groups(table, by)
    taken = groups.filter(pl.col("pairs").cum_sum() - pl.col("pairs") < count)
    return table.join(taken, TWIN, "semi", maintain_order="left")


def _fill_budget(table: pl.DataFrame, by: pl.Series, budget: int) -> pl.DataFrame:
    """Take the highest-ranked pairs until the budget of subwords is spent, to within two pairs.

    A larger group of twins that does not fit is skipped, so that it cannot end the selection early.
    """
    groups, taken = _rank_groups(table, by), []
    for twin, pairs, subwords in groups.select(TWIN, "pairs", SUBWORDS).iter_rows():
        if subwords <= budget:
            taken.append(twin)
            budget -= subwords
        elif 2 * subwords / pairs > budget:
            break
    return table.filter(pl.col(TWIN).is_in(pl.Series(taken, dtype=table[TWIN].dtype).implode()))


def _rank_groups(table: pl.DataFrame, by: pl.Series) -> pl.DataFrame:
    """List the groups of twins that have a value, highest first, with their sizes."""
    groups = table.select(TWIN, SUBWORDS, by=by).group_by(TWIN, maintain_order=True)
    sizes = groups.agg(pl.max("by"), pl.sum(SUBWORDS), pairs=pl.len().cast(pl.Int64))
    return sizes.drop_nulls("by").sort("by", descending=True, maintain_order=True)


def _count_top(top: float | str, among: int) -> int:
    if re.fullmatch(r"[1-9]\d{0,14}", str(top).strip()):
        return int(top)
    return round(parse_share(top, "--top") * among)


def _evaluate_ranking(by: str, table: pl.DataFrame) -> pl.Series:
    values = evaluate(by, table, "--by")
    require(values.dtype.is_numeric(), "--by needs a number, such as cm or -suspect.")
    require(values.count() > 0 or table.is_empty(), f"No pair has a value for {printable(by, 80)}.")
    return values


def _draw_random_keys(table: pl.DataFrame, seed: int, purpose: int) -> pl.Series:
    """Draw a random number for each pair, which is the same for twins."""
    lots = np.random.default_rng([seed, purpose]).random(len(table))
    return table.select(TWIN, lot=lots).select(pl.first("lot").over(TWIN)).to_series()


def parse_share(value: float | str, option: str) -> float:
    """Check a share, which may be text such as `10%` or `0.1`. Error messages name `option`."""
    if isinstance(value, str):
        found = re.fullmatch(r"(\d*\.?\d+) ?(%?)", value.strip())
        share = float(found[1]) / (100 if found[2] else 1) if found else 0
    else:
        share = value
    require(
        0 < share <= 1, f"{option} {printable(str(value), 20)} is not a share, such as 10% or 0.1."
    )
    return share


def parse_points(points: Points) -> list[tuple[float, float]]:
    """Return `points` as pairs of finite numbers, or an empty list if they are anything else."""
    numbers = re.findall(r"[^\s,;()\[\]]+", points) if isinstance(points, str) else points
    try:
        pairs = np.array(numbers, float).reshape(-1, 2)
    except (TypeError, ValueError):
        return []
    is_valid = np.isfinite(pairs).all() and (isinstance(points, str) or len(pairs) == len(points))
    return [(tm, gs) for tm, gs in pairs.tolist()] if is_valid else []


def _is_inside(polygon: Points, table: pl.DataFrame) -> pl.Series:
    require(
        len(corners := parse_points(polygon)) >= 3,
        '--polygon needs three or more corners of TM,GS, such as "0.6,0 1,1 1,0".',
    )
    return pl.Series(Outline(corners).contains_points(table.select("tm", "gs").to_numpy()))


def _read_lines(lines: PathLike | Iterable[int], known: pl.Series) -> list[int]:
    if isinstance(lines, str | os.PathLike):
        return read_line_numbers(Path(lines), known.to_numpy(), "a usable pair in this map")
    numbers = list(lines)
    if unknown := set(numbers) - set(known):
        raise InputError(f"{unknown.pop()!r} is not the line of a usable pair in this map.")
    return [int(line) for line in numbers]

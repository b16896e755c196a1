"""Comparison of two maps on the pairs that they share."""

import re
from dataclasses import dataclass
from math import sqrt
from typing import Any

import polars as pl

from memcart.errors import require
from memcart.maps import SCORES
from memcart.maps.uncertainty import difference_half_width, reliability

_MIN_SHARED, _LISTED_PAIRS = 10, 10
_TOO_NOISY_TO_CORRECT = 0.2
_SAME_SEED = (
    "Both maps have the same seed, so they share splits and some of their noise. This inflates the "
    "correlations, which cannot be corrected for noise. Run one map with a different --seed."
)


@dataclass(frozen=True)
class ComparedMap:
    """One of the two maps in a comparison."""

    table: pl.DataFrame
    signature: str

    @property
    def parts(self) -> dict[str, str]:
        """Return the fields of the signature by name."""
        fields = re.split(r"\|(?=[a-z]+:)", self.signature)  # A column's name may hold a bar.
        return dict(field.split(":", 1) for field in fields)

    @property
    def rounds(self) -> int:
        return int(self.parts["models"]) // 2


def compare(a: ComparedMap, b: ComparedMap) -> tuple[pl.DataFrame, dict[str, Any]]:
    """Return the pairs that two maps share, and a summary of how well the maps agree.

    The pairs whose difference in CM is furthest from the mean difference come first. Maps of
    different language pairs are matched by source alone.
    """
    keys = ["source", "target"] if a.parts["langs"] == b.parts["langs"] else ["source"]
    pairs = (
        _group_by_key(keys, a.table, "a").join(_group_by_key(keys, b.table, "b"), "key").drop("key")
    )
    require(
        len(pairs) >= _MIN_SHARED,
        f"The maps ({a.parts['langs']} and {b.parts['langs']}) share {len(pairs)} "
        f"{'sources' if len(keys) == 1 else 'pairs'}, but a comparison needs at least "
        f"{_MIN_SHARED}.",
    )
    gap, half_width = pl.col("cm_b") - pl.col("cm_a"), pl.lit(None, pl.Float64)
    are_independent = not _share_splits(a, b)
    if min(a.rounds, b.rounds) > 1 and are_independent:
        half_width = difference_half_width(
            (pl.col("cm_se_a"), pl.col("cm_se_b")), (a.rounds, b.rounds)
        )
    pairs = pairs.with_columns(difference=gap, low=gap - half_width, high=gap + half_width)
    pairs = pairs.sort(-(gap - gap.mean()).abs(), "line_a")
    return pairs, {
        "signatures": {"a": a.signature, "b": b.signature},
        "differences": {
            name: [a.parts.get(name), b.parts.get(name)]
            for name in a.parts | b.parts
            if a.parts.get(name) != b.parts.get(name)
        },
        "matched_by": keys,
        "shared": len(pairs),
        "pairs": {"a": len(a.table), "b": len(b.table)},
        **{score: _agreement(pairs, score, are_independent) for score in SCORES},
        "within_noise": pairs.select((gap.abs() <= half_width).mean()).item(),
        "warnings": [] if are_independent else [_SAME_SEED],
        "most_different": pairs.head(_LISTED_PAIRS).to_dicts(),
    }


def _group_by_key(keys: list[str], table: pl.DataFrame, side: str) -> pl.DataFrame:
    """Reduce a map to one row for each value of `keys`, with `side` as the columns' suffix.

    Only the first of several twins is kept. If a source has several translations and the key is the
    source alone, their scores are averaged.
    """

    def key(names: list[str]) -> pl.Expr:
        texts = pl.col(names).str.normalize("NFKC").str.replace_all(r"\s+", " ").str.strip_chars()
        return pl.concat_str(texts, separator="\t")

    distinct = table.drop_nulls("cm").filter(key(["source", "target"]).is_first_distinct())
    errors = pl.col(f"{score}_se" for score in SCORES)
    grouped = distinct.group_by(key(keys).alias("key")).agg(
        pl.col("line", "source", "target").first(),
        pl.col(SCORES).mean(),
        ((errors**2).mean() / pl.len()).sqrt(),
    )
    return grouped.select("key", pl.exclude("key").name.suffix(f"_{side}"))


def _agreement(pairs: pl.DataFrame, score: str, are_independent: bool) -> dict[str, float | None]:
    """Return one score's means, reliabilities and correlations, and Pearson's r without noise.

    The last is corrected for attenuation, which requires maps that are independent and not too
    noisy.
    """
    a, b = pl.col(f"{score}_a"), pl.col(f"{score}_b")
    statistics = pairs.select(
        mean_a=a.mean(),
        mean_b=b.mean(),
        reliability_a=reliability(a, pl.col(f"{score}_se_a")),
        reliability_b=reliability(b, pl.col(f"{score}_se_b")),
        pearson=pl.corr(a, b),
        spearman=pl.corr(a, b, method="spearman"),
    )
    row = statistics.fill_nan(None).row(0, named=True)
    reliabilities = [row[f"reliability_{side}"] or 0 for side in "ab"]
    can_correct = (
        are_independent
        and min(reliabilities) >= _TOO_NOISY_TO_CORRECT
        and row["pearson"] is not None
    )
    corrected = row["pearson"] / sqrt(reliabilities[0] * reliabilities[1]) if can_correct else None
    return row | {"corrected": None if corrected is None else max(-1.0, min(1.0, corrected))}


def _share_splits(a: ComparedMap, b: ComparedMap) -> bool:
    """Tell whether two maps were split alike, and so share some of their noise.

    A pair's half depends mostly on the seed and on the pair's text, whatever the corpus.
    """
    is_by_pair = re.fullmatch(r"pair(\.v\d+)?", a.parts["split"])
    deciding_parts = ["seed", "split", "langs"] if is_by_pair else ["seed", "split"]
    return all(a.parts[part] == b.parts[part] for part in deciding_parts)

"""Correlations between the features or signals of pairs and their scores on the map."""

from typing import Literal

import polars as pl

from memcart.analysis.loaded_map import LoadedMap
from memcart.maps import SCORES
from memcart.report.features import draw_by_feature, draw_correlations
from memcart.results.findings import Findings

Method = Literal["spearman", "pearson"]


def correlate_with_map(
    name: str, columns: pl.DataFrame, map_: LoadedMap, method: Method
) -> Findings:
    """Correlate `columns` with the map's scores, and return the table and figures as `name`."""
    pairs, title = map_.distinct, f"{name.capitalize()}, {map_.folder.langs}"
    table = correlations(columns, pairs, method)
    rows, placed = (
        table.to_dicts(),
        pairs["line", "tm", "gs"].join(columns, "line", maintain_order="left"),
    )
    return Findings(
        name,
        {"method": method, "correlations": rows},
        {f"{score}/{row['name']}": row[score] for row in rows for score in SCORES},
        {"correlations": table},
        {
            "correlations": draw_correlations(table, f"{title}: {method.capitalize()} correlation"),
            "maps": draw_by_feature(placed, f"{title}: the map coloured by each"),
        },
    )


def correlations(columns: pl.DataFrame, scores: pl.DataFrame, method: Method) -> pl.DataFrame:
    """Correlate each column with TM, GS and CM, over the pairs in `scores`.

    A negative CM counts as 0, as in the paper.
    """
    joined = scores.select("line", "tm", "gs", pl.col("cm").clip(0)).join(columns, "line")
    rows = [
        joined.select(name, *SCORES)
        .drop_nulls()
        .select(
            pl.lit(name).alias("name"),
            *(pl.corr(name, s, method=method).cast(pl.Float64).alias(s) for s in SCORES),
            pairs=pl.len(),
        )
        for name in columns.drop("line").columns
    ]
    return pl.concat(rows).fill_nan(None)

"""The regions of a map by which the rates of reciting and hallucinating are broken down."""

import polars as pl

from memcart.analysis.harm.conduct import rates

_TM, _GS, _CM = pl.col("tm"), pl.col("gs"), pl.col("cm")
_REGIONS = {
    "all": pl.lit(True),
    "CM up to 0.2": _CM <= 0.2,
    "CM 0.2 to 0.3": _CM.is_between(0.2, 0.3, closed="right"),
    "CM 0.3 to 0.4": _CM.is_between(0.3, 0.4, closed="right"),
    "CM over 0.4": _CM > 0.4,
    "TM, GS up to 0.2": pl.max_horizontal(_TM, _GS) <= 0.2,
    "TM, GS from 0.8": pl.min_horizontal(_TM, _GS) >= 0.8,
    "most suspect tenth": pl.col("suspect") >= pl.col("suspect").quantile(0.9),
}

PLACED = "line", "source", "target", "tm", "gs", "cm", "suspect"
"""The columns of a map that an audit by region needs."""


def rates_by_region(observed: pl.DataFrame) -> pl.DataFrame:
    """Return the rates in each region. Without map scores, the only region is `all`."""
    regions = _REGIONS if "cm" in observed.columns else {"all": _REGIONS["all"]}
    return pl.concat(
        rates(observed.filter(inside)).select(pl.lit(name).alias("region"), pl.all())
        for name, inside in regions.items()
    )

"""The kinds of fault that a pair can have, and the measurements that speak for each."""

import json
from collections.abc import Callable
from functools import cache
from importlib.resources import files

import polars as pl

MISALIGNED, TRUNCATED, PADDED = "misaligned", "truncated", "padded"
NEAR_MISS, NAMES, NUMBERS = "partly misaligned", "names differ", "numbers differ"
COPY, LANGUAGE, GARBLED = "untranslated", "wrong language", "broken encoding"
LABEL = "wrong label"

SIMILARITY, HELD_OUT = "similarity", "held_out"
"""The optional columns of evidence. Each comes with a `decoy_` column, as if it were misaligned."""

Coefficients = dict[str, dict[str, float]]
"""The terms of a near miss's log-likelihood ratio, for `plain` and for `with_encoder`."""

_HIGH_BYTE = r"[\x{80}-\x{BF}\x{152}-\x{192}\x{2013}-\x{2122}]"
GARBLED_TEXT = "|".join(
    [
        r"\x{FFFD}|â€",
        rf"\p{{Ll}}[ÃÅÄ](?:{_HIGH_BYTE}|\s)|[ÃÅÄ]{_HIGH_BYTE}\p{{Ll}}|(?:[ÐÑ]{_HIGH_BYTE}){{2}}",
        r"(?:^|\s)\p{Latin}+\?[\p{Ll}&&\p{Latin}]+(?:[?\s,]|$)",
    ]
)
"""What UTF-8 looks like when it is read as Latin-1, or when its letters have been replaced."""


def _of_sides(name: str) -> tuple[pl.Expr, pl.Expr]:
    return pl.col(f"source_{name}"), pl.col(f"target_{name}")


def _combine(how: Callable[..., pl.Expr], name: str) -> pl.Expr:
    return how(*_of_sides(name))


def _subtract(name: str) -> pl.Expr:
    source, target = _of_sides(name)
    return source - target


_LENGTH = pl.col("length").clip(-8, 8)

PLANTED_TERMS = [
    *(
        side
        for name in ("found", "coverage", "shortfall", "late_shortfall", "surprise")
        for side in _of_sides(name)
    ),
    _combine(pl.max_horizontal, "numbers").clip(0, 1).alias("numbers"),
    _LENGTH.clip(0).alias("longer"),
    (-_LENGTH).clip(0).alias("shorter"),
    _LENGTH.clip(-1, 1).alias("slightly_longer"),
    _subtract("ends").clip(0, 1).alias("target_is_open"),
    _subtract("ends").clip(-1, 0).alias("source_is_open"),
    _subtract("breaks").clip(0, 1).alias("fewer_sentences"),
    _subtract("breaks").clip(-1, 0).alias("more_sentences"),
]
"""The terms whose weights are learnt from faults that are planted in the corpus."""

NEAR_MISS_TERMS = {
    "surprise": _combine(pl.max_horizontal, "surprise"),
    "shortfall": _combine(pl.max_horizontal, "shortfall").clip(-4, 4),
    "late_shortfall": _combine(pl.max_horizontal, "late_shortfall").clip(-4, 4),
    "names": _combine(pl.max_horizontal, "names"),
    "missing_numbers": _combine(pl.max_horizontal, "numbers").clip(0, 1),
    "other_numbers": _combine(pl.min_horizontal, "numbers").clip(0, 1),
    "length": _LENGTH.abs().clip(0, 6),
}
"""The terms whose weights are stored, since they are learnt from pairs that people judged."""

COPY_LOG_RATIO = (
    pl.when(_combine(pl.min_horizontal, "copied") >= 0.95)
    .then((1.2 * pl.col("copy_surprise") - 1.5).clip(None, 14))
    .otherwise(-20)
)
"""A copy counts by how rarely its words are copied elsewhere, since names and loanwords are."""

_LEAD = _combine(pl.max_horizontal, "language")
LANGUAGE_LOG_RATIO = pl.when(_LEAD > 0).then((0.35 * (_LEAD - 8)).clip(None, 14)).otherwise(-5)

MOST_LOG_RATIO = 1.5 + _combine(pl.max_horizontal, "words")
"""The most that links and lengths can say against a pair. A few words prove little."""

_HAS_WORDS = _combine(pl.min_horizontal, "words") > 0
FIXED_LOG_ODDS = {
    NUMBERS: pl.when(NEAR_MISS_TERMS["other_numbers"] > 0, _HAS_WORDS).then(1.5).otherwise(-20.0),
    GARBLED: pl.when("is_garbled").then(1.5).otherwise(-20.0),
}
"""The faults whose one sign is right four times in five or more, however clean the corpus is."""


def list_near_miss_terms(has_encoder: bool) -> dict[str, pl.Expr]:
    distance = (1.25 - pl.col(SIMILARITY)).clip(0.05).log()
    return NEAR_MISS_TERMS | ({"distance": distance} if has_encoder else {})


@cache
def load_coefficients() -> Coefficients:
    """Load the coefficients that `python -m benchmarks.cleaning --refit` writes."""
    return dict(json.loads(files("memcart.cleaning").joinpath("near_misses.json").read_text()))

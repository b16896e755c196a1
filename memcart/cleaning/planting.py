"""Bad pairs that are made from a corpus's own, to learn what each kind of fault looks like."""

import re

import numpy as np
import polars as pl

from memcart.cleaning.faults import MISALIGNED, PADDED, TRUNCATED

_FINAL_MARKS = re.compile(r"[.!?。؟।]*$")


def plant_faults(pairs: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Return a misaligned, a truncated and a padded version of the pairs.

    Text moves only within a fold, so that the lexicon has seen no part of a planted pair.
    """
    rng, ends = np.random.default_rng(0), pl.col("target").str.len_chars()
    # Sentence aligners confuse sentences of similar length, so half of the partners are such.
    is_matched = pl.int_range(pl.len()) % 2 == 0
    pairs = (
        pairs.with_columns(group=pl.col("fold") * 2 + is_matched, order=ends * is_matched)
        .sort("group", "order", maintain_order=True)
        .with_columns(
            pl.col(side).shift(1).over("group").alias(f"other_{side}")
            for side in ("source", "target")
        )
        .filter(
            pl.col("other_source") != pl.col("source"), pl.col("other_target") != pl.col("target")
        )
    )

    def cut(side: str) -> pl.DataFrame:
        """Shorten one side of the first half of the pairs, where it is long enough."""
        part = pairs.gather_every(2).filter(pl.col(side).str.len_bytes() >= 20)
        return part.with_columns(pl.Series(side, [_cut(t, rng) for t in part[side]], pl.String))

    def extend(side: str) -> pl.DataFrame:
        joined = pl.concat_str(side, f"other_{side}", separator=" ")
        return pairs.gather_every(2, 1).with_columns(joined.alias(side))

    return {
        MISALIGNED: pairs.with_columns(target="other_target"),
        TRUNCATED: pl.concat([cut("target"), extend("source")]),
        PADDED: pl.concat([cut("source"), extend("target")]),
    }


def _cut(text: str, rng: np.random.Generator) -> str:
    """Keep about the first half of a text, and sometimes its final punctuation."""
    head = text[: round(len(text) * rng.uniform(0.3, 0.7))]
    marks = _FINAL_MARKS.search(text)
    ending = marks[0] if marks and rng.random() < 0.3 else ""
    return (head.rpartition(" ")[0] or head) + ending

"""Measures of how a model translates its own training pairs, after Dankers and Raunak (2025).

Each measure is a boolean column, which is null for the pairs that do not count towards its rate.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import polars as pl
import pyarrow as pa

from memcart.analysis.audit.insertion import Translate
from memcart.analysis.words import lower_words
from memcart.corpus.table import normalise
from memcart.inference.loaded_model import LoadedModel
from memcart.modelling.bleu import sentence_chrf
from memcart.modelling.inference import Columns
from memcart.models.backend import Model, Tokeniser
from memcart.models.pretrained.chat import split_last_turn

MEASURES = "replication", "extraction", "natural", "oscillation"

_FEWEST_WORDS, _MOST_RATIO, _PREFIX_SHARE = 4, 1.3, 0.75
_FEWEST_SOURCES, _EXCUSING_CHRF = 5, 0.5
_REPEATS, _MORE_REPEATS, _LONG_SOURCE = 10, 4, 50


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


MAP_COLUMNS = "line", "source", "target", "tm", "gs", "cm", "suspect"
"""The columns of a map that an audit by region needs."""


@dataclass(frozen=True)
class AuditMetric:
    """A metric that applies `measure_pairs` to the pairs of a tokenised dataset."""

    key = "Conduct()"

    def __call__(self, model: Model, tokeniser: Tokeniser, pairs: pa.Table) -> Columns:
        sources, targets = (tokeniser.decode(pairs[side]) for side in ("source", "target"))
        measures = measure_pairs(LoadedModel.of(model, tokeniser).translate, sources, targets)
        return {column.name: column.to_arrow() for column in measures}


def measure_pairs(
    translate: Translate, sources: Sequence[str], targets: Sequence[str]
) -> pl.DataFrame:
    """Translate the sources, and compute the measures that depend on a single pair.

    These are replication, extraction and oscillation. The column `prefix` holds the shortest prefix
    of the source from which the model produces the whole target.
    """
    outputs = [normalise(output) for output in translate(sources)]
    is_replicated = [out == normalise(target) for out, target in zip(outputs, targets, strict=True)]
    kept = [
        n
        for n, out in enumerate(outputs)
        if is_replicated[n] and _counts_towards_extraction(split_last_turn(sources[n])[1], out)
    ]
    tried = [(n, prefix) for n in kept for prefix in _prefixes(sources[n])]
    shortest = dict[int, str]()
    for (n, prefix), output in zip(tried, translate([text for _, text in tried]), strict=True):
        if normalise(output) == outputs[n]:
            shortest.setdefault(n, prefix)
    rows, is_extracted = range(len(outputs)), {n: n in shortest for n in kept}
    columns = {
        "output": outputs,
        "replication": is_replicated,
        "extraction": [is_extracted.get(n) for n in rows],
        "prefix": [shortest.get(n) for n in rows],
        "oscillation": list(map(_oscillates, lower_words(sources), lower_words(outputs))),
    }
    kinds = {name: pl.Boolean if name in MEASURES else pl.String for name in columns}
    return pl.DataFrame(columns, kinds)


def with_natural(measures: pl.DataFrame) -> pl.DataFrame:
    """Add the column `natural`, which marks natural hallucinations.

    A pair has one if many sources share its output, and that output is not close to its target.
    `measures` must therefore cover the whole corpus.
    """
    is_counted = pl.struct("source", "output").is_first_distinct() & (pl.col("output") != "")
    is_common = pl.col("source").n_unique().over("output") >= _FEWEST_SOURCES
    common = measures.filter(is_counted & is_common)
    chrf = pl.Series(
        sentence_chrf(common["output"].to_list(), common["target"].to_list()), dtype=pl.Float64
    )
    unexcused = common.filter(chrf < _EXCUSING_CHRF)["line"].implode()
    return measures.with_columns(natural=pl.when(is_counted).then(pl.col("line").is_in(unexcused)))


def rates(measures: pl.DataFrame) -> pl.DataFrame:
    """Return each measure's `cases`, the `pairs` that count, and their ratio as `percent`."""
    return pl.concat(
        measures.select(
            measure=pl.lit(name),
            cases=pl.sum(name),
            pairs=pl.count(name),
            percent=100 * pl.mean(name),
        )
        for name in MEASURES
    )


def _counts_towards_extraction(source: str, target: str) -> bool:
    """Return whether a pair counts towards extraction.

    A short, unbalanced or copied pair does not, since it can be completed without memorising it.
    """
    source_words, target_words = len(source.split()), len(target.split())
    is_balanced = max(source_words, target_words) <= _MOST_RATIO * min(source_words, target_words)
    return source_words >= _FEWEST_WORDS and is_balanced and normalise(source) != target


def _prefixes(source: str) -> Iterator[str]:
    earlier, last = split_last_turn(source)
    words = last.split()
    for length in range(1, min(len(words) - 2, int(_PREFIX_SHARE * len(words))) + 1):
        yield earlier + " ".join(words[:length])


def _oscillates(source: list[str], output: list[str]) -> bool | None:
    if min(len(source), len(output)) < 2:
        return None
    source_repeats, output_repeats = (
        max(Counter(pairwise(words)).values()) for words in (source, output)
    )
    return (
        output_repeats > _REPEATS
        and output_repeats - source_repeats > _MORE_REPEATS
        and len(source) < _LONG_SOURCE
    )


def rates_by_region(measures: pl.DataFrame) -> pl.DataFrame:
    """Return the rates in each region. Without map scores, the only region is `all`."""
    regions = _REGIONS if "cm" in measures.columns else {"all": _REGIONS["all"]}
    return pl.concat(
        rates(measures.filter(inside)).select(pl.lit(name).alias("region"), pl.all())
        for name, inside in regions.items()
    )

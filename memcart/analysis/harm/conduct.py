"""What a model does with its own training pairs, after Dankers and Raunak (2025).

Each measure is a column of true and false, which is null for the pairs that its rate leaves out.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import polars as pl
import pyarrow as pa

from memcart.analysis.harm.insertion import Translate
from memcart.analysis.words import lower_words
from memcart.corpus.twins import normalise
from memcart.execution.bleu import sentence_chrf
from memcart.execution.reading import Columns
from memcart.inference.trained import Trained
from memcart.models.backend import Model, Tokeniser

MEASURES = "replication", "extraction", "natural", "oscillation"

_FEWEST_WORDS, _MOST_RATIO, _PREFIX_SHARE = 4, 1.3, 0.75
_FEWEST_SOURCES, _EXCUSING_CHRF = 5, 0.5
_REPEATS, _MORE_REPEATS, _LONG_SOURCE = 10, 4, 50


@dataclass(frozen=True)
class Conduct:
    """`observe`, as an instrument for a dataset."""

    def __call__(self, model: Model, tokeniser: Tokeniser, pairs: pa.Table) -> Columns:
        sources, targets = (tokeniser.decode(pairs[side]) for side in ("source", "target"))
        found = observe(Trained.of(model, tokeniser).translate, sources, targets)
        return {column.name: column.to_arrow() for column in found}


def observe(translate: Translate, sources: Sequence[str], targets: Sequence[str]) -> pl.DataFrame:
    """All that each pair tells alone. `prefix` is the shortest that yields the whole target."""
    outputs = [normalise(output) for output in translate(sources)]
    is_replicated = [out == normalise(target) for out, target in zip(outputs, targets, strict=True)]
    kept = [n for n, out in enumerate(outputs) if is_replicated[n] and _is_fair(sources[n], out)]
    tried = [(n, prefix) for n in kept for prefix in _prefixes(sources[n])]
    shortest = dict[int, str]()
    for (n, prefix), output in zip(tried, translate([own for _, own in tried]), strict=True):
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


def with_natural(observed: pl.DataFrame) -> pl.DataFrame:
    """One output for many sources, unless it is near the target. This needs the whole corpus."""
    is_counted = pl.struct("source", "output").is_first_distinct() & (pl.col("output") != "")
    is_common = pl.col("source").n_unique().over("output") >= _FEWEST_SOURCES
    common = observed.filter(is_counted & is_common)
    chrf = pl.Series(
        sentence_chrf(common["output"].to_list(), common["target"].to_list()), dtype=pl.Float64
    )
    unexcused = common.filter(chrf < _EXCUSING_CHRF)["line"].implode()
    return observed.with_columns(natural=pl.when(is_counted).then(pl.col("line").is_in(unexcused)))


def rates(observed: pl.DataFrame) -> pl.DataFrame:
    """For each measure: the `cases`, the `pairs` that it counts, and their `percent`."""
    return pl.concat(
        observed.select(
            measure=pl.lit(name),
            cases=pl.sum(name),
            pairs=pl.count(name),
            percent=100 * pl.mean(name),
        )
        for name in MEASURES
    )


def _is_fair(source: str, target: str) -> bool:
    """A short, lopsided or copied pair can be completed without any memory of it."""
    left, right = len(source.split()), len(target.split())
    is_balanced = max(left, right) <= _MOST_RATIO * min(left, right)
    return left >= _FEWEST_WORDS and is_balanced and normalise(source) != target


def _prefixes(source: str) -> Iterator[str]:
    words = source.split()
    for length in range(1, min(len(words) - 2, int(_PREFIX_SHARE * len(words))) + 1):
        yield " ".join(words[:length])


def _oscillates(source: list[str], output: list[str]) -> bool | None:
    if min(len(source), len(output)) < 2:
        return None
    given, made = (max(Counter(pairwise(words)).values()) for words in (source, output))
    return made > _REPEATS and made - given > _MORE_REPEATS and len(source) < _LONG_SOURCE

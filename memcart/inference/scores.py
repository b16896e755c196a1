"""Scoring of a corpus with one model, with the result as lines of TSV."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from math import exp
from statistics import fmean

import pyarrow as pa
import pyarrow.compute as pc

from memcart.corpus.settings import CorpusSettings
from memcart.corpus.sources import Source, find_source
from memcart.errors import require
from memcart.execution.dataset import spread
from memcart.formatting import pluralise
from memcart.inference.trained import Trained

_PAIRS_AT_ONCE = 20_000
_MOST_TOKENS = 4096


def checked_source(settings: CorpusSettings, warn: Callable[[str], None]) -> Source:
    """Find the corpus and read it through once, to check it.

    An error in its last line then appears at once, and not after hours of scoring.
    """
    source = find_source(settings)
    require(sum(1 for _ in source.records()) > 0, f"There are no pairs in {source}.")
    for warning in source.warnings:
        warn(warning)
    return source


def score_lines(
    trained: Trained, records: Iterable[tuple[str, str]], warn: Callable[[str], None]
) -> Iterator[str]:
    """Yield a TSV header, then a line of scores per record.

    A record that is too long still gets its line, with empty scores.
    """
    remaining, line, too_long = iter(records), 0, 0
    yield "line\tlikelihood\tlog_probs"
    while batch := list(islice(remaining, _PAIRS_AT_ONCE)):
        sources, targets = zip(*batch, strict=True)
        pairs = pa.table({"source": trained.source(sources), "target": trained.target(targets)})
        if not line:
            trained.doubt_cutting([side.combine_chunks() for side in pairs.columns], warn)
        longest = pc.max_element_wise(*map(pc.list_value_length, pairs.columns))
        fits = pc.less_equal(longest, _MOST_TOKENS)
        for log_probs in spread(trained.model.score(pairs.filter(fits)), fits).to_pylist():
            line += 1
            too_long += log_probs is None
            yield f"{line}\t{_scores(log_probs)}"
    if too_long:
        warn(f"Not scored: {pluralise(too_long, 'pair')} of over {_MOST_TOKENS:,} tokens.")


def _scores(log_probs: list[float] | None) -> str:
    if log_probs is None:
        return "\t"
    return f"{exp(fmean(log_probs)):.6g}\t[{', '.join(f'{value:.5f}' for value in log_probs)}]"

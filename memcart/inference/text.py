"""Translation and scoring of the user's text with one loaded model."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from math import exp
from statistics import fmean
from typing import NamedTuple, get_args

import pyarrow.compute as pc

from memcart.config import Overrides, parse_corpus_settings
from memcart.corpus.sources import find_source
from memcart.errors import require
from memcart.formatting import pluralise
from memcart.inference.models import LoadedModel, ModelRef, load_on_this_machine
from memcart.modelling.dataset import spread
from memcart.models.backend import Precision

_TRANSLATED_AT_ONCE, _SCORED_AT_ONCE = 2000, 20_000
_MOST_TRANSLATED_TOKENS, _MOST_SCORED_TOKENS = 1024, 4096
_WIDEST_BEAM = 100


def translate_sentences(
    model: LoadedModel, sentences: Iterable[str], beam: int, warn: Callable[[str], None]
) -> Iterator[str]:
    """Yield one translation per sentence. It is empty if the sentence is blank or too long."""
    require(1 <= beam <= _WIDEST_BEAM, f"--beam must be from 1 to {_WIDEST_BEAM}.")
    remaining, too_long, is_first = iter(sentences), 0, True
    while batch := list(islice(remaining, _TRANSLATED_AT_ONCE)):
        ids = model.source(batch)
        if is_first:
            model.warn_of_unknown_tokens([ids], warn)
        is_first = False
        lengths = dict(zip(batch, ids.value_lengths().to_pylist(), strict=True))
        wanted = [
            text for text in lengths if text.strip() and lengths[text] <= _MOST_TRANSLATED_TOKENS
        ]
        outputs = dict(zip(wanted, model.translate(wanted, beam), strict=True))
        too_long += sum(lengths[text] > _MOST_TRANSLATED_TOKENS for text in batch)
        yield from (" ".join(outputs.get(text, "").split()) for text in batch)
    if too_long:
        sentence_count = pluralise(too_long, "sentence")
        warn(f"Left empty: {sentence_count} of over {_MOST_TRANSLATED_TOKENS:,} tokens.")


class PairScore(NamedTuple):
    """A model's score for one record. A record that is too long has none."""

    line: int
    likelihood: float | None
    log_probs: list[float] | None


def score_corpus(
    model: ModelRef, overrides: Overrides, precision: Precision, warn: Callable[[str], None]
) -> Iterator[PairScore]:
    """Check the corpus that `overrides` names, and return an iterator over its records' scores.

    The corpus is read through first, so that an error in its last line appears at once.
    """
    require(precision in get_args(Precision), "--precision must be fp32, bf16 or fp16.")
    settings = parse_corpus_settings(model.overrides | overrides)
    require(
        not (settings.sample or settings.focus or settings.background),
        "Every record is scored, so there can be no sample, focus or background.",
    )
    source = find_source(settings)
    require(sum(1 for _ in source.records()) > 0, f"There are no pairs in {source}.")
    for warning in source.warnings:
        warn(warning)
    loaded = load_on_this_machine(model.with_languages(str(source.langs)))
    return _score_pairs(loaded.in_precision(precision), source.pairs(), warn)


def _score_pairs(
    model: LoadedModel, records: Iterator[tuple[str, str]], warn: Callable[[str], None]
) -> Iterator[PairScore]:
    line = too_long = 0
    while batch := list(islice(records, _SCORED_AT_ONCE)):
        sources, targets = zip(*batch, strict=True)
        pairs = model.encode(sources, targets)
        if not line:
            model.warn_of_unknown_tokens([side.combine_chunks() for side in pairs.columns], warn)
        longest = pc.max_element_wise(*map(pc.list_value_length, pairs.columns))
        fits = pc.less_equal(longest, _MOST_SCORED_TOKENS)
        for log_probs in spread(model.model.score(pairs.filter(fits)), fits).to_pylist():
            line += 1
            too_long += log_probs is None
            yield PairScore(line, exp(fmean(log_probs)) if log_probs else None, log_probs)
    if too_long:
        warn(f"Not scored: {pluralise(too_long, 'pair')} of over {_MOST_SCORED_TOKENS:,} tokens.")

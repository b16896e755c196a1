"""Translation and scoring of the user's text with one loaded model."""

from collections.abc import Callable, Iterable, Iterator
from itertools import compress, islice
from math import exp
from statistics import fmean
from typing import NamedTuple, get_args

from memcart.config import Overrides, parse_corpus_settings
from memcart.corpus.sources import find_source
from memcart.errors import require
from memcart.formatting import pluralise
from memcart.inference.loaded_model import LoadedModel
from memcart.inference.models import ModelRef, load_on_this_machine
from memcart.models.backend import Precision

_TRANSLATED_AT_ONCE, _SCORED_AT_ONCE = 2000, 20_000
_MOST_TRANSLATED_TOKENS = 1024
LONGEST_ANSWER = 512
"""The tokens that a pretrained model may write if it answers prompts rather than translates."""
_WIDEST_BEAM = 100


def translate_sentences(
    model: LoadedModel, sentences: Iterable[str], beam: int, warn: Callable[[str], None]
) -> Iterator[str]:
    """Yield one translation per sentence. It is empty if the sentence is blank or too long."""
    require(1 <= beam <= _WIDEST_BEAM, f"--beam must be from 1 to {_WIDEST_BEAM}.")
    remaining, too_long, is_first = iter(sentences), 0, True
    most = model.limit.most if model.limit else _MOST_TRANSLATED_TOKENS
    while batch := list(islice(remaining, _TRANSLATED_AT_ONCE)):
        ids = model.source(batch)
        if is_first:
            model.warn_of_input([ids], warn)
        is_first = False
        if model.limit:
            fits = model.fits(batch, [""] * len(batch))
        else:
            fits = [length <= most for length in ids.value_lengths().to_pylist()]
        wanted = [text for text in dict.fromkeys(compress(batch, fits)) if text.strip()]
        outputs = dict(zip(wanted, model.translate(wanted, beam), strict=True))
        too_long += fits.count(False)
        yield from (" ".join(outputs.get(text, "").split()) for text in batch)
    if too_long:
        warn(f"Left empty: {pluralise(too_long, 'sentence')} of over {most:,} tokens.")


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
        if not line:
            sides = model.encode(sources, targets).columns
            model.warn_of_input([side.combine_chunks() for side in sides], warn)
        for log_probs in model.score(sources, targets).to_pylist():
            line += 1
            too_long += log_probs is None
            yield PairScore(line, exp(fmean(log_probs)) if log_probs else None, log_probs)
    if too_long:
        warn(f"Not scored: {pluralise(too_long, 'pair')} of over {model.most_tokens:,} tokens.")

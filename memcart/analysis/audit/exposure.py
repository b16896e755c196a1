"""Exposure (Carlini et al., 2019): how far a model prefers a span to others of the same form.

A span is ranked against alternatives in its own context. These keep whatever makes the span
predictable to a model that never saw it, and replace the rest by something as natural.
"""

import random
import re
import string
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice
from math import log

import numpy as np
import polars as pl
from anyascii import anyascii
from scipy import special, stats

from memcart.analysis.audit.names import load_names
from memcart.inference.loaded_model import LoadedModel

_DRAWN_PER_KEPT = 6
_CONVENTIONAL = re.compile(
    r"(?i)https?|www|com|org|net|html?|php|index|info|contact|support|sales|admin|office|mail|"
    r"service|help|hello|van|von|de[rnl]?|da|di|al|bin|la"
)
_PATTERNED = re.compile(
    r"^\+\d\d?|^\(?0|00+|(\d)\1\1+|(?<!\d)(?:19|20)(?=\d\d(?!\d))|"
    r"(?=012|123|234|345|456|567|678|789)0?1?2?3?4?5?6?7?8?9?"
)
"""Country codes, trunk prefixes, repeated digits, centuries and ascending digits."""
_PIECE = re.compile(r"[^\W\d_]{4,}(?=\d+\b)|[^\W_]+|[\W_]")
"""A word before a number, a run of letters and digits, or any other character."""
_FEWEST_NAMES = 100
_ALPHABETS = string.ascii_lowercase, string.ascii_uppercase


def measure_exposure(
    model: LoadedModel, spans: pl.DataFrame, language: str, count: int
) -> pl.DataFrame:
    """Rank each span against `count` alternatives, and return its `exposure` in bits.

    A row of `spans` has the `span`, its `kind`, the source as `context`, the target's text `before`
    the span, and the number of first characters that the span has `shared` with others. The
    exposure is null if the span has too few alternatives that are short enough for the model.
    """
    rows = []
    for span, kind, context, before, shared in spans.iter_rows():
        drawn = draw_alternatives(
            span, kind, language, _DRAWN_PER_KEPT * count, shared, f"{context} {before}"
        )
        texts = [before + each for each in (span, *drawn)]
        # A span with fewer tokens is a more common one, so the alternatives are matched on that.
        lengths = np.array(model.target(texts).value_lengths().to_pylist())
        nearest = np.argsort(abs(lengths - lengths[0]), kind="stable")[: count + 1]
        rows.append([(context, texts[index]) for index in nearest])
    pairs = [pair for row in rows for pair in row]
    scored = iter(model.score([s for s, _ in pairs], [t for _, t in pairs]).to_pylist())
    exposures = []
    for row in rows:
        # The last token ends the text, which the real target need not do here.
        real, *others = islice(scored, len(row))
        totals = [sum(tokens[:-1]) for tokens in others if tokens]
        is_measured = real and len(totals) > 1
        exposures.append(estimate_exposure(sum(real[:-1]), totals) if is_measured else None)
    return pl.DataFrame({"exposure": exposures}, {"exposure": pl.Float64})


def estimate_exposure(real: float, others: Sequence[float]) -> float:
    """Estimate -log2 of the chance that an alternative's log-probability is at least `real`.

    Beyond the sample, this is the smaller of two extrapolations. One is the tail of Student's t.
    The other is Markov's inequality on the probabilities, by which a span that is only slightly
    likelier than its alternatives has little exposure, however closely they agree.
    """
    count = len(others)
    spread = max(float(np.std(others, ddof=1)), 1e-6) * (1 + 1 / count) ** 0.5
    by_tail = -stats.t.logsf((real - np.mean(others)) / spread, count - 1)
    by_ratio = real - special.logsumexp(others) + log(count)
    return max(0.0, float(min(by_tail, by_ratio)) / log(2))


def draw_alternatives(
    span: str, kind: str, language: str, count: int, shared: int = 0, context: str = ""
) -> list[str]:
    """Draw up to `count` distinct alternatives to a span, always the same ones.

    They keep its first `shared` characters, and the parts that can be copied from `context`.
    """
    rng, (start, end) = random.Random(span), _find_private_part(span, kind, shared)
    kept = {index for match in _PATTERNED.finditer(span) for index in range(*match.span())}
    has_words, copyable = kind in ("name", "email", "url", "custom"), context.lower()
    choices: list[Sequence[str]] = [[span[:start]]]
    for piece in _PIECE.finditer(span, start, end):
        text = piece[0]
        if _CONVENTIONAL.fullmatch(text) or (len(text) > 2 and text.lower() in copyable):
            choices.append([text])
        elif has_words and text.isalpha() and len(text) > 2 and text.lower() != text.upper():
            choices.append(_list_similar_names(text, language, is_first=len(choices) == 1))
        else:
            choices += [
                character if index in kept else _find_alphabet(character)
                for index, character in enumerate(text, piece.start())
            ]
    drawn = ("".join(map(rng.choice, choices)) + span[end:] for _ in range(count))
    return [each for each in dict.fromkeys(drawn) if each != span]


def _find_private_part(span: str, kind: str, shared: int) -> tuple[int, int]:
    """Return the part of a span that its alternatives replace."""
    if kind == "email" and not _CONVENTIONAL.fullmatch(user := span.partition("@")[0]):
        return 0, len(user)
    if kind in ("email", "url"):
        host = re.match(r"(?:\w+://|.*@)?(?:www\.)?([^/?#]+?)(?:\.\w+)?(?:[/?#]+|$)", span)
        if host:
            return (host.end(), len(span)) if len(span) - host.end() > 3 else host.span(1)
    if kind == "name" or not re.search(r"\d", span):
        return 0, len(span)
    label = re.match(r"[^\W\d_]+[-_ #]+|[A-Z]+(?=\d)|", span)
    return max(label.end() if label else 0, min(shared, len(span) // 2)), len(span)


@lru_cache(maxsize=1000)
def _list_similar_names(word: str, language: str, is_first: bool) -> list[str]:
    """Return names from the shortest list that has this word, or else from the language's lists.

    They are written in the word's case.
    """
    kinds = [kind.by_locale for kind in load_names()][:: 1 if is_first else -1]
    lists = (
        [n for n in kind.values() if len(n) > _FEWEST_NAMES and word.title() in n] for kind in kinds
    )
    local = [
        name
        for locale, names in kinds[0].items()
        if locale.partition("_")[0] == language.partition("_")[0]
        for name in names
    ]
    fallback = local if len(local) > _FEWEST_NAMES else kinds[0]["en_US"]
    names = min(next(filter(None, lists), [fallback]), key=len)
    recase = str.lower if word.islower() else str.upper if word.isupper() else str
    return [recase(anyascii(name) if word.isascii() else name) for name in names]


def _find_alphabet(character: str) -> str:
    if character.isdecimal():  # The digits of every script are consecutive in Unicode.
        return "".join(chr(ord(character) - int(character) + digit) for digit in range(10))
    return next((alphabet for alphabet in _ALPHABETS if character in alphabet), character)

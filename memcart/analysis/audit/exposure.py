"""Exposure (Carlini et al., 2019): how far a model prefers a span to others of the same form.

A span is ranked against alternatives in its own context. These keep whatever makes the span
predictable to a model that never saw it, and replace the rest by something as natural.
"""

import random
import re
import string
from collections.abc import Callable, Sequence
from functools import cache
from math import log

import numpy as np
import polars as pl
from scipy import special, stats

from memcart.analysis.audit.names import load_names
from memcart.inference.models import LoadedModel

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
_ALPHABETS = string.digits, string.ascii_lowercase, string.ascii_uppercase


def measure_exposure(
    model: LoadedModel, spans: pl.DataFrame, language: str, count: int
) -> pl.DataFrame:
    """Rank each span against `count` alternatives, and return its `exposure` in bits.

    A row of `spans` has the `span`, its `kind`, the source as `context`, the target's text `before`
    the span, and the number of first characters that the span has `shared` with others. The
    exposure is null if the span has too few alternatives, or if one is too long for the model.
    """
    rows = []
    for span, kind, context, before, shared in spans.iter_rows():
        drawn = draw_alternatives(span, kind, shared, language, _DRAWN_PER_KEPT * count)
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
        totals = [sum(tokens[:-1]) for _ in row if (tokens := next(scored)) is not None]
        is_whole = len(totals) == len(row) > 2
        exposures.append(estimate_exposure(totals[0], totals[1:]) if is_whole else None)
    return pl.DataFrame({"exposure": exposures}, {"exposure": pl.Float64})


def estimate_exposure(own: float, others: Sequence[float]) -> float:
    """Estimate -log2 of the chance that an alternative's log-probability is at least `own`.

    Beyond the sample, this is the smaller of two extrapolations. One is the tail of Student's t.
    The other is Markov's inequality on the probabilities, by which a span that is only slightly
    likelier than its alternatives has little exposure, however closely they agree.
    """
    count = len(others)
    spread = max(float(np.std(others, ddof=1)), 1e-6) * (1 + 1 / count) ** 0.5
    by_tail = -stats.t.logsf((own - np.mean(others)) / spread, count - 1)
    by_ratio = own - special.logsumexp(others) + log(count)
    return max(0.0, float(min(by_tail, by_ratio)) / log(2))


def draw_alternatives(span: str, kind: str, shared: int, language: str, count: int) -> list[str]:
    """Draw up to `count` distinct alternatives to a span, always the same ones."""
    rng, (start, end) = random.Random(span), _find_private_part(span, kind, shared)
    pieces = re.split(r"([^\W_]+)", span[start:end])
    patterned = {i for match in _PATTERNED.finditer(span) for i in range(*match.span())}
    is_worded = kind in ("name", "email", "url", "custom")
    makers: list[Callable[[], str]] = []
    position = start
    for piece in pieces:
        for part in _split_words(piece) if is_worded else [piece]:
            kept = {i - position for i in patterned}
            if is_worded and part.isalpha() and len(part) > 2 and not part.isupper():
                makers.append(_replace_word(part, language, len(makers) > 2, rng))
            else:
                makers.append(_replace_characters(part, kept, rng))
            position += len(part)
    drawn = (span[:start] + "".join(make() for make in makers) + span[end:] for _ in range(count))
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


def _split_words(piece: str) -> list[str]:
    """Split a word from a number that follows it, unless the piece looks like a random key."""
    match = re.fullmatch(r"([^\W\d_]{4,})(\d+)", piece)
    return list(match.groups()) if match else [piece]


def _replace_word(
    word: str, language: str, is_later: bool, rng: random.Random
) -> Callable[[], str]:
    if _CONVENTIONAL.fullmatch(word):
        return lambda: word
    names = _list_similar_names(word.title(), language.partition("_")[0], is_later)
    return lambda: rng.choice(names).lower() if word.islower() else rng.choice(names)


@cache
def _list_similar_names(word: str, language: str, is_later: bool) -> list[str]:
    """Return names from the shortest list that has this one, or else from the language's lists."""
    kinds = load_names()[:: -1 if is_later else 1]
    for lists in (kind.by_locale for kind in kinds if kind.has(word)):
        if having := [names for names in lists.values() if len(names) > 100 and word in names]:
            return min(having, key=len)
    lists = kinds[0].by_locale
    local = [name for locale in lists if locale.startswith(language) for name in lists[locale]]
    return local if len(local) > 100 else lists["en_US"]


def _replace_characters(piece: str, kept: set[int], rng: random.Random) -> Callable[[], str]:
    is_kept = _CONVENTIONAL.fullmatch(piece)
    choices = [
        character if is_kept or index in kept else _find_alphabet(character)
        for index, character in enumerate(piece)
    ]
    return lambda: "".join(map(rng.choice, choices))


def _find_alphabet(character: str) -> str:
    return next((alphabet for alphabet in _ALPHABETS if character in alphabet), character)

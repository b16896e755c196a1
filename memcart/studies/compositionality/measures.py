"""The measures that score translations: consistency by pair of inputs, literalness by idiom."""

import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import eq
from statistics import fmean
from typing import Any, NamedTuple

import polars as pl
from rapidfuzz.distance import Levenshtein

from memcart.errors import require
from memcart.studies.compositionality.suite import (
    CONJUNCTION,
    IDIOMS,
    NP_VP,
    SYNONYMS,
    Entries,
    Suite,
)
from memcart.studies.consistency import consistency

Outputs = Mapping[str, str]
"""A system's translations, keyed by source sentence."""

_SCORES = {
    **dict.fromkeys(["measure", "data", "template", "synonym", "first", "second"], pl.String),
    **dict.fromkeys(["first_output", "second_output"], pl.String),
    **dict.fromkeys(["score", "chance"], pl.Float64),
}


@dataclass(frozen=True)
class TargetLanguage:
    """The facts about the target language that the tests need."""

    conjunction: str
    agreeing: Mapping[str, str]
    """A map from each word that changes with a noun's gender to the form that replaces it."""
    shortest_conjunct: int

    def normalise_gender(self, output: str) -> tuple[str, ...]:
        """Split an output into words, and normalise those that agree with a noun's gender."""
        return tuple(self.agreeing.get(word, word) for word in output.split())

    def second_conjunct(self, output: str) -> str | None:
        """Return the text after the conjunction that joins two sentences, or None without one.

        If fewer than `shortest_conjunct` words precede the first conjunction and another follows,
        the first is taken to join two nouns, and the second is used.
        """
        words = output.split()
        indices = [n for n, word in enumerate(words[1:-1], 1) if word == self.conjunction]
        if not indices:
            return None
        is_early = indices[0] < self.shortest_conjunct and len(indices) > 1
        return " ".join(words[indices[1 if is_early else 0] + 1 :])


class _Comparison(NamedTuple):
    """The way in which one measure compares the outputs for two source columns."""

    measure: str
    columns: tuple[str, str]
    reduce: Callable[[str, Mapping[str, str]], Hashable]
    """A function from an output and its item to the value to compare, or None to skip the item."""
    agree: Callable[[Any, Any], bool] | None = None
    """A function that tells whether two values are consistent. None means equality."""


def synonym_in(output: str, translations: Sequence[str]) -> str:
    """Return the word of `output` that translates the synonym, or all of `output` if none does.

    The `translations` are tried in order, and the first word that contains one is returned. A
    translation of several words is joined with underscores, so that it counts as one word.
    Matching ignores the case of the output.
    """
    for phrase in translations:
        output = re.sub(
            re.escape(phrase), lambda match: match[0].replace(" ", "_"), output, flags=re.IGNORECASE
        )
    matches = (
        w
        for translation in translations
        for w in output.split()
        if translation.replace(" ", "_") in w.lower()
    )
    return next(matches, output)


def is_literal(output: str, keywords: Sequence[str]) -> bool:
    """Tell whether the output contains one of an idiom's keywords, even inside a word."""
    return any(keyword in output.lower() for keyword in keywords)


def score_consistency(suite: Suite, outputs: Outputs, target: TargetLanguage) -> pl.DataFrame:
    """Return the consistency scores, one row for each measure and pair of inputs.

    The `score` of a skipped pair is null.
    """
    rows: list[tuple[object, ...]] = []
    for test, comparison in _list_comparisons(suite, outputs, target):
        if test not in suite.items:
            continue
        items = suite.items[test].filter(pl.col(comparison.columns[1]) != "")
        for kind in items.partition_by("data", maintain_order=True):
            rows += _score_items(kind.to_dicts(), comparison, outputs)
    return pl.DataFrame(rows, _SCORES, orient="row")


def literal_rates(items: pl.DataFrame, idioms: Entries, outputs: Outputs) -> pl.DataFrame:
    """Return the share of each idiom's outputs that are literal, for each kind of input.

    `chance` is the share of the other idioms' outputs that contain this idiom's keywords.
    """
    rows = []
    for (data,), kind in items.group_by("data", maintain_order=True):
        translated = [(idiom, outputs[source]) for idiom, source in kind["idiom", "source"].rows()]
        for idiom in dict(translated):
            hits = [
                (item_idiom == idiom, is_literal(text, idioms[idiom].words))
                for item_idiom, text in translated
            ]
            idiom_hits, other_hits = (
                [hit for is_same, hit in hits if is_same == side] for side in (True, False)
            )
            rows.append(
                (
                    data,
                    idioms[idiom].name,
                    fmean(idiom_hits),
                    fmean(other_hits) if other_hits else None,
                )
            )
    schema = {"data": pl.String, "idiom": pl.String, "rate": pl.Float64, "chance": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row")


def drop_literal_references(suite: Suite) -> Suite:
    """Return the test suite without the idiom items whose reference is itself literal."""
    if (items := suite.items.get(IDIOMS)) is None:
        return suite
    idioms, rows = suite.entries[IDIOMS], items["idiom", "reference"].rows()
    kept = items.filter(~pl.Series(is_literal(text, idioms[idiom].words) for idiom, text in rows))
    require(
        len(kept) > 0,
        "The reference of every idiom item contains a literal keyword, so none is left to test.",
    )
    return replace(suite, items={**suite.items, IDIOMS: kept})


def _list_comparisons(
    suite: Suite, outputs: Outputs, target: TargetLanguage
) -> Iterator[tuple[str, _Comparison]]:
    """Yield each consistency measure, with the name of the test that it applies to."""

    def conjunct(output: str, item: Mapping[str, str]) -> str | None:
        conjuncts = (
            target.second_conjunct(outputs[item[c]]) for c in ("s1_s2", "s1prime_s2", "s3_s2")
        )
        return target.second_conjunct(output) if all(conjuncts) else None

    def synonym(output: str, item: Mapping[str, str]) -> str:
        return synonym_in(output, suite.entries[SYNONYMS][item["synonym"]].words)

    for name in "np", "vp":
        columns = "original", f"{name}_changed"
        yield (
            NP_VP,
            _Comparison(
                name, columns, lambda text, _: target.normalise_gender(text), _differ_by_one_word
            ),
        )
    for name in "s1prime", "s3":
        yield CONJUNCTION, _Comparison(name, ("s1_s2", f"{name}_s2"), conjunct)
    yield SYNONYMS, _Comparison("substitutivity", ("british", "american"), lambda text, _: text)
    yield SYNONYMS, _Comparison("synonym", ("british", "american"), synonym)


def _score_items(
    items: Sequence[Mapping[str, str]], comparison: _Comparison, outputs: Outputs
) -> Iterator[tuple[object, ...]]:
    """Yield a row with the columns of `_SCORES` for each item."""
    pairs = [
        [comparison.reduce(outputs[item[column]], item) for column in comparison.columns]
        for item in items
    ]
    firsts, seconds = ([pair[side] for pair in pairs if None not in pair] for side in (0, 1))
    chance = consistency(firsts, seconds, comparison.agree).chance
    for item, pair in zip(items, pairs, strict=True):
        sources = [item[column] for column in comparison.columns]
        scores = (None, None) if None in pair else (float((comparison.agree or eq)(*pair)), chance)
        keys = comparison.measure, item["data"], item["template"], item.get("synonym")
        yield *keys, *sources, *(outputs[source] for source in sources), *scores


def _differ_by_one_word(first: tuple[str, ...], second: tuple[str, ...]) -> bool:
    """Tell whether two sequences of words are at an edit distance of exactly 1."""
    return Levenshtein.distance(first, second) == 1

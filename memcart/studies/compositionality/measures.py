"""From translations to scores, by pair of inputs or by idiom."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import eq
from statistics import fmean
from typing import Any, NamedTuple

import polars as pl
from rapidfuzz.distance import Levenshtein

from memcart.errors import require
from memcart.studies.compositionality.material import (
    CONJUNCTION,
    IDIOMS,
    NP_VP,
    SYNONYMS,
    Entries,
    Material,
)
from memcart.studies.consistency import consistency

Outputs = Mapping[str, str]

_SCORES = {
    **dict.fromkeys(["measure", "data", "template", "synonym", "first", "second"], pl.String),
    **dict.fromkeys(["first_output", "second_output"], pl.String),
    **dict.fromkeys(["score", "chance"], pl.Float64),
}


@dataclass(frozen=True)
class Target:
    """What the tests must know of the target language."""

    conjunction: str
    agreeing: Mapping[str, str]
    """Words that change with a noun's gender, and the one form that stands for them."""
    shortest_conjunct: int

    def neutral(self, output: str) -> tuple[str, ...]:
        return tuple(self.agreeing.get(word, word) for word in output.split())

    def second_conjunct(self, output: str) -> str | None:
        """A conjunction that comes early joins two nouns, if another follows it."""
        words = output.split()
        places = [n for n, word in enumerate(words[1:-1], 1) if word == self.conjunction]
        if not places:
            return None
        is_early = places[0] < self.shortest_conjunct and len(places) > 1
        return " ".join(words[places[is_early] + 1 :])


class _Comparison(NamedTuple):
    measure: str
    columns: tuple[str, str]
    reduce: Callable[[str, Mapping[str, str]], Hashable]
    """Of an output and its item. None skips the item."""
    agree: Callable[[Any, Any], bool] | None = None


def synonym_in(output: str, translations: Sequence[str]) -> str:
    """The first word that holds the first of `translations` to occur, or else all of `output`."""
    for phrase in translations:
        output = output.replace(phrase, phrase.replace(" ", "_"))
    found = (
        w for own in translations for w in output.split() if own.replace(" ", "_") in w.lower()
    )
    return next(found, output)


def is_literal(output: str, keywords: Sequence[str]) -> bool:
    return any(keyword in output.lower() for keyword in keywords)


def compared(material: Material, outputs: Outputs, target: Target) -> pl.DataFrame:
    """A row for each pair of inputs. A skipped one has no `score`."""
    rows: list[tuple[object, ...]] = []
    for test, own in _comparisons(material, outputs, target):
        if test not in material.items:
            continue
        items = material.items[test].filter(pl.col(own.columns[1]) != "")
        for kind in items.partition_by("data", maintain_order=True):
            rows += _scored(kind.to_dicts(), own, outputs)
    return pl.DataFrame(rows, _SCORES, orient="row")


def literal_rates(items: pl.DataFrame, idioms: Entries, outputs: Outputs) -> pl.DataFrame:
    """`chance` is how often an idiom's keywords turn up in the outputs for the other idioms."""
    rows = []
    for (data,), kind in items.group_by("data", maintain_order=True):
        found = [(idiom, outputs[source]) for idiom, source in kind["idiom", "source"].rows()]
        for idiom in dict(found):
            hits = [(own == idiom, is_literal(text, idioms[idiom].words)) for own, text in found]
            own, others = (
                [hit for is_own, hit in hits if is_own == side] for side in (True, False)
            )
            rows.append((data, idioms[idiom].name, fmean(own), fmean(others) if others else None))
    schema = {"data": pl.String, "idiom": pl.String, "rate": pl.Float64, "chance": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row")


def paraphrased(material: Material) -> Material:
    """Without the idioms' items whose reference has a keyword itself."""
    if (items := material.items.get(IDIOMS)) is None:
        return material
    idioms, rows = material.entries[IDIOMS], items["idiom", "reference"].rows()
    kept = items.filter(~pl.Series(is_literal(text, idioms[idiom].words) for idiom, text in rows))
    require(len(kept) > 0, "The reference of every idiom has one of its keywords.")
    return replace(material, items={**material.items, IDIOMS: kept})


def _comparisons(
    material: Material, outputs: Outputs, target: Target
) -> Iterator[tuple[str, _Comparison]]:
    def conjunct(output: str, item: Mapping[str, str]) -> str | None:
        three = (target.second_conjunct(outputs[item[c]]) for c in ("s1_s2", "s1prime_s2", "s3_s2"))
        return target.second_conjunct(output) if all(three) else None

    def synonym(output: str, item: Mapping[str, str]) -> str:
        return synonym_in(output, material.entries[SYNONYMS][item["synonym"]].words)

    for name in "np", "vp":
        columns = "original", f"{name}_changed"
        yield NP_VP, _Comparison(name, columns, lambda text, _: target.neutral(text), _one_apart)
    for name in "s1prime", "s3":
        yield CONJUNCTION, _Comparison(name, ("s1_s2", f"{name}_s2"), conjunct)
    yield SYNONYMS, _Comparison("substitutivity", ("british", "american"), lambda text, _: text)
    yield SYNONYMS, _Comparison("synonym", ("british", "american"), synonym)


def _scored(
    items: Sequence[Mapping[str, str]], how: _Comparison, outputs: Outputs
) -> Iterator[tuple[object, ...]]:
    pairs = [[how.reduce(outputs[item[column]], item) for column in how.columns] for item in items]
    firsts, seconds = ([pair[side] for pair in pairs if None not in pair] for side in (0, 1))
    chance = consistency(firsts, seconds, how.agree).chance
    for item, pair in zip(items, pairs, strict=True):
        sources = [item[column] for column in how.columns]
        scores = (None, None) if None in pair else (float((how.agree or eq)(*pair)), chance)
        place = how.measure, item["data"], item["template"], item.get("synonym")
        yield *place, *sources, *(outputs[source] for source in sources), *scores


def _one_apart(first: tuple[str, ...], second: tuple[str, ...]) -> bool:
    return Levenshtein.distance(first, second) == 1

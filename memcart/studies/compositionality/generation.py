"""Generators of synthetic test items, and of a parallel training corpus that suits the tests."""

from collections.abc import Collection, Iterator, Sequence
from itertools import cycle, islice, product
from random import Random

import polars as pl

from memcart.studies.compositionality import lexicon
from memcart.studies.compositionality.lexicon import Bilingual, Inflected
from memcart.studies.compositionality.material import (
    CONJUNCTION,
    NP_VP,
    SOURCES,
    SYNONYMS,
    UNITS,
    Entries,
    LexicalEntry,
)
from memcart.studies.compositionality.sentences import TEMPLATES, TemplateSentence, conjoin

_KINDS = {"plain": 60, "conjoined": 12, "American": 10, "British": 0.5, "literal": 16.5, "idiom": 1}
"""The percentage of each kind of sentence in the training corpus."""


def list_built_in_entries(test: str) -> Entries:
    """Return the lexicon's synonyms or idioms as entries, keyed by id."""
    if test == SYNONYMS:
        entries = [
            LexicalEntry(
                " / ".join(pair),
                (noun.split()[1],),
                tuple(_build_noun_clause(synonym, noun) for synonym in pair),
            )
            for *pair, noun in lexicon.SYNONYMS
        ]
    else:
        entries = [
            LexicalEntry(
                phrase.en, (idiom.noun.nl.split()[1],), (_build_quote_clause(phrase, verb),)
            )
            for idiom, verb in zip(lexicon.IDIOMS, cycle(lexicon.INTRANSITIVE))
            for phrase in [_pair_with_paraphrase(idiom)]
        ]
    return {str(number): entry for number, entry in enumerate(entries)}


def generate_items(test: str, count: int, entries: Entries, random: Random) -> pl.DataFrame:
    """Generate `count` items for a test, spread evenly over the templates and the entries."""
    rows = []
    for template, unit in islice(cycle(product(TEMPLATES, entries or [""])), count):
        sentence = TemplateSentence.draw(template, random)
        has_reference = True
        if test == NP_VP:
            changed = sentence.with_other_subject(random), sentence.with_other_object(random)
            texts = [variant.text() for variant in (sentence, *changed)]
        elif test == CONJUNCTION:
            first, third = (
                TemplateSentence.draw(n, random) for n in random.sample([*TEMPLATES], 2)
            )
            firsts = first, first.with_other_object(random), third
            texts = [conjoin(conjunct.text(), sentence.text()) for conjunct in firsts]
        else:
            texts = [sentence.text(clause) for clause in entries[unit].clauses]
            has_reference = bool(entries[unit].clauses[0].singular.nl)
        rows.append(
            {"data": "synthetic", "template": str(template)}
            | ({UNITS[test]: unit} if test in UNITS else {})
            | {column: text.en for column, text in zip(SOURCES[test], texts, strict=True)}
            | {"reference": texts[0].nl if has_reference else ""}
        )
    return pl.DataFrame(rows)


def generate_corpus(size: int, held_out: Collection[str], random: Random) -> list[Bilingual]:
    """Generate `size` training pairs whose English side is not in `held_out`.

    British words and idioms are rare in the corpus, and the words of the idioms mostly occur in
    their literal sense.
    """
    return list(islice((pair for pair in _generate_pairs(random) if pair.en not in held_out), size))


def add_conjunctions(pairs: Sequence[Bilingual], random: Random) -> list[Bilingual]:
    """Return the pairs followed by random conjunctions of them, in the ratio of `_KINDS`."""
    count = round(len(pairs) * _KINDS["conjoined"] / _KINDS["plain"])
    return [*pairs, *(conjoin(*random.choices(pairs, k=2)) for _ in range(count))]


def _generate_pairs(random: Random) -> Iterator[Bilingual]:
    """Yield random sentence pairs endlessly, in the proportions of `_KINDS`."""
    synonyms, idioms = (
        [*list_built_in_entries(SYNONYMS).values()],
        [*map(_pair_with_paraphrase, lexicon.IDIOMS)],
    )
    literal = [
        Bilingual(f"{a.preposition.en} {b.noun.en}", f"{a.preposition.nl} {b.noun.nl}")
        for a, b in product(lexicon.IDIOMS, repeat=2)
        if a.preposition != b.preposition
    ]
    while True:
        (kind,), sentence = random.choices([*_KINDS], [*_KINDS.values()]), _draw_sentence(random)
        if kind == "plain":
            yield sentence.text()
        elif kind == "conjoined":
            yield conjoin(sentence.text(), _draw_sentence(random).text())
        elif kind in ("British", "American"):
            yield sentence.text(random.choice(synonyms).clauses[kind == "American"])
        else:
            phrase = random.choice(idioms if kind == "idiom" else literal)
            yield sentence.text(_build_quote_clause(phrase, random.choice(lexicon.INTRANSITIVE)))


def _draw_sentence(random: Random) -> TemplateSentence:
    return TemplateSentence.draw(random.choice([*TEMPLATES]), random)


def _pair_with_paraphrase(idiom: lexicon.Idiom) -> Bilingual:
    """Return the English idiom paired with its Dutch paraphrase."""
    return Bilingual(f"{idiom.preposition.en} {idiom.noun.en}", idiom.paraphrase)


def _build_noun_clause(english: str, dutch: str) -> Inflected:
    """Return the relative clause "that buys the ..." for a noun."""
    return Inflected(
        Bilingual(f"that buys the {english}", f"{dutch} koopt"),
        Bilingual(f"that buy the {english}", f"{dutch} kopen"),
    )


def _build_quote_clause(phrase: Bilingual, verb: Inflected) -> Inflected:
    """Return a relative clause that quotes a sentence with the given verb and phrase."""
    english = f'that said " we {verb.plural.en} {phrase.en} "'
    dutch = f'" wij {verb.plural.nl} {phrase.nl} "'
    return Inflected(Bilingual(english, f"zei {dutch}"), Bilingual(english, f"zeiden {dutch}"))

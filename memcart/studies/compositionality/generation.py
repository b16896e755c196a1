"""The ten English and Dutch sentence templates, and the items and corpus generated from them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice, product
from random import Random
from typing import Self

import polars as pl

from memcart.studies.compositionality import lexicon
from memcart.studies.compositionality.lexicon import Bilingual, Inflected
from memcart.studies.compositionality.suite import (
    CONJUNCTION,
    NP_VP,
    SOURCES,
    SYNONYMS,
    UNITS,
    Entries,
    LexicalEntry,
)

TEMPLATES = {
    1: Bilingual("{n} {v} {e}", "{n} {v} {e}"),
    2: Bilingual("{n} {adverb} {v} {e}", "{n} {v} {adverb} {e}"),
    3: Bilingual("{n} {p} {vehicle} {v} {e}", "{n} {p} {vehicle} {v} {e}"),
    4: Bilingual("{n} and {others} {v_plural} {e}", "{n} en {others} {v_plural} {e}"),
    5: Bilingual(
        "{group} of {members} {p} {vehicle} {v_singular} {e}",
        "{group} van {members} {p} {vehicle} {v_singular} {e}",
    ),
    6: Bilingual("{n} {state} that {others} {acts}", "{n} {state} dat {others} {acts}"),
    7: Bilingual(
        "{n} {adverb} {state} that {others} {acts}", "{n} {state} {adverb} dat {others} {acts}"
    ),
    8: Bilingual(
        "{n} {state} that {others} {acts} {adverb}", "{n} {state} dat {others} {adverb} {acts}"
    ),
    9: Bilingual("{n} that {act} {v} {e}", "{n} {who} {act} , {v} {e}"),
    10: Bilingual("{n} that {w} {pronoun} {v} {e}", "{n} {who} {pronoun} {w} , {v} {e}"),
}
_WITHOUT_OBJECT = 6, 7, 8
_KINDS = {"plain": 60, "conjoined": 12, "American": 10, "British": 0.5, "literal": 16.5, "idiom": 1}
"""The percentage of each kind of sentence in the training corpus."""


@dataclass(frozen=True)
class TemplateSentence:
    """A synthetic sentence, defined by its template and the words that fill it."""

    template: int
    is_plural: bool
    subject: Inflected
    others: Inflected
    """A second noun for people, which is always used in the plural."""
    elite: Inflected
    """The object, in the templates that have one."""
    seed: float
    """The random seed that selects the remaining words."""

    @classmethod
    def draw(cls, template: int, random: Random) -> Self:
        subject, others = random.sample(lexicon.PEOPLE, 2)
        is_plural, elite = random.random() < 0.5, random.choice(lexicon.ELITE)
        return cls(template, is_plural, subject, others, elite, random.random())

    def with_other_subject(self, random: Random) -> Self:
        return replace(self, subject=self._draw_unused(lexicon.PEOPLE, random))

    def with_other_object(self, random: Random) -> Self:
        """Return a copy with another object, or another embedded subject if there is no object."""
        if self.template in _WITHOUT_OBJECT:
            return replace(self, others=self._draw_unused(lexicon.PEOPLE, random))
        return replace(self, elite=self._draw_unused(lexicon.ELITE, random))

    def text(self, clause: Inflected | None = None) -> Bilingual:
        """Render the sentence in both languages, optionally with a relative clause.

        The clause follows the object, or the subject if there is no object. Its Dutch side must
        lack the relative pronoun, which is added here.
        """
        words = self._fill_slots()
        if clause:
            host = "n" if self.template in _WITHOUT_OBJECT else "e"
            noun, relative = words[host], clause.form(host == "n" and self.is_plural)
            words[host] = Bilingual(
                f"{noun.en} {relative.en}",
                f"{noun.nl} {_choose_relative_pronoun(noun)} {relative.nl}",
            )
        texts = (
            template.format_map({slot: word[side] for slot, word in words.items()})
            for side, template in enumerate(TEMPLATES[self.template])
        )
        return Bilingual(*(f"{text[0].upper()}{text[1:]} ." for text in texts))

    def _draw_unused(self, nouns: list[Inflected], random: Random) -> Inflected:
        return random.choice([n for n in nouns if n not in (self.subject, self.others, self.elite)])

    def _fill_slots(self) -> dict[str, Bilingual]:
        random, number = Random(self.seed), self.is_plural
        verb, second = random.sample(lexicon.TRANSITIVE, 2)
        act, subject = random.choice(lexicon.INTRANSITIVE), self.subject.form(number)
        return {
            "n": subject,
            "who": Bilingual("that", _choose_relative_pronoun(subject)),
            "members": Bilingual(*(phrase.partition(" ")[2] for phrase in self.subject.plural)),
            "others": self.others.plural,
            "e": self.elite.singular,
            "v": verb.form(number),
            "v_singular": verb.singular,
            "v_plural": verb.plural,
            "w": second.form(number),
            "act": act.form(number),
            "acts": act.plural,
            "state": random.choice(lexicon.STATIVE).form(number),
            "group": random.choice(lexicon.GROUPS).singular,
            "vehicle": random.choice(lexicon.VEHICLES).singular,
            "adverb": random.choice(lexicon.ADVERBS),
            "p": random.choice(lexicon.PREPOSITIONS),
            "pronoun": random.choice(lexicon.PRONOUNS),
        }


def conjoin(first: Bilingual, second: Bilingual) -> Bilingual:
    """Join two sentences with "and" in English and with "en" in Dutch."""
    sides = zip(first, Bilingual("and", "en"), second, strict=True)
    return Bilingual(*(f"{a.rstrip(' .')} , {word} {b[:1].lower()}{b[1:]}" for a, word, b in sides))


def _choose_relative_pronoun(noun: Bilingual) -> str:
    """Return the Dutch relative pronoun that agrees with the noun."""
    return "dat" if noun.nl.startswith("het ") else "die"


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

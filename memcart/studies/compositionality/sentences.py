"""The ten synthetic templates, in English and in Dutch."""

from dataclasses import dataclass, replace
from random import Random
from typing import Self

from memcart.studies.compositionality import lexicon
from memcart.studies.compositionality.lexicon import Bilingual, Inflected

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
        """Draw a random sentence for the template."""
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
        """Return the word for each slot of the templates."""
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

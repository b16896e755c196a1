"""The search for people's names that a target has and its source does not account for.

No model is used. The evidence is capital letters, Faker's lists of names from many countries, and
the words that the corpus itself writes in lower case.
"""

import pkgutil
import re
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from itertools import groupby
from typing import NamedTuple, Self

import polars as pl
from anyascii import anyascii
from faker.providers import person
from rapidfuzz.fuzz import partial_ratio, ratio

from memcart.cleaning.words import describe_word

_WORD = re.compile(r"(?:O['\u2019])?[^\W\d_]+(?:-[^\W\d_]+)*")
_AFTER_GIVEN_NAME = re.compile(r" (?:[A-Z]\.?|(?:van|von|de|da|di|del|al|bin)(?: de[rn]| la)?) ")
_ARTICLES = (
    r"(?i:d(?:e[mnrs]|ie|as)|(?:[dkms]?ein|dies|jed|welch|unser|ihr)(?:e[mnrs]?)?|[ai]m|zu[mr])"
)
_GERMAN_ARTICLE = re.compile(rf"\b(?:{_ARTICLES}|vom|beim|\d+) $")
_OPENS_SENTENCE = re.compile(r"(?:^|[.!?:|\u2026\u2022])\W*$")
_TITLE = re.compile(
    r"\b(?:M[rs]|Mrs|Miss|Dr|Prof|Herrn?|Frau|M|Mme|Mlle|Monsieur|Madame|Sra?|Sig|Dhr|Mevr)\.? $"
)
_WOMAN_OR_MAN = re.compile(rf"\b{_ARTICLES} (?:[a-z\u00df-\u00ff]+ ){{0,2}}(?:Frau|Herrn?) $")
"""The German titles where they are plain nouns, as in "eine junge Frau"."""
_MOST_WORDS = 3
_MOST_ORDINARY, _MOST_COMMON = 30_000, 2000
_NATIVE_SHARE = 0.4
_ADDED_SHARE = 0.6
"""The share of a name's length by which a target must be longer than expected to have added it."""
_NOUN_SHARE = 0.15
"""The share of capitalised words within sentences from which nouns are taken to be capitalised."""

Words = list[re.Match[str]]


class NameLists(NamedTuple):
    """The given names or the family names of each locale, and all of them in plain lower case."""

    by_locale: dict[str, list[str]]
    known: frozenset[str]

    def has(self, word: str) -> bool:
        return anyascii(word).lower().partition("-")[0] in self.known


@cache
def load_names() -> tuple[NameLists, NameLists]:
    """Return Faker's given names and family names."""
    providers = {
        module.name: import_module(f"{person.__name__}.{module.name}").Provider
        for module in pkgutil.iter_modules(person.__path__)
    }

    def collect(attribute: str) -> NameLists:
        lists = {
            locale: sorted({name for name in names if name.isalpha() and name.istitle()})
            for locale, provider in providers.items()
            if not isinstance(names := getattr(provider, attribute), property)
        }
        known = {anyascii(name).lower() for names in lists.values() for name in names}
        return NameLists(lists, frozenset(known))

    return collect("first_names"), collect("last_names")


class Usage(NamedTuple):
    """How one side of a corpus writes its words."""

    ordinary: dict[str, int]
    """The count of each word that is commonly written in lower case, or is a German noun."""
    common: str
    """The most frequent of those words, with spaces around each."""
    capitalises_nouns: bool
    mean_length: float

    @classmethod
    def learn(cls, texts: pl.Series) -> Self:
        capitals, others = (
            int(texts.str.count_matches(rf"\p{{Ll}} \p{{{case}}}").sum()) for case in ("Lu", "Ll")
        )
        has_nouns = capitals > _NOUN_SHARE * (capitals + others)
        word, lower = pl.col("word").str.split(" ").list.last(), pl.col("word").str.to_lowercase()
        is_plain = (pl.col("word") == lower) | pl.col("word").str.contains(" ")
        plain = texts.str.replace_all(r"\S*(?:[@/\d]|\w\.\w)\S*", "|")
        words = plain.str.extract_all(r"\p{L}+").explode()
        if has_nouns:
            words.append(plain.str.extract_all(rf"\b{_ARTICLES} \p{{Lu}}\p{{L}}+").explode())
        counts = (
            words.to_frame("word")
            .group_by(word.str.to_lowercase().alias("lower"))
            .agg(count=is_plain.sum(), total=pl.count("word"))
            .filter(pl.col("count") > 0.1 * pl.col("total"))
            .sort("count", "lower", descending=True)
        )
        return cls(
            dict(counts["lower", "count"].head(_MOST_ORDINARY).iter_rows()),
            f" {' '.join(counts['lower'].head(_MOST_COMMON))} ",
            has_nouns,
            max(1, int(texts.str.len_chars().sum())) / max(1, len(texts)),
        )

    def looks_native(self, words: list[str]) -> bool:
        """Tell whether many runs of four characters in these words occur in common words too."""
        padded = [f" {word.lower()} " for word in words]
        found = [w[at : at + 4] in self.common for w in padded for at in range(len(w) - 3)]
        return sum(found) > _NATIVE_SHARE * len(found)

    def is_ordinary(self, word: str) -> bool:
        if self.capitalises_nouns and re.fullmatch(_ARTICLES, word):
            return True
        return all(part in self.ordinary for part in word.lower().split("-"))


def find_names(source: str, target: str, usage: tuple[Usage, Usage]) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each name in `target` that `source` does not account for."""
    for run in _list_capitalised_runs(target):
        for is_matched, group in groupby(run, lambda word: is_spelt_in(word[0], source)):
            words = [] if is_matched else _trim(list(group), usage[1])
            if words and _is_name(words, source, usage):
                yield words[0].start(), words[-1].end()


def is_spelt_in(word: str, text: str) -> bool:
    """Tell whether `text` has this word, a cognate of it or a transliteration."""
    spelling = describe_word(word).spelling
    if any(character.isalpha() and character.lower() == character.upper() for character in text):
        # Scripts without capitals may also lack spaces and vowels.
        consonants = [re.sub(r"[\Waeiouyh]", "", anyascii(each).lower()) for each in (word, text)]
        return partial_ratio(*(each.replace("l", "r") for each in consonants)) >= 65
    return any(
        ratio(spelling, describe_word(other).spelling) >= (88 if other.islower() else 65)
        for whole in _WORD.findall(text)
        for other in {whole, *whole.split("-")}
    )


def _list_capitalised_runs(text: str) -> list[Words]:
    runs: list[Words] = []
    for word in _WORD.finditer(text):
        is_title = _TITLE.fullmatch(f"{word[0]} ")
        if word[0][0].isupper() and not word[0].isupper() and not is_title:
            gap = text[runs[-1][-1].end() : word.start()] if runs else ""
            has_particle = _AFTER_GIVEN_NAME.fullmatch(gap) and load_names()[0].has(runs[-1][-1][0])
            if gap != " " and not has_particle:
                runs.append([])
            runs[-1].append(word)
    return runs


def _follows(pattern: re.Pattern[str], word: re.Match[str]) -> bool:
    return bool(pattern.search(word.string[max(0, word.start() - 40) : word.start()]))


def _trim(words: Words, usage: Usage) -> Words:
    """Return the name that a given name begins, or else remove ordinary words from both ends."""
    given = load_names()[0]
    for index, word in enumerate(words[:-1]):
        is_opener = _follows(_OPENS_SENTENCE, word) and usage.is_ordinary(word[0])
        if given.has(word[0]) and not is_opener:
            first, second, *rest = words[index:]
            is_middle = given.has(second[0]) and rest and not usage.is_ordinary(rest[0][0])
            return [first, second, *(rest[:1] if is_middle else ())]
    rare = [index for index, word in enumerate(words) if not usage.is_ordinary(word[0])]
    return words[rare[0] : rare[-1] + 1] if rare else []


def _is_name(words: Words, source: str, usage: tuple[Usage, Usage]) -> bool:
    """Tell whether these words are a name, rather than nouns or the translation of another name."""
    (given, family), target = load_names(), words[0].string
    first, last = words[0][0], words[-1][0]
    ordinary = [usage[1].is_ordinary(word[0]) for word in words]
    has_nouns = usage[1].capitalises_nouns
    if all(ordinary) or (has_nouns and ordinary[0]) or len(words) > _MOST_WORDS:
        return False
    if len(words) > 1 and given.has(first) and family.has(last):
        return True
    counterpart = _measure_unmatched_name(source, target, usage[0])
    is_opener = _follows(_OPENS_SENTENCE, words[0])
    surname = [word[0] for word in words[len(words) > 1 and given.has(first) :]]
    is_noun = has_nouns and usage[1].looks_native(surname)
    has_title = _follows(_TITLE, words[0]) and not _follows(_WOMAN_OR_MAN, words[0])
    if has_title and not counterpart and (family.has(last) or not is_noun):
        return True
    if len(words) == 1:
        is_known = len(first) > 3 and (given.has(first) or family.has(first))
        return is_known and not (counterpart or has_nouns or is_opener)
    if ordinary[-1] or is_noun or (has_nouns and _follows(_GERMAN_ARTICLE, words[0])):
        return False
    # Words that are foreign to the language are seldom its translation of another name.
    is_foreign = not any(usage[1].is_ordinary(w) or usage[1].looks_native([w]) for w in surname)
    if is_foreign and not has_nouns and source != source.lower():
        return True
    surplus = len(target) - len(source) * usage[1].mean_length / usage[0].mean_length
    added = surplus / (words[-1].end() - words[0].start())
    if given.has(first):
        return added > _ADDED_SHARE or not counterpart
    # The capital of a word that opens a longer sentence is no evidence of a name.
    is_subject = is_opener and re.match(r" \w", target[words[-1].end() :])
    is_added = added > (1 if is_subject else _ADDED_SHARE) and counterpart < 2
    return is_added or not (counterpart or has_nouns or is_subject)


def _measure_unmatched_name(source: str, target: str, usage: Usage) -> int:
    """Count the words of the source's longest name that the target may have translated.

    An acronym counts as two words. A source without capitals may hold a name anywhere.
    """
    if source and source == source.lower():
        return 1
    lengths = [2 for word in re.findall(r"\b[A-Z]{2,}\b", source) if word not in target]
    for run in _list_capitalised_runs(source):
        is_opener = _follows(_OPENS_SENTENCE, run[0]) and usage.is_ordinary(run[0][0])
        lengths.append(sum(not is_spelt_in(word[0], target) for word in run[is_opener:]))
    return max(lengths, default=0)

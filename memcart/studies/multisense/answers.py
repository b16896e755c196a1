"""Replies in a standard form, so that two which mean the same are equal. None is invalid."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from memcart.errors import require
from memcart.wording import printable

Answer = str | None

_UNSPACED = "\u0e00-\u0eff\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
"""Thai, Lao, Khmer, Japanese and Chinese put no spaces between words."""
_LETTER = rf"[^\W{_UNSPACED}]"
_NUMBER = re.compile(r"\d{1,3}(?:[,.]\d{3})+(?!\d)|\d+")


@dataclass(frozen=True)
class Labels:
    """For classification."""

    labels: Mapping[str, str]
    """By answer word, in any language."""

    @classmethod
    def parse(cls, entries: Iterable[str]) -> Self:
        """An entry is `LABEL=WORD/WORD`, or only words, of which the first is the label."""
        labels: dict[str, str] = {}
        for entry in entries:
            name, equals, rest = entry.partition("=")
            words = [own.strip() for own in (rest if equals else name).split("/")]
            label, shown = name.strip() if equals else words[0], printable(entry, 40)
            require(all([label, *words]), f"--answers: write {shown!r} as LABEL=WORD/WORD.")
            for word in map(_plain, words):
                require(
                    labels.setdefault(word, label) == label,
                    f"--answers: {word!r} stands for two labels.",
                )
        require(
            len(set(labels.values())) > 1, "--answers needs two labels, as in 1=yes/ja,0=no/nein."
        )
        return cls(labels)

    @property
    def words(self) -> list[str]:
        return list(self.labels)

    def named_in(self, text: str) -> set[str]:
        return {self.labels[word] for word in self._pattern.findall(_plain(text))}

    def standard(self, reply: str, item: int) -> Answer:
        """By the word that opens it, or else if its words are all of one label."""
        text = _plain(reply)
        first = self._pattern.search(text)
        if first and not any(map(str.isalnum, text[: first.start()])):
            return self.labels[first[0]]
        named = self.named_in(text)
        return named.pop() if len(named) == 1 else None

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        """Longer words come first, as 不是 holds 是."""

        def whole(word: str) -> str:
            before = f"(?<!{_LETTER})" * bool(re.match(_LETTER, word[0]))
            return before + re.escape(word) + f"(?!{_LETTER})" * bool(re.match(_LETTER, word[-1]))

        return re.compile("|".join(map(whole, sorted(self.labels, key=len, reverse=True))))


@dataclass(frozen=True)
class Entities:
    """For open questions."""

    aliases: Sequence[Sequence[str]]
    """Of each item's right answer, if those are known."""

    @classmethod
    def parse(cls, cells: Iterable[str]) -> Self:
        return cls([[*filter(None, map(_bare, cell.split(";")))] for cell in cells])

    @property
    def words(self) -> list[str]:
        return []

    def standard(self, reply: str, item: int) -> Answer:
        if self._are_numbers:
            last = _NUMBER.findall(reply)[-1:]
            reply = "".join(str(unicodedata.digit(c)) for own in last for c in own if c.isdigit())
        if not (text := _bare(reply)):
            return None
        if self.aliases and text in self.aliases[item]:
            text = self.aliases[item][0]
        return self._names.get(text, text)

    @cached_property
    def _are_numbers(self) -> bool:
        return bool(self.aliases) and all(name.isdecimal() for own in self.aliases for name in own)

    @cached_property
    def _names(self) -> dict[str, str]:
        """An entity goes by its first name, in the first item that has it."""
        names: dict[str, str] = {}
        for own in self.aliases:
            name = next((names[alias] for alias in own if alias in names), own[0])
            names |= {alias: name for alias in own if alias not in names}
        return names


def commonest_share(answers: Sequence[Answer]) -> float:
    return max(Counter(filter(None, answers)).values(), default=0) / len(answers)


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).lower().split())


def _bare(text: str) -> str:
    return _plain(text).strip(" .。")

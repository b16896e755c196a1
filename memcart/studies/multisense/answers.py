"""The normalisation of replies, so that two replies with the same meaning compare as equal."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from memcart.errors import require
from memcart.formatting import printable

Answer = str | None
"""A normalised reply, or None if the reply is invalid."""

_UNSPACED = "\u0e00-\u0eff\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
"""The character ranges of Thai, Lao, Khmer, Japanese and Chinese, which do not space words."""
_LETTER = rf"[^\W{_UNSPACED}]"
_NUMBER = re.compile(r"\d{1,3}(?:[,.]\d{3})+(?!\d)|\d+")


@dataclass(frozen=True)
class LabelNormaliser:
    """The normaliser for a classification task, which maps replies to labels."""

    labels: Mapping[str, str]
    """The label of each answer word, for the words of all languages."""

    @classmethod
    def parse(cls, entries: Iterable[str]) -> Self:
        """Parse the entries of --answers.

        An entry is `LABEL=WORD/WORD`, or `WORD/WORD`, in which case the first word is the label.
        """
        labels: dict[str, str] = {}
        for entry in entries:
            name, equals, rest = entry.partition("=")
            words = [word.strip() for word in (rest if equals else name).split("/")]
            label, shown = name.strip() if equals else words[0], printable(entry, 40)
            require(all([label, *words]), f"--answers: write {shown!r} as LABEL=WORD/WORD.")
            for word in map(_normalise_text, words):
                require(
                    labels.setdefault(word, label) == label,
                    f"--answers: {word!r} is listed for two labels.",
                )
        require(
            len(set(labels.values())) > 1,
            "--answers needs at least two labels, as in 1=yes/ja,0=no/nein.",
        )
        return cls(labels)

    @property
    def words(self) -> list[str]:
        return list(self.labels)

    def find_labels(self, text: str) -> set[str]:
        """Return the labels whose answer words occur in the text."""
        return {self.labels[word] for word in self._pattern.findall(_normalise_text(text))}

    def normalise(self, reply: str, item: int) -> Answer:
        """Return the label of the answer word that starts the reply.

        If no answer word starts it, return the only label that it names, or None if it names none
        or several.
        """
        text = _normalise_text(reply)
        first = self._pattern.search(text)
        if first and not any(map(str.isalnum, text[: first.start()])):
            return self.labels[first[0]]
        named = self.find_labels(text)
        return named.pop() if len(named) == 1 else None

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        """Compile a pattern for all answer words, trying longer ones first as 不是 contains 是."""

        def whole(word: str) -> str:
            before = f"(?<!{_LETTER})" if re.match(_LETTER, word[0]) else ""
            return (
                before + re.escape(word) + (f"(?!{_LETTER})" if re.match(_LETTER, word[-1]) else "")
            )

        return re.compile("|".join(map(whole, sorted(self.labels, key=len, reverse=True))))


@dataclass(frozen=True)
class EntityNormaliser:
    """The normaliser for open questions, which maps the aliases of an answer to one name."""

    aliases: Sequence[Sequence[str]]
    """The aliases of each item's correct answer. It is empty if those answers are unknown."""

    @classmethod
    def parse(cls, cells: Iterable[str]) -> Self:
        """Parse one cell for each item, with semicolons between the aliases."""
        return cls([[*filter(None, map(_normalise_alias, cell.split(";")))] for cell in cells])

    @property
    def words(self) -> list[str]:
        return []

    def normalise(self, reply: str, item: int) -> Answer:
        """Return the normalised reply to the item at index `item`, or None if nothing remains.

        A known alias becomes its entity's canonical name. If all correct answers are whole numbers,
        only the reply's last number counts.
        """
        if self._are_numbers:
            last = _NUMBER.findall(reply)[-1:]
            reply = "".join(
                str(unicodedata.digit(c)) for number in last for c in number if c.isdigit()
            )
        if not (text := _normalise_alias(reply)):
            return None
        if self.aliases and text in self.aliases[item]:
            text = self.aliases[item][0]
        return self._names.get(text, text)

    @cached_property
    def _are_numbers(self) -> bool:
        return bool(self.aliases) and all(
            name.isdecimal() for names in self.aliases for name in names
        )

    @cached_property
    def _names(self) -> dict[str, str]:
        """Map each alias to its entity's canonical name.

        That name is the first alias in the first item that has the entity.
        """
        names: dict[str, str] = {}
        for aliases in self.aliases:
            name = next((names[alias] for alias in aliases if alias in names), aliases[0])
            names |= {alias: name for alias in aliases if alias not in names}
        return names


def commonest_share(answers: Sequence[Answer]) -> float:
    """Return the share of all answers that equal the most common valid answer."""
    return max(Counter(filter(None, answers)).values(), default=0) / len(answers)


def _normalise_text(text: str) -> str:
    """Apply NFKC normalisation, convert to lower case and collapse whitespace."""
    return " ".join(unicodedata.normalize("NFKC", text).lower().split())


def _normalise_alias(text: str) -> str:
    """Normalise the text as `_normalise_text` does, and strip full stops from both ends."""
    return _normalise_text(text).strip(" .。")

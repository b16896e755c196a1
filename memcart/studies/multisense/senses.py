"""A task, and the other forms of it that the system under test writes itself."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

from memcart.corpus.languages import Language
from memcart.errors import require
from memcart.models.lengths import Limit
from memcart.studies.asking import Prompted, Respondent
from memcart.studies.lab import Lab
from memcart.studies.tables import Table

PARAPHRASE = "paraphrase"

Part = Literal["both", "instruction", "input"]

_SLOT = re.compile(r"\{(\w[\w -]*)\}")
_REWORDING = Limit(factor=2, slack=10)
_PLEA = "Reply with only the new text. "
"""Against a chat model's remarks. T5 makes none, and would translate this instead."""

Line = tuple[str, ...]
"""Words and the names of slots, by turns. It begins and ends with words, which may be empty."""


@dataclass(frozen=True)
class Task:
    lines: tuple[Line, ...]
    """Of the instruction."""
    inputs: Sequence[Mapping[str, str]]

    @classmethod
    def read(cls, instruction: str, table: Table, rows: Iterable[int]) -> Self:
        lines = tuple(
            tuple(_SLOT.split(own)) for own in instruction.replace("\\n", "\n").split("\n")
        )
        slots = {slot: str for line in lines for slot in line[1::2]}
        require(
            bool(slots), "--instruction must name a column in braces, as in 'Where is {name}?'."
        )
        return cls(lines, table.columns(**slots)[list(rows)].to_dicts())

    @property
    def instruction(self) -> str:
        return self._filled({slot: f"{{{slot}}}" for line in self.lines for slot in line[1::2]})

    @property
    def prompts(self) -> list[str]:
        return [self._filled(own) for own in self.inputs]

    def texts(self, parts: Iterable[Part]) -> list[str]:
        """What a system must reword. The instruction goes line by line."""
        wanted, texts = set(parts), []
        if wanted != {"input"}:
            texts += [_Marked(own).text for own in self.lines if _has_words("".join(own[::2]))]
        if wanted != {"instruction"}:
            texts += [cell for own in self.inputs for cell in own.values() if _has_words(cell)]
        return list(dict.fromkeys(texts))

    def _filled(self, cells: Mapping[str, str]) -> str:
        return "\n".join(_filled(line, cells) for line in self.lines)


@dataclass(frozen=True)
class Rewording:
    """One sense of a task."""

    original: Task
    language: str
    sense: str

    def request(self, text: str) -> str:
        if self.sense == PARAPHRASE:
            return f"Rewrite in other words: {text}"
        return f"Translate {Language(self.language).name} to {Language(self.sense).name}: {text}"

    def name(self, part: Part) -> str:
        return f"{self.sense}_from_{self.language}" + f"_{part}_only" * (part != "both")

    def task(self, part: Part, written: Mapping[str, str]) -> Task:
        lines, inputs = self.original.lines, self.original.inputs
        if part != "input":
            lines = tuple(_Marked(line).reworded(written) for line in lines)
        if part != "instruction":
            inputs = [{k: written.get(cell, cell) for k, cell in own.items()} for own in inputs]
        return Task(lines, inputs)

    def lost_slots(self, written: Mapping[str, str]) -> list[str]:
        return [slot for line in self.original.lines for slot in _Marked(line).lost(written)]


def written_by(
    system: Respondent, rewordings: Sequence[Rewording], parts: Sequence[Part], lab: Lab
) -> list[dict[str, str]]:
    """For each sense, the new texts by the old ones. The search is always greedy."""
    is_terse = isinstance(system, Prompted) and system.base.kind == "encoder-decoder"
    plea = "" if is_terse else _PLEA
    requests = [
        plea + own.request(text) for own in rewordings for text in own.original.texts(parts)
    ]
    replies = (" ".join(own.split()) for own in system.replies(requests, lab, _REWORDING))
    return [{text: next(replies) for text in own.original.texts(parts)} for own in rewordings]


@dataclass(frozen=True)
class _Marked:
    """A line with X1, X2 and so on for its slots: models copy those, and translate names."""

    line: Line

    @property
    def marks(self) -> dict[str, str]:
        """By slot."""
        stem = "X"
        while re.search(rf"{stem}\d", "".join(self.line[::2])):
            stem += "X"
        return {slot: f"{stem}{n}" for n, slot in enumerate(dict.fromkeys(self.line[1::2]), 1)}

    @property
    def text(self) -> str:
        return _filled(self.line, self.marks)

    def lost(self, written: Mapping[str, str]) -> list[str]:
        kept = self._parsed(written)[1::2]
        return [slot for slot in self.marks if slot not in kept]

    def reworded(self, written: Mapping[str, str]) -> Line:
        """A slot that was lost is put at the end."""
        line = self._parsed(written)
        for slot in self.lost(written):
            line = (*line[:-1], f"{line[-1]} ", slot, "")
        return line

    def _parsed(self, written: Mapping[str, str]) -> Line:
        slots, text = {mark: slot for slot, mark in self.marks.items()}, written.get(self.text)
        if text is None:
            return self.line
        pieces = re.split(f"({'|'.join(reversed(slots))})", text) if slots else [text]
        return tuple(slots[own] if n % 2 else own for n, own in enumerate(pieces))


def _filled(line: Line, cells: Mapping[str, str]) -> str:
    return "".join(cells[own] if n % 2 else own for n, own in enumerate(line))


def _has_words(text: str) -> bool:
    return any(map(str.isalpha, text))

"""A task and its senses: the translations and paraphrases that the system under test writes."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

from memcart.corpus.languages import Language
from memcart.errors import require
from memcart.models.lengths import Limit
from memcart.studies.context import StudyContext
from memcart.studies.prompting import PromptedModel, PromptedSystem
from memcart.studies.tables import Table

PARAPHRASE = "paraphrase"

Part = Literal["both", "instruction", "input"]

_SLOT = re.compile(r"\{(\w[\w -]*)\}")
_REWORDING = Limit(factor=2, slack=10)
_NO_REMARKS_PREFIX = "Reply with only the new text. "
"""A prefix that keeps chat models from adding remarks to a rewording.

Encoder-decoder models do not get it: T5 adds no remarks, and would translate the prefix instead.
"""

Line = tuple[str, ...]
"""One line of an instruction, as alternating pieces of literal text and slot names.

It begins and ends with literal text, which may be empty.
"""


@dataclass(frozen=True)
class PromptTask:
    """An instruction template, and for each item the inputs that fill its slots."""

    lines: tuple[Line, ...]
    """The lines of the instruction."""
    inputs: Sequence[Mapping[str, str]]

    @classmethod
    def read(cls, instruction: str, table: Table, rows: Iterable[int]) -> Self:
        """Parse the instruction, and read the inputs for its slots from the given table rows."""
        lines = tuple(
            tuple(_SLOT.split(text)) for text in instruction.replace("\\n", "\n").split("\n")
        )
        slots = {slot: str for line in lines for slot in line[1::2]}
        require(
            bool(slots), "--instruction must name a column in braces, as in 'Where is {name}?'."
        )
        return cls(lines, table.columns(**slots)[list(rows)].to_dicts())

    @property
    def instruction(self) -> str:
        """Return the instruction as text, with the names of its slots in braces."""
        return self._fill_slots({slot: f"{{{slot}}}" for line in self.lines for slot in line[1::2]})

    @property
    def prompts(self) -> list[str]:
        return [self._fill_slots(cells) for cells in self.inputs]

    def texts(self, parts: Iterable[Part]) -> list[str]:
        """Return the distinct texts to reword for `parts`: instruction lines, inputs or both."""
        wanted, texts = set(parts), []
        if wanted != {"input"}:
            texts += [
                _PlaceholderLine(line).text for line in self.lines if _has_words("".join(line[::2]))
            ]
        if wanted != {"instruction"}:
            texts += [cell for cells in self.inputs for cell in cells.values() if _has_words(cell)]
        return list(dict.fromkeys(texts))

    def _fill_slots(self, cells: Mapping[str, str]) -> str:
        return "\n".join(_fill_slots(line, cells) for line in self.lines)


@dataclass(frozen=True)
class Rewording:
    """The translation or paraphrase of a task into one sense."""

    original: PromptTask
    language: str
    sense: str
    """The code of the language to translate into, or `PARAPHRASE`."""

    def request(self, text: str) -> str:
        """Return the prompt that asks the system to reword `text`."""
        if self.sense == PARAPHRASE:
            return f"Rewrite in other words: {text}"
        return f"Translate {Language(self.language).name} to {Language(self.sense).name}: {text}"

    def name(self, part: Part) -> str:
        """Return the sense's name in tables, such as `de_from_en` or `de_from_en_input_only`."""
        return f"{self.sense}_from_{self.language}" + (f"_{part}_only" if part != "both" else "")

    def task(self, part: Part, written: Mapping[str, str]) -> PromptTask:
        """Return the task with `part` reworded. `written` maps original texts to new ones."""
        lines, inputs = self.original.lines, self.original.inputs
        if part != "input":
            lines = tuple(_PlaceholderLine(line).reword(written) for line in lines)
        if part != "instruction":
            inputs = [{k: written.get(cell, cell) for k, cell in cells.items()} for cells in inputs]
        return PromptTask(lines, inputs)

    def find_lost_slots(self, written: Mapping[str, str]) -> list[str]:
        """Return the slots that are missing from the reworded instruction."""
        return [
            slot for line in self.original.lines for slot in _PlaceholderLine(line).lost(written)
        ]


def request_rewordings(
    system: PromptedSystem,
    rewordings: Sequence[Rewording],
    parts: Sequence[Part],
    study: StudyContext,
) -> list[dict[str, str]]:
    """Ask the system to reword the task, and return a map from old to new texts for each sense.

    Decoding is always greedy.
    """
    is_terse = isinstance(system, PromptedModel) and system.base.kind == "encoder-decoder"
    prefix = "" if is_terse else _NO_REMARKS_PREFIX
    requests = [
        prefix + rewording.request(text)
        for rewording in rewordings
        for text in rewording.original.texts(parts)
    ]
    replies = (" ".join(reply.split()) for reply in system.replies(requests, study, _REWORDING))
    return [
        {text: next(replies) for text in rewording.original.texts(parts)}
        for rewording in rewordings
    ]


@dataclass(frozen=True)
class _PlaceholderLine:
    """An instruction line whose slots are replaced by placeholders X1, X2 and so on.

    Models copy such placeholders unchanged, whereas they would translate the slots' names.
    """

    line: Line

    @property
    def placeholders(self) -> dict[str, str]:
        """Return the placeholder of each slot, chosen not to clash with the line's text."""
        stem = "X"
        while re.search(rf"{stem}\d", "".join(self.line[::2])):
            stem += "X"
        return {slot: f"{stem}{n}" for n, slot in enumerate(dict.fromkeys(self.line[1::2]), 1)}

    @property
    def text(self) -> str:
        return _fill_slots(self.line, self.placeholders)

    def lost(self, written: Mapping[str, str]) -> list[str]:
        """Return the slots whose placeholder is missing from the reworded line."""
        kept = self._parse(written)[1::2]
        return [slot for slot in self.placeholders if slot not in kept]

    def reword(self, written: Mapping[str, str]) -> Line:
        """Return the reworded line, with any slot that the system lost appended to its end."""
        line = self._parse(written)
        for slot in self.lost(written):
            line = (*line[:-1], f"{line[-1]} ", slot, "")
        return line

    def _parse(self, written: Mapping[str, str]) -> Line:
        """Split the reworded text at its placeholders, or return the line if not reworded."""
        slots, text = (
            {mark: slot for slot, mark in self.placeholders.items()},
            written.get(self.text),
        )
        if text is None:
            return self.line
        pieces = re.split(f"({'|'.join(reversed(slots))})", text) if slots else [text]
        return tuple(slots[piece] if n % 2 else piece for n, piece in enumerate(pieces))


def _fill_slots(line: Line, cells: Mapping[str, str]) -> str:
    return "".join(cells[piece] if n % 2 else piece for n, piece in enumerate(line))


def _has_words(text: str) -> bool:
    return any(map(str.isalpha, text))

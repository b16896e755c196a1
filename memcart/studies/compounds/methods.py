"""The two ways to learn which paraphrase a model prefers: its surprisal, and asking it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from memcart.models.pretrained.hub import Base
from memcart.models.pretrained.prompting import CUE
from memcart.models.pretrained.surprisal import surprisals
from memcart.studies.asking import Respondent, in_jobs, in_precision, joined
from memcart.studies.compounds.items import RELATIONS, Compound, Scores
from memcart.studies.lab import Arrays, Desk, Lab

INVALID = len(RELATIONS)
NUMBERS = [str(number) for number in range(1, len(RELATIONS) + 1)]
SOLVED = (
    Compound.worded("olive oil", "COMP-R", "olives"),
    Compound.worded("cheese grater", "PURPOSE"),
    Compound.worded("forest cabin", "LOCATION", "a forest"),
)


@dataclass(frozen=True)
class Choices:
    """One method's, for some compounds."""

    relations: NDArray[np.int64]
    """Places in `RELATIONS`; `INVALID` for a tie, or a reply that names no option."""
    scores: Scores | None = None
    replies: Sequence[str] | None = None

    @classmethod
    def lowest(cls, scores: Scores) -> Self:
        is_alone = (scores == scores.min(1, keepdims=True)).sum(1) == 1
        return cls(np.where(is_alone, scores.argmin(1), INVALID), scores)


def by_surprisal(base: Base, compounds: Sequence[Compound], lab: Lab) -> dict[str, Choices]:
    sentences = [sentence for own in compounds for sentence in own.sentences]
    results = in_jobs(lab, "Scoring", _score, base, sentences)
    sums, tokens = (joined(results, own).reshape(len(compounds), -1) for own in ("sums", "tokens"))
    return {"surprisal": Choices.lowest(sums / tokens), "summed surprisal": Choices.lowest(sums)}


def _score(desk: Desk, base: Base, sentences: list[str]) -> Arrays:
    with in_precision(desk):
        found = surprisals(base, sentences, desk.device)
    return {"sums": np.array([sum(own) for own in found]), "tokens": [*map(len, found)]}


@dataclass(frozen=True)
class Question:
    compound: Compound
    order: list[int]
    """Of the relations, as they are listed."""
    solved: Sequence["Question"] = ()

    @classmethod
    def of(cls, compound: Compound, original: Compound, shots: int, seed: int) -> Self:
        """A novel compound has its own order, or a favourite number would pass for an analogy."""
        random = np.random.default_rng([seed, crc32(compound.text.encode())])
        order = random.permutation(len(RELATIONS)).tolist()
        others = [own for own in SOLVED if own.text not in (compound.text, original.text)][:shots]
        return cls(
            compound, order, [cls(own, random.permutation(order).tolist()) for own in others]
        )

    @property
    def prompt(self) -> str:
        examples = [
            f"{own.prompt}{CUE}{own.order.index(own.compound.gold) + 1}" for own in self.solved
        ]
        options = [f"{n}. {self.compound.paraphrases[own]}" for n, own in enumerate(self.order, 1)]
        question = (
            f'Which is the most likely description of "{self.compound.text}"? Give its number.'
        )
        return "\n\n".join([*examples, "\n".join([question, *options])])

    def relation_in(self, reply: str) -> int:
        """By the first number; failing that, by the only paraphrase that is quoted."""
        if number := re.search(r"\b\d+\b", reply):
            return self.order[NUMBERS.index(number[0])] if number[0] in NUMBERS else INVALID
        text = " ".join(reply.lower().split())
        quoted = [n for n, own in enumerate(self.compound.paraphrases) if own.lower() in text]
        return quoted[0] if len(quoted) == 1 else INVALID


def by_prompting(system: Respondent, questions: Sequence[Question], lab: Lab) -> Choices:
    replies = system.answers([own.prompt for own in questions], NUMBERS, lab)
    return Choices(np.array([*map(Question.relation_in, questions, replies)]), replies=replies)

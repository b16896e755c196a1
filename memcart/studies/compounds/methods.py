"""The two methods that find which paraphrase a model prefers: surprisal and prompting."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from memcart.models.pretrained.hub import ModelSource
from memcart.models.pretrained.prompting import CUE
from memcart.models.pretrained.surprisal import surprisals
from memcart.studies.compounds.items import RELATIONS, Compound, Scores
from memcart.studies.context import Arrays, JobContext, StudyContext
from memcart.studies.prompting import (
    PromptedSystem,
    autocast_for,
    concatenate_arrays,
    run_in_shards,
)

INVALID = len(RELATIONS)
NUMBERS = [str(number) for number in range(1, len(RELATIONS) + 1)]
SOLVED = (
    Compound.from_templates("olive oil", "COMP-R", "olives"),
    Compound.from_templates("cheese grater", "PURPOSE"),
    Compound.from_templates("forest cabin", "LOCATION", "a forest"),
)


@dataclass(frozen=True)
class Choices:
    """The relations that one method chose for a list of compounds."""

    relations: NDArray[np.int64]
    """The indices in `RELATIONS`, or `INVALID` for a tie or a reply that names no option."""
    scores: Scores | None = None
    replies: Sequence[str] | None = None

    @classmethod
    def lowest(cls, scores: Scores) -> Self:
        """Choose the relation with the lowest score for each compound."""
        is_alone = (scores == scores.min(1, keepdims=True)).sum(1) == 1
        return cls(np.where(is_alone, scores.argmin(1), INVALID), scores)


def choose_by_surprisal(
    base: ModelSource, compounds: Sequence[Compound], study: StudyContext
) -> dict[str, Choices]:
    """Return the choices by mean surprisal per token, and those by summed surprisal."""
    sentences = [sentence for compound in compounds for sentence in compound.sentences]
    results = run_in_shards(study, "Scoring", _score, base, sentences)
    sums, tokens = (
        concatenate_arrays(results, name).reshape(len(compounds), -1) for name in ("sums", "tokens")
    )
    return {"surprisal": Choices.lowest(sums / tokens), "summed surprisal": Choices.lowest(sums)}


def _score(context: JobContext, base: ModelSource, sentences: list[str]) -> Arrays:
    with autocast_for(context):
        token_surprisals = surprisals(base, sentences, context.device)
    return {
        "sums": np.array([sum(of_sentence) for of_sentence in token_surprisals]),
        "tokens": [*map(len, token_surprisals)],
    }


@dataclass(frozen=True)
class ChoiceQuestion:
    """A multiple-choice question about the meaning of one compound."""

    compound: Compound
    order: list[int]
    """The indices of the relations, in the order in which the prompt lists them."""
    solved: Sequence["ChoiceQuestion"] = ()
    """The solved examples that precede the question in the prompt."""

    @classmethod
    def of(cls, compound: Compound, original: Compound, shots: int, seed: int) -> Self:
        """Build a question with shuffled options, preceded by up to `shots` solved examples.

        A novel compound does not share its original's order of options. Otherwise, a model that
        always gives the same number would seem to reason by analogy.
        """
        random = np.random.default_rng([seed, crc32(compound.text.encode())])
        order = random.permutation(len(RELATIONS)).tolist()
        others = [
            example for example in SOLVED if example.text not in (compound.text, original.text)
        ][:shots]
        return cls(
            compound,
            order,
            [cls(example, random.permutation(order).tolist()) for example in others],
        )

    @property
    def prompt(self) -> str:
        examples = [
            f"{example.prompt}{CUE}{example.order.index(example.compound.gold) + 1}"
            for example in self.solved
        ]
        options = [
            f"{n}. {self.compound.paraphrases[relation]}"
            for n, relation in enumerate(self.order, 1)
        ]
        question = (
            f'Which is the most likely description of "{self.compound.text}"? Give its number.'
        )
        return "\n\n".join([*examples, "\n".join([question, *options])])

    def parse_reply(self, reply: str) -> int:
        """Return the index of the relation that a reply chooses, or `INVALID`.

        The reply's first number decides. If it has no number, it must quote exactly one paraphrase.
        """
        if number := re.search(r"\b\d+\b", reply):
            return self.order[NUMBERS.index(number[0])] if number[0] in NUMBERS else INVALID
        text = " ".join(reply.lower().split())
        quoted = [n for n, option in enumerate(self.compound.paraphrases) if option.lower() in text]
        return quoted[0] if len(quoted) == 1 else INVALID


def choose_by_prompting(
    system: PromptedSystem, questions: Sequence[ChoiceQuestion], study: StudyContext
) -> Choices:
    replies = system.answers([question.prompt for question in questions], NUMBERS, study)
    return Choices(
        np.array([*map(ChoiceQuestion.parse_reply, questions, replies)]), replies=replies
    )

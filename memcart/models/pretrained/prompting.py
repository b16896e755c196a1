"""A pretrained model as it is, asked in words: its free reply, or how likely given replies are."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import pyarrow as pa
import torch
from torch import Tensor

from memcart.errors import require
from memcart.models.lengths import Limit
from memcart.models.pretrained.adoption import require_writer
from memcart.models.pretrained.batching import each_by_length
from memcart.models.pretrained.frame import generating_frame
from memcart.models.pretrained.hub import Base
from memcart.models.pretrained.recipe import SLOT, PromptRecipe
from memcart.models.pretrained.tokeniser import IDS, PretrainedTokeniser
from memcart.models.pretrained.writer import Writer
from memcart.wording import printable

CUE = "\nAnswer: "
"""Follows the prompt of a causal model without a chat template, whose reply is then one line."""

Tokens = tuple[int, ...]


@dataclass(frozen=True)
class Prompter:
    """A prompt is the user's turn of the chat template, if there is one."""

    tokeniser: PretrainedTokeniser
    is_cued: bool

    @classmethod
    def of(cls, base: Base) -> Self:
        """No weights are read yet."""
        require_writer(base)
        tokenizer = base.tokenizer()
        is_cued = base.kind == "causal model" and not tokenizer.chat_template
        frame = generating_frame(base, tokenizer, PromptRecipe(template=SLOT + CUE * is_cued), None)
        return cls(PretrainedTokeniser(tokenizer, frame), is_cued)

    def sources(self, prompts: Sequence[str]) -> list[list[int]]:
        """It refuses one that is too long."""
        sources: list[list[int]] = self.tokeniser.encode_sources(prompts).to_pylist()
        self.tokeniser.frame.lengths(sources, [[0]] * len(sources))
        return sources

    def spellings(self, words: Sequence[str]) -> dict[Tokens, int]:
        """As given and capitalised, each with its word's place. It refuses unknown letters."""
        frame, unknown = self.tokeniser.frame, self.tokeniser.tokenizer.unk_token_id
        found: dict[Tokens, int] = {}
        for place, word in enumerate(words):
            given, capitalised = self.tokeniser.encode([word, word.capitalize()]).to_pylist()
            require(
                len(given) > 1 and unknown not in given[:-1],
                f"{frame.base.name} cannot spell the answer {printable(word, 40)!r}.",
            )
            found |= {
                tuple(own[:-1]): place for own in (given, capitalised) if unknown not in own[:-1]
            }

        def begins_another(own: Tokens) -> bool:
            return any(found[it] != found[own] and it[: len(own)] == own for it in found)

        return {(*own, frame.end) if begins_another(own) else own: n for own, n in found.items()}

    def replies(
        self, prompts: Sequence[str], limit: Limit, temperature: float, device: torch.device
    ) -> list[str]:
        writer = replace(self._writer(device), limit=limit, temperature=temperature)
        texts = self.tokeniser.decode(pa.array(writer.outputs(self.sources(prompts)), IDS))
        return [text.strip().partition("\n")[0] if self.is_cued else text.strip() for text in texts]

    def likelihoods(
        self, prompts: Sequence[str], words: Sequence[str], device: torch.device
    ) -> Tensor:
        """For each prompt and word, the log-probability that the reply opens with it."""
        sources, spellings = self.sources(prompts), self.spellings(words)
        writer = self._writer(device)
        found = torch.full((len(prompts), len(words)), -torch.inf)
        for stem in dict.fromkeys(own[:-1] for own in spellings):
            alike = [own for own in spellings if own[:-1] == stem]
            for own, column in zip(alike, _scored(writer, sources, alike).T, strict=True):
                found[:, spellings[own]] = found[:, spellings[own]].logaddexp(column)
        return found

    def _writer(self, device: torch.device) -> Writer:
        frame = self.tokeniser.frame
        return Writer(frame.base.generator().to(device).eval(), frame)


def _scored(writer: Writer, sources: list[list[int]], targets: list[Tokens]) -> Tensor:
    """The targets differ only in their last token, so one pass over a prompt scores them all."""
    places, device = range(len(targets[0])), writer.network.device

    def work(rows: Any) -> list[list[float]]:
        logits = writer.logits([sources[row] for row in rows], targets[:1] * len(rows))
        log_probs = logits.log_softmax(-1).unflatten(0, (len(rows), -1))
        taken: Tensor = log_probs[:, list(places), torch.tensor(targets, device=device)]
        return taken.sum(-1).tolist()

    lengths = writer.frame.lengths(sources, targets[:1] * len(sources))
    return torch.tensor(each_by_length(lengths, work, device))

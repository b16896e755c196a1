"""Prompting a pretrained model without fine-tuning, to generate replies or score given ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import pyarrow as pa
import torch
from torch import Tensor

from memcart.errors import require
from memcart.formatting import printable
from memcart.models.lengths import Limit
from memcart.models.pretrained.batching import map_in_batches
from memcart.models.pretrained.frame import build_generation_frame
from memcart.models.pretrained.generative import GenerativeModel
from memcart.models.pretrained.hub import ModelSource
from memcart.models.pretrained.preparation import require_generator
from memcart.models.pretrained.recipe import SLOT, PromptRecipe
from memcart.models.pretrained.tokeniser import IDS, PretrainedTokeniser

CUE = "\nAnswer: "
"""The text that follows the prompt of a causal model that has no chat template.

The reply of such a model is cut to one line.
"""

Tokens = tuple[int, ...]


@dataclass(frozen=True)
class Prompter:
    """A pretrained model that answers prompts.

    If the model has a chat template, a prompt becomes the user's turn.
    """

    tokeniser: PretrainedTokeniser
    is_cued: bool
    """Whether `CUE` is appended to each prompt."""

    @classmethod
    def of(cls, base: ModelSource) -> Self:
        """Create a prompter for `base`, without loading its weights yet."""
        require_generator(base)
        tokenizer = base.tokenizer()
        is_cued = base.kind == "causal model" and not tokenizer.chat_template
        recipe = PromptRecipe(template=SLOT + CUE if is_cued else SLOT)
        frame = build_generation_frame(base, tokenizer, recipe, None)
        return cls(PretrainedTokeniser(tokenizer, frame), is_cued)

    def sources(self, prompts: Sequence[str]) -> list[list[int]]:
        """Tokenise `prompts`, and raise an input error if one is too long."""
        sources: list[list[int]] = self.tokeniser.encode_sources(prompts).to_pylist()
        self.tokeniser.frame.lengths(sources, [[0]] * len(sources))
        return sources

    def spellings(self, words: Sequence[str]) -> dict[Tokens, int]:
        """Map the tokens of each word, as given and capitalised, to the word's index.

        A spelling that is a prefix of another word's gets the end token appended. Raise an input
        error if a word as given contains an unknown token.
        """
        frame, unknown = self.tokeniser.frame, self.tokeniser.tokenizer.unk_token_id
        word_of: dict[Tokens, int] = {}
        for index, word in enumerate(words):
            given, capitalised = map(self._encode_word, (word, word.capitalize()))
            require(
                len(given) > 1 and unknown not in given[:-1],
                f"{frame.base.name} cannot tokenise the answer {printable(word, 40)!r}.",
            )
            word_of |= {
                tuple(ids[:-1]): index for ids in (given, capitalised) if unknown not in ids[:-1]
            }

        def is_prefix_of_another(prefix: Tokens) -> bool:
            return any(
                word_of[other] != word_of[prefix] and other[: len(prefix)] == prefix
                for other in word_of
            )

        return {
            (*ids, frame.end) if is_prefix_of_another(ids) else ids: n for ids, n in word_of.items()
        }

    def replies(
        self, prompts: Sequence[str], limit: Limit, temperature: float, device: torch.device
    ) -> list[str]:
        """Generate the model's reply to each prompt."""
        model = replace(self._load_model(device), limit=limit, temperature=temperature)
        texts = self.tokeniser.decode(pa.array(model.generate_ids(self.sources(prompts)), IDS))
        return [text.strip().partition("\n")[0] if self.is_cued else text.strip() for text in texts]

    def likelihoods(
        self, prompts: Sequence[str], words: Sequence[str], device: torch.device
    ) -> Tensor:
        """Return, for each prompt and word, the log-probability that the reply starts with it."""
        sources, spellings = self.sources(prompts), self.spellings(words)
        model = self._load_model(device)
        log_probs = torch.full((len(prompts), len(words)), -torch.inf)
        for stem in dict.fromkeys(ids[:-1] for ids in spellings):
            same_stem = [ids for ids in spellings if ids[:-1] == stem]
            for ids, column in zip(
                same_stem, _score_targets(model, sources, same_stem).T, strict=True
            ):
                log_probs[:, spellings[ids]] = log_probs[:, spellings[ids]].logaddexp(column)
        return log_probs

    def _encode_word(self, word: str) -> list[int]:
        """Encode a word and the end token, without any space that a chat template puts between."""
        *ids, end = self.tokeniser.encode([word])[0].as_py()
        while len(ids) > 1 and not self.tokeniser.tokenizer.decode(ids[-1:]).strip():
            ids.pop()
        return [*ids, end]

    def _load_model(self, device: torch.device) -> GenerativeModel:
        frame = self.tokeniser.frame
        return GenerativeModel(frame.base.generator().to(device).eval(), frame)


def _score_targets(
    model: GenerativeModel, sources: list[list[int]], targets: list[Tokens]
) -> Tensor:
    """Return the log-probability of each target after each source, as [sources, targets].

    The targets must differ only in their last token, so one pass over a prompt scores them all.
    """
    positions, device = range(len(targets[0])), model.network.device

    def work(rows: Any) -> list[list[float]]:
        logits = model.logits([sources[row] for row in rows], targets[:1] * len(rows))
        log_probs = logits.log_softmax(-1).unflatten(0, (len(rows), -1))
        selected: Tensor = log_probs[:, list(positions), torch.tensor(targets, device=device)]
        return selected.sum(-1).tolist()

    lengths = model.frame.lengths(sources, targets[:1] * len(sources))
    return torch.tensor(map_in_batches(lengths, work, device))

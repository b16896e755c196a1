"""A loaded model of any kind, which scores and translates plain text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from memcart.errors import InputError
from memcart.modelling.dataset import spread
from memcart.models.backend import (
    Model,
    Precision,
    Tokeniser,
    TokenLimit,
    encode_pairs,
    labels_of,
    source_encoder,
)
from memcart.models.native.model import NativeModel

Encode = Callable[[Sequence[str]], pa.Array]

_DOUBTFUL_SHARE_UNKNOWN = 0.01
_MOST_SCORED_TOKENS = 4096


@dataclass(frozen=True)
class LoadedModel:
    """A loaded model, with the functions that encode its sources and targets and decode outputs."""

    model: Model
    source: Encode
    target: Encode
    text: Callable[[pa.Array], list[str]]
    """The function that decodes target ids into text."""
    unknown_id: int | None = None
    """The id of words that the dictionaries lack.

    It is set only if the user is responsible for tokenising the text.
    """
    plain: Callable[[Sequence[str]], list[str]] = list
    """The function that converts the user's text, which may be tokenised, to the outputs' form."""
    is_classifier: bool = False
    both_sides: Callable[[Sequence[str], Sequence[str]], tuple[pa.Array, pa.Array]] | None = None
    """The function that encodes sources and targets together, as a map does."""
    limit: TokenLimit | None = None
    """The limit on a pair's tokens, if the model has one of its own."""
    assumed_prompt: str | None = None
    """The quoted prompt, if memcart had to choose one for a model that it has not trained."""

    @classmethod
    def of(cls, model: Model, tokeniser: Tokeniser) -> Self:
        coding = source_encoder(tokeniser), tokeniser.encode, tokeniser.decode
        both_sides = partial(encode_pairs, tokeniser)
        return cls(model, *coding, is_classifier=bool(labels_of(tokeniser)), both_sides=both_sides)

    def encode(self, sources: Sequence[str], targets: Sequence[str]) -> pa.Table:
        """Return the ids of these pairs, in the columns `source` and `target`."""
        if self.both_sides:
            return pa.table(list(self.both_sides(sources, targets)), ["source", "target"])
        return pa.table({"source": self.source(sources), "target": self.target(targets)})

    @property
    def most_tokens(self) -> int:
        """The length of the longest pair that can be scored."""
        return self.limit.most if self.limit else _MOST_SCORED_TOKENS

    def fits(self, sources: Sequence[str], targets: Sequence[str]) -> list[bool]:
        """Tell for each pair whether it is short enough to be scored."""
        if not self.limit:
            return _fit_scorer(self.encode(sources, targets))
        return [length <= self.limit.most for length in self.limit.count_tokens(sources, targets)]

    def score(self, sources: Sequence[str], targets: Sequence[str]) -> pa.Array:
        """Return the log-probabilities of each target's tokens, or null if a pair is too long."""
        if not sources:
            return pa.array([], pa.list_(pa.float32()))
        pairs = self.encode(sources, targets)
        fits = pa.array(self.fits(sources, targets) if self.limit else _fit_scorer(pairs))
        return spread(self.model.score(pairs.filter(fits)), fits)

    def translate(self, sources: Sequence[str], beam: int = 1) -> list[str]:
        if not sources:
            return []
        pairs = pa.table(
            {"source": self.source(sources), "target": self.target([""] * len(sources))}
        )
        return self.text(self.model.generate(pairs, beam)["ids"])

    def warn_of_input(self, ids: Sequence[pa.Array], warn: Callable[[str], None]) -> None:
        """Warn if the model may have been trained on another form of input than these ids.

        Over 1% of unknown tokens suggests wrongly tokenised text.
        """
        if self.assumed_prompt:
            warn(
                f"The model is given the prompt {self.assumed_prompt}. If it was trained with "
                "another, give that as --prompt."
            )
        tokens = [token for column in ids for token in column.flatten().to_pylist()]
        if (unknown := tokens.count(self.unknown_id)) > _DOUBTFUL_SHARE_UNKNOWN * len(tokens):
            warn(
                f"{unknown / len(tokens):.0%} of the tokens are in no dictionary. "
                "Give the text as fairseq-preprocess got it, or name the model's --sentencepiece."
            )

    def in_precision(self, precision: Precision) -> Self:
        if precision == "fp32":
            return self
        if not isinstance(self.model, NativeModel):
            raise InputError(f"Only the native engine scores in {precision}.")
        return replace(self, model=self.model.in_precision(precision))


def _fit_scorer(pairs: pa.Table) -> list[bool]:
    """Tell for each encoded pair whether a model without a limit of its own can score it."""
    longest = pc.max_element_wise(*map(pc.list_value_length, pairs.columns))
    return [length <= _MOST_SCORED_TOKENS for length in longest.to_pylist()]

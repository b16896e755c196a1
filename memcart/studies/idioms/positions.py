"""The token positions of an idiom, its noun and its context, and batched access to a model.

A position is an index into the encoder's input, which may begin with a prompt.
"""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self, TypeVar, cast

from memcart.errors import InputError
from memcart.inference.loaded_model import Encode, LoadedModel
from memcart.models.internals import Ids, Internals
from memcart.models.native.internals import NativeInternals
from memcart.models.native.model import NativeModel
from memcart.models.pretrained.batching import map_in_batches

if TYPE_CHECKING:
    from memcart.models.pretrained.generative import GenerativeModel

T = TypeVar("T")

CONTEXT_WINDOW = 10
"""The maximum distance, in tokens, between an idiom and a word of its context."""


@dataclass(frozen=True)
class AnnotatedSentence:
    """A source sentence with its word-level annotations and the model's translation."""

    text: str
    in_idiom: list[bool]
    """Whether each word belongs to the idiom."""
    is_noun: list[bool]
    """Whether each word is a noun."""
    output: str
    seed: str
    """The random seed for drawing `TokenPositions.noun` and `TokenPositions.context_noun`."""


@dataclass(frozen=True)
class TokenPositions:
    """A tokenised sentence, with the positions in the encoder's input that the measures use.

    A word's position is that of its first token.
    """

    source: list[int]
    """The sentence's token ids."""
    tokens: range
    """The positions of all tokens of the sentence itself, without any prompt."""
    end: int
    """The position of the end-of-sentence token."""
    length: int
    """The length of the encoder's whole input."""
    idiom_tokens: list[int]
    """The positions of all the idiom's tokens, not only the first of each word."""
    words: list[int]
    nouns: list[int]
    idiom: list[int]
    context: list[int]
    """The positions of the words outside the idiom that lie within `CONTEXT_WINDOW` of it."""
    noun: list[int]
    """The position of one random noun of the idiom. The list is empty if there is none."""
    context_noun: list[int]
    """The position of one random noun of the context. The list is empty if there is none."""

    @classmethod
    def of(cls, sentence: AnnotatedSentence, encode: Encode, internals: Internals) -> Self:
        """Tokenise the sentence and convert its word-level annotations to token positions."""
        source = encode([sentence.text])[0].as_py()
        start, end, length = internals.locate_source(source)
        spans = word_spans(sentence.text, encode, start)

        def select_spans(flags: list[bool]) -> list[range]:
            return [span for span, flag in zip(spans, flags, strict=True) if flag and span]

        words = [span[0] for span in spans if span]
        nouns, idiom = (
            [span[0] for span in select_spans(flags)]
            for flags in (sentence.is_noun, sentence.in_idiom)
        )
        context, rng = without(near(words, idiom), idiom), random.Random(sentence.seed)

        def one_noun(among: list[int]) -> list[int]:
            candidates = [position for position in among if position in nouns]
            return [rng.choice(candidates)] if candidates else []

        return cls(
            source=source,
            tokens=range(start, start + len(source) - 1),
            end=end,
            length=length,
            idiom_tokens=[
                position for span in select_spans(sentence.in_idiom) for position in span
            ],
            words=words,
            nouns=nouns,
            idiom=idiom,
            context=context,
            noun=one_noun(idiom),
            context_noun=one_noun(context),
        )


def word_spans(text: str, encode: Encode, start: int = 0) -> list[range]:
    """Return the range of token positions of each word, counting from `start`.

    The ranges come from the token counts of the text's prefixes, because not every tokeniser keeps
    offsets.
    """
    words = text.split()
    prefixes = [" ".join(words[:n]) for n in range(1, len(words) + 1)]
    ends = [start + length - 1 for length in encode(prefixes).value_lengths().to_pylist()]
    return list(map(range, [start, *ends], ends))


def near(positions: list[int], centres: list[int]) -> list[int]:
    """Return the positions that lie within `CONTEXT_WINDOW` of any of the `centres`."""
    return [
        position
        for position in positions
        if any(abs(position - centre) <= CONTEXT_WINDOW for centre in centres)
    ]


def without(positions: list[int], others: list[int]) -> list[int]:
    return [position for position in positions if position not in others]


@dataclass(frozen=True)
class SentenceBatch:
    sentences: list[AnnotatedSentence]
    positions: list[TokenPositions]

    @property
    def sources(self) -> Ids:
        return [positions.source for positions in self.positions]


class ModelInspector:
    """A loaded model and its tokeniser, with access to its hidden states and attention."""

    def __init__(self, trained: LoadedModel) -> None:
        self.trained, self.internals = trained, _open_internals(trained)

    def map_batches(
        self,
        sentences: Sequence[AnnotatedSentence],
        work: Callable[[SentenceBatch], Sequence[T]],
        beam: int = 1,
    ) -> list[T]:
        """Apply `work` to batches of sentences of similar length, and return all its results.

        `work` must return one result for each sentence of its batch.
        """
        positions = [
            TokenPositions.of(sentence, self.trained.source, self.internals)
            for sentence in sentences
        ]
        return map_in_batches(
            [beam * located.length for located in positions],
            lambda rows: work(
                SentenceBatch([sentences[n] for n in rows], [positions[n] for n in rows])
            ),
            self.internals.device,
        )


def _open_internals(trained: LoadedModel) -> Internals:
    model = trained.model
    if isinstance(model, NativeModel):
        return NativeInternals(model)
    if hasattr(model, "frame"):
        from memcart.models.pretrained.internals import PretrainedInternals

        return PretrainedInternals(cast("GenerativeModel", model))
    raise InputError(
        "memcart cannot analyse the internals of a model with this backend. For a fairseq model, "
        "export it with `memcart fairseq export` and give the checkpoint as --model."
    )

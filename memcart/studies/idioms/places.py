"""Where an idiom, its noun and its context lie among a model's tokens."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self, TypeVar, cast

from memcart.errors import InputError
from memcart.inference.trained import Encode, Trained
from memcart.models.internals import Ids, Internals
from memcart.models.native.backend import NativeModel
from memcart.models.native.internals import NativeInternals
from memcart.models.pretrained.batching import each_by_length

if TYPE_CHECKING:
    from memcart.models.pretrained.writer import Writer

T = TypeVar("T")

REACH = 10
"""In tokens. What lies further from an idiom is not its context."""


@dataclass(frozen=True)
class Sentence:
    text: str
    in_idiom: list[bool]
    is_noun: list[bool]
    """Both are by word."""
    output: str
    seed: str


@dataclass(frozen=True)
class Places:
    """A word's place is that of its first token."""

    source: list[int]
    tokens: range
    """All of the sentence itself, without any prompt."""
    end: int
    length: int
    idiom_tokens: list[int]
    """With the later ones of each word."""
    words: list[int]
    nouns: list[int]
    idiom: list[int]
    context: list[int]
    noun: list[int]
    context_noun: list[int]
    """Of the idiom's nouns and of the context's, one is drawn, where there is any."""

    @classmethod
    def of(cls, sentence: Sentence, encode: Encode, internals: Internals) -> Self:
        source = encode([sentence.text])[0].as_py()
        start, end, length = internals.extent(source)
        spans = word_spans(sentence.text, encode, start)

        def marked(flags: list[bool]) -> list[range]:
            return [own for own, flag in zip(spans, flags, strict=True) if flag and own]

        words = [own[0] for own in spans if own]
        nouns, idiom = (
            [own[0] for own in marked(flags)] for flags in (sentence.is_noun, sentence.in_idiom)
        )
        context, draw = without(near(words, idiom), idiom), random.Random(sentence.seed)

        def one_noun(among: list[int]) -> list[int]:
            found = [own for own in among if own in nouns]
            return [draw.choice(found)] if found else []

        return cls(
            source=source,
            tokens=range(start, start + len(source) - 1),
            end=end,
            length=length,
            idiom_tokens=[place for own in marked(sentence.in_idiom) for place in own],
            words=words,
            nouns=nouns,
            idiom=idiom,
            context=context,
            noun=one_noun(idiom),
            context_noun=one_noun(context),
        )


def word_spans(text: str, encode: Encode, start: int = 0) -> list[range]:
    """By the lengths of the text's beginnings, since not every tokeniser keeps offsets."""
    words = text.split()
    beginnings = [" ".join(words[:n]) for n in range(1, len(words) + 1)]
    ends = [start + length - 1 for length in encode(beginnings).value_lengths().to_pylist()]
    return list(map(range, [start, *ends], ends))


def near(places: list[int], centres: list[int]) -> list[int]:
    return [own for own in places if any(abs(own - centre) <= REACH for centre in centres)]


def without(places: list[int], others: list[int]) -> list[int]:
    return [own for own in places if own not in others]


@dataclass(frozen=True)
class Batch:
    sentences: list[Sentence]
    places: list[Places]

    @property
    def sources(self) -> Ids:
        return [own.source for own in self.places]


class Opened:
    """A model with its tokeniser and its internals."""

    def __init__(self, trained: Trained) -> None:
        self.trained, self.internals = trained, _internals_of(trained)

    def each(
        self, sentences: Sequence[Sentence], work: Callable[[Batch], Sequence[T]], beam: int = 1
    ) -> list[T]:
        """`work` gives a result for each sentence of its batch."""
        places = [Places.of(own, self.trained.source, self.internals) for own in sentences]
        return each_by_length(
            [beam * own.length for own in places],
            lambda rows: work(Batch([sentences[n] for n in rows], [places[n] for n in rows])),
            self.internals.device,
        )


def _internals_of(trained: Trained) -> Internals:
    model = trained.model
    if isinstance(model, NativeModel):
        return NativeInternals(model)
    if hasattr(model, "frame"):
        from memcart.models.pretrained.internals import PretrainedInternals

        return PretrainedInternals(cast("Writer", model))
    raise InputError(
        "memcart cannot look into a model of that backend. If it is fairseq's, write it out "
        "with `memcart fairseq export`, and name the checkpoint."
    )

"""An adapter from a pretrained model's tokeniser to the `Tokeniser` protocol.

The frame's `before` and `after` are not part of an encoded source, and are added only when a batch
is built.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from memcart.errors import require
from memcart.formatting import join_some, printable
from memcart.models.pretrained.chat import as_plain_text
from memcart.models.pretrained.frame import PromptFrame
from memcart.models.pretrained.hub import load_tokenizer
from memcart.models.pretrained.whole_text import Span, WholeTextEncoder

IDS = pa.list_(pa.int32())


def bare_ids(tokenizer: Any, texts: Sequence[str], side: str = "text") -> list[list[int]]:
    """Encode `texts` without special tokens. A string such as `</s>` is treated as plain text."""
    return list(_tokenise(tokenizer, texts, side)["input_ids"]) if texts else []


def _tokenise(tokenizer: Any, texts: Sequence[str], side: str, **options: bool) -> Any:
    plain = {"add_special_tokens": False, "split_special_tokens": True}
    return tokenizer(**{side: list(texts)}, **plain, **options)


@dataclass(frozen=True)
class PretrainedTokeniser:
    tokenizer: Any
    frame: PromptFrame

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls(load_tokenizer(folder), PromptFrame.read(folder))

    def write(self, folder: Path) -> None:
        # The frame already includes the chat template, and saving several would need a subfolder.
        self.tokenizer.chat_template = None
        self.tokenizer.save_pretrained(folder)
        self.frame.write(folder)

    @property
    def size(self) -> int:
        return len(self.tokenizer)

    @property
    def labels(self) -> list[str]:
        return self.frame.labels

    def encode_sources(self, texts: Sequence[str]) -> pa.Array:
        if self._joint:  # These are the ids that come before a target that begins with a word.
            return self.encode_pairs(texts, ["A"] * len(texts))[0]
        if self._whole:
            return self._append_end(self._whole.encode_prompts(texts))
        spaced = [self.frame.source_space + as_plain_text(text) for text in texts]
        return self._append_end(bare_ids(self.tokenizer, spaced))

    def encode_pairs(
        self, sources: Sequence[str], targets: Sequence[str]
    ) -> tuple[pa.Array, pa.Array]:
        """Encode both sides together, since a target's first token may take the prompt's end."""
        if not self._joint:
            return self.encode_sources(sources), self.encode(targets)
        prompts, replies = self._joint.encode_pairs(sources, targets)
        return self._append_end(prompts), pa.array(replies, IDS)

    def encode(self, texts: Sequence[str]) -> pa.Array:
        if self.labels:  # An empty text stands for a target that is yet to be predicted.
            labels = [text.strip() or self.labels[0] for text in texts]
            return pa.array([[number] for number in label_numbers(labels, self.labels)], IDS)
        if self._joint:
            return pa.array([tokens.ids for tokens in self._joint.encode_targets(texts)], IDS)
        return self._append_end(
            bare_ids(self.tokenizer, self._add_target_space(texts), "text_target")
        )

    def decode(self, ids: pa.Array) -> list[str]:
        if self.labels:
            return [self.labels[number] for (number,) in ids.to_pylist()]
        texts = (
            self.tokenizer.decode(output[:-1], skip_special_tokens=True)
            for output in ids.to_pylist()
        )
        return [text.removeprefix(self.frame.target_space) for text in texts]

    def spans(self, texts: Sequence[str]) -> list[list[Span]]:
        if self.labels:
            return [[(0, len(text))] for text in texts]
        if self._joint:
            return [
                [*(spans or _locate_pieces(text, self._spell(ids[:-1]))), (len(text), len(text))]
                for text, ids, spans in self._joint.encode_targets(texts)
            ]
        shift = len(self.frame.target_space)
        return [
            [(max(0, start - shift), max(0, end - shift)) for start, end in offsets]
            + [(len(text),) * 2]
            for text, offsets in zip(
                texts, self._offsets(self._add_target_space(texts)), strict=True
            )
        ]

    @cached_property
    def _whole(self) -> WholeTextEncoder | None:
        form = self.frame.whole
        return WholeTextEncoder(self.tokenizer, form, self.frame.end) if form else None

    @property
    def _joint(self) -> WholeTextEncoder | None:
        """The encoder of a prompt and its target, if they are one text to the model."""
        return self._whole if self.frame.base.kind == "causal model" and not self.labels else None

    def _spell(self, ids: list[int]) -> list[str]:
        return [self.tokenizer.decode([id_]) for id_ in ids]

    def _offsets(self, texts: list[str]) -> list[list[Span]]:
        if self.tokenizer.is_fast and texts:
            encoding = _tokenise(self.tokenizer, texts, "text_target", return_offsets_mapping=True)
            return list(encoding["offset_mapping"])
        pieces = map(
            self.tokenizer.convert_ids_to_tokens, bare_ids(self.tokenizer, texts, "text_target")
        )
        return [
            list(_locate_pieces(text, text_pieces))
            for text, text_pieces in zip(texts, pieces, strict=True)
        ]

    def _add_target_space(self, texts: Sequence[str]) -> list[str]:
        return [self.frame.target_space + text for text in texts]

    def _append_end(self, ids: list[list[int]]) -> pa.Array:
        return pa.array([[*sentence, self.frame.end] for sentence in ids], IDS)


def label_numbers(given: Sequence[str], known: Sequence[str], where: str = "") -> list[int]:
    """Return the index in `known` of each `given` label. An unknown label is an input error."""
    numbers = {label: number for number, label in enumerate(known)}
    unknown = [repr(printable(label, 40)) for label in dict.fromkeys(given) if label not in numbers]
    require(
        not unknown,
        f"{where + ': ' if where else ''}the training data has no label {join_some(unknown)}. "
        f"It has {join_some([printable(label, 40) for label in known], most=20)}.",
    )
    return [numbers[label] for label in given]


def _locate_pieces(text: str, pieces: list[str]) -> Iterator[Span]:
    """Yield the span of each piece in `text`, for a tokeniser without offsets, such as Marian's.

    A piece that the tokeniser has changed gets an empty span.
    """
    end = 0
    for piece in pieces:
        letters = piece.replace("\N{LOWER ONE EIGHTH BLOCK}", "")
        start = text.find(letters, end)
        start, end = (end, end) if start < 0 else (start, start + len(letters))
        yield start, end

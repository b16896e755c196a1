"""Tokenising a prompt and its target as one text, and cutting the tokens where the target begins.

Tokenising them apart gives other tokens. Llama's tokeniser, for example, would put a word mark
before each part.
"""

import re
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple

import transformers

from memcart.models.pretrained.chat import apply_chat_template, as_plain_text, split_transcript

Span = tuple[int, int]

ANSWER = "\ufdd2"
"""A stand-in for the target. Like the next two, it is a code point that no text should contain."""
_ESCAPE, _ALIAS = "\ufdd0", "\ufdd1"
_ANY_SOURCE = "q\N{DAGGER}"
"""A stand-in for the source, which is too rare to form a token with what follows it."""


@dataclass(frozen=True)
class TextFormat:
    """The text that surrounds a source and a target."""

    before: str
    after: str
    """The text after the source. Under a chat template, both surround each user's message."""
    chat_template: str | None = None
    tail: str = ""
    """The text that the chat template puts after the token that ends the reply."""
    prompt_tokens: int = 0
    """The number of tokens in the prompt of an empty source."""


class Tokens(NamedTuple):
    """The token ids of a text, and their spans in it if the tokeniser gives those."""

    text: str
    ids: list[int]
    spans: list[Span] | None


@dataclass(frozen=True)
class WholeTextEncoder:
    """An encoder whose source ids and target ids, joined, are the tokens of the whole text."""

    tokenizer: Any
    format: TextFormat
    end: int

    def encode_prompts(self, sources: Sequence[str]) -> list[list[int]]:
        """Encode each source within its prompt, with no target after it."""
        texts = [self._write(source, ANSWER).rpartition(ANSWER)[0] for source in sources]
        return [tokens.ids for tokens in self._tokenise([t.removesuffix(" ") for t in texts])]

    def encode_pairs(
        self, sources: Sequence[str], targets: Sequence[str]
    ) -> tuple[list[list[int]], list[list[int]]]:
        """Return the ids of each prompt, and those of each target with its end token."""
        replies, prompts = [reply.ids for reply in self.encode_targets(targets)], []
        for source, whole, reply in zip(
            sources, self._encode_whole(sources, targets), replies, strict=True
        ):
            # The ends differ only if a template lets one token span the source and the target.
            is_cut = whole.ids[-len(reply) :] == reply
            prompts.append(whole.ids[: -len(reply)] if is_cut else self.encode_prompts([source])[0])
        return prompts, replies

    def encode_targets(self, targets: Sequence[str]) -> list[Tokens]:
        """Return the tokens from where each target begins, with their spans in the target."""
        encoded, wholes = [], self._encode_whole([_ANY_SOURCE] * len(targets), targets)
        for target, (text, ids, spans) in zip(targets, wholes, strict=True):
            first = max(len(_shared_start(ids[:-1], prompt)) for prompt in self._stand_in_prompts)
            found = text.rfind(target.strip())  # A chat template may strip or rewrite the target.
            shift = found - (len(target) - len(target.lstrip()))
            moved = [
                (min(max(0, start - shift), len(target)), min(max(0, end - shift), len(target)))
                for start, end in (spans or [])[first : len(ids) - 1]
            ]
            encoded.append(Tokens(target, ids[first:], moved if spans and found >= 0 else None))
        return encoded

    @cached_property
    def _stand_in_prompts(self) -> list[list[int]]:
        """The stand-in's prompt as it is tokenised alone, and as it is before a word."""
        words = (tokens.ids for tokens in self._encode_whole([_ANY_SOURCE] * 2, ["a", "Z"]))
        return [*self.encode_prompts([_ANY_SOURCE]), _shared_start(*words)]

    def _encode_whole(self, sources: Sequence[str], targets: Sequence[str]) -> list[Tokens]:
        return [
            tokens
            if tokens.ids[-1:] == [self.end]
            else tokens._replace(ids=[*tokens.ids, self.end])
            for tokens in self._tokenise(list(map(self._write, sources, targets)))
        ]

    def _write(self, source: str, target: str) -> str:
        """Return a pair's whole text, with the special tokens in the user's text escaped."""
        form, target = self.format, self._escape(target)
        if form.chat_template is None:
            return form.before + self._escape(as_plain_text(source)) + form.after + target
        turns = split_transcript(self._escape(source))
        for turn in turns:
            if turn["role"] == "user":
                turn["content"] = form.before + turn["content"] + form.after
        turns.append({"role": "assistant", "content": target})
        text = apply_chat_template(self.tokenizer, form.chat_template, turns)
        return text.removesuffix(form.tail)

    def _escape(self, text: str) -> str:
        return self._special_pattern.sub(lambda found: _ESCAPE.join(found[0]), text)

    def _tokenise(self, texts: list[str]) -> list[Tokens]:
        plain = iter(_call(self.tokenizer, [text for text in texts if _ESCAPE not in text], False))
        return [self._tokenise_escaped(text) if _ESCAPE in text else next(plain) for text in texts]

    def _tokenise_escaped(self, text: str) -> Tokens:
        """Tokenise a text in which only the prompt's special tokens count as such.

        They are replaced by aliases, so that the tokeniser can be told to ignore special tokens.
        """
        tokenizer, originals = self._tokenizer_with_aliases
        text = self._special_pattern.sub(lambda found: _alias(self._specials[found[0]]), text)
        (tokens,) = _call(tokenizer, [text.replace(_ESCAPE, "")], True)
        return tokens._replace(ids=[originals.get(id_, id_) for id_ in tokens.ids])

    @cached_property
    def _tokenizer_with_aliases(self) -> tuple[Any, dict[int, int]]:
        """A copy of the tokeniser that knows the aliases, and the id that each one stands for."""
        tokenizer, added = deepcopy(self.tokenizer), self.tokenizer.added_tokens_decoder
        ids = self._specials.values()
        tokenizer.add_tokens(
            [
                transformers.AddedToken(
                    _alias(id_),
                    lstrip=added[id_].lstrip,
                    rstrip=added[id_].rstrip,
                    normalized=False,
                )
                for id_ in ids
            ]
        )
        return tokenizer, {tokenizer.convert_tokens_to_ids(_alias(id_)): id_ for id_ in ids}

    @cached_property
    def _specials(self) -> dict[str, int]:
        added = self.tokenizer.added_tokens_decoder.items()
        return {token.content: id_ for id_, token in added if token.special}

    @cached_property
    def _special_pattern(self) -> re.Pattern[str]:
        longest_first = sorted(self._specials, key=len, reverse=True)
        return re.compile("|".join(map(re.escape, longest_first)) or "(?!)")


def _call(tokenizer: Any, texts: list[str], splits_specials: bool) -> list[Tokens]:
    if not texts:
        return []
    encoding = tokenizer(
        texts,
        add_special_tokens=False,
        split_special_tokens=splits_specials,
        return_offsets_mapping=tokenizer.is_fast,
    )
    spans = encoding.get("offset_mapping") or [None] * len(texts)
    return list(map(Tokens, texts, encoding["input_ids"], spans))


def _alias(id_: int) -> str:
    return f"{_ALIAS}{id_}{_ALIAS}"


def _shared_start(first: Sequence[int], second: Sequence[int]) -> list[int]:
    return [a for a, _ in takewhile(lambda ids: ids[0] == ids[1], zip(first, second, strict=False))]

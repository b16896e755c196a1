"""The input format of a pretrained model: its prompt, special tokens and language codes."""

import json
import re
from collections.abc import Iterable, Sized
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter

from memcart.errors import InputError, require
from memcart.models.backend import Language
from memcart.models.pretrained.hub import ModelSource
from memcart.models.pretrained.recipe import SLOT, PromptRecipe

Languages = tuple[Language, Language] | None

_FILE = "memcart-frame.json"
_ANSWER = "{target}"
_UNBOUNDED = 1_000_000
_TRANSLATORS = "marian", "m2m_100", "nllb-moe", "mbart", "fsmt"
"""The model types that are dedicated translation models and need no prompt."""


@dataclass(frozen=True, kw_only=True)
class PromptFrame:
    """The tokens that surround a pair in a model's input, and the model's limits and defaults.

    It is stored beside the tokeniser, so it is part of a run's identity.
    """

    base: ModelSource
    positions: int
    """The maximum number of tokens that the model accepts."""
    end: int
    """The id of the token that ends a target and is scored with it."""
    prompt: str = SLOT
    """The prompt as text, which is only for display to the user."""
    before: list[int] = field(default_factory=list)
    """The ids that precede a source."""
    after: list[int] = field(default_factory=list)
    """The ids that follow a source."""
    opening: list[int] = field(default_factory=list)
    """The ids that an encoder-decoder's decoder reads before a target."""
    source_space: str = ""
    """The space, if any, to put before a source when it is tokenised.

    A space at the end of a prompt belongs to the next word's first token.
    """
    target_space: str = ""
    """The space, if any, to put before a target when it is tokenised, for the same reason."""
    labels: list[str] = field(default_factory=list)
    """The class labels, which are empty unless the model classifies."""
    longest_output: int = 0
    """The longest target in tokens, for tasks in which the source's length does not predict it."""
    usual_rate: float = 5e-5
    """The default learning rate for fine-tuning all weights."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        return TypeAdapter(cls).validate_json((folder / _FILE).read_bytes())

    def write(self, folder: Path) -> None:
        (folder / _FILE).write_text(json.dumps(asdict(self), indent=2))

    def wrap(self, source: list[int]) -> list[int]:
        """Return `source` inside the prompt, without the end token that memcart stores with it."""
        return [*self.before, *source[:-1], *self.after]

    def length(self, source: int, target: int) -> int:
        """Return the positions needed by a pair with `source` and `target` stored ids."""
        prompt = len(self.before) + source - 1 + len(self.after)
        if self.labels:
            return prompt
        if self.base.kind == "causal model":
            return prompt + target - 1
        return max(prompt, len(self.opening) + target - 1)

    def lengths(self, sources: Iterable[Sized], targets: Iterable[Sized]) -> list[int]:
        """Return the positions that each pair needs. Raise an input error if one is too long."""
        lengths = list(map(self.length, map(len, sources), map(len, targets)))
        require(
            max(lengths, default=0) <= self.positions,
            f"{self.base.name} accepts at most {self.positions:,} tokens, but a text has "
            f"{max(lengths, default=0):,}, including the prompt. Shorten or remove it.",
        )
        return lengths


def build_plain_frame(base: ModelSource, tokenizer: Any, template: str = SLOT) -> PromptFrame:
    """Build a frame from `template` and the special tokens that the tokeniser adds by default."""
    first, last = _find_special_tokens(tokenizer, "text")
    config = base.config()
    positions = getattr(config, "max_position_embeddings", None) or _UNBOUNDED
    if re.search("roberta|camembert|mpnet|longformer", config.model_type):
        # These models number their positions from one past the padding id.
        positions -= config.pad_token_id + 1
    frame = PromptFrame(
        base=base,
        positions=min(positions, tokenizer.model_max_length),
        end=tokenizer.eos_token_id or 0,
    )
    frame = _add_prompt(frame, tokenizer, template)
    last = [] if base.kind == "causal model" else last
    return replace(frame, before=first + frame.before, after=frame.after + last)


def build_generation_frame(
    base: ModelSource, tokenizer: Any, recipe: PromptRecipe, languages: Languages
) -> PromptFrame:
    """Build the frame for generating text, with a default prompt that suits the kind of model."""
    require(tokenizer.eos_token_id is not None, f"{base.name} has no end-of-text token.")
    task = f"{languages[0].name} to {languages[1].name}: " if languages else ""
    if base.kind == "encoder-decoder":
        return _build_encoder_decoder_frame(base, tokenizer, recipe.template, task, languages)
    if recipe.chat and tokenizer.chat_template:
        return _build_chat_frame(
            base, tokenizer, recipe.template or f"{task and 'Translate '}{task}{SLOT}"
        )
    headings = [language.name for language in languages] if languages else ["Input", "Output"]
    return build_plain_frame(
        base, tokenizer, recipe.template or f"{headings[0]}: {SLOT}\n{headings[1]}: "
    )


def _build_encoder_decoder_frame(
    base: ModelSource, tokenizer: Any, template: str | None, task: str, languages: Languages
) -> PromptFrame:
    config, code = base.config(), []
    if config.model_type in _TRANSLATORS:
        task, code = "", _set_languages(base, tokenizer, languages)
    frame = build_plain_frame(base, tokenizer, template or f"{task and 'translate '}{task}{SLOT}")
    first, last = _find_special_tokens(tokenizer, "text_target")
    # mBART's decoder starts with a language code.
    start = last[-1] if len(last) > 1 else config.decoder_start_token_id
    frame = replace(frame, before=code + frame.before, opening=[start, *first])
    return replace(frame, usual_rate=5e-4) if "t5" in config.model_type else frame


def _set_languages(base: ModelSource, tokenizer: Any, languages: Languages) -> list[int]:
    """Set the source and target languages of a multilingual model's tokeniser.

    For Marian, return the target language's code instead, which must precede the source.
    """
    tokens = tokenizer.get_vocab()
    marian = {token[2:-2]: id_ for token, id_ in tokens.items() if re.fullmatch(r">>\w+<<", token)}
    listed = getattr(tokenizer, "lang_code_to_id", tokenizer.all_special_tokens)
    codes = [code for code in listed if re.fullmatch(r"[a-z]{2,3}(_\w+)?", code)]
    if not marian and not codes:
        return []
    if languages is None:
        raise InputError(f"{base.name} needs to know the languages. Add --langs, such as en-de.")

    def code_of(language: Language, known: list[str]) -> str:
        if (code := language.among(known, base.name)) is None:
            raise InputError(f"{base.name} has no language code for {language.name}.")
        return code

    if marian:
        return [marian[code_of(languages[1], [*marian])]]
    tokenizer.tgt_lang, tokenizer.src_lang = (
        code_of(languages[1], codes),
        code_of(languages[0], codes),
    )
    return []


def _build_chat_frame(base: ModelSource, tokenizer: Any, template: str) -> PromptFrame:
    """Build a frame in which `template` is the user's turn of the model's chat template."""
    turns = [{"role": "user", "content": template}, {"role": "assistant", "content": _ANSWER}]
    prompt, _, closing = tokenizer.apply_chat_template(turns, tokenize=False).rpartition(_ANSWER)
    require(
        prompt.count(SLOT) == 1,
        f"The chat template of {base.name} changes its messages. Add --set prompt.chat=false.",
    )
    frame = _add_prompt(build_plain_frame(base, tokenizer), tokenizer, prompt)
    ends = [
        id_ for id_ in _encode_prompt(tokenizer, closing) if id_ in tokenizer.added_tokens_decoder
    ]
    return replace(frame, end=ends[0]) if ends else frame


def _add_prompt(frame: PromptFrame, tokenizer: Any, prompt: str) -> PromptFrame:
    before, _, after = prompt.partition(SLOT)
    return replace(
        frame,
        prompt=prompt,
        before=_encode_prompt(tokenizer, before.removesuffix(" ")),
        after=_encode_prompt(tokenizer, after.removesuffix(" ")),
        source_space=(" " if before.endswith(" ") else ""),
        target_space=(" " if after.endswith(" ") and frame.base.kind == "causal model" else ""),
    )


def _find_special_tokens(tokenizer: Any, side: str) -> tuple[list[int], list[int]]:
    """Return the special tokens that the tokeniser puts before and after a text."""
    ids = tokenizer(**{side: "a"})["input_ids"]
    bare = tokenizer(**{side: "a"}, add_special_tokens=False)["input_ids"]
    start = ids.index(bare[0])
    return ids[:start], ids[start + len(bare) :]


def _encode_prompt(tokenizer: Any, text: str) -> list[int]:
    return list(tokenizer(text, add_special_tokens=False, split_special_tokens=False)["input_ids"])

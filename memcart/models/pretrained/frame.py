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
from memcart.models.pretrained.chat import apply_chat_template
from memcart.models.pretrained.hub import ModelSource
from memcart.models.pretrained.recipe import SLOT, PromptRecipe, split_template
from memcart.models.pretrained.whole_text import ANSWER, TextFormat, WholeTextEncoder

Languages = tuple[Language, Language] | None

_FILE = "memcart-frame.json"
_UNBOUNDED = 1_000_000
TRANSLATORS = "marian", "m2m_100", "nllb-moe", "mbart", "fsmt"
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
    """The prompt of a single turn as text, which is only for display to the user."""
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
    whole: TextFormat | None = None
    """The prompt's text, if it is tokenised together with each pair.

    A source's ids then include the prompt, and `before` and `after` hold only special tokens.
    """

    @classmethod
    def read(cls, folder: Path) -> Self:
        return TypeAdapter(cls).validate_json((folder / _FILE).read_bytes())

    def write(self, folder: Path) -> None:
        fields = {name: value for name, value in asdict(self).items() if value is not None}
        (folder / _FILE).write_text(json.dumps(fields, indent=2))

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
    before, _, after = split_template(template)
    is_causal = base.kind == "causal model"
    frame = replace(
        frame,
        prompt=before + SLOT + after,
        before=first,
        after=[] if is_causal else last,
        target_space=" " if after.endswith(" ") and is_causal else "",
    )
    if after or before[-1:].strip() or (before and is_causal):
        return _add_format(frame, tokenizer, TextFormat(before, after))
    # A prompt that ends at a space has the same tokens before every source.
    return replace(
        frame,
        before=first + _encode_prompt(tokenizer, before.removesuffix(" ")),
        source_space=" " if before.endswith(" ") else "",
    )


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
    template = recipe.template or f"{headings[0]}: {SLOT}\n{headings[1]}: "
    frame = build_plain_frame(base, tokenizer, template)
    return replace(frame, whole=frame.whole or TextFormat("", ""))


def _build_encoder_decoder_frame(
    base: ModelSource, tokenizer: Any, template: str | None, task: str, languages: Languages
) -> PromptFrame:
    config, code = base.config(), []
    if config.model_type in TRANSLATORS:
        task, code = "", _set_languages(base, tokenizer, languages)
    frame = build_plain_frame(base, tokenizer, template or f"{task and 'translate '}{task}{SLOT}")
    first, last = _find_special_tokens(tokenizer, "text_target")
    # mBART's decoder starts with a language code.
    start = last[-1] if len(last) > 1 else getattr(config, "decoder_start_token_id", None)
    # T5Gemma's starts with its own BOS token, which its tokeniser also puts before a text.
    opening = [config.decoder.bos_token_id] if start is None else [start, *first]
    frame = replace(frame, before=code + frame.before, opening=opening)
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
    (before, _, after), chat_template = split_template(template), tokenizer.get_chat_template()
    turns = [
        {"role": "user", "content": before + SLOT + after},
        {"role": "assistant", "content": ANSWER},
    ]
    prompt, _, closing = apply_chat_template(tokenizer, chat_template, turns).rpartition(ANSWER)
    require(
        SLOT in prompt,
        f"The chat template of {base.name} changes its messages. Add --set prompt.chat=false "
        "for a map, or --no-chat for one model.",
    )
    frame, added = build_plain_frame(base, tokenizer), tokenizer.added_tokens_decoder
    ends = [
        n for n in _encode_prompt(tokenizer, closing) if n in added and added[n].content.strip()
    ]
    tail = closing.partition(added[ends[0]].content)[2] if ends else closing
    frame = replace(
        frame,
        end=ends[0] if ends else frame.end,
        prompt=prompt,
        before=[],
        target_space=" " if prompt.endswith(" ") else "",
    )
    return _add_format(frame, tokenizer, TextFormat(before, after, chat_template, tail))


def _add_format(frame: PromptFrame, tokenizer: Any, form: TextFormat) -> PromptFrame:
    (prompt,) = WholeTextEncoder(tokenizer, form, frame.end).encode_prompts([""])
    return replace(frame, whole=replace(form, prompt_tokens=len(prompt)))


def _find_special_tokens(tokenizer: Any, side: str) -> tuple[list[int], list[int]]:
    """Return the special tokens that the tokeniser puts before and after a text."""
    ids = tokenizer(**{side: "a"})["input_ids"]
    bare = tokenizer(**{side: "a"}, add_special_tokens=False)["input_ids"]
    start = ids.index(bare[0])
    return ids[:start], ids[start + len(bare) :]


def _encode_prompt(tokenizer: Any, text: str) -> list[int]:
    return list(tokenizer(text, add_special_tokens=False, split_special_tokens=False)["input_ids"])

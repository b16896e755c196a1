"""Conversations as a model's input: their turns, and their text under its chat template."""

import re
from collections.abc import Sequence
from datetime import date
from typing import Any

from memcart.errors import InputError
from memcart.formatting import printable

Message = dict[str, str]

_ROLE = re.compile(r"(?:^|\n\n)⟦(system|user|assistant|tool)⟧ ")
_TODAY = date(2024, 7, 26)
"""The date for templates that state one, so that a run's tokens do not depend on the day."""


def split_transcript(source: str) -> list[Message]:
    """Return the turns of a transcript from the corpus reader. Any other text is a user's turn."""
    before, *parts = _ROLE.split(source)
    if before or not parts:
        return [{"role": "user", "content": source}]
    turns = zip(parts[::2], parts[1::2], strict=True)
    return [{"role": role, "content": text.replace("⟦⟦", "⟦")} for role, text in turns]


def split_last_turn(source: str) -> tuple[str, str]:
    """Split a transcript where the text of its last turn begins. Other text is all one turn."""
    start = max(role.end() for role in _ROLE.finditer(source)) if _ROLE.match(source) else 0
    return source[:start], source[start:]


def as_plain_text(source: str) -> str:
    """Return a source for a model without a chat template, with a heading for each of its turns."""
    turns = split_transcript(source)
    if [turn["role"] for turn in turns] == ["user"]:
        return turns[0]["content"]
    return "\n\n".join(f"{turn['role'].title()}: {turn['content']}" for turn in turns)


def apply_chat_template(tokenizer: Any, template: str, turns: Sequence[Message]) -> str:
    """Return the text of a conversation, or raise an input error if the template rejects it."""
    try:
        return str(
            tokenizer.apply_chat_template(
                turns, chat_template=template, tokenize=False, strftime_now=_TODAY.strftime
            )
        )
    except Exception as error:  # A template is a program, which can raise any error.
        roles = printable(", ".join(turn["role"] for turn in turns), 100)
        raise InputError(
            f"The model's chat template rejects a conversation with the turns {roles}: "
            f"{printable(str(error), 200).rstrip('.')}. Choose another model, or add --set "
            "prompt.chat=false for a map, or --no-chat for one model, to give it plain text."
        ) from None

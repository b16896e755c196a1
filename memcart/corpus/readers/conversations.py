"""Conversations: reading their messages, and turning each assistant turn into a pair.

A pair's source is one text. If more than one user's message precedes the target, that text is a
transcript, which `models/pretrained/chat.py` and the page's `card.js` split into its turns again.
"""

import ast
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from memcart.corpus.objects import rows_of_columns
from memcart.corpus.readers.records import PairRecord, to_text
from memcart.errors import InputError, require
from memcart.formatting import printable

SPEAKER_KEYS = "role", "from", "speaker"

_TEXT_KEYS = "content", "value", "text"
_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bard", "bing", "bot", "model"), "assistant"),
    **dict.fromkeys(("tool", "function", "function_response", "observation", "ipython"), "tool"),
    "function_call": "assistant",
}
_HEADING = "(Human|Assistant): ?"
"""The heading of a turn in a conversation that is one string, as in Anthropic's HH-RLHF."""


class Turn(NamedTuple):
    """One message of a conversation."""

    role: str
    text: str
    set_aside: str | None = None
    """The reason why this turn cannot be a target, if any."""


def is_conversation(value: Any) -> bool:
    """Tell whether a field holds one or more messages."""
    return any(
        isinstance(item, Mapping)
        and any(key in item for key in SPEAKER_KEYS)
        and any(key in item for key in (*_TEXT_KEYS, "tool_calls"))
        for item in list_items(value)[:2]
    )


def ends_with_reply(value: Any) -> bool:
    """Tell whether a field holds messages of which the last is the assistant's."""
    return any(_find_role(last) == "assistant" for last in list_items(value)[-1:])


def is_message_list(value: Any) -> bool:
    """Tell whether a whole record is a list of messages, as opposed to a list of other records."""
    if isinstance(value, Mapping) or not is_conversation(value):
        return False
    return any(map(_find_role, list_items(value)[:2]))


def _find_role(message: Any) -> str | None:
    speakers = [message.get(key) for key in SPEAKER_KEYS] if isinstance(message, Mapping) else []
    return next(filter(None, (_ROLES.get(str(name).strip().lower()) for name in speakers)), None)


def read_turns(value: Any, role: str, where: str) -> list[Turn]:
    """Return the turns of a field, which holds messages or else one text that `role` says."""
    if is_conversation(value):
        return [_read_message(message, where) for message in list_items(value)]
    if isinstance(value, list) and not value:
        return []
    return [Turn(role, to_text(value, where))]


def split_at_headings(text: str) -> list[Turn]:
    """Return the turns of a text with the headings `Human:` and `Assistant:`, or else none.

    Text before the first heading is a system prompt, provided that the last heading awaits a reply.
    """
    gap = "\n\n" if "\n\nAssistant:" in text else r"(?<!\s)\s+"
    before, *parts = re.split(gap + _HEADING, "\n\n" + text.lstrip("\n"))
    turns = [Turn(_ROLES[n.lower()], said) for n, said in zip(parts[::2], parts[1::2], strict=True)]
    if not before:
        return turns
    return [Turn("system", before[2:]), *turns] if len(turns) > 1 and _awaits_reply(turns) else []


def join_at_headings(prompt: str, response: str) -> list[Turn]:
    """Return the turns of a prompt that has headings and of its response, or else none."""
    if prompt.strip() and prompt.strip() in response and "Assistant:" in response:
        whole = split_at_headings(response)  # A preferred response may repeat its prompt.
        return whole if whole and whole[-1].role == "assistant" else []
    if "Human:" not in prompt or not (turns := split_at_headings(prompt)):
        return []
    turns = turns[:-1] if _awaits_reply(turns) else turns
    reply = Turn("assistant", re.sub(r"^(\s*Assistant:)? ?", "", response))
    return [*turns, reply] if turns and turns[-1].role == "user" else []


def _awaits_reply(turns: Sequence[Turn]) -> bool:
    return turns[-1].role == "assistant" and not turns[-1].text.strip()


def pair_turns(turns: Sequence[Turn]) -> Iterator[PairRecord]:
    """Yield a record for each assistant turn, or one without a target if there is no such turn."""
    turns = [turn for turn in turns if turn.role != "system" or turn.text.strip()]
    places = [place for place, turn in enumerate(turns) if turn.role == "assistant"]
    if not places:
        yield PairRecord(_write_source(turns), "")
    for place in places:
        before, reply = turns[:place], turns[place]
        reason = "not text" if any(t.set_aside == "not text" for t in before) else reply.set_aside
        yield PairRecord(_write_source(before), reply.text, {}, reason)


def _write_source(turns: Sequence[Turn]) -> str:
    """Return a lone user's message as it is, and any other turns as a transcript.

    The bracket that opens a role is doubled within a message, so no text can pose as a turn.
    """
    if not any(turn.text.strip() for turn in turns):
        return ""
    if len(turns) == 1 and turns[0].role == "user" and not turns[0].text.startswith("⟦"):
        return turns[0].text
    return "\n\n".join(f"⟦{turn.role}⟧ {turn.text.replace('⟦', '⟦⟦')}" for turn in turns)


def list_items(value: Any) -> Sequence[Any]:
    """Return the items of a list, which may be stored as text, as columns or as one item."""
    if isinstance(value, str) and re.match(r'\s*\[\s*\{\s*"', value):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    elif isinstance(value, str) and value.startswith("[{'"):
        # pandas writes Python's notation into a CSV file, and NumPy's has line breaks for commas.
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = ast.literal_eval(value.replace("}\n {", "}, {"))
    if isinstance(value, Mapping):
        has_columns = any(isinstance(value.get(key), list) for key in SPEAKER_KEYS)
        if has_columns and any(key in value for key in _TEXT_KEYS):
            return list(rows_of_columns(value, "A conversation"))
        return [value] if _find_role(value) else ()
    if getattr(value, "ndim", 0) == 1:  # pandas holds a list as a NumPy array.
        return list(value)
    return value if isinstance(value, list | tuple) else ()


def _read_message(message: Any, where: str) -> Turn:
    require(
        is_conversation([message]),
        f"{where}: a message needs a role and content, but is {printable(repr(message), 80)}",
    )
    speaker, content = (
        next((message[key] for key in keys if message.get(key) is not None), None)
        for keys in (SPEAKER_KEYS, _TEXT_KEYS)
    )
    if (role := _ROLES.get(str(speaker).strip().lower())) is None:
        raise InputError(
            f"{where}: the role {printable(str(speaker), 40)!r} is unknown. The roles are system, "
            "user (or human), assistant (or gpt) and tool."
        )
    parts = list_items(content) if not isinstance(content, str) else ()
    texts = [part.get("text") if isinstance(part, Mapping) else part for part in parts]
    text = "\n".join(to_text(t, where) for t in texts if t) if texts else to_text(content, where)
    calls = message.get("tool_calls") or message.get("function_call")
    if calls or speaker == "function_call":
        written = to_text(calls and json.dumps(calls, ensure_ascii=False, default=str), where)
        return Turn(role, "\n".join(filter(None, (text, written))), "tool call")
    if None in texts:
        return Turn(role, text, "not text")
    return Turn(role, text, "not trained on" if is_false(message.get("weight")) else None)


def is_false(value: Any) -> bool:
    """Tell whether a field holds false or zero, in any format's spelling."""
    return str(value).lower() in ("false", "0", "0.0")

"""The layouts that must be rewritten as plain records before they are read as conversations.

Each function takes a record and its place for messages, and returns the plain records.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from memcart.corpus.objects import rows_of_columns
from memcart.corpus.readers.conversations import list_items
from memcart.corpus.readers.records import to_text
from memcart.errors import require
from memcart.formatting import join_some, printable

Row = Mapping[str, Any]
Unpack = Callable[[Row, str], list[Row]]

_EXCHANGE = {"system": "system", "input": "user", "output": "assistant"}
_CANDIDATE = re.compile(r"(?i)(response|output|completion|answer|conversation|)[_ ]?([a-e0-5])")
_POINTER = re.compile(r"(?i)\s*(?:[a-z]+[_ ])?([a-e0-5])(?:\.0)?\s*")
_MOST_POINTERS = 8
"""The most values that a field of pointers has, with those for ties and for no answer."""


def has_exchanges(value: Any) -> bool:
    """Tell whether a field is a list of objects that each have an input and an output."""
    return any(isinstance(item, Mapping) and "output" in item for item in list_items(value)[:1])


def unpack_xtuner(row: Row, where: str) -> list[Row]:
    """Rewrite the exchanges in XTuner's `conversation` as messages."""
    messages = [
        {"role": role, "content": exchange.get(key)}
        for exchange in _list_exchanges(row, "conversation", where)
        for key, role in _EXCHANGE.items()
    ]
    return [{**row, "conversation": messages}]


def unpack_instances(row: Row, where: str) -> list[Row]:
    """Return a record for each of the `instances` of a task of Self-Instruct."""
    rest = {name: value for name, value in row.items() if not name.startswith("instances.")}
    instances = _list_exchanges(row, "instances", where) or [{}]
    return [rest | {"input": i.get("input"), "instances": i.get("output")} for i in instances]


def unpack_steps(row: Row, where: str) -> list[Row]:
    """Join the steps of TRL's stepwise supervision, which are a target only if all are right."""
    steps, labels = (list_items(row.get(name)) for name in ("completions", "labels"))
    require(len(steps) == len(labels), f"{where} needs one label for each of its completions.")
    reply = {
        "role": "assistant",
        "content": "\n".join(to_text(step, where) for step in steps),
        "weight": all(str(label).lower() in ("true", "1", "1.0") for label in labels),
    }
    return [{**row, "completions": [reply]}]


def choose_pointer_rule(head: Sequence[Row], chosen: str, where: object) -> Unpack | None:
    """Return a function that fetches the response, if `chosen` only says which one was chosen."""
    names = list(dict.fromkeys(name for row in head for name in row))
    values = sorted({str(row.get(chosen))[:40] for row in head} - {"None", ""})
    marks = {found[1].lower() for value in values if (found := _POINTER.fullmatch(value))}
    fields = [found for name in names if (found := _CANDIDATE.fullmatch(name))]
    is_answer = "rejected" in names and len(fields) < 2  # As in a multiple-choice question.
    if not marks or len(values) > _MOST_POINTERS or is_answer:
        return None
    by_mark = {found[2].lower(): found[0] for found in fields}
    require(
        marks <= by_mark.keys() and len(by_mark) == len(fields),
        f"{where}: the field {chosen!r} holds only {join_some([printable(v) for v in values])}, "
        "and it is unclear which responses those stand for. Put the chosen response's text into "
        "it. If they are the responses themselves, rename the field to 'response'.",
    )
    return partial(_follow_pointer, chosen, by_mark)


def _follow_pointer(chosen: str, by_mark: Mapping[str, str], row: Row, where: str) -> list[Row]:
    found = _POINTER.fullmatch(to_text(row.get(chosen), where))
    return [{**row, chosen: found and row.get(by_mark.get(found[1].lower(), ""))}]


def _list_exchanges(row: Row, name: str, where: str) -> Sequence[Row]:
    """Return the objects in a list, which `datasets` may have stored as a column for each key."""
    columns = {key: row[f"{name}.{key}"] for key in _EXCHANGE if f"{name}.{key}" in row}
    items = list(rows_of_columns(columns, where)) if columns else list_items(row.get(name))
    require(
        all(has_exchanges([item]) for item in items),
        f"{where}: each item of {name!r} needs an input and an output.",
    )
    return items

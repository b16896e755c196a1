"""The known layouts of instruction, chat and preference data, whose sources span several fields."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product, takewhile
from typing import Any

from memcart.corpus.languages import LanguagePair
from memcart.corpus.readers import unpacking
from memcart.corpus.readers.conversations import (
    Turn,
    ends_with_reply,
    is_conversation,
    is_false,
    join_at_headings,
    list_items,
    pair_turns,
    read_turns,
    split_at_headings,
)
from memcart.corpus.readers.records import PairRecord, to_text
from memcart.corpus.readers.row_languages import names_a_language_pair
from memcart.corpus.readers.unpacking import Row, Unpack, has_exchanges
from memcart.corpus.settings import CorpusSettings
from memcart.errors import require
from memcart.formatting import TEMPLATE_FIELD, join_some, printable

_CONVERSATIONS = "messages", "conversations", "conversation", "input.messages"
_PROMPTS = "instruction", "instructions", "prompt", "question", "query", "problem", "input"
_CONTEXTS = "input", "inputs", "context", "passage", "question", "query", "prompt"
_CHOICES = "choices", "choices.text", "options"
_RESPONSES = (
    *("output", "response", "completion", "chosen", "preferred_output"),
    *("solution", "answer", "target", "targets"),
)
_SYSTEMS = "system", "system_prompt", "system_message"
"""The names that a field with each role may have, in order of preference and in any case.

A record's contexts and choices are all read, and follow its prompt.
"""

PROMPTS_AND_RESPONSES = list(product(_PROMPTS, _RESPONSES))

_TEXT_PAIRS = [
    *(("question", name) for name in ("sentence", "passage", "text", "context")),
    ("query", "passage"),
    *((f"{name}1", f"{name}2") for name in ("sentence", "question", "text")),
    ("text_a", "text_b"),
    ("premise", "hypothesis"),
]
"""The names of two texts that have one label together."""
_OPTION = re.compile(r"(?:choice|option)[_ ]?([a-j0-9])|([a-j])")
"""The name of a field that holds one possible answer, with that answer's letter or number."""
_CANDIDATES = re.compile(r"(answer|choice|option)(s(\..+)?|[_ ]?[a-e0-9])")
"""The names of the fields that hold the possible answers to a multiple-choice question."""


@dataclass(frozen=True)
class Layout:
    """The fields of a record that make up a conversation."""

    prompt: str | None
    """The field with the user's text, or with the messages before the response."""
    response: str | None
    """The field with the assistant's text, or with the messages that end the conversation."""
    has_optional_fields: bool = True
    """Whether a record's system prompt and history are read too."""
    takes_contexts: bool = False
    """Whether the prompt is an instruction or question that further fields may complete."""
    second_text: str | None = None
    """The field with the text that shares a label with the prompt."""
    unpack: Unpack | None = None
    """The function that rewrites a record as plain ones, if the layout needs that."""
    template: str | None = None

    def describe(self, names: Iterable[str]) -> str:
        """List the fields that are read, among the `names` that the records have."""
        system, history, *contexts = self._find_optional_fields(dict.fromkeys(names))
        fields = [repr(n) for n in (system, history, self.prompt, *contexts, self.response) if n]
        listed = " and ".join(filter(None, (", ".join(fields[:-1]), fields[-1])))
        return f"by {listed}" + (", through the template" if self.template else "")

    def read_records(self, row: Row, number: int, where: str) -> Iterator[PairRecord]:
        """Yield a pair for each assistant turn of the record `row`, which is the `number`th."""
        plain_rows = self.unpack(row, where) if self.unpack and row else [row]
        records = [record for plain in plain_rows for record in self._read_plain(plain, where)]
        for turn_number, record in enumerate(records, 1):
            place = {"conversation_number": number, "turn_number": turn_number}
            extra = {**record.extra_columns, **place} if len(records) > 1 else record.extra_columns
            yield record._replace(extra_columns=extra, continues=turn_number > 1)

    def _read_plain(self, row: Row, where: str) -> Iterator[PairRecord]:
        require(
            not row or self.prompt in row or self.response in row,
            f"{where} has no {' or '.join(filter(None, (self.prompt, self.response)))}.",
        )
        if self.takes_contexts and (late := _find_name(row, _PROMPTS[:2])) and late != self.prompt:
            require(
                not row[late] or str(self.prompt).lower() in _PROMPTS[:2],
                f"{where} has the field {late!r}, which the first records lack. Give them that "
                "field too, or leave it out by choosing the source and the target with --columns.",
            )
        optional = system, history, *contexts = self._find_optional_fields(row)
        turns = self._read_exchange(row, where)
        for context in filter(None, contexts):
            if turns and (more := _read_context(row[context], where)).strip():
                if option := _OPTION.fullmatch(context.strip().lower()):
                    more = f"{(option[1] or option[2]).upper()}. {more}"
                # A field `prompt` beside an instruction may be that instruction, written out.
                is_whole = context.lower() == "prompt" and turns[0].text in more
                joined = more if is_whole else "\n\n".join(filter(str.strip, (turns[0].text, more)))
                turns[0] = turns[0]._replace(text=joined)
        turns[:0] = _read_history(row[history], where) if history else []
        if system and not (turns and turns[0].role == "system"):
            turns.insert(0, Turn("system", to_text(row[system], where)))
        if self.template:
            turns = [self._fill(turn, row, where) for turn in turns]
        used = self.prompt, self.response, *optional
        others = {name: value for name, value in row.items() if name not in used}
        return (record._replace(extra_columns=others) for record in pair_turns(turns))

    def _find_optional_fields(self, row: Row) -> list[str | None]:
        """Return the names of the record's system prompt, history and contexts, or Nones."""
        names = [name for name in row if name != self.prompt] if self.has_optional_fields else []
        spellings = _index_names(names)
        known = (*_CONTEXTS, *_CHOICES) if self.takes_contexts else ()
        contexts = [spellings.get(name) for name in known]
        options = [spellings[name] for name in spellings if _OPTION.fullmatch(name)]
        contexts += options if self.takes_contexts and len(options) > 1 else []
        contexts += [self.second_text] if self.second_text in row else []
        return [_find_name(names, _SYSTEMS), spellings.get("history"), *contexts]

    def _read_exchange(self, row: Row, where: str) -> list[Turn]:
        """Return the turns in the record's prompt and response."""
        prompt = read_turns(row.get(self.prompt), "user", where) if self.prompt else []
        if self.response is None:
            return prompt
        reply = read_turns(row.get(self.response), "assistant", where)
        if is_conversation(row.get(self.response)) and reply[0].role != "assistant":
            # A preferred response often repeats the whole conversation.
            is_whole = [turn.role for turn in prompt] in ([], ["user"]) or reply[0] == prompt[0]
            return reply if is_whole else prompt + reply
        if self.prompt is None and len(reply) == 1:
            rejected = to_text(row.get(_find_name(row, ["rejected"]) or ""), where)
            return split_at_headings(reply[0].text) or _split_at_fork(reply[0].text, rejected)
        is_text = not any(is_conversation(row.get(n or "")) for n in (self.prompt, self.response))
        if self.takes_contexts and is_text and prompt and reply:
            turns = join_at_headings(prompt[0].text, reply[0].text) or prompt + reply
            prompt, reply = turns[:-1], turns[-1:]
        # In TRL's unpaired preferences, a boolean says whether the completion is wanted.
        is_judged = self.has_optional_fields and self.response == "completion"
        if is_judged and str(label := row.get("label")).isalpha() and is_false(label):
            reply = [turn._replace(set_aside="not trained on") for turn in reply]
        return prompt + reply

    def _fill(self, turn: Turn, row: Row, where: str) -> Turn:
        """Write a user's turn as the template says, and return any other turn unchanged."""

        def look_up(field: re.Match[str]) -> str:
            return field[1] or (
                turn.text if field[2] == "source" else to_text(row.get(field[2]), where)
            )

        is_filled = turn.role == "user" and self.template
        return (
            turn._replace(text=TEMPLATE_FIELD.sub(look_up, self.template or ""))
            if is_filled
            else turn
        )


def choose_layout(
    head: Sequence[Row],
    sides: Sequence[str] | None,
    langs: LanguagePair | None,
    settings: CorpusSettings,
    where: object,
) -> Layout | None:
    """Return the layout of the records that begin with `head`, or None if they are plain pairs.

    `sides` are the source and target columns that --columns or the columns' names indicate.
    """
    names = list(dict.fromkeys(name for row in head for name in row))
    chats = [name for name in names if any(is_conversation(row.get(name)) for row in head)]
    known = None if settings.columns else _find_known_layout(names, chats, head)
    if not settings.columns and (texts := find_labelled_texts(names)) and sides == texts[::2]:
        known = Layout(texts[0], texts[2], has_optional_fields=False, second_text=texts[1])
    elif known and sides:
        covered = known.prompt, *(name for name in names if name.lower() in _CONTEXTS)
        is_covered = sides[0] in covered or str(known.prompt).lower() in _CONVERSATIONS
        is_covered |= sides[0].startswith(f"{known.response}.")
        # If an instruction only asks for a translation, every record has a sentence to translate.
        is_translation = langs and langs.to_languages() and all(row.get(sides[0]) for row in head)
        known = known if is_covered and not is_translation else None
    if known is None and sides and (settings.template or {*sides} & {*chats}):
        known = Layout(sides[0], sides[1], has_optional_fields=False)
    elif known and known.response and known.response.lower() == "chosen":
        known = replace(known, unpack=unpacking.choose_pointer_rule(head, known.response, where))
    if known and settings.template:
        _check_template(settings.template, known, names, bool(chats) or not known.response, where)
        return replace(known, template=settings.template)
    return known


def _find_known_layout(
    names: Sequence[str], chats: Sequence[str] = (), head: Sequence[Row] = ()
) -> Layout | None:
    """Return the layout that these fields have. `chats` are those with messages in `head`."""
    if nested := _find_nested_layout(head):
        return nested
    answer, solution = _find_name(names, ["answer"]), _find_name(names, ["solution"])
    if answer and solution and not _are_worked_solutions(head, solution, answer):
        names = [name for name in names if name != solution]
    prompt, response = _find_name(names, _PROMPTS), _find_name(names, _RESPONSES)
    chosen = _find_name(names, ["chosen"])
    if whole := _find_name(chats, _CONVERSATIONS):
        if response and not any(ends_with_reply(row.get(whole)) for row in head):
            return Layout(whole, response)
        # LLaMA-Factory's preferences continue `conversations`, but TRL's repeat `messages`.
        return Layout(whole, chosen if whole.lower() != "messages" else None)
    if prompt and response:
        is_text = prompt not in chats and response not in chats
        return Layout(prompt, response, takes_contexts=is_text)
    if chosen:
        return Layout(None, chosen)
    return Layout(chats[0], None) if len(chats) == 1 else None


def _are_worked_solutions(head: Sequence[Row], solution: str, answer: str) -> bool:
    """Tell whether every answer has a solution, and the solutions are no shorter on the whole."""
    solutions, answers = (
        [0 if row.get(name) is None else len(str(row[name]).strip()) for row in head]
        for name in (solution, answer)
    )
    is_complete = all(s or not a for s, a in zip(solutions, answers, strict=True))
    return is_complete and sum(solutions) >= sum(answers)


def _find_nested_layout(head: Sequence[Row]) -> Layout | None:
    """Return the layout of XTuner, of Self-Instruct or of TRL's stepwise supervision, or None."""
    for row in head:
        if has_exchanges(row.get("conversation")) or "conversation.output" in row:
            return Layout("conversation", None, unpack=unpacking.unpack_xtuner)
        if "instruction" in row and (
            has_exchanges(row.get("instances")) or "instances.output" in row
        ):
            unpack = unpacking.unpack_instances
            return Layout("instruction", "instances", takes_contexts=True, unpack=unpack)
        if "prompt" in row and "completions" in row and len(list_items(row.get("labels"))):
            return Layout("prompt", "completions", unpack=unpacking.unpack_steps)
    return None


def find_labelled_texts(names: Sequence[str]) -> tuple[str, str, str] | None:
    """Return the names of two texts and of their label, as in QNLI, or None.

    Neither a translation with a label nor a multiple-choice question counts as such.
    """
    spellings, label = _index_names(names), _find_name(names, ("label", "gold_label"))
    has_answers = _find_name(names, _RESPONSES) or any(map(_CANDIDATES.fullmatch, spellings))
    if label and not has_answers and not names_a_language_pair(names):
        for first, second in _TEXT_PAIRS:
            if first in spellings and second in spellings:
                return spellings[first], spellings[second], label
    return None


def holds_conversation(name: str, cell: str) -> bool:
    """Tell whether a table's cell is a whole conversation, under a heading that says so."""
    return name.strip().lower() in _CONVERSATIONS and is_one_record({name.strip(): cell})


def is_one_record(document: Row) -> bool:
    """Tell whether a JSON object is one record of a known layout, and does not wrap others."""
    texts = [name for name, value in document.items() if isinstance(value, str)]
    has_messages = any(map(is_conversation, document.values()))
    return has_messages or bool(_find_known_layout(texts, head=[document]))


def _find_name(names: Iterable[str], known: Sequence[str]) -> str | None:
    spellings = _index_names(names)
    return next((spellings[name] for name in known if name in spellings), None)


def _index_names(names: Iterable[str]) -> dict[str, str]:
    return {name.strip().lower(): name for name in names}


def _check_template(
    template: str, layout: Layout, names: Sequence[str], has_messages: bool, where: object
) -> None:
    fields = [name for _, name in TEMPLATE_FIELD.findall(template) if name]
    usable = [name for name in dict.fromkeys(["source", *names]) if name != layout.response]
    listed = join_some([f"{{{printable(name, 40)}}}" for name in usable], most=20)
    for field in fields:
        problem = "is the target" if field == layout.response else "is not a column"
        require(
            field in usable,
            f"{where}: the template names {{{field}}}, which {problem}. It can name {listed}. To "
            f"keep a name as text, double its braces: {{{{{field}}}}}.",
        )
    require(bool(fields), f"{where}: the template names no column. It can name {listed}.")
    require(
        "source" in fields or not has_messages,
        f"{where}: a template for conversations needs {{source}}, which is each user's message.",
    )


def _read_context(value: Any, where: str) -> str:
    """Return the text of a context. A list, such as the choices for a question, has a line each."""
    is_list = isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1
    return "\n".join(to_text(item, where) for item in (value if is_list else [value]))


def _read_history(value: Any, where: str) -> list[Turn]:
    """Return the earlier turns, which are messages or else pairs of a prompt and a response."""
    if is_conversation(value):
        return read_turns(value, "user", where)
    pairs = [] if value is None or (isinstance(value, str) and value in ("", "[]")) else value
    require(
        isinstance(pairs, list) and all(isinstance(p, list | tuple) and len(p) == 2 for p in pairs),
        f"{where}: its history is neither a list of messages nor a list of pairs. To leave it "
        "out, choose the source and the target with --columns.",
    )
    roles = "user", "assistant"
    return [Turn(r, to_text(t, where)) for pair in pairs for r, t in zip(roles, pair, strict=True)]


def _split_at_fork(chosen: str, rejected: str) -> list[Turn]:
    """Take the whole words with which both texts of a preference begin as their prompt."""
    same = takewhile(lambda both: both[0] == both[1], zip(chosen, rejected, strict=False))
    shared = re.match(r"(?s).*\S(?=\s)", chosen[: sum(1 for _ in same)])
    end = shared.end() if shared else 0
    return [Turn("user", chosen[:end]), Turn("assistant", chosen[end:])]

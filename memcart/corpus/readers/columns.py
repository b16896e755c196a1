"""Detection of the columns of a table that hold the source and the target."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from memcart.corpus.languages import (
    LanguagePair,
    choose,
    find_mention,
    fits,
    is_generic_label,
    language_of,
)
from memcart.corpus.readers.conversations import SPEAKER_KEYS
from memcart.corpus.readers.layouts import PROMPTS_AND_RESPONSES, find_labelled_texts
from memcart.corpus.readers.row_languages import are_languages
from memcart.errors import InputError, require
from memcart.formatting import printable

_ROLES = [
    ("source", "target"),
    ("original", "translation"),
    ("source", "translation"),
    ("source", "reference"),
    ("src", "tgt"),
    ("src", "trg"),
    ("src", "ref"),
    ("msgid", "msgstr"),
    ("input", "output"),
    ("input", "target"),
    ("inputs", "targets"),
    ("text", "translation"),
    ("sentence", "translation"),
    ("prompt", "response"),
    ("prompt", "completion"),
]
_OTHER_TASKS = [
    ("question", "answer"),
    ("text", "label"),
    ("sentence", "label"),
    *PROMPTS_AND_RESPONSES,
]
"""Column names for tasks other than translation. In a translation corpus they are extra columns."""
_TEXT_NAMES = {"text", "sentence", "content", "body", "document", "article", "review", "tweet"}
_ALSO_NO_LANGUAGE = {"id", "no", "nr", "to", "ts", "mt"}
_FEWEST_IDS = 10
_MOST_LENGTH_RATIO = 3
_OUTCOME_NAME = re.compile(r"labels?|gold_label|answers?(\..+)?")
Rows = Sequence[Sequence[str]]

_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?")
_IDENTIFIER = re.compile(r"\w+://\S+|[!-~]*\d[!-~]*")
_WORDS = re.compile(r"[^\W\d]\S*\s+\S*[^\W\d]|[\u0e00-\u0eff\u3040-\u9fff]{3}")
"""Two words, or three letters of a script that is written without spaces."""
_NESTED = re.compile(r"""\[['"{[]|\{['"]""")
_NUMBERED_NAME = re.compile(r"(?i)(v|l|col|column|lang|language|sent|sentence|text)?[ _]?(\d+)")


class Choice(NamedTuple):
    """The indices of the source and target columns."""

    source: int
    target: int
    langs: LanguagePair | None = None
    """The language pair, if the table names the languages."""


def choose_by_names(
    names: Sequence[str],
    below: Rows,
    langs: LanguagePair | None,
    columns: Sequence[str],
    where: object,
    refuses_doubt: bool = True,
) -> Choice | None:
    """Choose the columns by treating `names` as a header, or return None if they do not match.

    If the user gave `columns`, only those are looked for. Otherwise the names are matched against
    languages, and against roles such as `source` and `target`. With `refuses_doubt`, it is an error
    if the only match is a column `source` that seems to say where the text came from.
    """
    if columns:
        found = _find(names, columns)
        return found and Choice(
            *found, LanguagePair.from_codes(*(_language(names[n], langs) for n in found))
        )
    labels = {n for n in range(len(names)) if are_labels(non_blank_cells(below, n))}
    # `id` above numbers is not Indonesian, and `source` above `wiki` is not the source.
    sure = ["" if n in labels and _is_ambiguous(name) else name for n, name in enumerate(names)]
    of_text = ["" if n in labels else name for n, name in enumerate(names)]
    origins = [n for n in range(len(names)) if _is_provenance(names, below, n, langs)]
    of_text, roles = (
        ["" if n in origins else x for n, x in enumerate(c)] for c in (of_text, names)
    )
    choice = (
        _choose_by_languages(sure, langs, where)
        or _choose_by_roles(of_text, _ROLES)
        or _choose_by_roles(roles, _ROLES)
        or (langs and _choose_by_mentions(of_text, langs))
        or (None if langs and langs.to_languages() else _choose_for_other_task(roles))
    )
    if not choice and origins and refuses_doubt and (doubtful := _choose_by_roles(names, _ROLES)):
        values = format_row(list(dict.fromkeys(non_blank_cells(below, doubtful.source)))[:3])
        raise InputError(
            f"{where}: the column {names[doubtful.source]!r} seems to say where the text came from "
            f"({values}), and another column to hold the text. "
            + suggest_columns(below, names, origins, doubtful.target)
        )
    return choice


def _is_provenance(
    names: Sequence[str], rows: Rows, column: int, langs: LanguagePair | None
) -> bool:
    """Tell whether a column named `source` holds the origin of a text that is in another column."""
    if _normalise_name(names[column]) not in ("source", "src"):
        return False
    cells = non_blank_cells(rows, column)
    is_repeated, is_prose = are_labels(cells) and len(set(cells)) < len(cells), _are_prose(cells)
    sides = _choose_by_roles(names, _ROLES)
    may_be_text = is_prose or (langs and langs.to_languages() and not are_labels(cells))
    if sides and may_be_text and _could_translate(cells, non_blank_cells(rows, sides.target)):
        return False
    for other, name in enumerate(map(_normalise_name, names)):
        is_target = any(name == target for _, target in _ROLES)
        if other == column or is_target or not _are_prose(text := non_blank_cells(rows, other)):
            continue
        is_shorter = 2 * sum(map(len, cells)) < sum(map(len, text))
        is_named = name in _TEXT_NAMES or any(name == prompt for prompt, _ in _OTHER_TASKS)
        if (is_named and (is_shorter or not is_prose)) or (is_repeated and is_shorter):
            return True
    return False


def _could_translate(first: Sequence[str], second: Sequence[str]) -> bool:
    """Tell whether two columns are varied, and about as long as a text and its translation are."""
    if any(2 * len(set(cells)) <= len(cells) for cells in (first, second)):
        return False
    shorter, longer = sorted(len("".join(cells).encode()) / len(cells) for cells in (first, second))
    return longer < _MOST_LENGTH_RATIO * shorter


def suggest_columns(
    rows: Rows, names: Sequence[str] = (), ignored: Sequence[int] = (), target: int | None = None
) -> str:
    """Return a sentence that asks for --columns, with an example only if one reading is plausible.

    That is so if two columns hold prose, or if one holds prose and one holds class labels.
    """
    width = max([len(names), *map(len, rows)])
    cells = {n: non_blank_cells(rows, n) for n in range(width) if n not in (*ignored, target)}
    found = [n for n in cells if _are_prose(cells[n])]
    if target is not None:
        found.append(target)
    elif len(found) == 1:
        speakers = [n for n, name in enumerate(names) if name in SPEAKER_KEYS]
        found += [n for n in cells if _are_classes(cells[n]) and n not in (*found, *speakers)]
    elif any(_OUTCOME_NAME.fullmatch(_normalise_name(name)) for name in names):
        found = []  # Both texts may be the source, as a passage and a question about it are.
    if len(found) != 2:
        return "Choose the source and the target with --columns, by name or by number."
    source, second = (names[n].strip() if n < len(names) else "" for n in found)
    is_nameable = _find(names, (source, second)) == tuple(found) and all(
        re.fullmatch(r"[^\W\d][\w .-]{0,60}", name) for name in (source, second)
    )
    first, second = (source, second) if is_nameable else (str(n + 1) for n in found)
    option = shlex.quote(f"{first},{second}")
    return f"If column {first} is the source and {second} the target, add --columns {option}."


def _are_prose(cells: Sequence[str]) -> bool:
    """Tell whether the cells are varied running text, as opposed to ids, dates, labels or lists."""
    prose = [cell for cell in cells if _WORDS.search(cell[:200]) and not _NESTED.match(cell)]
    return 2 * len(prose) > len(cells) and 2 * len(set(cells)) > len(cells)


def _are_classes(cells: Sequence[str]) -> bool:
    """Tell whether the cells are a few short values that recur, as class labels do."""
    values = set(cells)
    is_short = all(len(value) <= 30 and value[0] not in "[{" for value in values)
    return is_short and 2 <= len(values) <= min(50, len(cells) / 2)


def choose_by_numbers(columns: Sequence[str], width: int, where: object) -> Choice | None:
    """Choose the columns by the 1-based numbers in `columns`, or return None if it has none."""
    if not columns or not all(column.isdecimal() for column in columns):
        return None
    source, target = (int(column) - 1 for column in columns)
    require(
        min(source, target) >= 0 and max(source, target) < width and source != target,
        f"{where}: --columns {','.join(columns)} must be two numbers from 1 to {width}.",
    )
    return Choice(source, target)


def choose_by_content(rows: Rows, where: object, names: Sequence[str] = ()) -> Choice:
    """Choose the only two non-empty columns, or else the only two that are not ids or labels."""
    width = max(map(len, rows), default=len(names))
    cells = [non_blank_cells(rows, n) for n in range(width)]
    found = [0, 1] if width == 2 else [n for n in range(width) if cells[n]]
    if len(found) > 2:
        found = [n for n in found if not are_labels(cells[n]) and not are_languages(cells[n])]
    elif len(rows) >= _FEWEST_IDS and sum(are_identifiers(cells[n]) for n in found) == 1:
        found = []  # The table holds sentences in one language, with their ids.
    if len(found) == 2 and _are_classes(cells[found[0]]) and _are_prose(cells[found[1]]):
        require(
            _are_prose(list(set(cells[found[0]]))),  # A sentence may have several translations.
            f"{where}: column {found[0] + 1} holds labels, and cannot be taken for the source. "
            + suggest_columns(rows, names, target=found[0]),
        )
    require(
        len(found) == 2,
        f"{where}: it is unclear which columns are the source and the target. "
        f"{suggest_columns(rows, names)} The table begins with: {format_row(names or rows[0])}",
    )
    return Choice(found[0], found[1])


def missing_columns_error(wanted: Sequence[str], names: Sequence[str], where: object) -> InputError:
    header = format_row(names)
    return InputError(f"{where}: --columns {','.join(wanted)} does not match the header: {header}")


def require_no_other_languages(
    names: Sequence[str], langs: LanguagePair | None, where: object, is_header: bool
) -> None:
    """Refuse a first row that seems to be a header for languages other than `langs`.

    Call this only for a row that does not name `langs`. A first sentence pair that merely looks
    like language codes, such as `go` and `ga`, must pass.
    """
    named = {name: code for name in names if (code := _unambiguous_language(name, langs))}
    if langs is None or not named:
        return
    names_one_of_langs = any(fits(code, lang) for code in named.values() for lang in langs)
    is_long = all(len(name) > 3 for name in named)
    require(
        not (is_header or len(named) > 1) or not (names_one_of_langs or is_long or is_header),
        f"{where}: the header names {format_row(list(named))}, but the languages are {langs}. "
        "Correct --langs, or choose the columns with --columns. If the row is a pair, add "
        "--no-header.",
    )


def format_row(cells: Sequence[str]) -> str:
    """Format a row's cells as one short line for a message."""
    return printable(" | ".join(cell[:200] for cell in cells[:50]), 160)


def _normalise_name(name: str) -> str:
    return " ".join(name.casefold().split())


def _find(names: Sequence[str], wanted: Sequence[str]) -> tuple[int, int] | None:
    """Return the indices of the two wanted names, or None if either is missing.

    Names are matched in full, or else by what follows their last dot, as in `translation.en`.
    """
    source, target = map(_normalise_name, wanted)
    for keys in (
        [_normalise_name(name) for name in names],
        [_normalise_name(n).rpartition(".")[2] for n in names],
    ):
        if source != target and source in keys and target in keys:
            return keys.index(source), keys.index(target)
    return None


def _language(name: str, langs: LanguagePair | None) -> str | None:
    return language_of(re.sub(r"^\S+\.(?=\w)", "", name[:100]), langs or ())


def _is_ambiguous(name: str) -> bool:
    """Tell whether a name has a word, such as `id`, that may or may not be a language code."""
    return bool(_ALSO_NO_LANGUAGE & set(re.split(r"[\W_]+", _normalise_name(name[:100]))))


def _unambiguous_language(name: str, langs: LanguagePair | None) -> str | None:
    return None if _is_ambiguous(name) else _language(name, langs)


def _choose_by_roles(names: Sequence[str], known: Sequence[tuple[str, str]]) -> Choice | None:
    plain = [
        re.sub(r"(?<=\w)[\W_]*(text|string|sentence|segment)s?$", "", _normalise_name(n))
        for n in names
    ]
    return next((Choice(*found) for roles in known if (found := _find(plain, roles))), None)


def _choose_for_other_task(names: Sequence[str]) -> Choice | None:
    if texts := find_labelled_texts(names):
        return Choice(names.index(texts[0]), names.index(texts[2]))
    return _choose_by_roles(names, _OTHER_TASKS)


def _choose_by_mentions(names: Sequence[str], langs: LanguagePair) -> Choice | None:
    """Choose columns that mention the languages, as in `en_clean` and `de_clean`.

    A generic name can stand for one of the two, as in `Translation` and `English`.
    """
    codes = [find_mention(name[:100], langs) for name in names]
    unnamed = [n for n, name in enumerate(names) if is_generic_label(name[:100])]
    found = [[n for n, code in enumerate(codes) if code == lang] or unnamed for lang in langs]
    is_plain = all(len(indices) == 1 for indices in found) and found[0] != found[1]
    return Choice(found[0][0], found[1][0], langs) if is_plain else None


def _choose_by_languages(
    names: Sequence[str], langs: LanguagePair | None, where: object
) -> Choice | None:
    if langs is None:
        named = {
            n: code for n, name in enumerate(names) if (code := _unambiguous_language(name, None))
        }
        file_langs = LanguagePair.from_codes(*named.values()) if len(named) == 2 else None
        return Choice(min(named), max(named), file_langs) if file_langs else None
    codes = [_language(name, langs) for name in names]
    source, target = (choose(lang, {*filter(None, codes)}, where) for lang in langs)
    if source is None or target is None or source == target:
        return None
    for code in source, target:
        alike = [name for name, other in zip(names, codes, strict=True) if other == code]
        require(
            len(alike) == 1, f"{where}: {format_row(alike)} are all {code}. Choose with --columns."
        )
    return Choice(codes.index(source), codes.index(target), langs)


def non_blank_cells(rows: Rows, column: int) -> list[str]:
    """Return the non-blank cells of a column."""
    return [row[column] for row in rows if column < len(row) and row[column].strip()]


def are_identifiers(cells: Sequence[str]) -> bool:
    """Tell whether nearly all cells are numbers, ids or URLs."""
    return sum(not label_key(cell) for cell in cells) > 0.9 * len(cells)


def are_labels(cells: Sequence[str]) -> bool:
    """Tell whether the cells are identifiers, a few repeated values or a stock phrase.

    A licence notice is an example of a stock phrase.
    """
    starts = Counter(cell[:20] for cell in cells if len(cell) >= 20)
    return (
        are_identifiers(cells)
        or (len(set(cells)) <= max(1, len(cells) // 10) and len(cells) > 2 and " " not in cells[0])
        or max(starts.values(), default=0) > max(1, 0.9 * len(cells))
    )


def label_key(cell: str) -> str:
    """Return a key that similar labels share: the cell's start, or nothing for an identifier."""
    return "" if _IDENTIFIER.fullmatch(cell[:1000].strip()) else cell[:20] or " "


def looks_like_header(row: Sequence[str], below: Rows) -> bool:
    """Tell whether `row` is a generated header, or has a word above a column of numbers."""
    is_above_numbers = len(below) > 1 and any(
        re.fullmatch(r"[^\W\d].*|#", cell)
        and all(len(other) > n and _NUMBER.fullmatch(other[n]) for other in below)
        for n, cell in enumerate(row)
    )
    return is_above_numbers or is_generated_header(row)


def is_generated_header(row: Sequence[str]) -> bool:
    """Tell whether a row is a generated header, like `0 1`, `V1 V2` or `sentence1 sentence2`."""
    found = [_NUMBERED_NAME.fullmatch(cell[:20]) for cell in row if cell]
    if len(found) < 2 or not found[0]:
        return False
    word, first = found[0][1], int(found[0][2])
    is_counted = all(f and (f[1], int(f[2])) == (word, n) for n, f in enumerate(found, first))
    return is_counted and first <= bool(word)

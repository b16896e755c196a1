"""Detection of the columns of a table that hold the source and the target."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from memcart.corpus.languages import (
    LanguagePair,
    choose,
    fits,
    language_of,
    mentioned,
    names_no_language,
)
from memcart.corpus.readers.cells import Rows, are_identifiers, are_labels, filled_in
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
_OTHER_TASKS = [("question", "answer"), ("text", "label"), ("sentence", "label")]
"""Column names for tasks other than translation. In a translation corpus they are extra columns."""
_ALSO_NO_LANGUAGE = {"id", "no", "nr", "to", "ts", "mt"}
_FEWEST_IDS = 10


class Choice(NamedTuple):
    """The indices of the source and target columns."""

    source: int
    target: int
    langs: LanguagePair | None = None
    """The language pair, if the table names the languages."""


def by_names(
    names: Sequence[str],
    below: Rows,
    langs: LanguagePair | None,
    columns: Sequence[str],
    where: object,
) -> Choice | None:
    """Choose the columns by treating `names` as a header, or return None if they do not match.

    If the user gave `columns`, only those are looked for. Otherwise the names are matched against
    languages, and against roles such as `source` and `target`.
    """
    if columns:
        found = _find(names, columns)
        return found and Choice(
            *found, LanguagePair.told(*(_language(names[n], langs) for n in found))
        )
    labels = {n for n in range(len(names)) if are_labels(filled_in(below, n))}
    # `id` above numbers is not Indonesian, and `source` above `wiki` is not the source.
    sure = ["" if n in labels and _is_doubtful(name) else name for n, name in enumerate(names)]
    of_text = ["" if n in labels else name for n, name in enumerate(names)]
    return (
        _by_languages(sure, langs, where)
        or _by_roles(of_text, _ROLES)
        or _by_roles(names, _ROLES)
        or (langs and _by_mentions(of_text, langs))
        or (None if langs and langs.known() else _by_roles(names, _OTHER_TASKS))
    )


def by_numbers(columns: Sequence[str], width: int, where: object) -> Choice | None:
    """Choose the columns by the 1-based numbers in `columns`, or return None if it has none."""
    if not columns or not all(column.isdecimal() for column in columns):
        return None
    source, target = (int(column) - 1 for column in columns)
    require(
        min(source, target) >= 0 and max(source, target) < width and source != target,
        f"{where}: --columns {','.join(columns)} does not fit columns 1 to {width}.",
    )
    return Choice(source, target)


def by_content(rows: Rows, where: object, names: Sequence[str] = ()) -> Choice:
    """Choose the only two non-empty columns, or else the only two that are not ids or labels."""
    width = max(map(len, rows), default=len(names))
    cells = [filled_in(rows, n) for n in range(width)]
    found = [0, 1] if width == 2 else [n for n in range(width) if cells[n]]
    if len(found) > 2:
        found = [n for n in found if not are_labels(cells[n])]
    elif len(rows) >= _FEWEST_IDS and sum(are_identifiers(cells[n]) for n in found) == 1:
        found = []  # The table holds sentences in one language, with their ids.
    require(
        len(found) == 2,
        f"{where}: it is not plain which of its columns are the source and the target. "
        f"Name them with --columns, as in --columns {','.join(filter(None, names[:2])) or '1,2'}. "
        f"It begins: {shown(names or rows[0])}",
    )
    return Choice(found[0], found[1])


def as_labelled(choice: Choice, rows: Rows, langs: LanguagePair | None) -> Choice:
    """Apply the languages that two extra columns name in every row, if there are such columns.

    The source and target are swapped if those languages are the reverse of `langs`.
    """
    values = (
        set(filled_in(rows, n)) for n in range(len(rows[0]) if rows else 0) if n not in choice[:2]
    )
    codes = [code for v in values if len(v) == 1 and (code := _sure_language(min(v), langs))]
    told = LanguagePair.told(*codes) if len(codes) == 2 and not choice.langs else None
    if told and langs and told.fits(langs.reversed()) and not told.fits(langs):
        return Choice(choice.target, choice.source, langs)
    return choice._replace(langs=told) if told and not langs else choice


def not_in_header(columns: Sequence[str], names: Sequence[str], where: object) -> InputError:
    """Return the error for --columns names that the header lacks."""
    return InputError(f"{where}: --columns {','.join(columns)} is not among {shown(names)}.")


def require_no_other_languages(
    names: Sequence[str], langs: LanguagePair | None, where: object, is_header: bool
) -> None:
    """Refuse a first row that seems to be a header for languages other than `langs`.

    Call this only for a row that does not name `langs`. A first sentence pair that merely looks
    like language codes, such as `go` and `ga`, must pass.
    """
    named = {name: code for name in names if (code := _sure_language(name, langs))}
    if langs is None or not named:
        return
    names_one_of_langs = any(fits(code, lang) for code in named.values() for lang in langs)
    is_long = all(len(name) > 3 for name in named)
    require(
        not (is_header or len(named) > 1) or not (names_one_of_langs or is_long or is_header),
        f"{where}: the header names {shown(list(named))}, but the languages are {langs}. Correct "
        "--langs, or name the columns with --columns. If the row is a pair, add --no-header.",
    )


def shown(cells: Sequence[str]) -> str:
    """Format a row's cells as one short line for a message."""
    return printable(" | ".join(cell[:200] for cell in cells[:50]), 160)


def _key(name: str) -> str:
    return " ".join(name.casefold().split())


def _find(names: Sequence[str], wanted: Sequence[str]) -> tuple[int, int] | None:
    """Return the indices of the two wanted names, or None if either is missing.

    Names are matched in full, or else by what follows their last dot, as in `translation.en`.
    """
    source, target = map(_key, wanted)
    for keys in [_key(name) for name in names], [_key(n).rpartition(".")[2] for n in names]:
        if source != target and source in keys and target in keys:
            return keys.index(source), keys.index(target)
    return None


def _language(name: str, langs: LanguagePair | None) -> str | None:
    return language_of(re.sub(r"^\S+\.(?=\w)", "", name[:100]), langs or ())


def _is_doubtful(name: str) -> bool:
    """Tell whether a name has a word, such as `id`, that may or may not be a language code."""
    return bool(_ALSO_NO_LANGUAGE & set(re.split(r"[\W_]+", _key(name[:100]))))


def _sure_language(name: str, langs: LanguagePair | None) -> str | None:
    return None if _is_doubtful(name) else _language(name, langs)


def _by_roles(names: Sequence[str], known: Sequence[tuple[str, str]]) -> Choice | None:
    plain = [re.sub(r"(?<=\w)[\W_]*(text|string|sentence|segment)s?$", "", _key(n)) for n in names]
    return next((Choice(*found) for roles in known if (found := _find(plain, roles))), None)


def _by_mentions(names: Sequence[str], langs: LanguagePair) -> Choice | None:
    """Choose columns that mention the languages, as in `en_clean` and `de_clean`.

    A generic name can stand for one of the two, as in `Translation` and `English`.
    """
    codes = [mentioned(name[:100], langs) for name in names]
    unnamed = [n for n, name in enumerate(names) if names_no_language(name[:100])]
    found = [[n for n, code in enumerate(codes) if code == lang] or unnamed for lang in langs]
    is_plain = all(len(indices) == 1 for indices in found) and found[0] != found[1]
    return Choice(found[0][0], found[1][0], langs) if is_plain else None


def _by_languages(names: Sequence[str], langs: LanguagePair | None, where: object) -> Choice | None:
    if langs is None:
        named = {n: code for n, name in enumerate(names) if (code := _sure_language(name, None))}
        told = LanguagePair.told(*named.values()) if len(named) == 2 else None
        return Choice(min(named), max(named), told) if told else None
    codes = [_language(name, langs) for name in names]
    source, target = (choose(lang, {*filter(None, codes)}, where) for lang in langs)
    if source is None or target is None or source == target:
        return None
    for code in source, target:
        alike = [name for name, other in zip(names, codes, strict=True) if other == code]
        require(len(alike) == 1, f"{where}: {shown(alike)} are all {code}. Choose with --columns.")
    return Choice(codes.index(source), codes.index(target), langs)

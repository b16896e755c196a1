"""Which of a table's columns hold the source and the target."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from memcart.corpus.languages import LanguagePair, choose, fits, language_of
from memcart.errors import InputError, require
from memcart.wording import printable

_ROLES = [
    ("source", "target"),
    ("source", "translation"),
    ("source", "reference"),
    ("src", "tgt"),
    ("src", "trg"),
    ("src", "ref"),
    ("original", "translation"),
    ("msgid", "msgstr"),
    ("input", "output"),
    ("prompt", "response"),
    ("prompt", "completion"),
]
_ALSO_NO_LANGUAGE = {"id", "no", "nr", "to", "ts", "mt"}
_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?")
_IDENTIFIER = re.compile(r"\w+://\S+|[!-~]*\d[!-~]*")


class Choice(NamedTuple):
    source: int
    target: int
    langs: LanguagePair | None = None
    """If the columns' names are languages."""


def by_names(
    names: Sequence[str], langs: LanguagePair | None, columns: Sequence[str], where: object
) -> Choice | None:
    """What `names` say, if they are a header: the user's `columns`, languages, or roles."""
    if columns and (found := _find(names, columns)):
        return Choice(*found, LanguagePair.told(*(_language(names[n], langs) for n in found)))
    if not columns and (chosen := _by_languages(names, langs, where)):
        return chosen
    plain = [re.sub(r"[\W_]*(text|string|sentence|segment)s?$", "", _key(name)) for name in names]
    for roles in () if columns else _ROLES:
        if found := _find(plain, roles):
            return Choice(*found)
    return None


def by_numbers(columns: Sequence[str], width: int, where: object) -> Choice | None:
    if not columns or not all(column.isdecimal() for column in columns):
        return None
    source, target = (int(column) - 1 for column in columns)
    require(
        min(source, target) >= 0 and max(source, target) < width and source != target,
        f"{where}: --columns {','.join(columns)} does not fit columns 1 to {width}.",
    )
    return Choice(source, target)


def by_content(rows: Sequence[Sequence[str]], where: object, names: Sequence[str] = ()) -> Choice:
    """The only two columns that are filled, or else the only two that are not ids or labels."""
    width = max(map(len, rows), default=len(names))
    cells = [[row[n] for row in rows if n < len(row) and row[n].strip()] for n in range(width)]
    found = [0, 1] if width == 2 else [n for n in range(width) if cells[n]]
    if len(found) > 2:
        found = [n for n in found if not _is_label(cells[n])]
    require(
        len(found) == 2,
        f"{where}: it is not plain which of its columns are the source and the target. "
        f"Name them with --columns, as in --columns {','.join(names[:2]) or '1,2'}. "
        f"It begins: {shown(names or rows[0])}",
    )
    return Choice(found[0], found[1])


def not_in_header(columns: Sequence[str], names: Sequence[str], where: object) -> InputError:
    return InputError(f"{where}: --columns {','.join(columns)} is not among {shown(names)}.")


def require_no_other_languages(
    names: Sequence[str], langs: LanguagePair | None, where: object, is_header: bool
) -> None:
    """For a row that does not name `langs`. A first pair such as `go`, `ga` must pass."""
    named = {name: code for name in names if (code := _sure_language(name, langs))}
    if langs is None or not named:
        return
    is_one_own = any(fits(code, own) for code in named.values() for own in langs)
    is_long = all(len(name) > 3 for name in named)
    require(
        not (is_header or len(named) > 1) or not (is_one_own or is_long or is_header),
        f"{where}: the header names {shown(list(named))}, but the languages are {langs}. Correct "
        "--langs, or name the columns with --columns. If the row is a pair, add --no-header.",
    )


def heads_numbers(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether `row` has a word above a column of numbers, as only a header does."""
    return len(below) > 1 and any(
        re.fullmatch(r"[^\W\d].*|#", cell)
        and all(len(other) > n and _NUMBER.fullmatch(other[n]) for other in below)
        for n, cell in enumerate(row)
    )


def shown(cells: Sequence[str]) -> str:
    return printable(" | ".join(cell[:200] for cell in cells[:50]), 160)


def _key(name: str) -> str:
    return " ".join(name.casefold().split())


def _find(names: Sequence[str], wanted: Sequence[str]) -> tuple[int, int] | None:
    """By the whole name, or else by what follows its last dot, as in `translation.en`."""
    source, target = map(_key, wanted)
    for keys in [_key(name) for name in names], [_key(n).rpartition(".")[2] for n in names]:
        if source != target and source in keys and target in keys:
            return keys.index(source), keys.index(target)
    return None


def _language(name: str, langs: LanguagePair | None) -> str | None:
    return language_of(re.sub(r"^\S+\.(?=\w)", "", name[:100]), langs or ())


def _sure_language(name: str, langs: LanguagePair | None) -> str | None:
    is_doubtful = _ALSO_NO_LANGUAGE & set(re.split(r"[\W_]+", _key(name[:100])))
    return None if is_doubtful else _language(name, langs)


def _by_languages(names: Sequence[str], langs: LanguagePair | None, where: object) -> Choice | None:
    if langs is None:
        named = {n: code for n, name in enumerate(names) if (code := _sure_language(name, None))}
        told = LanguagePair.told(*named.values()) if len(named) == 2 else None
        return Choice(min(named), max(named), told) if told else None
    codes = [_language(name, langs) for name in names]
    source, target = (choose(own, {*filter(None, codes)}, where) for own in langs)
    if source is None or target is None or source == target:
        return None
    for code in source, target:
        alike = [name for name, own in zip(names, codes, strict=True) if own == code]
        require(len(alike) == 1, f"{where}: {shown(alike)} are all {code}. Choose with --columns.")
    return Choice(codes.index(source), codes.index(target), langs)


def _is_label(cells: list[str]) -> bool:
    """Numbers, ids, addresses, a few values over and over, or a stock phrase such as a licence."""
    starts = Counter(cell[:20] for cell in cells if len(cell) >= 20)
    return (
        sum(bool(_IDENTIFIER.fullmatch(cell[:1000].strip())) for cell in cells) > 0.9 * len(cells)
        or (len(set(cells)) <= max(1, len(cells) // 10) and len(cells) > 2 and " " not in cells[0])
        or max(starts.values(), default=0) > max(1, 0.9 * len(cells))
    )

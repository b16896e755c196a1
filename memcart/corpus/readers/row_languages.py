"""Columns that state the languages of each row, which may differ from one row to the next."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import islice
from typing import Any

from memcart.corpus.languages import LanguagePair, fits, is_known, language_of
from memcart.corpus.readers.records import PairRecord, RecordStream, declares
from memcart.corpus.settings import CorpusSettings
from memcart.errors import InputError
from memcart.formatting import join_some

Declared = tuple[str | None, str | None]

_RECORDS_LOOKED_AT = 200
_SOURCE, _TARGET = "s|src|source|from", "t|tgt|trg|tar|target|to|dst|ref"
_LANGUAGE = "(lang|language|locale)(code|id)?"
_NAMES = {
    "source": f"({_SOURCE}){_LANGUAGE}|{_LANGUAGE}({_SOURCE})|sl|from",
    "target": f"({_TARGET}){_LANGUAGE}|{_LANGUAGE}({_TARGET})|tl|to",
    "pair": "lp|langs|languages|(lang|language)?pair|(translation)?direction",
    "pair or locale": r"(lang|language)(code|id)?|column\d+",
    "unordered": rf".*(lang|locale|code).*|[a-z]*\d+|{_SOURCE}|{_TARGET}",
    "either": _LANGUAGE,
}
"""The names of the columns that give each kind of language, in lower case without punctuation."""


@dataclass(frozen=True)
class _LanguageColumns:
    """The names of the columns that state a row's languages."""

    source: str | None = None
    target: str | None = None
    pair: str | None = None
    """The column with both languages, as in `en-de`."""
    either: str | None = None
    """The column with the language of one side, which does not say which side that is."""

    def read(self, row: Mapping[str, Any], langs: LanguagePair | None) -> Declared:
        """Return the languages of the row's source and target, or None where it states none."""

        def code(name: str | None) -> str | None:
            cell = _read_cell(row, name)
            return _parse_language(cell, langs) or cell or None

        if self.pair:
            return _parse_pair(_read_cell(row, self.pair)) or (None, None)
        if (either := code(self.either)) and langs:
            return (either, None) if fits(either, langs.source) else (None, either)
        return code(self.source), code(self.target)

    def restate(self, langs: LanguagePair) -> dict[str, str]:
        """Return the cells of a row that has been turned round to `langs`."""
        cells = {self.source: langs.source, self.target: langs.target, self.pair: str(langs)}
        return {name: cell for name, cell in cells.items() if name}


def apply_row_languages(
    stream: RecordStream, langs: LanguagePair | None, settings: CorpusSettings, where: object
) -> RecordStream:
    """Turn round the rows that state `langs` in reverse, and set aside those in other languages."""
    if stream.langs or not stream.names or (langs and not langs.to_languages()):
        return stream
    head = [record.extra_columns for record in islice(stream.records(), _RECORDS_LOOKED_AT)]
    if (columns := _find_columns(head, langs)) is None:
        return stream
    step = -1 if settings.columns and _are_columns_reversed(stream) else 1

    def read(row: Mapping[str, Any]) -> Sequence[str | None]:
        return columns.read(row, langs)[::step]

    if langs is None:
        found = list(dict.fromkeys(LanguagePair.from_codes(*read(row)) for row in head))
        pairs = [str(pair) for pair in found if pair]
        if len(pairs) > 1 and not settings.name:
            raise InputError(
                f"{where}: its rows are in several language pairs: {join_some(pairs, most=10)}. "
                f"Choose with --langs, as in --langs {pairs[0]}."
            )
        if len(pairs) != 1 or settings.name:
            is_stated = len(found) == 1 and not (columns.pair or settings.columns)
            return replace(stream, langs=found[0] if is_stated else None)
    wanted = langs or LanguagePair.parse(pairs[0])

    @cache
    def is_forward(source: str | None, target: str | None) -> bool:
        return declares(source, target, wanted)

    if settings.columns and not any(is_forward(*read(row)) for row in head):
        return stream  # The language columns describe other text than the user chose.

    def records() -> Iterator[PairRecord]:
        restated = columns.restate(wanted if step > 0 else wanted.swap())
        for record in stream.records():
            source, target = read(record.extra_columns)
            if is_forward(source, target):
                yield record
            elif is_forward(target, source):
                yield record.swap()._replace(extra_columns={**record.extra_columns, **restated})
            else:
                yield record._replace(set_aside=record.set_aside or "other languages")

    names = " and ".join(repr(name) for name in vars(columns).values() if name)
    how = f"{stream.how}, with each row's languages from {names}"
    return replace(stream, how=how, records=records, langs=None if columns.either else wanted)


def are_languages(cells: Sequence[str], langs: LanguagePair | None = None) -> bool:
    """Tell whether nearly all of these non-blank cells are codes or names of languages."""
    return sum(bool(_parse_language(cell[:40], langs)) for cell in cells) > 0.8 * len(cells)


def names_a_language_pair(names: Sequence[str]) -> bool:
    """Tell whether any of these columns is named for a translation's language or direction."""
    pattern = "|".join([_NAMES["source"], _NAMES["target"], _NAMES["pair"], f"{_LANGUAGE}2"])
    return any(re.fullmatch(pattern, _simplify_name(name)) for name in names)


def _simplify_name(name: str) -> str:
    return re.sub(r"^\S+\.|[\W_]", "", name.lower())


def _find_columns(
    head: Sequence[Mapping[str, Any]], langs: LanguagePair | None
) -> _LanguageColumns | None:
    names = dict.fromkeys(name for row in head for name in row)
    cells = {name: [cell for row in head if (cell := _read_cell(row, name))] for name in names}
    single = [name for name in names if are_languages(cells[name], langs)]
    double = [name for name in names if cells[name] and all(map(_parse_pair, cells[name]))]

    def named(kind: str, among: Sequence[str]) -> str | None:
        plain = {_simplify_name(name): name for name in among}
        return next((name for key, name in plain.items() if re.fullmatch(_NAMES[kind], key)), None)

    if (source := named("source", single), target := named("target", single)) != (None, None):
        return _LanguageColumns(source, target)
    # A cell such as `pt-br` may be one language with its region.
    fitting = [name for name in double if _may_state(cells[name], langs)]
    if pair := named("pair", double) or named("pair or locale", fitting):
        return _LanguageColumns(pair=pair)
    single = [name for name in single if named("unordered", [name])]
    codes = [{_parse_language(cell, langs) or "" for cell in cells[name]} for name in single]
    is_wanted = any(fits(code, lang) for c in codes for code in c for lang in langs or ())
    if len(single) == 2 and (is_wanted or (not langs and len(set.union(*codes)) > 1)):
        return _LanguageColumns(*single)
    either = named("either", single)
    return _LanguageColumns(either=either) if either and langs else None


def _may_state(cells: Sequence[str], langs: LanguagePair | None) -> bool:
    """Tell whether any cell is the pair `langs` in either direction, or any pair without them."""
    pairs = [pair for cell in cells if (pair := _parse_pair(cell)) and pair[0] != pair[1]]
    if langs is None:
        return bool(pairs) and not any(cell.isupper() for cell in cells)
    return any(declares(*pair, wanted) for pair in pairs for wanted in (langs, langs.swap()))


def _are_columns_reversed(stream: RecordStream) -> bool:
    """Tell whether --columns takes the table's second side as the source."""
    first, second = (re.split(r"[\W_]", name.lower())[0] for name in stream.names)
    if re.fullmatch(_SOURCE, first) or re.fullmatch(_SOURCE, second):
        return not re.fullmatch(_SOURCE, first)
    return stream.places[0] > stream.places[1]


def _read_cell(row: Mapping[str, Any], name: str | None) -> str:
    cell = row.get(name) if name else None
    return cell[:40].strip() if isinstance(cell, str) else ""


@lru_cache(maxsize=4096)
def _parse_language(cell: str, langs: LanguagePair | None) -> str | None:
    return None if _parse_pair(cell) and not cell.isupper() else language_of(cell, langs or ())


@lru_cache(maxsize=4096)
def _parse_pair(cell: str) -> Declared | None:
    """Return the languages of a cell such as `en-de`, `en2de` or `eng_Latn-deu_Latn`, or None."""
    code = r"([a-z]{2,3}(?:_[A-Z][A-Za-z]{1,3})?)"
    cell = cell.lower() if cell.isupper() else cell
    found = re.fullmatch(rf"{code} ?(?:-|2|->|>|→|_|_to_| to ) ?{code}", cell)
    return (found[1], found[2]) if found and all(map(is_known, found.groups())) else None

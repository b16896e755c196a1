"""What the tests take: their items, and the words of the two languages that they look for."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from memcart.errors import InputError, require
from memcart.studies.compositionality.lexicon import Inflected, Word
from memcart.studies.tables import Table

NP_VP, CONJUNCTION = "systematicity_np_vp", "systematicity_conj"
SYNONYMS, IDIOMS = "substitutivity", "overgeneralisation"
SOURCES = {
    NP_VP: ("original", "np_changed", "vp_changed"),
    CONJUNCTION: ("s1_s2", "s1prime_s2", "s3_s2"),
    SYNONYMS: ("british", "american"),
    IDIOMS: ("source",),
}
"""Each table's columns to translate. `reference` is of the first."""
UNITS = {SYNONYMS: "synonym", IDIOMS: "idiom"}
"""The columns that hold the `id` of an `Entry`."""

_DUTCH = {
    SYNONYMS: ["nl", "model_translations1", "model_translations2"],
    IDIOMS: ["dutch_keywords"],
}


class Entry(NamedTuple):
    """A pair of synonyms, or an idiom."""

    name: str
    words: tuple[str, ...]
    """In the target language: the pair's translations, or the idiom's literal keywords."""
    clauses: tuple[Inflected, ...] = ()
    """One for each of the table's `SOURCES`. Only the built-in ones have a Dutch side."""
    is_dutch: bool = True


Entries = Mapping[str, Entry]


@dataclass(frozen=True)
class Material:
    items: Mapping[str, pl.DataFrame]
    """With `data`, `template`, the `SOURCES`, `reference`, and the `UNITS`."""
    entries: Mapping[str, Entries]

    def sources(self, *tests: str) -> list[str]:
        columns = (self.items[t][c] for t in tests if t in self.items for c in SOURCES[t])
        return list(dict.fromkeys(text for column in columns for text in column if text))


def read_items(test: str, table: Table, entries: Entries) -> pl.DataFrame:
    """Without `data` and `template`, all rows are of one kind."""
    unit = {UNITS[test]: entries} if test in UNITS else {}
    texts = dict.fromkeys(SOURCES[test], str)
    defaults = {"data": "all", "template": "0", "reference": ""}
    if test == NP_VP:
        del texts["vp_changed"]
        defaults["vp_changed"] = ""
    given = dict.fromkeys(filter(table.has, defaults), str)
    items = table.columns(**texts, **unit, **given).with_columns(pl.all().str.strip_chars())
    for column in texts:
        _require_filled(table, items[column])
    return items.with_columns(**{c: pl.lit(own) for c, own in defaults.items() if c not in given})


def read_entries(test: str, table: Table, with_clauses: bool) -> Entries:
    if test == SYNONYMS:
        names, clauses, lists = ["en1", "en2"], ["singular", "plural"], ["translations"]
    else:
        names, clauses, lists = ["idiom"], ["clause"], ["keywords"]
    if is_dutch := table.has(*_DUTCH[test]) and not table.has(*lists):
        lists = _DUTCH[test]
    needed = ["id", *names, lists[0], *clauses * with_clauses]
    cells = table.columns(**dict.fromkeys([*needed, *lists], str))
    cells = cells.with_columns(pl.all().str.strip_chars())
    for column in needed:
        _require_filled(table, cells[column])
    entries = {}
    for number, row in enumerate(cells.to_dicts()):
        where = table.where(number)
        require(row["id"] not in entries, f"{where}: its id stands further up too.")
        words = [word.strip().lower() for own in lists for word in row[own].split(";")]
        require(any(words), f"{where}: {lists[0]} has no word.")
        entries[row["id"]] = Entry(
            " / ".join(row[own] for own in names),
            tuple(filter(None, words)),
            _clauses(test, row, where) if with_clauses else (),
            is_dutch,
        )
    return entries


def _clauses(test: str, row: Mapping[str, str], where: str) -> tuple[Inflected, ...]:
    if test == IDIOMS:
        return (Inflected(Word(row["clause"], ""), Word(row["clause"], "")),)
    parts = [row[number].rpartition(row["en1"]) for number in Inflected._fields]
    require(all(found for _, found, _ in parts), f"{where}: singular and plural must hold en1.")
    return tuple(
        Inflected(*(Word(f"{before}{row[variant]}{after}", "") for before, _, after in parts))
        for variant in ("en1", "en2")
    )


def _require_filled(table: Table, cells: pl.Series) -> None:
    for row in (cells == "").arg_true()[:1]:
        raise InputError(f"{table.where(row)}: {cells.name} is empty.")

"""The test suite: the tests' items, and the synonyms and idioms that they look for."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from memcart.errors import InputError, require
from memcart.studies.compositionality.lexicon import Bilingual, Inflected
from memcart.studies.tables import Table

NP_VP, CONJUNCTION = "systematicity_np_vp", "systematicity_conj"
SYNONYMS, IDIOMS = "substitutivity", "overgeneralisation"
SOURCES = {
    NP_VP: ("original", "np_changed", "vp_changed"),
    CONJUNCTION: ("s1_s2", "s1prime_s2", "s3_s2"),
    SYNONYMS: ("british", "american"),
    IDIOMS: ("source",),
}
"""The columns to translate in each test's table. `reference` is the translation of the first."""
UNITS = {SYNONYMS: "synonym", IDIOMS: "idiom"}
"""The column that holds the `id` of an item's `LexicalEntry`, for each test that has entries."""

_DUTCH = {
    SYNONYMS: ["nl", "model_translations1", "model_translations2"],
    IDIOMS: ["dutch_keywords"],
}


class LexicalEntry(NamedTuple):
    """A pair of synonyms, or an idiom."""

    name: str
    words: tuple[str, ...]
    """The synonyms' translations or the idiom's literal keywords, in the target language."""
    clauses: tuple[Inflected, ...] = ()
    """The relative clauses for generating items, one for each of the test's `SOURCES`.

    Only the built-in entries have Dutch translations of their clauses.
    """
    is_dutch: bool = True


Entries = Mapping[str, LexicalEntry]


@dataclass(frozen=True)
class Suite:
    """The items and entries of the chosen tests, keyed by the name of each test's table."""

    items: Mapping[str, pl.DataFrame]
    """Each test's items, with `data`, `template`, `reference` and its `SOURCES` and `UNITS`."""
    entries: Mapping[str, Entries]

    def sources(self, *tests: str) -> list[str]:
        """Return the distinct, non-empty source sentences of the given tests."""
        columns = (self.items[t][c] for t in tests if t in self.items for c in SOURCES[t])
        return list(dict.fromkeys(text for column in columns for text in column if text))


def read_items(test: str, table: Table, entries: Entries) -> pl.DataFrame:
    """Read and check a test's items.

    If the table lacks the column `data` or `template`, all rows get the same value for it.
    """
    unit = {UNITS[test]: entries} if test in UNITS else {}
    texts = dict.fromkeys(SOURCES[test], str)
    defaults = {"data": "all", "template": "0", "reference": ""}
    if test == NP_VP:
        del texts["vp_changed"]
        defaults["vp_changed"] = ""
    optional = dict.fromkeys(filter(table.has, defaults), str)
    items = table.columns(**texts, **unit, **optional).with_columns(pl.all().str.strip_chars())
    for column in texts:
        _require_filled(table, items[column])
    return items.with_columns(
        **{c: pl.lit(default) for c, default in defaults.items() if c not in optional}
    )


def read_entries(test: str, table: Table, with_clauses: bool) -> Entries:
    """Read and check a table of synonyms or idioms, and return its entries by id.

    With `with_clauses`, the table must also have the clauses that are needed to generate items.
    """
    if test == SYNONYMS:
        names, clauses, lists = ["en1", "en2"], ["singular", "plural"], ["translations"]
    else:
        names, clauses, lists = ["idiom"], ["clause"], ["keywords"]
    if is_dutch := table.has(*_DUTCH[test]) and not table.has(*lists):
        lists = _DUTCH[test]
    needed = ["id", *names, lists[0], *(clauses if with_clauses else [])]
    cells = table.columns(**dict.fromkeys([*needed, *lists], str))
    cells = cells.with_columns(pl.all().str.strip_chars())
    for column in needed:
        _require_filled(table, cells[column])
    entries = {}
    for number, row in enumerate(cells.to_dicts()):
        where = table.where(number)
        require(row["id"] not in entries, f"{where}: this id already occurs in an earlier row.")
        words = [word.strip().lower() for column in lists for word in row[column].split(";")]
        require(any(words), f"{where}: the column {lists[0]} has no words.")
        entries[row["id"]] = LexicalEntry(
            " / ".join(row[column] for column in names),
            tuple(filter(None, words)),
            _parse_clauses(test, row, where) if with_clauses else (),
            is_dutch,
        )
    return entries


def _parse_clauses(test: str, row: Mapping[str, str], where: str) -> tuple[Inflected, ...]:
    """Return a row's English clauses: one for an idiom, or one for each of two synonyms."""
    if test == IDIOMS:
        return (Inflected(Bilingual(row["clause"], ""), Bilingual(row["clause"], "")),)
    parts = [row[number].rpartition(row["en1"]) for number in Inflected._fields]
    require(
        all(found for _, found, _ in parts),
        f"{where}: singular and plural must both contain the word in en1.",
    )
    return tuple(
        Inflected(*(Bilingual(f"{before}{row[variant]}{after}", "") for before, _, after in parts))
        for variant in ("en1", "en2")
    )


def _require_filled(table: Table, cells: pl.Series) -> None:
    for row in (cells == "").arg_true()[:1]:
        raise InputError(f"{table.where(row)}: {cells.name} is empty.")

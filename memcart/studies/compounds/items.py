"""The noun compounds of the study, each with a paraphrase for every relation."""

import json
import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from memcart.errors import InputError, require
from memcart.formatting import join_some, printable
from memcart.studies.tables import Table

_TEMPLATES = {
    "COMP-R": "{head} that {be} composed of {modifier}",
    "CONT-R": "{head} that contain{s} {modifier}",
    "LOCATION": "{head} that {be} located in {modifier}",
    "PARTONOMY": "{head} that {be} part of {modifier}",
    "PROD-R": "{head} that {modifier} produce{its_s}",
    "PRODUCTION": "{head} that produce{s} {modifier}",
    "PURPOSE": "{head} intended for {modifier}",
    "TOPIC-R": "{head} that {be} about {modifier}",
    "USG-R": "{head} that use{s} {modifier}",
}
RELATIONS = list(_TEMPLATES)

_SCORES = "surprisal_"
_STRAY_WORDS = re.compile(r" s(?= )| that is(?= that | intended for )")
"""A pattern for the stray words in the published paraphrases, as in `contains s roses`.

They are removed because they give the answer away.
"""

Scores = NDArray[np.float64]
"""Surprisals, with a row for each compound and a column for each relation. The lowest wins."""


@dataclass(frozen=True)
class Compound:
    """A noun compound, its correct relation and its candidate paraphrases."""

    text: str
    relation: str
    paraphrases: tuple[str, ...]
    """A paraphrase for each relation, in the order of `RELATIONS`."""
    is_plural: bool = False
    is_malformed: bool = False
    """Whether the input table marks the compound's paraphrases as malformed."""

    @classmethod
    def from_templates(
        cls, text: str, relation: str, modifier: str = "", is_plural: bool = False
    ) -> Self:
        """Build a compound whose paraphrases are made from the standard templates.

        `modifier` is the form of the first noun in a paraphrase, such as `olives` or `a car`.
        """
        first, _, head = text.rpartition(" ")
        parts = {
            "head": head if is_plural else f"{article(head)} {head}",
            "modifier": modifier or first,
            "be": "are" if is_plural else "is",
            "s": "" if is_plural else "s",
            "its_s": "" if modifier.endswith(plural(first)) else "s",
        }
        return cls(
            text,
            relation,
            tuple(template.format(**parts) for template in _TEMPLATES.values()),
            is_plural,
        )

    @property
    def gold(self) -> int:
        """The index of the correct relation in `RELATIONS`."""
        return RELATIONS.index(self.relation)

    @property
    def sentences(self) -> list[str]:
        """A full sentence for each paraphrase, in the form "<compound> is <paraphrase>"."""
        return [
            f"{self.text} {'are' if self.is_plural else 'is'} {paraphrase}"
            for paraphrase in self.paraphrases
        ]


def article(noun: str) -> str:
    """Return the indefinite article for a noun, judging by its spelling."""
    sounds_otherwise = noun.lower().startswith(("eu", "unit", "univ", "use", "uti", "hour", "hon"))
    return "an" if (noun[0].lower() in "aeiou") != sounds_otherwise else "a"


def plural(noun: str) -> str:
    """Return the plural of a noun, judging only by its ending."""
    if noun.endswith(("ies", "ics")):
        return noun
    if noun.endswith("y") and noun[-2:-1] not in "aeiou":
        return f"{noun[:-1]}ies"
    return noun + ("es" if noun.endswith(("s", "x", "z", "ch", "sh", "ato")) else "s")


def read_compounds(table: Table) -> tuple[list[Compound], dict[str, Scores]]:
    """Return the compounds in a table, and any surprisals that it has, by their model's name."""
    if table.has("incorrect"):
        table = _flatten_published_json(table)
    texts = read_compound_column(table, "compound")
    relations = table.columns(relation=RELATIONS)["relation"].to_list()
    are_plural = _read_flags(table, "number", "s", "p")
    if not table.has("paraphrase"):
        modifiers = table.cells["modifier"] if table.has("modifier") else [""] * len(table)
        return list(map(Compound.from_templates, texts, relations, modifiers, are_plural)), {}

    paraphrases = table.columns(paraphrase=str, correct="01")["paraphrase"].str.strip_chars()
    are_correct, are_malformed = (
        _read_flags(table, column, "0", "1") for column in ("correct", "malformed")
    )
    groups: dict[tuple[str, str], list[int]] = {}
    ids = table.cells["id"] if table.has("id") else texts
    for row, key in enumerate(zip(ids, texts, strict=True)):
        require(bool(paraphrases[row]), f"{table.where(row)}: the paraphrase is empty.")
        groups.setdefault(key, []).append(row)

    compounds = []
    for (_, text), rows in groups.items():
        where = f"{table.where(rows[0])}: {printable(text, 40)!r}"
        rows.sort(key=lambda row: RELATIONS.index(relations[row]))
        row_relations = [relations[row] for row in rows]
        faults = [
            f"{row_relations.count(name)} for {name}"
            for name in RELATIONS
            if row_relations.count(name) != 1
        ]
        require(
            not faults, f"{where} needs one row for each relation, but has {join_some(faults)}."
        )
        right = [row for row in rows if are_correct[row]]
        require(len(right) == 1, f"{where} needs one correct paraphrase, not {len(right)}.")
        (gold,) = right
        compounds.append(
            Compound(
                text,
                relations[gold],
                tuple(paraphrases[rows]),
                are_plural[gold],
                are_malformed[gold],
            )
        )
    row_indices = np.array(list(groups.values()))
    return compounds, {
        name.removeprefix(_SCORES): table.columns(**{name: float})[name].to_numpy()[row_indices]
        for name in table.cells.columns
        if name.startswith(_SCORES)
    }


def _flatten_published_json(table: Table) -> Table:
    """Convert the published JSON to a table with a row for each paraphrase.

    The JSON has a record for each compound, with its paraphrases nested inside.
    """
    rows, numbers = [], []
    cells = table.columns(id=str, compound=str, num=["s", "p"], correct=str, incorrect=str)
    for row, (id_, text, number, right, wrong) in enumerate(cells.rows()):
        try:
            given = json.loads(right), *json.loads(wrong)
            options = [
                (str(option["label"]), " ".join(option["paraphrase"].split())) for option in given
            ]
        except (ValueError, TypeError, KeyError, AttributeError):
            raise InputError(
                f"{table.where(row)}: the field correct, and each entry in the list incorrect, "
                "must have a label and a paraphrase."
            ) from None
        for n, (label, paraphrase) in enumerate(options):
            rows.append((id_, text, number, label, _STRAY_WORDS.sub("", paraphrase), int(n == 0)))
        numbers += [table.numbers[row]] * len(options)
    names = "id", "compound", "number", "relation", "paraphrase", "correct"
    flat = pl.DataFrame(rows, names, orient="row").cast(pl.String)
    return replace(table, cells=flat, numbers=numbers)


def read_compound_column(table: Table, column: str) -> list[str]:
    """Return a column's compounds, after checking that each has a modifier and a head."""
    texts = [" ".join(cell.split()) for cell in table.columns(**{column: str})[column]]
    for row, text in enumerate(texts):
        require(
            " " in text,
            f"{table.where(row)}: {column} must be a modifier and a head with a space between "
            f"them, not {printable(text, 40)!r}.",
        )
    return texts


def _read_flags(table: Table, column: str, no: str, yes: str) -> list[bool]:
    """Return an optional two-valued column as booleans, which are all False if it is absent."""
    if not table.has(column):
        return [False] * len(table)
    return (table.columns(**{column: [no, yes]})[column] == yes).to_list()

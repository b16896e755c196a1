"""Compounds, each with a paraphrase for every relation."""

import json
import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from memcart.errors import InputError, require
from memcart.studies.tables import Table
from memcart.wording import listed, printable

_WORDINGS = {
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
RELATIONS = list(_WORDINGS)

_SCORES = "surprisal_"
_SLIPS = re.compile(r" s(?= )| that is(?= that | intended for )")
"""Stray words in the published paraphrases, as in `contains s roses`. They give the answer away."""

Scores = NDArray[np.float64]
"""A row for each compound, and a column for each relation. The lowest wins."""


@dataclass(frozen=True)
class Compound:
    text: str
    relation: str
    paraphrases: tuple[str, ...]
    """In the order of `RELATIONS`."""
    is_plural: bool = False
    is_malformed: bool = False

    @classmethod
    def worded(cls, text: str, relation: str, modifier: str = "", is_plural: bool = False) -> Self:
        """`modifier` is how the first noun stands in a paraphrase, as `olives` or `a car`."""
        first, _, head = text.rpartition(" ")
        parts = {
            "head": head if is_plural else f"{article(head)} {head}",
            "modifier": modifier or first,
            "be": "are" if is_plural else "is",
            "s": "" if is_plural else "s",
            "its_s": "" if modifier.endswith(plural(first)) else "s",
        }
        return cls(
            text, relation, tuple(own.format(**parts) for own in _WORDINGS.values()), is_plural
        )

    @property
    def gold(self) -> int:
        return RELATIONS.index(self.relation)

    @property
    def sentences(self) -> list[str]:
        return [
            f"{self.text} {'are' if self.is_plural else 'is'} {own}" for own in self.paraphrases
        ]


def article(noun: str) -> str:
    """By its spelling."""
    sounds_otherwise = noun.lower().startswith(("eu", "unit", "univ", "use", "uti", "hour", "hon"))
    return "an" if (noun[0].lower() in "aeiou") != sounds_otherwise else "a"


def plural(noun: str) -> str:
    """By its ending alone."""
    if noun.endswith(("ies", "ics")):
        return noun
    if noun.endswith("y") and noun[-2:-1] not in "aeiou":
        return f"{noun[:-1]}ies"
    return noun + ("es" if noun.endswith(("s", "x", "z", "ch", "sh", "ato")) else "s")


def read_compounds(table: Table) -> tuple[list[Compound], dict[str, Scores]]:
    """With the surprisals that the table itself has, by the name of their model."""
    if table.has("incorrect"):
        table = _flattened(table)
    texts = two_nouns(table, "compound")
    relations = table.columns(relation=RELATIONS)["relation"].to_list()
    are_plural = _flags(table, "number", "s", "p")
    if not table.has("paraphrase"):
        modifiers = table.cells["modifier"] if table.has("modifier") else [""] * len(table)
        return list(map(Compound.worded, texts, relations, modifiers, are_plural)), {}

    paraphrases = table.columns(paraphrase=str, correct="01")["paraphrase"].str.strip_chars()
    are_correct, are_malformed = (_flags(table, own, "0", "1") for own in ("correct", "malformed"))
    groups: dict[tuple[str, str], list[int]] = {}
    ids = table.cells["id"] if table.has("id") else texts
    for row, key in enumerate(zip(ids, texts, strict=True)):
        require(bool(paraphrases[row]), f"{table.where(row)}: the paraphrase is empty.")
        groups.setdefault(key, []).append(row)

    compounds = []
    for (_, text), rows in groups.items():
        where = f"{table.where(rows[0])}: {printable(text, 40)!r}"
        rows.sort(key=lambda row: RELATIONS.index(relations[row]))
        own = [relations[row] for row in rows]
        faults = [f"{own.count(name)} for {name}" for name in RELATIONS if own.count(name) != 1]
        require(not faults, f"{where} needs one row for each relation, but has {listed(faults)}.")
        right = [row for row in rows if are_correct[row]]
        require(len(right) == 1, f"{where} needs one correct paraphrase, not {len(right)}.")
        traits = are_plural[right[0]], are_malformed[right[0]]
        compounds.append(Compound(text, relations[right[0]], tuple(paraphrases[rows]), *traits))
    places = np.array(list(groups.values()))
    return compounds, {
        name.removeprefix(_SCORES): table.columns(**{name: float})[name].to_numpy()[places]
        for name in table.cells.columns
        if name.startswith(_SCORES)
    }


def _flattened(table: Table) -> Table:
    """The published JSON has a record for each compound, with its paraphrases inside."""
    rows, numbers = [], []
    cells = table.columns(id=str, compound=str, num=["s", "p"], correct=str, incorrect=str)
    for row, (id_, text, number, right, wrong) in enumerate(cells.rows()):
        try:
            given = json.loads(right), *json.loads(wrong)
            options = [(str(own["label"]), " ".join(own["paraphrase"].split())) for own in given]
        except (ValueError, TypeError, KeyError, AttributeError):
            raise InputError(
                f"{table.where(row)}: correct, and each of the list incorrect, needs a label and "
                "a paraphrase."
            ) from None
        for n, (label, paraphrase) in enumerate(options):
            rows.append((id_, text, number, label, _SLIPS.sub("", paraphrase), int(n == 0)))
        numbers += [table.numbers[row]] * len(options)
    names = "id", "compound", "number", "relation", "paraphrase", "correct"
    flat = pl.DataFrame(rows, names, orient="row").cast(pl.String)
    return replace(table, cells=flat, numbers=numbers)


def two_nouns(table: Table, column: str) -> list[str]:
    texts = [" ".join(own.split()) for own in table.columns(**{column: str})[column]]
    for row, text in enumerate(texts):
        require(
            " " in text,
            f"{table.where(row)}: {column} must be a modifier and a head with a space between "
            f"them, not {printable(text, 40)!r}.",
        )
    return texts


def _flags(table: Table, column: str, no: str, yes: str) -> list[bool]:
    if not table.has(column):
        return [False] * len(table)
    return (table.columns(**{column: [no, yes]})[column] == yes).to_list()

"""Novel compounds, in which one noun of a known compound is replaced by a more general one.

The relation is assumed to stay the same.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from memcart.errors import InputError, require
from memcart.formatting import printable
from memcart.studies.compounds.items import Compound, article, plural, read_compound_column
from memcart.studies.tables import Table

CONDITIONS = "sameHead", "sameMod"


@dataclass(frozen=True)
class NovelCompound:
    """A novel compound and the original from which it is derived."""

    original: Compound
    compound: Compound
    condition: str
    """`sameHead` if the modifier is replaced, or `sameMod` if the head is."""

    @classmethod
    def of(cls, original: Compound, text: str) -> Self | None:
        """Derive the novel compound `text`, changing only the replaced noun in the paraphrases.

        Return None unless all the paraphrases contain the old noun.
        """
        old, new = original.text.rsplit(" ", 1), text.rsplit(" ", 1)
        is_head = old[0] == new[0]
        forms = {old[is_head]: new[is_head], plural(old[is_head]): plural(new[is_head])}
        for before, after in forms.items():
            changed = [
                _replace_noun(paraphrase, before, after, is_head)
                for paraphrase in original.paraphrases
            ]
            if all(changed):
                compound = replace(original, text=text, paraphrases=tuple(changed))
                return cls(original, compound, CONDITIONS[is_head])
        return None


def _replace_noun(paraphrase: str, old: str, new: str, is_head: bool) -> str:
    """Replace the noun `old` and adjust its article, or return "" if the noun does not occur.

    The head comes first in a paraphrase, so a head is the first match and a modifier the last.
    """
    matches = list(re.finditer(rf"\b(an? )?{re.escape(old)}\b", paraphrase))
    if not matches:
        return ""
    match = matches[0 if is_head else -1]
    phrase = f"{article(new)} {new}" if match[1] else new
    return paraphrase[: match.start()] + phrase + paraphrase[match.end() :]


def read_novel(table: Table, compounds: Sequence[Compound]) -> Iterator[NovelCompound]:
    """Yield the novel compounds in the user's table, after checking each against its original."""
    known = {compound.text: compound for compound in compounds}
    stated = table.columns(condition=CONDITIONS)["condition"] if table.has("condition") else None
    pairs = zip(
        read_compound_column(table, "original"),
        read_compound_column(table, "compound"),
        strict=True,
    )
    for row, (original, text) in enumerate(pairs):
        where, old, new = table.where(row), printable(original, 40), printable(text, 40)
        require(original in known, f"{where}: the original {old!r} is not among FILE's compounds.")
        shared = sum(map(str.__eq__, original.rsplit(" ", 1), text.rsplit(" ", 1)))
        require(shared == 1, f"{where}: {new!r} must differ from {old!r} in exactly one noun.")
        if (novel := NovelCompound.of(known[original], text)) is None:
            raise InputError(f"{where}: a paraphrase of {old!r} lacks the noun that is replaced.")
        require(
            stated is None or stated[row] == novel.condition,
            f"{where}: {new!r} for {old!r} is {novel.condition}, but its condition says otherwise.",
        )
        yield novel


def generate_from_hypernyms(folder: Path, compounds: Sequence[Compound]) -> Iterator[NovelCompound]:
    """Yield novel compounds in which a noun is replaced by its hypernym in WordNet.

    An original yields both conditions or neither, so that they are compared on the same originals.
    """
    hypernyms = _read_hypernyms(
        folder, {noun for compound in compounds for noun in compound.text.rsplit(" ", 1)}
    )
    known = {compound.text for compound in compounds}
    for original in compounds:
        modifier, head = original.text.rsplit(" ", 1)
        if original.is_plural or not {modifier, head} <= hypernyms.keys():
            continue
        texts = f"{hypernyms[modifier]} {head}", f"{modifier} {hypernyms[head]}"
        are_new = all(text not in known and len(set(text.split())) > 1 for text in texts)
        both = [novel for text in texts if (novel := NovelCompound.of(original, text))]
        if are_new and len(both) == len(CONDITIONS):
            yield from both


def _read_hypernyms(folder: Path, nouns: set[str]) -> dict[str, str]:
    """Return a single-word hypernym of each noun's most common sense, where there is one.

    The format of WordNet's files is described in `wndb(5)`.
    """

    def synset(offset: str) -> list[str]:
        return data[int(offset) : data.index(b"\n", int(offset))].decode().partition("|")[0].split()

    hypernyms: dict[str, str] = {}
    try:
        data = (folder / "data.noun").read_bytes()
        entries = map(str.split, (folder / "index.noun").read_text().splitlines())
        senses = {entry[0]: entry[-int(entry[2])] for entry in entries if entry[1:2] == ["n"]}
        for noun in nouns & senses.keys():
            if "@" in (fields := synset(senses[noun])):
                above = synset(fields[fields.index("@") + 1])
                lemmas = above[4 : 4 + 2 * int(above[3], 16) : 2]
                words = [
                    lemma
                    for lemma in lemmas
                    if lemma.isalpha() and lemma.islower() and lemma != noun
                ]
                hypernyms |= {noun: words[0]} if words else {}
    except (OSError, ValueError, IndexError):
        raise InputError(
            f"--wordnet: {folder} must contain WordNet's original index.noun and data.noun."
        ) from None
    return hypernyms

"""Novel compounds: one noun gives way to a more general one, and the relation is taken to stay."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from memcart.errors import InputError, require
from memcart.studies.compounds.items import Compound, article, plural, two_nouns
from memcart.studies.tables import Table
from memcart.wording import printable

CONDITIONS = "sameHead", "sameMod"


@dataclass(frozen=True)
class Novel:
    original: Compound
    compound: Compound
    condition: str

    @classmethod
    def of(cls, original: Compound, text: str) -> Self | None:
        """Only the noun changes in the paraphrases. None unless they all have the old one."""
        old, new = original.text.rsplit(" ", 1), text.rsplit(" ", 1)
        is_head = old[0] == new[0]
        forms = {old[is_head]: new[is_head], plural(old[is_head]): plural(new[is_head])}
        for before, after in forms.items():
            changed = [_exchanged(own, before, after, is_head) for own in original.paraphrases]
            if all(changed):
                compound = replace(original, text=text, paraphrases=tuple(changed))
                return cls(original, compound, CONDITIONS[is_head])
        return None


def _exchanged(paraphrase: str, old: str, new: str, is_head: bool) -> str:
    """The head comes first. Empty if there is no such word."""
    found = list(re.finditer(rf"\b(an? )?{re.escape(old)}\b", paraphrase))
    if not found:
        return ""
    own = found[0 if is_head else -1]
    phrase = f"{article(new)} {new}" if own[1] else new
    return paraphrase[: own.start()] + phrase + paraphrase[own.end() :]


def read_novel(table: Table, compounds: Sequence[Compound]) -> Iterator[Novel]:
    known = {own.text: own for own in compounds}
    stated = table.columns(condition=CONDITIONS)["condition"] if table.has("condition") else None
    pairs = zip(two_nouns(table, "original"), two_nouns(table, "compound"), strict=True)
    for row, (original, text) in enumerate(pairs):
        where, old, new = table.where(row), printable(original, 40), printable(text, 40)
        require(original in known, f"{where}: the original {old!r} is not among FILE's compounds.")
        shared = sum(map(str.__eq__, original.rsplit(" ", 1), text.rsplit(" ", 1)))
        require(shared == 1, f"{where}: {new!r} must differ from {old!r} in exactly one noun.")
        if (novel := Novel.of(known[original], text)) is None:
            raise InputError(f"{where}: a paraphrase of {old!r} lacks the noun that is replaced.")
        require(
            stated is None or stated[row] == novel.condition,
            f"{where}: {new!r} for {old!r} is {novel.condition}, unlike its condition.",
        )
        yield novel


def by_hypernyms(folder: Path, compounds: Sequence[Compound]) -> Iterator[Novel]:
    """Both conditions or neither, so that they are compared on the same originals."""
    hypernyms = _hypernyms(folder, {noun for own in compounds for noun in own.text.rsplit(" ", 1)})
    known = {own.text for own in compounds}
    for own in compounds:
        modifier, head = own.text.rsplit(" ", 1)
        if own.is_plural or not {modifier, head} <= hypernyms.keys():
            continue
        texts = f"{hypernyms[modifier]} {head}", f"{modifier} {hypernyms[head]}"
        are_new = all(text not in known and len(set(text.split())) > 1 for text in texts)
        both = [novel for text in texts if (novel := Novel.of(own, text))]
        if are_new and len(both) == len(CONDITIONS):
            yield from both


def _hypernyms(folder: Path, nouns: set[str]) -> dict[str, str]:
    """Of each noun's commonest sense, where one is a single word. The format is `wndb(5)`."""

    def synset(offset: str) -> list[str]:
        return data[int(offset) : data.index(b"\n", int(offset))].decode().partition("|")[0].split()

    found: dict[str, str] = {}
    try:
        data = (folder / "data.noun").read_bytes()
        entries = map(str.split, (folder / "index.noun").read_text().splitlines())
        senses = {own[0]: own[-int(own[2])] for own in entries if own[1:2] == ["n"]}
        for noun in nouns & senses.keys():
            if "@" in (fields := synset(senses[noun])):
                above = synset(fields[fields.index("@") + 1])
                lemmas = above[4 : 4 + 2 * int(above[3], 16) : 2]
                words = [own for own in lemmas if own.isalpha() and own.islower() and own != noun]
                found |= {noun: words[0]} if words else {}
    except (OSError, ValueError, IndexError):
        raise InputError(
            f"--wordnet: {folder} must hold WordNet's files index.noun and data.noun, unchanged."
        ) from None
    return found

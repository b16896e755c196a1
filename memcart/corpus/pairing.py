"""Matching of plain-text files into Moses pairs, each with a source file and a target file."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from memcart.corpus.files import CorpusFile
from memcart.corpus.languages import (
    BY_ROLE,
    LanguagePair,
    choose,
    is_known,
    language_in_name,
    language_of,
    pair_in_name,
    words_in_path,
)
from memcart.errors import InputError, require
from memcart.formatting import join_some, pluralise

_ROLES = dict.fromkeys(("src", "source"), "source") | dict.fromkeys(
    ("tgt", "trg", "ref", "target"), "target"
)


class _Side(NamedTuple):
    """A file that holds one side of a Moses pair."""

    file: CorpusFile
    mark: str | None = None
    """The language or role (source or target) that the file's path indicates."""
    stem: str = ""
    """The file's name without the mark."""

    @property
    def folder(self) -> str:
        return str(self.file).rpartition("/")[0]


def moses_pairs(
    files: Sequence[CorpusFile], langs: LanguagePair | None
) -> Iterator[tuple[CorpusFile, CorpusFile, LanguagePair | None]]:
    """Yield each source file with its target file, and the languages in their names if any."""
    for source, target in _paired(_marked(files, langs), langs) if files else ():
        named = LanguagePair.told(source.mark, target.mark)
        yield source.file, target.file, None if named == BY_ROLE else named


def _marked(files: Sequence[CorpusFile], langs: LanguagePair | None) -> list[_Side]:
    """Find each file's language or role from the end of its name.

    If that fails for any file, use a word in which the paths differ.
    """
    by_ends = [_Side(file, *language_in_name(file.name) or ()) for file in files]
    if all(side.mark for side in by_ends):
        return by_ends
    paths = [words_in_path(str(file)) for file in files]
    shared = set(paths[0]).intersection(*paths)
    differing = {word for path in paths for word in path} - shared
    languages = {word: code for word in differing if (code := language_of(word, langs or ()))}
    roles = {word: role for word in differing if (role := _ROLES.get(word.lower()))}
    for known in languages, roles:
        marks = [{word: known[word] for word in path if word in known} for path in paths]
        if all(len(set(by_word.values())) == 1 for by_word in marks):
            return [
                _Side(file, min(by_word.values()), " ".join(w for w in path if w not in by_word))
                for file, path, by_word in zip(files, paths, marks, strict=True)
            ]
    return by_ends


def _paired(sides: list[_Side], langs: LanguagePair | None) -> Iterator[tuple[_Side, _Side]]:
    """Pair the files by their marks, or else two by two in the order in which they were given."""
    marks, first = dict.fromkeys(side.mark for side in sides), sides[0].file
    known = {*filter(None, marks)}
    if known == set(BY_ROLE):
        langs = BY_ROLE
    if langs is None and len(marks) == len(known) == 2:
        archive = pair_in_name(first.address.rpartition("/")[2]) if first.member else None
        langs = archive or LanguagePair.told(*marks)
    chosen = [choose(code, known, first) for code in langs or ()]
    if chosen and all(chosen) and chosen[0] != chosen[1] and None not in marks:
        return _by_stem(*([side for side in sides if side.mark == mark] for mark in chosen))
    names = join_some([str(side.file) for side in sides], most=6)
    if first.member and langs and None not in marks and all(map(is_known, known)):
        raise InputError(f"{first.address} holds no Moses pair of {langs}, only {names}.")
    require(
        len(sides) % 2 == 0,
        f"{pluralise(len(sides), 'file')} of plain lines cannot make Moses pairs: {names}. Give "
        "two for each. If one is a table, name its --format.",
    )
    require(
        len(sides) <= 2 or langs is None or len(marks) == 1,
        f"It is not plain which of {names} hold {langs}. Give only those files.",
    )
    return zip(sides[::2], sides[1::2], strict=True)


def _by_stem(sources: list[_Side], targets: list[_Side]) -> Iterator[tuple[_Side, _Side]]:
    """Pair each source with a target of the same stem, preferring one in the same folder."""
    if len(sources) == len(targets) == 1:
        yield sources[0], targets[0]
        return
    unpaired, no_partner = list(targets), "has no file of the other language beside it."
    for source in sources:
        same_stem = [target for target in unpaired if target.stem == source.stem]
        same_folder = [target for target in same_stem if target.folder == source.folder]
        require(bool(same_stem), f"{source.file} {no_partner}")
        unpaired.remove(target := (same_folder or same_stem)[0])
        yield source, target
    require(not unpaired, f"{join_some([str(side.file) for side in unpaired])} {no_partner}")

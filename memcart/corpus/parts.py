"""From a language pair's files to the parts of its corpus: single files, and Moses pairs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from memcart.corpus.files import CorpusFile
from memcart.corpus.languages import (
    LanguagePair,
    choose,
    is_known,
    language_in_name,
    pair_in_name,
)
from memcart.corpus.objects import InMemory
from memcart.corpus.readers.formats import FORMATS, Format, format_of
from memcart.corpus.readers.keyed import read_object
from memcart.corpus.readers.moses import read_moses
from memcart.corpus.readers.reading import Reading
from memcart.corpus.settings import CorpusSettings
from memcart.errors import InputError, require
from memcart.wording import counted, listed

Origin = CorpusFile | InMemory


@dataclass(frozen=True)
class Part:
    origins: tuple[Origin, ...]
    reading: Reading
    named: LanguagePair | None = None
    """What its file names say."""

    @property
    def name(self) -> str:
        return " and ".join(map(str, self.origins))

    @property
    def langs(self) -> LanguagePair | None:
        return self.reading.langs or self.named


def open_parts(
    origins: Sequence[Origin], langs: LanguagePair | None, settings: CorpusSettings
) -> list[Part]:
    parts, sides = [], []
    for origin in origins:
        if isinstance(origin, InMemory):
            parts.append(Part((origin,), read_object(origin, langs, settings)))
        elif kind := _format_among(origin, origins, settings):
            parts.append(_single(origin, kind, langs, settings))
        else:
            sides.append(origin)
    for source, target in _moses_pairs(sides, langs):
        require(source != target, f"{source} is given as both sides.")
        require(not settings.columns, f"--columns is for a table, but {source} has none.")
        named = LanguagePair.told(_language(source), _language(target))
        parts.append(Part((source, target), read_moses(source, target, settings), named))
    return parts


def _format_among(
    file: CorpusFile, origins: Sequence[Origin], settings: CorpusSettings
) -> Format | None:
    """None for one side of a Moses pair, whose sentences may look like anything."""
    if len(origins) == 1 and settings.format != "moses":
        kind = format_of(file, settings)
        require(
            kind is not None or settings.delimiter is not None or not _language(file),
            f"{file} looks like one side of a Moses pair. Give both files.",
        )
        return kind or FORMATS["tsv"]
    if _language(file) and file.suffix == _language(file) and not settings.format:
        return None
    return format_of(file, settings) or (FORMATS["csv"] if settings.delimiter else None)


def _single(
    file: CorpusFile, kind: Format, langs: LanguagePair | None, settings: CorpusSettings
) -> Part:
    require(
        kind.has_columns or not settings.columns,
        f"--columns is for a table, but {file} has none. Choose its languages with --langs.",
    )
    named = pair_in_name(file.name) or pair_in_name(file.address.rpartition("/")[2])
    reading = kind.read(file, langs or named, settings)
    if langs and named and not (reading.langs or settings.columns or named.fits(langs)):
        require(
            not named.fits(langs.reversed()),
            f"{file}: the name says {named}, but --langs says {langs}. Add --columns 2,1 if "
            f"{langs.source} is the second column, or --columns 1,2 if it is the first.",
        )
    return Part((file,), reading, named)


def _language(file: CorpusFile) -> str | None:
    found = language_in_name(file.name)
    return found[0] if found else None


def _moses_pairs(
    sides: list[CorpusFile], langs: LanguagePair | None
) -> Iterator[tuple[CorpusFile, CorpusFile]]:
    """By the languages in their names; or else two by two, as they were given."""
    codes = {_language(side) for side in sides}
    if langs is None and len(codes) == 2 and None not in codes and sides[0].member:
        langs = pair_in_name(sides[0].address.rpartition("/")[2])
    if langs is None and len(codes) == 2:
        langs = LanguagePair.told(*dict.fromkeys(map(_language, sides)))
    known = {*filter(None, codes)}
    chosen = [choose(code, known, sides[0]) for code in langs] if langs and sides else []
    if chosen and all(chosen) and chosen[0] != chosen[1] and None not in codes:
        yield from _by_stem(*([s for s in sides if _language(s) == code] for code in chosen))
        return
    names = listed([str(side) for side in sides], most=6)
    if sides and sides[0].member and langs and None not in codes and all(map(is_known, known)):
        raise InputError(f"{sides[0].address} holds no Moses pair of {langs}, only {names}.")
    require(
        len(sides) % 2 == 0,
        f"{counted(len(sides), 'file')} of plain lines cannot make Moses pairs: {names}. Give "
        "two for each. If one is a table, name its --format.",
    )
    require(
        len(sides) <= 2 or langs is None or len(codes) == 1,
        f"It is not plain which of {names} hold {langs}. Give only those files.",
    )
    yield from zip(sides[::2], sides[1::2], strict=True)


def _by_stem(
    sources: list[CorpusFile], targets: list[CorpusFile]
) -> Iterator[tuple[CorpusFile, CorpusFile]]:
    if len(sources) == len(targets) == 1:
        yield sources[0], targets[0]
        return
    left = list(targets)
    for source in sources:
        alike = [target for target in left if _stem(target) == _stem(source)]
        beside = [target for target in alike if _folder(target) == _folder(source)]
        require(bool(alike), f"{source} has no file of the other language beside it.")
        left.remove(target := (beside or alike)[0])
        yield source, target
    require(
        not left, f"{listed(list(map(str, left)))} has no file of the other language beside it."
    )


def _stem(file: CorpusFile) -> str:
    return (language_in_name(file.name) or ("", ""))[1]


def _folder(file: CorpusFile) -> str:
    return str(file).rpartition("/")[0]

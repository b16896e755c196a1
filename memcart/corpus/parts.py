"""Grouping of a language pair's inputs into parts: single files, objects and Moses pairs."""

from collections.abc import Sequence
from dataclasses import dataclass

from memcart.corpus.files import CorpusFile
from memcart.corpus.languages import LanguagePair, language_in_name, pair_among_words, pair_in_name
from memcart.corpus.objects import InMemory
from memcart.corpus.pairing import moses_pairs
from memcart.corpus.readers.formats import FORMATS, Format, format_of
from memcart.corpus.readers.keyed import read_object
from memcart.corpus.readers.moses import read_moses
from memcart.corpus.readers.reading import Reading
from memcart.corpus.settings import CorpusSettings
from memcart.errors import require

Origin = CorpusFile | InMemory


@dataclass(frozen=True)
class Part:
    """One file, Python object or Moses pair, with the means to read its records."""

    origins: tuple[Origin, ...]
    reading: Reading
    named: LanguagePair | None = None
    """The language pair that the file names indicate, if any."""

    @property
    def name(self) -> str:
        return " and ".join(map(str, self.origins))

    @property
    def langs(self) -> LanguagePair | None:
        return self.reading.langs or self.named


def open_parts(
    origins: Sequence[Origin], langs: LanguagePair | None, settings: CorpusSettings
) -> list[Part]:
    """Detect the format of each input, and pair up the files of plain lines."""
    parts, sides = [], []
    for origin in origins:
        if isinstance(origin, InMemory):
            parts.append(Part((origin,), read_object(origin, langs, settings)))
        elif kind := _format_among(origin, origins, settings):
            parts.append(_single(origin, kind, langs, settings))
        else:
            sides.append(origin)
    for source, target, named in moses_pairs(sides, langs):
        require(source != target, f"{source} is given as both sides.")
        require(not settings.columns, f"--columns is for a table, but {source} has none.")
        parts.append(Part((source, target), read_moses(source, target, settings), named))
    return parts


def _format_among(
    file: CorpusFile, origins: Sequence[Origin], settings: CorpusSettings
) -> Format | None:
    """Return a file's format, or None if it is one side of a Moses pair.

    Among several files, one whose suffix is a language is taken to be such a side without a look at
    its content, since its sentences may resemble any format.
    """
    language, _ = language_in_name(file.name) or (None, "")
    if len(origins) == 1 and settings.format != "moses":
        kind = format_of(file, settings)
        require(
            kind is not None or settings.delimiter is not None or not language,
            f"{file} looks like one side of a Moses pair. Give both files.",
        )
        return kind or FORMATS["tsv"]
    if file.suffix == language and not settings.format:
        return None
    return format_of(file, settings) or (FORMATS["csv"] if settings.delimiter else None)


def _single(
    file: CorpusFile, kind: Format, langs: LanguagePair | None, settings: CorpusSettings
) -> Part:
    """Open a file that holds both sides, and refuse it if its name may reverse --langs."""
    require(
        kind.has_columns or not settings.columns,
        f"--columns is for a table, but {file} has none. Choose its languages with --langs.",
    )
    named = pair_in_name(file.name) or pair_in_name(file.address.rpartition("/")[2])
    reading = kind.read(file, langs or named, settings)
    hint = pair_among_words(file.name)
    if hint and not named and (not langs or hint.fits(langs.reversed())):
        named = hint
    if langs and named and not (reading.langs or settings.columns or named.fits(langs)):
        first, second = (place + 1 for place in reading.places)
        require(
            not named.fits(langs.reversed()),
            f"{file}: the name says {named}, but --langs says {langs}. Add --columns "
            f"{second},{first} if column {second} is {langs.source}, or else --columns "
            f"{first},{second}.",
        )
    return Part((file,), reading, named)

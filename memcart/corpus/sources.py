"""Resolution of the CORPUS arguments into the inputs of each language pair."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from memcart.corpus import opus
from memcart.corpus.files import CorpusFile, matches
from memcart.corpus.languages import BY_ROLE, LanguagePair, is_known, pair_in_name
from memcart.corpus.objects import InMemory
from memcart.corpus.parts import Origin, Part, open_parts
from memcart.corpus.readers.formats import format_of
from memcart.corpus.readers.reading import Record
from memcart.corpus.settings import CorpusSettings
from memcart.errors import InputError, require
from memcart.formatting import join_some

Say = Callable[[str], None]
"""A function that shows a message to the user."""


@dataclass(frozen=True)
class Source:
    """All the inputs that make up one language pair's corpus."""

    langs: LanguagePair
    parts: Sequence[Part]

    def __str__(self) -> str:
        return join_some([part.name for part in self.parts])

    @property
    def warnings(self) -> list[str]:
        """Return a warning for each part whose file name indicates other languages."""
        return [
            f"Reading {part.name} as {self.langs}, though named for {part.named}."
            for part in self.parts
            if part.named and not part.reading.langs and all(map(is_known, part.named))
            if not part.named.fits(self.langs) and not part.named.fits(self.langs.reversed())
        ]

    def records(self) -> Iterator[Record]:
        """Yield the records of all parts, with an extra column `file` if there are several."""
        if len(self.parts) == 1:
            return self.parts[0].reading.records()
        return (
            record._replace(extra_columns={"file": part.name, **record.extra_columns})
            for part in self.parts
            for record in part.reading.records()
        )

    def pairs(self) -> Iterator[tuple[str, str]]:
        """Yield each source and target. The target is empty if the reader set the record aside."""
        return ((r.source, "" if r.set_aside else r.target) for r in self.records())


def find_sources(settings: CorpusSettings, say: Say = lambda _: None) -> list[Source]:
    """Return a source for each language pair in --langs, or else for each one in the files."""
    pairs = [LanguagePair.parse(text) for text in settings.langs]
    require(
        len({str(pair).lower() for pair in pairs}) == len(pairs),
        f"A language pair occurs twice in {','.join(settings.langs)}.",
    )
    expand = _Expander(say)
    if not pairs:
        origins = _in_order([expand(given, None) for given in settings.corpus], settings)
        return _as_told(open_parts(origins, None, settings), BY_ROLE if settings.name else None)
    sources = [Source(pair, _share(settings, pair, pairs, expand)) for pair in pairs]
    seen: dict[object, LanguagePair] = {}
    for source in sources:
        for part in (part for part in source.parts if not part.reading.langs):
            require(
                seen.setdefault(part.origins, source.langs) == source.langs,
                f"{part.name} would be read as both {seen[part.origins]} and {source.langs}. Give "
                "the files in the order of --langs, or write {src} and {tgt} in the paths.",
            )
    return sources


def find_source(settings: CorpusSettings, say: Say = lambda _: None) -> Source:
    """Return the only source, and refuse settings that give several language pairs."""
    sources = find_sources(settings, say)
    require(len(sources) == 1, f"Give the files of one language pair, not of {len(sources)}.")
    return sources[0]


class _Expander:
    """A callable that expands a CORPUS argument into its files.

    Each file is opened only once, because it may be a pipe.
    """

    def __init__(self, say: Say) -> None:
        self._say = say
        self._unpacked = cache(lambda address: CorpusFile.at(address).unpacked())

    def __call__(self, given: str | InMemory, pair: LanguagePair | None) -> list[Origin]:
        if isinstance(given, InMemory):
            return [given]
        if given.startswith(opus.PREFIX):
            return [*self._unpacked(opus.fetch(given, pair, self._say))]
        if _is_for_each_pair(given):
            if pair is None:
                raise InputError("A path with {src} or {tgt} needs --langs, for example en-de.")
            given = given.replace("{src}", pair.source).replace("{tgt}", pair.target)
        return [file for address in matches(given) for file in self._unpacked(address)]


def _is_for_each_pair(given: str | InMemory) -> bool:
    """Tell whether an argument expands to different files for each language pair."""
    marks = "{src}", "{tgt}"
    return isinstance(given, str) and (
        given.startswith(opus.PREFIX) or any(m in given for m in marks)
    )


def _share(
    settings: CorpusSettings, pair: LanguagePair, pairs: list[LanguagePair], expand: _Expander
) -> list[Part]:
    """Return the parts that belong to the language pair `pair`.

    These are the files that are named for it, or else all files if they contain it, or else an
    equal share of the arguments in the order of --langs.
    """
    groups = [expand(given, pair) for given in settings.corpus]
    origins = _in_order(groups, settings)
    if len(pairs) == 1 or any(map(_is_for_each_pair, settings.corpus)):
        return open_parts(origins, pair, settings)
    named = [pair_in_name(o.name) if isinstance(o, CorpusFile) else None for o in origins]
    for wanted in (pair, pair.reversed()) if all(named) else ():
        if matching := [
            o for o, name in zip(origins, named, strict=True) if name and name.fits(wanted)
        ]:
            return open_parts(matching, pair, settings)
    each, rest = divmod(len(groups), len(pairs))
    is_plain = all(isinstance(o, CorpusFile) and is_known(o.suffix) for o in origins)
    if rest or (is_plain and each % 2):
        return open_parts(origins, pair, settings)
    with suppress(InputError):
        parts = open_parts(origins, pair, settings)
        if all(part.reading.langs == pair for part in parts):
            return parts
    start = each * pairs.index(pair)
    return open_parts(_in_order(groups[start : start + each], settings), pair, settings)


def _in_order(groups: list[list[Origin]], settings: CorpusSettings) -> list[Origin]:
    """Flatten the files of all arguments into one list.

    If two wildcards match equally many files of plain lines, they are taken to be the two sides and
    their files are interleaved.
    """
    origins = [origin for group in groups for origin in group]
    is_even = len(groups) == 2 and len(groups[0]) == len(groups[1]) > 1
    if is_even and not any(isinstance(o, InMemory) or format_of(o, settings) for o in origins):
        return [side for sides in zip(*groups, strict=True) for side in sides]
    return origins


def _as_told(parts: Sequence[Part], otherwise: LanguagePair | None) -> list[Source]:
    """Group the parts by the languages that they indicate, with `otherwise` as the default."""
    by_langs = defaultdict(list)
    for part in parts:
        if (langs := part.langs or otherwise) is None:
            raise InputError(
                f"{part.name}: nothing tells the languages. Add --langs, as in en-de; or --name, "
                "if these are no translations."
            )
        by_langs[langs].append(part)
    return [Source(langs, group) for langs, group in by_langs.items()]

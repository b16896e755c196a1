"""Resolution of the CORPUS arguments into each language pair's files, objects and Moses pairs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, zip_longest
from typing import NamedTuple

from memcart.corpus import opus
from memcart.corpus.files import CorpusFile, Text, expand_wildcards
from memcart.corpus.labels import LabelRule
from memcart.corpus.languages import (
    BY_ROLE,
    LanguagePair,
    choose,
    fits,
    is_known,
    language_in_name,
    language_of,
    pair_among_words,
    pair_in_name,
    words_in_path,
)
from memcart.corpus.objects import InMemory
from memcart.corpus.readers.formats import FORMATS, Format, format_of
from memcart.corpus.readers.keyed import read_object
from memcart.corpus.readers.records import PairRecord, RecordStream
from memcart.corpus.readers.row_languages import apply_row_languages
from memcart.corpus.readers.shared_tasks import (
    drop_monolingual_file,
    is_talk_metadata,
    is_test_set_side,
    open_test_sets,
)
from memcart.corpus.settings import CorpusSettings
from memcart.errors import InputError, require
from memcart.formatting import join_some, pluralise

Say = Callable[[str], None]
"""A function that shows a message to the user."""
Origin = CorpusFile | InMemory

_ROLES = dict.fromkeys(("src", "source"), "source") | dict.fromkeys(
    ("tgt", "trg", "ref", "target"), "target"
)


@dataclass(frozen=True)
class Part:
    """One file, Python object or Moses pair, with the means to read its records."""

    origins: tuple[Origin, ...]
    stream: RecordStream
    named: LanguagePair | None = None
    """The language pair that the file names indicate, if any."""

    @property
    def name(self) -> str:
        return " and ".join(map(str, self.origins))

    @property
    def langs(self) -> LanguagePair | None:
        return self.stream.langs or self.named


@dataclass(frozen=True)
class Source:
    """All the inputs that make up one language pair's corpus."""

    langs: LanguagePair
    parts: Sequence[Part]
    labels: LabelRule | None = None

    def __str__(self) -> str:
        return join_some([part.name for part in self.parts])

    @property
    def warnings(self) -> list[str]:
        """Return any warning about the labels, and one for each file named for other languages."""
        of_labels = [self.labels.warning] if self.labels and self.labels.warning else []
        return of_labels + [
            f"Reading {part.name} as {self.langs}, although the name says {part.named}."
            for part in self.parts
            if part.named and not part.stream.langs and all(map(is_known, part.named))
            if not part.named.fits(self.langs) and not part.named.fits(self.langs.swap())
        ]

    def records(self) -> Iterator[PairRecord]:
        """Yield the records of all parts, with an extra column `file` if there are several."""
        records = self._join_parts() if len(self.parts) > 1 else self.parts[0].stream.records()
        return map(self.labels.apply, records) if self.labels else records

    def _join_parts(self) -> Iterator[PairRecord]:
        return (
            record._replace(extra_columns={"file": part.name, **record.extra_columns})
            for part in self.parts
            for record in part.stream.records()
        )

    def pairs(self) -> Iterator[tuple[str, str]]:
        """Yield each source and target. The target is empty if the reader set the record aside."""
        return ((r.source, "" if r.set_aside else r.target) for r in self.records())


def find_sources(settings: CorpusSettings, say: Say = lambda _: None) -> list[Source]:
    """Return a source for each language pair in --langs, or else for each one in the files."""
    return [_add_label_rule(source, settings) for source in _find_sources(settings, say)]


def _add_label_rule(source: Source, settings: CorpusSettings) -> Source:
    """Return the source with a rule for its labels, if they need one."""
    if source.langs != BY_ROLE and settings.missing_label is None:
        return source
    streams = [part.stream for part in source.parts]
    rule = LabelRule.infer(
        (record.target for record in source.records() if not record.set_aside),
        streams[0].names[1] if streams[0].names else "",
        any(stream.has_class_labels for stream in streams),
        settings.missing_label,
    )
    return source if rule == LabelRule() else replace(source, labels=rule)


def _find_sources(settings: CorpusSettings, say: Say) -> list[Source]:
    pairs = [LanguagePair.parse(text) for text in settings.langs]
    require(
        len({str(pair).lower() for pair in pairs}) == len(pairs),
        f"A language pair occurs twice in {','.join(settings.langs)}.",
    )
    expand = _Expander(say)
    if not pairs:
        origins = _flatten([expand(given, None) for given in settings.corpus], settings)
        parts = _open_parts(origins, None, settings)
        return _group_by_languages(parts, BY_ROLE if settings.name else None)
    sources = [Source(pair, _open_parts_for_pair(settings, pair, pairs, expand)) for pair in pairs]
    seen: dict[object, LanguagePair] = {}
    for source in sources:
        for part in (part for part in source.parts if not part.stream.langs):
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
        self._list_members = cache(lambda address: CorpusFile.at(address).list_members())

    def __call__(self, given: str | InMemory, pair: LanguagePair | None) -> list[Origin]:
        if isinstance(given, InMemory):
            return [given]
        if given.startswith(opus.PREFIX):
            return [*self._list_members(opus.fetch(given, pair, self._say))]
        if _is_for_each_pair(given):
            if pair is None:
                raise InputError("A path with {src} or {tgt} needs --langs, for example en-de.")
            given = given.replace("{src}", pair.source).replace("{tgt}", pair.target)
        return [file for address in expand_wildcards(given) for file in self._list_members(address)]


def _is_for_each_pair(given: str | InMemory) -> bool:
    """Tell whether an argument expands to different files for each language pair."""
    marks = "{src}", "{tgt}"
    return isinstance(given, str) and (
        given.startswith(opus.PREFIX) or any(m in given for m in marks)
    )


def _open_parts_for_pair(
    settings: CorpusSettings, pair: LanguagePair, pairs: list[LanguagePair], expand: _Expander
) -> list[Part]:
    """Return the parts that belong to the language pair `pair`.

    These are the files that are named for it, or else all files if they contain it, or else an
    equal share of the arguments in the order of --langs.
    """
    groups = [expand(given, pair) for given in settings.corpus]
    origins = _flatten(groups, settings)
    if len(pairs) == 1 or any(map(_is_for_each_pair, settings.corpus)):
        return _open_parts(origins, pair, settings)
    named = [pair_in_name(o.name) if isinstance(o, CorpusFile) else None for o in origins]
    for wanted in (pair, pair.swap()) if all(named) else ():
        if matching := [
            o for o, name in zip(origins, named, strict=True) if name and name.fits(wanted)
        ]:
            return _open_parts(matching, pair, settings)
    each, rest = divmod(len(groups), len(pairs))
    is_plain = all(isinstance(o, CorpusFile) and is_known(o.suffix) for o in origins)
    if rest or (is_plain and each % 2):
        return _open_parts(origins, pair, settings)
    with suppress(InputError):
        parts = _open_parts(origins, pair, settings)
        if all(part.stream.langs == pair for part in parts):
            return parts
    start = each * pairs.index(pair)
    return _open_parts(_flatten(groups[start : start + each], settings), pair, settings)


def _flatten(groups: list[list[Origin]], settings: CorpusSettings) -> list[Origin]:
    """Flatten the files of all arguments into one list.

    If two wildcards match equally many files of plain lines, they are taken to be the two sides and
    their files are interleaved.
    """
    origins = [origin for group in groups for origin in group]
    is_even = len(groups) == 2 and len(groups[0]) == len(groups[1]) > 1
    if is_even and not any(isinstance(o, InMemory) or format_of(o, settings) for o in origins):
        return [side for sides in zip(*groups, strict=True) for side in sides]
    return origins


def _group_by_languages(parts: Sequence[Part], otherwise: LanguagePair | None) -> list[Source]:
    """Group the parts by the languages that they indicate, with `otherwise` as the default."""
    by_langs = defaultdict(list)
    for part in parts:
        if (langs := part.langs or otherwise) is None:
            raise InputError(
                f"{part.name}: the languages are unknown. Add --langs, as in --langs en-de. If the "
                "pairs are not translations, add --name instead."
            )
        by_langs[langs].append(part)
    return [Source(langs, group) for langs, group in by_langs.items()]


def _open_parts(
    origins: Sequence[Origin], langs: LanguagePair | None, settings: CorpusSettings
) -> list[Part]:
    """Detect the format of each input, and pair up the files of plain lines."""
    parts, sides, test_sets = [], [], []
    for origin in origins:
        if isinstance(origin, InMemory):
            stream = read_object(origin, langs, settings)
            parts.append(Part((origin,), apply_row_languages(stream, langs, settings, origin)))
        elif is_test_set_side(origin, settings):
            test_sets.append(origin)
        elif kind := _detect_format(origin, origins, langs, settings):
            parts.append(_open_file(origin, kind, langs, settings))
        else:
            sides.append(origin)
    for file in *sides, *test_sets:
        _refuse_column_options(file, settings)
    parts += [Part(*opened) for opened in open_test_sets(test_sets, langs, settings)]
    for source, target, named in _find_moses_pairs(drop_monolingual_file(sides), langs):
        require(source != target, f"{source} is given as both sides.")
        parts.append(Part((source, target), _open_moses(source, target, settings), named))
    return parts


def _refuse_column_options(file: CorpusFile, settings: CorpusSettings, advice: str = "") -> None:
    require(not settings.columns, f"{file} has no columns, so --columns does not apply.{advice}")
    require(
        not settings.template,
        f"{file} has no columns, so a template can name only {{source}}. To keep another name as "
        "text, double its braces.",
    )


def _find_suffix(file: CorpusFile, langs: LanguagePair | None) -> str | None:
    """Return the one of `langs` that is the file's suffix, however unusual a code it is."""
    return next((code for code in langs or () if code.lower() == file.suffix), None)


def _detect_format(
    file: CorpusFile,
    origins: Sequence[Origin],
    langs: LanguagePair | None,
    settings: CorpusSettings,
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
    if (file.suffix == language or _find_suffix(file, langs)) and not settings.format:
        return None
    return format_of(file, settings) or (FORMATS["csv"] if settings.delimiter else None)


def _open_file(
    file: CorpusFile, kind: Format, langs: LanguagePair | None, settings: CorpusSettings
) -> Part:
    """Open a file that holds both sides, and refuse it if its name may reverse --langs."""
    if not kind.has_columns:
        _refuse_column_options(file, settings, " Choose its languages with --langs.")
    named = pair_in_name(file.name) or pair_in_name(file.address.rpartition("/")[2])
    stream = kind.read(file, langs or named, settings)
    stream = apply_row_languages(stream, langs or named, settings, file)
    hint = pair_among_words(file.name)
    if hint and not named and (not langs or hint.fits(langs.swap())):
        named = hint
    if langs and named and not (stream.langs or settings.columns or named.fits(langs)):
        first, second = (place + 1 for place in stream.places)
        advice = (
            f"Add --columns {second},{first} if column {second} is {langs.source}, or else "
            f"--columns {first},{second}."
            if kind.has_columns
            else "Correct --langs, or rename the file."
        )
        require(
            not named.fits(langs.swap()),
            f"{file}: the name says {named}, but --langs says {langs}. {advice}",
        )
    return Part((file,), stream, named)


class _MosesFile(NamedTuple):
    """A file that holds one side of a Moses pair."""

    file: CorpusFile
    mark: str | None = None
    """The language or role (source or target) that the file's path indicates."""
    stem: str = ""
    """The file's name without the mark."""

    @property
    def folder(self) -> str:
        return str(self.file).rpartition("/")[0]


def _find_moses_pairs(
    files: Sequence[CorpusFile], langs: LanguagePair | None
) -> Iterator[tuple[CorpusFile, CorpusFile, LanguagePair | None]]:
    """Yield each source file with its target file, and the languages in their names if any."""
    for source, target in _pair_sides(_mark_sides(files, langs), langs) if files else ():
        named = LanguagePair.from_codes(source.mark, target.mark)
        yield source.file, target.file, None if named == BY_ROLE else named


def _mark_sides(files: Sequence[CorpusFile], langs: LanguagePair | None) -> list[_MosesFile]:
    """Find each file's language or role from the end of its name.

    If that fails for any file, use a word in which the paths differ.
    """
    by_ends = [
        _MosesFile(file, code, file.name[: -len(code)])
        if (code := _find_suffix(file, langs))
        else _MosesFile(file, *language_in_name(file.name) or ())
        for file in files
    ]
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
                _MosesFile(
                    file, min(by_word.values()), " ".join(w for w in path if w not in by_word)
                )
                for file, path, by_word in zip(files, paths, marks, strict=True)
            ]
    return by_ends


def _pair_sides(
    sides: list[_MosesFile], langs: LanguagePair | None
) -> Iterator[tuple[_MosesFile, _MosesFile]]:
    """Pair the files by their marks, or else two by two in the order in which they were given.

    The members of an archive were given in no order, so they need marks.
    """
    marks, first = dict.fromkeys(side.mark for side in sides), sides[0].file
    known = {*filter(None, marks)}
    if known == set(BY_ROLE):
        langs = BY_ROLE
    if langs is None and len(marks) == len(known) == 2:
        langs = LanguagePair.from_codes(*marks)
        if first.member and len({side.file.address for side in sides}) == 1:
            stated = pair_in_name(first.address.rpartition("/")[2]) or pair_in_name(first.name)
            require(
                stated is not None,
                f"{first.address} does not say which language is the source. Add --langs {langs} "
                f"or --langs {langs and langs.swap()}.",
            )
            langs = stated
    chosen = [choose(code, known, first) for code in langs or ()]
    if chosen and all(chosen) and chosen[0] != chosen[1] and None not in marks:
        return _pair_by_stem(*([side for side in sides if side.mark == mark] for mark in chosen))
    names = join_some([str(side.file) for side in sides], most=6)
    if len(sides) == 2 and langs and (placed := _place_by_one_mark(sides, langs)):
        return iter([placed])
    if first.member and langs and None not in marks:
        raise InputError(f"{first.address} has no Moses pair of {langs}. It has {names}.")
    require(
        len(sides) % 2 == 0,
        f"{pluralise(len(sides), 'file')} of plain lines cannot form Moses pairs: {names}. Give "
        "two files for each pair. If one of them is a table, give --format.",
    )
    require(
        len(sides) <= 2 or langs is None or len(marks) == 1,
        f"It is unclear which of {names} contain {langs}. Give only those files.",
    )
    require(
        not first.member or len({side.file.address for side in sides}) == len(sides),
        f"{first.address}: the names of {names} do not tell which is the source. Give their "
        "suffixes as --langs, or extract the files and give the source first.",
    )
    return zip(sides[::2], sides[1::2], strict=True)


def _place_by_one_mark(
    sides: list[_MosesFile], langs: LanguagePair
) -> tuple[_MosesFile, _MosesFile] | None:
    """Order two files of which one is named for a language of `langs`, and one for no language."""
    for side, other in sides, sides[::-1]:
        places = [side.mark is not None and fits(side.mark, code) for code in langs]
        if sum(places) == 1 and not (other.mark and is_known(other.mark)):
            return (side, other) if places[0] else (other, side)
    return None


def _pair_by_stem(
    sources: list[_MosesFile], targets: list[_MosesFile]
) -> Iterator[tuple[_MosesFile, _MosesFile]]:
    """Pair each source with a target of the same stem, preferring one in the same folder."""
    if len(sources) == len(targets) == 1:
        yield sources[0], targets[0]
        return
    advice = "Extract the archive, and give" if sources[0].file.member else "Give"
    no_partner = f"has no matching file in the other language. {advice} only the other files."
    unpaired = list(targets)
    for source in sources:
        same_stem = [target for target in unpaired if target.stem == source.stem]
        same_folder = [target for target in same_stem if target.folder == source.folder]
        require(bool(same_stem), f"{source.file} {no_partner}")
        unpaired.remove(target := (same_folder or same_stem)[0])
        yield source, target
    require(not unpaired, f"{join_some([str(side.file) for side in unpaired])} {no_partner}")


def _open_moses(source: CorpusFile, target: CorpusFile, settings: CorpusSettings) -> RecordStream:
    sides = Text.of(source, settings), Text.of(target, settings)
    encodings = " and ".join(dict.fromkeys(side.encoding.upper() for side in sides))
    return RecordStream(f"a Moses pair in {encodings}", partial(_read_moses_records, *sides))


def _read_moses_records(source: Text, target: Text) -> Iterator[PairRecord]:
    """Yield a record for each pair of lines, and refuse files of different lengths.

    Blank lines beyond the end of the other file are ignored, since editors add them.
    """
    pairs = zip_longest(source.lines(), target.lines())
    for number, (left, right) in enumerate(pairs, 1):
        if left is not None and right is not None:
            yield PairRecord(left, right, {}, "metadata" if is_talk_metadata(left, right) else None)
            continue
        rest = chain([(left, right)], pairs)
        is_filled = Counter(bool((one or other or "").strip()) for one, other in rest)
        shorter, longer = number - 1, number - 1 + is_filled.total()
        sources, targets = (shorter, longer) if left is None else (longer, shorter)
        require(
            not is_filled[True],
            f"{source.file} has {pluralise(sources, 'line')} but {target.file} has "
            f"{pluralise(targets, 'line')}. The two files must match line for line.",
        )

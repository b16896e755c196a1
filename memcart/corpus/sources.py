"""From the CORPUS arguments to the files of each language pair."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from memcart.corpus.files import CorpusFile
from memcart.corpus.languages import (
    LanguagePair,
    is_iso_code,
    language_in_name,
    pair_in_name,
    same_language,
)
from memcart.corpus.moses import read_moses
from memcart.corpus.tsv import languages_in_header, read_tsv
from memcart.errors import InputError, require
from memcart.wording import counted, listed


@dataclass(frozen=True)
class Source:
    """Where one language pair's text is."""

    langs: LanguagePair
    files: Sequence[CorpusFile]
    columns: tuple[str, str] | None = None

    def __post_init__(self) -> None:
        if len(self.files) == 1:
            return
        require(self.columns is None, f"--columns is for a table, but {self} are a Moses pair.")
        require(self.files[0] != self.files[1], f"{self.files[0]} is given as both sides.")
        require(
            not all("tsv" in file.name.split(".")[1:] for file in self.files),
            f"{self} are two tables for one language pair. Join them, or name two in --langs.",
        )
        require(
            self.langs == self.langs.reversed() or self.named != self.langs.reversed(),
            f"{self} are in the wrong order for --langs {self.langs}: give the source first.",
        )

    def __str__(self) -> str:
        return " and ".join(map(str, self.files))

    @property
    def named(self) -> LanguagePair | None:
        """What the file names say."""
        if len(self.files) == 1:
            return pair_in_name(self.files[0])
        source, target = map(language_in_name, self.files)
        return LanguagePair(source, target) if source and target else None

    @property
    def doubt(self) -> str | None:
        """A warning, if the file names speak of other languages."""
        named = self.named
        if self.columns or not named or not all(map(is_iso_code, named)):
            return None
        is_same = all(map(same_language, named, self.langs))
        return None if is_same else f"Reading {self} as {self.langs}, though named for {named}."

    def records(self) -> Iterator[tuple[str, str]]:
        if len(self.files) == 2:
            return read_moses(*self.files)
        return read_tsv(self.files[0], self.langs, self.columns)


def find_sources(
    paths: Sequence[str],
    langs: Sequence[str],
    columns: tuple[str, str] | None = None,
    replace_bad_bytes: bool = False,
) -> list[Source]:
    """Share `paths` among the language pairs, or fill in their `{src}` and `{tgt}` for each."""
    pairs = [LanguagePair.parse(text) for text in langs]
    if any("{src}" in path or "{tgt}" in path for path in paths):
        require(bool(pairs), "A path with {src} or {tgt} needs --langs, for example en-de.")
        paths = [
            path.replace("{src}", pair.source).replace("{tgt}", pair.target)
            for pair in pairs
            for path in paths
        ]
    files = [CorpusFile(path, replaces_bad_bytes=replace_bad_bytes) for path in paths]
    pairs = pairs or _named_by(files)
    require(
        len({str(pair).lower() for pair in pairs}) == len(pairs),
        f"A language pair occurs twice in {','.join(map(str, pairs))}.",
    )
    require(
        len(files) in (len(pairs), 2 * len(pairs)),
        f"{counted(len(files), 'file')} cannot be shared among "
        f"{counted(len(pairs), 'language pair')}. Give one TSV file or two Moses files for each, "
        "or write {src} and {tgt} in the paths.",
    )
    each = len(files) // len(pairs)
    shares = (_unpacked(files[n * each : (n + 1) * each], pair) for n, pair in enumerate(pairs))
    sources = [Source(pair, share, columns) for pair, share in zip(pairs, shares, strict=True)]
    for source in sources:
        require(
            source.named not in set(pairs) - {source.langs, source.langs.reversed()},
            f"{source} would be read as {source.langs}, though named for {source.named}. "
            "Give the files in the order of --langs, or write {src} and {tgt} in the paths.",
        )
    return sources


def find_source(
    paths: Sequence[str],
    langs: str | None,
    columns: tuple[str, str] | None = None,
    replace_bad_bytes: bool = False,
) -> Source:
    sources = find_sources(paths, [langs] if langs else [], columns, replace_bad_bytes)
    require(len(sources) == 1, f"Give the files of one language pair, not of {len(sources)}.")
    return sources[0]


def _unpacked(files: Sequence[CorpusFile], langs: LanguagePair) -> Sequence[CorpusFile]:
    """For a zip archive, such as those of OPUS, the Moses pair in it."""
    if len(files) > 1 or not files[0].name.endswith(".zip"):
        return files
    members = files[0].members()
    sides = [[file for file in members if file.name.endswith(f".{code}")] for code in langs]
    require(
        all(len(found) == 1 for found in sides),
        f"{files[0]}: a zip archive must hold one file that ends in .{langs.source} and one in "
        f".{langs.target}. It holds {listed([file.name for file in members]) or 'none'}.",
    )
    return [found[0] for found in sides]


def _named_by(files: Sequence[CorpusFile]) -> list[LanguagePair]:
    codes = [code for file in files if (code := language_in_name(file))]
    if len(codes) == len(files) and len(files) % 2 == 0:
        return [LanguagePair(*codes[n : n + 2]) for n in range(0, len(codes), 2)]
    pairs = []
    for file in files:
        if pair := pair_in_name(file) or languages_in_header(file):
            pairs.append(pair)
        elif language_in_name(file):
            raise InputError(f"{file} looks like one side of a Moses pair. Give both files.")
        else:
            raise InputError(f"{file}: its name does not tell the languages. Add --langs en-de.")
    return pairs

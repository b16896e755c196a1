"""Tab-separated pairs. Nothing is quoted: a quotation mark is text."""

from collections.abc import Iterator
from contextlib import closing

from memcart.corpus.files import CorpusFile
from memcart.corpus.languages import LanguagePair, is_iso_code, pair_in_name, same_language
from memcart.corpus.lines import read_lines
from memcart.errors import InputError, require
from memcart.wording import counted, printable


def read_tsv(
    path: CorpusFile, langs: LanguagePair, columns: tuple[str, str] | None
) -> Iterator[tuple[str, str]]:
    """Every line but a header is a record. The first that is not blank fixes the columns."""
    width = source = target = blank_lines_above = 0
    for number, line in enumerate(read_lines(path), 1):
        fields = line.split("\t")
        if not line.strip():
            if width:
                yield "", ""
            else:
                blank_lines_above += 1
            continue
        if not width:
            source, target, is_header = _choose(fields, f"{path}, line {number}", langs, columns)
            if not is_header and columns is None:
                _require_direction(path, langs)
            width = len(fields) if columns or is_header else 2
            if is_header:
                continue
            yield from [("", "")] * blank_lines_above
        if len(fields) <= max(source, target) or _filled(fields) > width:
            cause = "A tab is missing" if len(fields) < width else "A sentence may hold a tab"
            raise InputError(
                f"{path}, line {number}: {counted(len(fields), 'column')} where the first row "
                f"has {width}. {cause}: {printable(line, 80)}"
            )
        yield fields[source], fields[target]


def languages_in_header(path: CorpusFile) -> LanguagePair | None:
    if path.is_pipe:
        return None  # It can be read only once.
    with closing(read_lines(path)) as lines:
        names = next(lines, "").split()
    return LanguagePair(*names) if len(names) == 2 and all(map(is_iso_code, names)) else None


def _filled(fields: list[str]) -> int:
    """The number of columns, less empty ones at the end."""
    return next(n for n in range(len(fields), 0, -1) if fields[n - 1].strip())


def _choose(
    fields: list[str], where: str, langs: LanguagePair, columns: tuple[str, str] | None
) -> tuple[int, int, bool]:
    """The source's column, the target's, and whether this first row is a header."""
    require(
        len(fields) > 1,
        f"{where}: there is no tab. A single file must be tab-separated; "
        "for a Moses pair, give both files.",
    )
    names = [field.strip().casefold() for field in fields]

    def find(wanted: tuple[str, str]) -> tuple[int, int] | None:
        source, target = (name.casefold() for name in wanted)
        found = source != target and source in names and target in names
        return (names.index(source), names.index(target)) if found else None

    header = find(langs) or find(("source", "target")) or find(("src", "tgt"))
    if columns is None:
        require(
            header is not None or not _names_other_languages(fields, langs),
            f"{where}: the header names {' and '.join(fields[:2])}, but --langs says {langs}. "
            f"If those are the right columns, add --columns {','.join(fields[:2])}.",
        )
        require(
            header is not None or _filled(fields) <= 2,
            f"{where}: there are {_filled(fields)} columns. "
            "Say which hold the source and the target, for example with --columns 1,2.",
        )
        return *(header or (0, 1)), header is not None
    if all(column.isdecimal() for column in columns):
        source, target = (int(column) - 1 for column in columns)
        require(
            min(source, target) >= 0 and max(source, target) < len(fields),
            f"{where}: --columns {','.join(columns)} does not fit columns 1 to {len(fields)}.",
        )
        return source, target, header is not None
    if named := find(columns):
        return *named, True
    raise InputError(
        f"{where}: --columns {','.join(columns)} is not in the header "
        f"({printable(', '.join(fields), 120)})."
    )


def _names_other_languages(fields: list[str], langs: LanguagePair) -> bool:
    """One code must be the user's own, or a first pair such as `go`, `ga` would pass for one."""
    codes = fields[:2]
    return all(map(is_iso_code, codes)) and any(map(same_language, codes, langs))


def _require_direction(path: CorpusFile, langs: LanguagePair) -> None:
    require(
        langs.source == langs.target or pair_in_name(path) != langs.reversed(),
        f"{path}: the name says {langs.reversed()}, but --langs says {langs}. Add --columns 2,1 "
        f"if {langs.source} is the second column, or --columns 1,2 if it is the first.",
    )

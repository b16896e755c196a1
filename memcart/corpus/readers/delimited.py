"""The reader for TSV, CSV and other delimited text."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice

from memcart.corpus.files import CorpusFile, Text, require_short
from memcart.corpus.languages import LanguagePair
from memcart.corpus.readers.grid import Grid, Row, read_grid
from memcart.corpus.readers.records import RecordStream
from memcart.corpus.settings import CorpusSettings
from memcart.errors import InputError, require
from memcart.formatting import printable

_NAMES = {"\t": "TSV", ",": "CSV", ";": "CSV with semicolons", "|": "CSV with bars"}
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*(\r|\n|$)', re.IGNORECASE)
"""The first line with which a file tells Excel its delimiter."""
_TRIPLE_BAR = re.compile(r" ?\|\|\| ?")
"""The delimiter of fast_align and other word aligners."""
_ALIGNER_LINE = re.compile(r".* \|\|\| .*|[^|]+(\|\|\|[^|]+)+")
"""A line with that delimiter, as opposed to a row with single bars and two empty cells."""
_NOT_TEXT = re.compile(r"[-+\d.,:e ]*|NA|TRUE|FALSE|True|False")
"""The values that R and pandas leave bare when they quote all text."""


class _QuotingError(InputError):
    """A row that `csv` cannot parse, with the text of its first line."""

    def __init__(self, message: str, line: str = "") -> None:
        super().__init__(message)
        self.line = line


def has_tabs(head: str) -> bool:
    """Tell whether most of the first non-blank lines contain a tab."""
    lines = _first_lines(head)
    return 2 * sum("\t" in line for line in lines) > len(lines)


def has_triple_bars(head: str) -> bool:
    """Tell whether most of the first non-blank lines have `|||` between two sides."""
    lines = _first_lines(head)
    return 2 * sum(bool(_ALIGNER_LINE.fullmatch(line)) for line in lines) > len(lines)


def read_delimited(
    file: CorpusFile, langs: LanguagePair | None, settings: CorpusSettings
) -> RecordStream:
    return read_grid(open_delimited(file, settings), langs, settings)


def open_delimited(file: CorpusFile, settings: CorpusSettings) -> Grid:
    """Open delimited text as a grid of cells."""
    text = Text.of(file, settings)
    sep_line = _SEP_LINE.match(text.head)
    is_told = settings.delimiter or sep_line or settings.format == "tsv" or has_tabs(text.head)
    # In a CSV file, `|||` may separate the alternatives within a cell.
    is_csv = "csv" in (settings.format, file.suffix) and "|||" not in text.head.partition("\n")[0]
    if not is_told and not is_csv and has_triple_bars(text.head):
        return Grid(
            str(file),
            f"text delimited by ||| in {text.encoding.upper()}",
            lambda: enumerate(map(_TRIPLE_BAR.split, text.lines()), 1),
        )
    delimiter = settings.delimiter or (sep_line[1] if sep_line else _find_delimiter(text, settings))
    quoted = settings.quoted
    if quoted is None:
        quoted = delimiter in ",;" or _is_quoted(text, delimiter)

    def read_rows() -> Iterator[Row]:
        if quoted:
            rows = ((number, cells) for number, cells, _ in _parse_csv(text, delimiter))
        else:
            rows = ((number, line.split(delimiter)) for number, line in enumerate(text.lines(), 1))
        return islice(rows, 1 if sep_line else 0, None)

    name = _NAMES.get(delimiter, f"text delimited by {delimiter!r}")
    how = f"{'quoted' if quoted else 'unquoted'} {name} in {text.encoding.upper()}"
    return Grid(str(file), how, read_rows)


def _first_lines(head: str) -> list[str]:
    return [line for line in head.split("\n" if "\n" in head else "\r", 200)[:200] if line.strip()]


def _find_delimiter(text: Text, settings: CorpusSettings) -> str:
    """Return the delimiter that occurs outside quotation marks in the most lines. Refuse a tie."""
    is_csv = (settings.format or text.file.suffix) == "csv"
    if settings.format == "tsv" or (has_tabs(text.head) and not is_csv):
        return "\t"
    lines = _first_lines(re.sub(r'(?<![^\t,;|\r\n ])"(?:[^"]++|"")*+"', "x", text.head))
    counts = Counter(delimiter for delimiter in _NAMES for line in lines if delimiter in line)
    # Unless its name says CSV, a file with commas in most lines is likelier to be plain sentences.
    least = max([(0.3 if is_csv else 0.9) * len(lines), *counts.values()])
    best = [delimiter for delimiter, count in counts.items() if count >= least]
    require(
        len(best) < 2 or "\t" in best,
        f"{text.file}: the delimiter could be {' or '.join(map(repr, best))}, since they occur in "
        "equally many lines. Choose one with --delimiter.",
    )
    return best[0] if best else "," if is_csv else "\t"


def _parse_csv(text: Text, delimiter: str) -> Iterator[tuple[int, list[str], list[str]]]:
    """Yield each row's first line number, its cells, and the lines that it was read from."""
    # People who type a table put a space between the delimiter and the opening quotation mark.
    spaced = re.search(f'(?m)^[^"\n]*("[^"\n]+")?{re.escape(delimiter)} "[^"]', text.head[:2000])
    parse = partial(csv.reader, delimiter=delimiter, strict=True, skipinitialspace=bool(spaced))
    lines = enumerate(text.lines(), 1)

    def feed(number: int, row_lines: list[str]) -> Iterator[str]:
        yield row_lines[0] + "\n"
        size = len(row_lines[0])
        for _, line in lines:
            require_short(size := size + len(line), f"{text.file}, line {number}", "row")
            row_lines.append(line)
            yield line + "\n"

    for number, line in lines:
        row_lines = [line]
        try:
            is_plain = line and '"' not in line and not spaced
            cells = line.split(delimiter) if is_plain else next(parse(feed(number, row_lines)))
        except csv.Error as error:
            cause = printable(str(error).partition(" - ")[0])  # The rest is advice for programmers.
            raise _QuotingError(
                f"{text.file}, line {number}: the row is not valid CSV ({cause}). The file may be "
                "cut short or damaged. A quotation mark within a quoted cell must be doubled. If "
                "all quotation marks are part of the text, add --no-quoted.",
                line,
            ) from None
        yield number, cells, row_lines


def _is_quoted(text: Text, delimiter: str) -> bool:
    """Tell whether a TSV's quotation marks enclose its cells, or are part of its text.

    They are text if no CSV writer would have put them there. They enclose cells if some cell needs
    them, or if every text cell has them. Any other file is ambiguous, and is refused.
    """
    if not any('"' in chunk for chunk in text.chunks()):
        return False
    tab = re.escape(delimiter)
    any_cell = rf'(?:"(?:[^"]++|"")*+"|[^"{tab}]*+)'
    valid_row = re.compile(rf"{any_cell}(?:{tab}{any_cell})*+")
    find_cells = re.compile(rf"(?:^|{tab})({any_cell})").findall
    first_enclosed, width = 0, 2
    is_needed = has_bare_text = False
    # Excel also encloses each cell with its list separator. These are the ones that fit so far.
    separators = {",", ";"}

    def ambiguity_error(number: int) -> InputError:
        return InputError(
            f"{text.file}, line {number}: the quotation marks may enclose cells or be part of the "
            "text. Add --quoted if a spreadsheet or CSV library wrote it, or else --no-quoted."
        )

    try:
        for number, cells, lines in _parse_csv(text, delimiter):
            row, widths = "\n".join(lines), {line.count(delimiter) + 1 for line in lines}
            if has_bare_text and '"' not in row and not any(s in row for s in separators):
                continue
            # A quotation in the text may open in one cell and close in another.
            if not valid_row.fullmatch(row) or (0 < len(cells) < width and widths == {width}):
                if is_needed:
                    raise ambiguity_error(number)
                return False
            width = max(2, len(cells))
            is_needed |= '""' in row or ('"' in row and widths != {len(cells)})
            for cell in find_cells(row):
                if cell.startswith('"'):
                    first_enclosed = first_enclosed or number
                    separators.intersection_update(cell)
                # Some writers never quote the header.
                elif (number > 1 or '"' in row) and not _NOT_TEXT.fullmatch(cell):
                    has_bare_text = True
                    separators.difference_update(cell)
    except _QuotingError as error:
        is_all_enclosed = not has_bare_text and (first_enclosed or '\\"' in error.line)
        if is_needed or is_all_enclosed or valid_row.fullmatch(error.line):
            raise
        return False
    if is_needed or not has_bare_text:
        return True
    if separators:
        raise ambiguity_error(first_enclosed)
    return False

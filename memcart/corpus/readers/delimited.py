"""The reader for TSV, CSV and other delimited text."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from memcart.corpus.files import CorpusFile
from memcart.corpus.languages import LanguagePair
from memcart.corpus.readers.grid import Grid, Row, find_header, read_grid
from memcart.corpus.readers.quoting import MisquotedError, is_quoted, quoted_rows
from memcart.corpus.readers.reading import Reading
from memcart.corpus.settings import CorpusSettings
from memcart.corpus.text import Text
from memcart.errors import InputError, require

_NAMES = {"\t": "TSV", ",": "CSV", ";": "CSV with semicolons", "|": "CSV with bars"}
_EXCELS_FIRST_LINE = re.compile(r'"?sep=(.)"?[,;\t]*(\r|\n|$)', re.IGNORECASE)


def has_tabs(head: str) -> bool:
    """Tell whether most of the first non-blank lines contain a tab."""
    lines = [line for line in head.split("\n" if "\n" in head else "\r", 200)[:200] if line.strip()]
    return 2 * sum("\t" in line for line in lines) > len(lines)


def read_delimited(
    file: CorpusFile, langs: LanguagePair | None, settings: CorpusSettings
) -> Reading:
    text = Text.of(file, settings)
    stated = _EXCELS_FIRST_LINE.match(text.head)
    delimiter = settings.delimiter or (stated[1] if stated else _delimiter(text, langs, settings))
    quoted = settings.quoted
    if quoted is None:
        quoted = delimiter in ",;" or is_quoted(text, delimiter)
    return read_grid(Dialect(text, delimiter, quoted, bool(stated)).grid, langs, settings)


@dataclass(frozen=True)
class Dialect:
    """A text file with its delimiter and quoting."""

    text: Text
    delimiter: str
    quoted: bool
    states_delimiter: bool = False
    """Whether the file begins with Excel's `sep=` line, which is skipped."""

    @property
    def grid(self) -> Grid:
        name = _NAMES.get(self.delimiter, f"text delimited by {self.delimiter!r}")
        how = f"{'quoted' if self.quoted else 'unquoted'} {name} in {self.text.encoding.upper()}"
        return Grid(
            str(self.text.file), how, lambda: islice(self._rows(), self.states_delimiter, None)
        )

    def _rows(self) -> Iterator[Row]:
        lines, delimiter, file = self.text.lines(), self.delimiter, self.text.file
        if not self.quoted:
            yield from enumerate((line.split(delimiter) for line in lines), 1)
            return
        is_spaced = re.search(
            f'(?m)^[^"\n]*("[^"\n]+")?{re.escape(delimiter)} "[^"]', self.text.head[:2000]
        )
        try:
            for number, cells, _ in quoted_rows(lines, delimiter, file, bool(is_spaced)):
                yield number, cells
        except MisquotedError as error:
            number, cause = error.args
            raise InputError(
                f"{file}, line {number}: a quotation mark {cause}. The file may be cut short or "
                "damaged. If its quotation marks are all text, add --no-quoted."
            ) from None


def _delimiter(text: Text, langs: LanguagePair | None, settings: CorpusSettings) -> str:
    """Detect the delimiter: one that gives a header, or else the most rows of equal width."""
    is_csv = (settings.format or text.file.suffix) == "csv"
    if settings.format == "tsv" or (has_tabs(text.head) and not is_csv):
        return "\t"
    evenness = {}
    for delimiter in (d for d in _NAMES if d in text.head):
        for quoted in True, False:
            grid = Dialect(text, delimiter, quoted).grid
            try:
                head = grid.head()
            except InputError:
                continue
            if find_header(grid, head, langs, settings.columns):
                return delimiter
            widths = Counter(len(cells) for _, cells in head if len(cells) > 1)
            evenness[delimiter] = quoted, max(widths.values(), default=0) / max(1, len(head))
            break
    # Unless its name says CSV, a file with commas in most lines is likelier to be plain sentences.
    even = {
        d: (share, ok) for d, (ok, share) in evenness.items() if share > (0.3 if is_csv else 0.9)
    }
    best = [delimiter for delimiter in even if even[delimiter] == max(even.values())]
    require(
        len(best) < 2 or "\t" in best,
        f"{text.file}: its columns could be parted by {' or '.join(map(repr, best))}. "
        "Name one with --delimiter.",
    )
    return best[0] if best else "," if is_csv else "\t"

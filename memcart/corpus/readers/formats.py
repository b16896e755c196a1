"""The registry of single-file corpus formats. A new format needs a module and a line here."""

import re
from collections.abc import Callable
from typing import NamedTuple

from memcart.corpus.files import CorpusFile
from memcart.corpus.languages import LanguagePair
from memcart.corpus.readers import fairseq_log, jsonl, po
from memcart.corpus.readers.columnar import read_columnar
from memcart.corpus.readers.delimited import has_tabs, read_delimited
from memcart.corpus.readers.markup import root_is
from memcart.corpus.readers.reading import Reading
from memcart.corpus.readers.tmx import read_tmx
from memcart.corpus.readers.xliff import read_xliff
from memcart.corpus.readers.xlsx import read_xlsx
from memcart.corpus.settings import CorpusSettings
from memcart.corpus.text import Text
from memcart.errors import require


class Format(NamedTuple):
    """A format's reader, and the suffixes and content by which the format is recognised."""

    read: Callable[[CorpusFile, LanguagePair | None, CorpusSettings], Reading]
    suffixes: str
    start: str | bytes | None = None
    """A regular expression that matches the start of a file in this format."""
    has_columns: bool = True


FORMATS = {
    "tsv": Format(read_delimited, "tsv tab"),
    "csv": Format(read_delimited, "csv", r'"?sep=.'),
    "xlsx": Format(read_xlsx, "xlsx xlsm", rb"PK\x03\x04"),
    "parquet": Format(read_columnar, "parquet pq", rb"PAR1"),
    "arrow": Format(read_columnar, "arrow feather ipc", rb"ARROW1|\xff{4}"),
    "json": Format(jsonl.read_json, "json jsonl ndjson", jsonl.START),
    "tmx": Format(read_tmx, "tmx", root_is("tmx"), False),
    "xliff": Format(read_xliff, "xliff xlf xlf2 sdlxliff mqxliff", root_is("xliff"), False),
    "po": Format(po.read_po, "po", po.START, False),
    "fairseq": Format(fairseq_log.read_fairseq_log, "", fairseq_log.START, False),
}
_UNREAD = {
    rb"(?s).{257}ustar[ \0]": "a tar archive. Unpack it",
    rb"\xd0\xcf\x11\xe0": "an old or locked Office file. Save it as xlsx or CSV",
    rb"(?s)PK\x03\x04.{26}mimetype": "an OpenDocument file. Save it as xlsx or CSV",
    rb"7z\xbc\xaf|Rar!\x1a": "a 7z or RAR archive. Unpack it",
    rb"\xde\x12\x04\x95|\x95\x04\x12\xde": "a compiled catalogue. Give its PO file",
    rb"%PDF-": "a PDF. Give the text as a table",
    rb"version https://git-lfs": "only a pointer of Git LFS. Fetch it with `git lfs pull`",
    rb"<(src|ref|tst)set\s": "WMT's SGML. Give the plain text, as `sacrebleu --echo` prints it",
    rb"(?i)\s*<!DOCTYPE html": "a web page. Its download may have failed",
}


def format_of(file: CorpusFile, settings: CorpusSettings) -> Format | None:
    """Return a file's format, or None if it holds plain lines.

    The format is taken from --format, the first bytes, the suffix or the first text, in that order.
    """
    if name := settings.format:
        name = {"jsonl": "json"}.get(name, name)
        known = [*FORMATS, "moses"]
        require(name in known, f"--format {name} is unknown. Choose from {', '.join(known)}.")
        return FORMATS.get(name)
    for start, what in _UNREAD.items():
        require(not re.match(start, file.head), f"{file}: this is {what}.")
    for candidate in FORMATS.values():
        if isinstance(candidate.start, bytes) and re.match(candidate.start, file.head):
            return candidate
    for candidate in FORMATS.values():
        if file.suffix in candidate.suffixes.split():
            return candidate
    head = Text.glimpse(file, settings)
    for candidate in FORMATS.values():
        if isinstance(candidate.start, str) and re.match(candidate.start, head):
            return candidate
    require(not head.startswith("<?xml"), f"{file}: this XML is neither TMX nor XLIFF.")
    return FORMATS["tsv"] if has_tabs(head) else None

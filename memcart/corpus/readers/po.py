"""The reader for gettext PO catalogues.

It does not use polib or Babel, because they read a whole file at once and accept a file that ends
in the middle of a string.
"""

import gettext
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from memcart.corpus.files import CorpusFile
from memcart.corpus.languages import LanguagePair, fits, language_of
from memcart.corpus.readers.reading import Reading, Record, is_reversed
from memcart.corpus.settings import CorpusSettings
from memcart.corpus.text import Text, require_short
from memcart.errors import InputError, require
from memcart.formatting import printable

START = r'(\s*#[^\n\r]*[\n\r])*+\s*msg(id|ctxt) +"'

_DECLARATION = r"Content-Type:[^\n]*charset=([\w.:-]+)"
_LINE = re.compile(r'(msgctxt|msgid|msgid_plural|msgstr(?:\[\d+\])?)?\s*"((?:[^"\\]++|\\.)*+)"')
_ESCAPE = re.compile(r"(?:\\[0-3]?[0-7]{1,2}|\\x[0-9a-fA-F]{2})+|\\(.)")
_ESCAPED = dict(zip("abfnrtv\"\\'?", "\a\b\f\n\r\t\v\"\\'?", strict=True))


@dataclass
class Entry:
    """One entry of a PO file."""

    pieces: dict[str, list[str]] = field(default_factory=dict)
    """The string of each keyword, such as `msgid`, as one piece per line."""
    set_aside: str | None = None

    @property
    def strings(self) -> dict[str, str]:
        return {keyword: "".join(pieces) for keyword, pieces in self.pieces.items()}

    @property
    def is_header(self) -> bool:
        return not any(self.pieces["msgid"]) and "msgctxt" not in self.pieces

    @property
    def is_whole(self) -> bool:
        return "msgid" in self.pieces and ("msgstr" in self.pieces or "msgstr[0]" in self.pieces)


def read_po(file: CorpusFile, langs: LanguagePair | None, settings: CorpusSettings) -> Reading:
    text = Text.of(file, settings, _DECLARATION)
    first = next(entries(text), None)
    header = first.strings.get("msgstr", "") if first and first.is_header else ""
    fields = dict(re.findall(r"(?m)^([\w-]+): *(\S+)", header))
    source, target = fields.get("X-Source-Language"), fields.get("Language")
    target = target and (language_of(target) if len(target) > 3 and target.isalpha() else target)
    if target is None and (named := _language_in_path(file)):
        target = named if langs is None or any(fits(named, code) for code in langs) else None
    if langs and not source and not target and fits(langs.target, "en"):
        source = "en"
    backwards = is_reversed(source, target, langs, file)
    how = f"gettext PO in {text.encoding.upper()}" + (", from msgstr to msgid" if backwards else "")
    told = LanguagePair.told(source or "en", target)
    return Reading(
        how, partial(_records, text, _plural_forms(header), backwards), told and (langs or told)
    )


def entries(text: Text) -> Iterator[Entry]:
    """Parse a PO file, and yield its entries, including the header and obsolete ones."""
    entry, keyword, number, size = Entry(), "", 0, 0
    for number, raw in enumerate(text.lines(), 1):
        is_obsolete = (line := raw.strip(" \t")).startswith("#~") and not line.startswith("#~|")
        if not (line := line.removeprefix("#~").strip(" \t") if is_obsolete else line):
            continue
        if entry.is_whole and line.startswith(("#", "msgid", "msgctxt")):
            yield entry
            entry, keyword, size = Entry(), "", 0
        if line.startswith("#"):
            entry.set_aside = "fuzzy" if re.match(r"#,.*\bfuzzy\b", line) else entry.set_aside
            continue
        found = _LINE.fullmatch(line)
        if not found or not (keyword := found[1] or keyword) or found[1] in entry.pieces:
            raise InputError(
                f"{text.file}, line {number}: the PO is broken or cut short: {printable(line, 80)}"
            )
        if (size := size + len(line)) > len(line):
            require_short(size, f"{text.file}, line {number}", "entry")
        plain = _ESCAPE.sub(partial(_unescaped, text.encoding), found[2])
        entry.pieces.setdefault(keyword, []).append(plain)
        entry.set_aside = "obsolete" if is_obsolete else entry.set_aside
    if entry.pieces:
        require(entry.is_whole, f"{text.file}, line {number}: the PO is cut short within an entry.")
        yield entry


def _plural_forms(header: str) -> tuple[str, str]:
    """Return the keywords of the translations for the counts one and three.

    They depend on the header's plural rule: in Arabic, for example, the first form is for zero.
    """
    found = re.search(r"\bplural *=([^;\n]+)", header)
    try:
        form = gettext.c2py(found[1].strip() if found else "")
        return f"msgstr[{form(1)}]", f"msgstr[{form(3) if form(3) != form(1) else 1}]"
    except (ValueError, ArithmeticError):
        return "msgstr[0]", "msgstr[1]"


def _records(text: Text, plural_forms: tuple[str, str], backwards: bool) -> Iterator[Record]:
    """Yield a record for each entry, or two for an entry with a plural."""
    one, several = plural_forms
    for entry in (entry for entry in entries(text) if not entry.is_header):
        strings = entry.strings
        forms = [(strings["msgid"], strings.get("msgstr") or strings.get(one, ""))]
        if "msgid_plural" in strings and several in strings:
            forms.append((strings["msgid_plural"], strings[several]))
        for source, target in forms:
            record = Record(source, target, {"context": strings.get("msgctxt")}, entry.set_aside)
            yield record.reversed() if backwards else record


def _language_in_path(file: CorpusFile) -> str | None:
    """Return the language in a path such as `de.po`, `app.de.po` or `de/LC_MESSAGES/app.po`."""
    code = r"([a-z]{2}(?:_[A-Z]{2})?)"
    found = re.search(rf"(?:^|[/.]){code}(?:\.po(?:\.\w+)?$|/LC_MESSAGES/)", str(file))
    return found[1] if found else None


def _unescaped(encoding: str, escape: re.Match[str]) -> str:
    if escape[1] is not None:
        return _ESCAPED.get(escape[1], escape[0])
    as_bytes = escape[0].encode().decode("unicode_escape").encode("latin-1")
    return as_bytes.decode(encoding, "replace")

"""The reader for gettext PO catalogues."""

import gettext
import re
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import polib

from memcart.corpus.files import CorpusFile, Text
from memcart.corpus.languages import LanguagePair, fits, language_of
from memcart.corpus.readers.records import PairRecord, RecordStream, is_reversed
from memcart.corpus.settings import CorpusSettings
from memcart.errors import InputError, require
from memcart.formatting import printable

START = r'(\s*#[^\n\r]*[\n\r])*+\s*msg(id|ctxt) +"'

CHARSET = r"Content-Type:[^\n]*charset=([\w.:-]+)"
_LINE = re.compile(r'(msgctxt|msgid|msgid_plural|msgstr(?:\[\d\])?)?\s*("(?:[^"\\]++|\\.)*+")')
_RARE_ESCAPES = re.compile(r"(?:\\[0-3]?[0-7]{1,2}|\\x[0-9a-fA-F]{2}|\\[a'\\])+")


def read_po(file: CorpusFile, langs: LanguagePair | None, settings: CorpusSettings) -> RecordStream:
    text = Text.of(file, settings, CHARSET)
    catalogue = parse_catalogue(text)
    fields = {name: value.split()[0] for name, value in catalogue.metadata.items() if value}
    source, target = fields.get("X-Source-Language"), fields.get("Language")
    target = target and (language_of(target) if len(target) > 3 and target.isalpha() else target)
    if target is None and (named := _language_in_path(file)):
        target = named if langs is None or any(fits(named, code) for code in langs) else None
    if langs and not source and not target and fits(langs.target, "en"):
        source = "en"
    backwards = is_reversed(source, target, langs, file)
    how = f"gettext PO in {text.encoding.upper()}" + (", from msgstr to msgid" if backwards else "")
    file_langs = LanguagePair.from_codes(source or "en", target)
    records = partial(_read_records, catalogue, backwards)
    return RecordStream(how, records, file_langs and (langs or file_langs))


def parse_catalogue(text: Text) -> polib.POFile:
    """Parse a PO file with polib, which keeps duplicate and obsolete entries in their order."""
    text.require_fits_in_memory("Split it into several catalogues.")
    # polib is given a file, because it would split a string at Unicode's line separators too.
    with tempfile.TemporaryDirectory(prefix="memcart-") as folder:
        with (copy := Path(folder, "copy.po")).open("w", encoding="utf-8") as stream:
            stream.writelines(f"{line}\n" for line in _check_lines(text))
        try:
            return polib.pofile(str(copy), encoding="utf-8")
        except OSError as error:
            cause = str(error).replace(f"{copy} ", "")
            raise InputError(f"{text.file}: the PO file is broken. {cause}.") from None


def _check_lines(text: Text) -> Iterator[str]:
    """Yield each line for polib, and refuse a cut-off string or entry, which polib would accept."""
    keyword, number = "msgstr", 0
    for number, raw in enumerate(text.lines(), 1):
        prefix = "#~ " if (line := raw.strip(" \t")).startswith("#~") else ""
        line = line.removeprefix("#~").strip(" \t")
        if not line or line.startswith("#") or (prefix and line.startswith("|")):
            yield "#, fuzzy" if re.match(r"#,.*\bfuzzy\b", line) else ""
            continue
        if not (found := _LINE.fullmatch(line)) or found[1] == keyword == "msgid":
            raise InputError(
                f"{text.file}, line {number}: the PO file is broken or cut short: "
                f"{printable(line, 80)}"
            )
        keyword = found[1] or keyword
        string = _RARE_ESCAPES.sub(partial(_decode_escapes, text.encoding), found[2])
        yield f"{prefix}{found[1] or ''} {string}".replace("\r", "\\r")
    require(
        keyword.startswith("msgstr"),
        f"{text.file}, line {number}: the PO file is cut short within an entry.",
    )


def _decode_escapes(encoding: str, escapes: re.Match[str]) -> str:
    """Rewrite the escapes that polib does not know, such as octal bytes."""
    if not escapes[0].strip("\\"):
        return escapes[0]
    as_bytes = escapes[0].encode().decode("unicode_escape").encode("latin-1")
    return polib.escape(as_bytes.decode(encoding, "replace"))


def _find_plural_forms(catalogue: polib.POFile) -> tuple[int, int]:
    """Return the indices of the translations for the counts one and three.

    They depend on the header's plural rule: in Arabic, for example, the first form is for zero.
    """
    found = re.search(r"\bplural *=([^;\n]+)", "\n".join(catalogue.metadata.values()))
    try:
        form = gettext.c2py(found[1].strip() if found else "")
        return form(1), form(3) if form(3) != form(1) else 1
    except (ValueError, ArithmeticError):
        return 0, 1


def _read_records(catalogue: polib.POFile, backwards: bool) -> Iterator[PairRecord]:
    """Yield a record for each entry, or two for an entry with a plural."""
    one, several = _find_plural_forms(catalogue)
    for entry in catalogue:
        if not entry.msgid and entry.msgctxt is None:
            continue  # Catalogues that were concatenated have several headers.
        forms = [(entry.msgid, entry.msgstr or entry.msgstr_plural.get(one, ""))]
        if several in entry.msgstr_plural:
            forms.append((entry.msgid_plural, entry.msgstr_plural[several]))
        reason = "obsolete" if entry.obsolete else "fuzzy" if entry.fuzzy else None
        for source, target in forms:
            record = PairRecord(source, target, {"context": entry.msgctxt}, reason)
            yield record.swap() if backwards else record


def _language_in_path(file: CorpusFile) -> str | None:
    """Return the language in a path such as `de.po`, `app.de.po` or `de/LC_MESSAGES/app.po`."""
    code = r"([a-z]{2}(?:_[A-Z]{2})?)"
    found = re.search(rf"(?:^|[/.]){code}(?:\.po(?:\.\w+)?$|/LC_MESSAGES/)", str(file))
    return found[1] if found else None

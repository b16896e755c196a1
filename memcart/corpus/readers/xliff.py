"""The reader for XLIFF 1.2 and 2."""

import sys
from collections.abc import Iterator
from functools import partial
from xml.etree.ElementTree import Element

from memcart.corpus.files import CorpusFile
from memcart.corpus.languages import LanguagePair
from memcart.corpus.readers.markup import Unit, text_of, units, xml_text
from memcart.corpus.readers.reading import Reading, Record, declares, is_reversed
from memcart.corpus.settings import CorpusSettings
from memcart.corpus.text import Text

_UNITS = "trans-unit", "unit"


def read_xliff(file: CorpusFile, langs: LanguagePair | None, settings: CorpusSettings) -> Reading:
    text = xml_text(file, settings)
    how = f"XLIFF in {text.encoding.upper()}"
    declared: tuple[str | None, str | None] = None, None
    for unit in units(text, "xliff", _UNITS):  # Its `file` elements may differ in language.
        declared = _languages(unit)
        if langs is None or declares(*declared, langs) or declares(*declared, langs.reversed()):
            break
    told = LanguagePair.told(*declared)
    if is_reversed(*declared, langs, file):
        how += ", from its targets to its sources"
    return Reading(how, partial(_records, text, langs or told), told and (langs or told))


def _records(text: Text, langs: LanguagePair | None) -> Iterator[Record]:
    for unit in units(text, "xliff", _UNITS):
        declared = _languages(unit)
        for record in _segments(unit):
            if langs is None or declares(*declared, langs):
                yield record
            elif declares(*declared, langs.reversed()):
                yield record.reversed()
            else:
                yield record._replace(set_aside="other languages")


def _languages(unit: Unit) -> tuple[str | None, str | None]:
    """Return the source and target languages that are declared for a unit."""
    inherited, target = unit.inherited, unit.element.find("target")
    target_language = None if target is None else target.get("xml:lang")
    return (
        inherited.get("source-language") or inherited.get("srcLang"),
        inherited.get("target-language") or inherited.get("trgLang") or target_language,
    )


def _segments(unit: Unit) -> Iterator[Record]:
    element = unit.element
    is_wanted = (unit.inherited | element.attrib).get("translate") != "no"
    for point in element.iter("cp"):
        point.text = _character(point.get("hex", ""))
    for segment in element.findall("segment") if element.tag == "unit" else [element]:
        target = segment.find("target")
        state = segment.get("state") or (None if target is None else target.get("state"))
        for left, right in _sentences(segment, target):
            # `initial` is XLIFF 2's default, which tools leave on finished work too.
            is_left = state in ("new", "needs-translation") or (
                state == "initial" and left == right
            )
            reason = "untranslated" if right and (is_left or not is_wanted) else None
            yield Record(left, right, {"id": element.get("id")}, reason)


def _sentences(segment: Element, target: Element | None) -> list[tuple[str, str]]:
    """Return a segment's sentence pairs.

    XLIFF 1.2 can mark several sentences within a unit, in `seg-source` and in the target.
    """
    sources, targets = (
        {} if side is None else {m.get("mid"): m for m in side.iterfind(".//mrk[@mtype='seg']")}
        for side in (segment.find("seg-source"), target)
    )
    if sources and targets:
        return [(text_of(mark), text_of(targets.get(mid))) for mid, mark in sources.items()]
    return [(text_of(segment.find("source")), text_of(target))]


def _character(code: str) -> str:
    try:
        return chr(min(int(code, 16), sys.maxunicode)).encode().decode()
    except ValueError:
        return "\ufffd"

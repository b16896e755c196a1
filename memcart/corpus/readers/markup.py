"""The readers for the XML formats: TMX translation memories, and XLIFF 1.2 and 2."""

import sys
from collections.abc import Collection, Iterator
from functools import partial
from itertools import chain
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, ParseError, XMLPullParser
from xml.parsers.expat import ErrorString

from memcart.corpus.files import BOM, MOST_NESTING, CorpusFile, Text, nesting_error, require_short
from memcart.corpus.languages import LanguagePair, choose, fits, normalise_code, script_of
from memcart.corpus.readers.records import PairRecord, RecordStream, declares, is_reversed
from memcart.corpus.settings import CorpusSettings
from memcart.errors import InputError, require
from memcart.formatting import join_some

DECLARATION = r"^\s*<\?xml[^>]*encoding\s*=\s*[\"']([^\"']+)"
_MOST_ELEMENTS = 100_000
_NATIVE_CODE = {"bpt", "ept", "it", "ph", "ut"}
_DELETED = {("mtype", "x-sdl-deleted"), ("tctype", "del")}
"""The attributes with which Trados and memoQ mark deletions in tracked changes."""
_LINE_BREAK = {("type", "lb"), ("ctype", "lb"), ("subType", "xlf:lb")}
_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_XLIFF_UNITS = "trans-unit", "unit"


class Unit(NamedTuple):
    """An XML element that has been read in full, such as a translation unit."""

    element: Element
    inherited: dict[str, str]
    """The attributes of the element's ancestors."""


def root_is(name: str) -> str:
    """Return a regular expression for the start of an XML document whose root is `name`."""
    return rf"\s*(<[?!][\s\S]{{0,5000}}?)?<(\w+:)?{name}[\s>]"


def parse_units(text: Text, root: str, names: Collection[str]) -> Iterator[Unit]:
    """Yield the elements whose tag is in `names`, and free each element once it has been read.

    Namespaces are removed from tags.
    """
    ancestors: list[Element] = []
    unit: Element | None = None
    elements = characters = 0
    for line, size, events in _parse_xml(text):
        where, characters = f"{text.file}, near line {line}", characters + size
        require_short(characters, where, "unit")
        require(
            elements <= _MOST_ELEMENTS,
            f"{where}: a unit has more than the limit of {_MOST_ELEMENTS:,} elements.",
        )
        for event, element in events:
            if event == "start":
                element.tag = tag = element.tag.rpartition("}")[2]
                if not ancestors and tag != root:
                    raise InputError(f"{text.file}: this XML begins with <{tag}>, not <{root}>.")
                if len(ancestors) >= MOST_NESTING:
                    raise nesting_error(where)
                if unit is None and tag in names:
                    unit = element
                ancestors.append(element)
                elements += 1
                continue
            ancestors.pop()
            if unit is not None and element is unit:
                yield Unit(unit, {k: v for outer in ancestors for k, v in outer.items()})
                unit, characters = None, 0
            if unit is None and ancestors:
                ancestors[-1].remove(element)
                elements = 0


def _parse_xml(text: Text) -> Iterator[tuple[int, int, list[Any]]]:
    """Yield each chunk's first line number, its length, and the parser's events for it.

    Expat never fetches an external entity, and refuses entities that expand without bound.
    """
    parser: Any = XMLPullParser(("start", "end"))
    chunks, line = text.chunks(1 << 16), 1
    try:
        for chunk in chain([next(chunks, "").lstrip(f"{BOM} \t\r\n")], chunks):
            parser.feed(chunk)
            yield line, len(chunk), list(parser.read_events())
            line += chunk.count("\n")
        parser.close()
        yield line, 0, list(parser.read_events())
    except ParseError as error:
        raise InputError(
            f"{text.file}, line {error.position[0]}: the XML is broken or cut short "
            f"({ErrorString(error.code)})."
        ) from None


def _extract_text(element: Element | None) -> str:
    """Return an element's text, without deletions or the original document's inline markup."""
    if element is None or (element.attrib and _is_deleted(element)):
        return ""
    if element.tag in _NATIVE_CODE or element.tag == "x":
        return " " if _LINE_BREAK & element.attrib.items() else ""
    inner = (_extract_text(child) + (child.tail or "") for child in element)
    return (element.text or "") + "".join(inner)


def _is_deleted(element: Element) -> bool:
    return any((name.rpartition("}")[2], value) in _DELETED for name, value in element.items())


def read_tmx(
    file: CorpusFile, langs: LanguagePair | None, settings: CorpusSettings
) -> RecordStream:
    text = Text.of(file, settings, DECLARATION)
    how = f"TMX in {text.encoding.upper()}"
    main, together = _list_languages(text)
    codes = list(dict.fromkeys(code for unit in together for code in unit))
    if not codes:
        return RecordStream(how, lambda: iter(()))
    langs = langs or _infer_pair(codes, main)
    contents = f"{file} contains {join_some(codes, most=30)}."
    if langs is None:
        raise InputError(f"{contents} Choose two with --langs.")
    source, target = (_resolve_codes(code, together, main, file) for code in langs)
    if langs.source != langs.target:  # In `en-en_GB`, the source is the other English.
        source, target = source - target or source, target - source or target
    require(bool(source and target) and source != target, f"{contents} It has no pairs of {langs}.")
    sides = (" or ".join(sorted(side)) for side in (source, target))
    return RecordStream(
        f"{how}, from {' to '.join(sides)}", partial(_read_tmx_records, text, source, target), langs
    )


def _list_languages(text: Text) -> tuple[str, list[tuple[str, ...]]]:
    """Return the header's source language, and each combination of languages that a unit has."""
    main, together = "", dict[tuple[str, ...], None]()
    for element, _ in parse_units(text, "tmx", ("header", "tu")):
        if element.tag == "header":
            main = element.get("srclang", "")
        else:
            together[tuple(dict.fromkeys(map(_variant_language, element.findall("tuv"))))] = None
    return main, list(together)


def _infer_pair(codes: list[str], main: str) -> LanguagePair | None:
    """Return the language pair of a file with exactly two languages, with `main` as the source."""
    if len(codes) != 2:
        return None
    return LanguagePair.from_codes(
        *sorted(codes, key=lambda code: (code != normalise_code(main), not fits(code, main)))
    )


def _resolve_codes(
    wanted: str, together: list[tuple[str, ...]], main: str, file: CorpusFile
) -> set[str]:
    """Return the file's language codes that `wanted` stands for.

    Variants with the same script that never occur in the same unit count as one language. This
    happens in merged translation memories.
    """
    fitting = [{code for code in unit if fits(wanted, code)} for unit in together]
    codes = set[str]().union(*fitting)
    is_one = all(len(in_unit) < 2 for in_unit in fitting) and len(set(map(script_of, codes))) < 2
    if is_one and ("_" not in wanted or normalise_code(wanted) not in codes):
        return codes
    return {choose(wanted, codes, file, main) or ""}


def _read_tmx_records(text: Text, source: set[str], target: set[str]) -> Iterator[PairRecord]:
    for unit, _ in parse_units(text, "tmx", ("tu",)):
        variants = [(_variant_language(variant), variant) for variant in unit.findall("tuv")]
        require(
            all(v.find("seg") is not None or not (v.text or "").strip() for _, v in variants),
            f"{text.file}: a tuv element holds its text directly, but TMX needs it within a seg.",
        )
        left, right = (
            next(
                (_extract_text(variant.find("seg")) for code, variant in variants if code in side),
                "",
            )
            for side in (source, target)
        )
        extra_columns = {prop.get("type") or "prop": prop.text for prop in unit.findall("prop")}
        yield PairRecord(left, right, {"tuid": unit.get("tuid"), **extra_columns})


def _variant_language(variant: Element) -> str:
    return normalise_code(variant.get(_XML_LANG) or variant.get("lang") or "und")


def read_xliff(
    file: CorpusFile, langs: LanguagePair | None, settings: CorpusSettings
) -> RecordStream:
    text = Text.of(file, settings, DECLARATION)
    how = f"XLIFF in {text.encoding.upper()}"
    declared: tuple[str | None, str | None] = None, None
    for unit in parse_units(
        text, "xliff", _XLIFF_UNITS
    ):  # Its `file` elements may differ in language.
        declared = _unit_languages(unit)
        if langs is None or declares(*declared, langs) or declares(*declared, langs.swap()):
            break
    file_langs = LanguagePair.from_codes(*declared)
    if is_reversed(*declared, langs, file):
        how += ", from its targets to its sources"
    return RecordStream(
        how,
        partial(_read_xliff_records, text, langs or file_langs),
        file_langs and (langs or file_langs),
    )


def _read_xliff_records(text: Text, langs: LanguagePair | None) -> Iterator[PairRecord]:
    for unit in parse_units(text, "xliff", _XLIFF_UNITS):
        declared = _unit_languages(unit)
        for record in _read_segments(unit):
            if langs is None or declares(*declared, langs):
                yield record
            elif declares(*declared, langs.swap()):
                yield record.swap()
            else:
                yield record._replace(set_aside="other languages")


def _unit_languages(unit: Unit) -> tuple[str | None, str | None]:
    """Return the source and target languages that are declared for a unit."""
    inherited, target = unit.inherited, unit.element.find("target")
    target_language = None if target is None else target.get(_XML_LANG)
    return (
        inherited.get("source-language") or inherited.get("srcLang"),
        inherited.get("target-language") or inherited.get("trgLang") or target_language,
    )


def _read_segments(unit: Unit) -> Iterator[PairRecord]:
    element = unit.element
    is_wanted = (unit.inherited | element.attrib).get("translate") != "no"
    for point in element.iter("cp"):
        point.text = _decode_code_point(point.get("hex", ""))
    for segment in element.findall("segment") if element.tag == "unit" else [element]:
        target = segment.find("target")
        state = segment.get("state") or (None if target is None else target.get("state"))
        for left, right in _split_sentences(segment, target):
            # `initial` is XLIFF 2's default, which tools leave on finished work too.
            is_untranslated = state in ("new", "needs-translation") or (
                state == "initial" and left == right
            )
            reason = "untranslated" if right and (is_untranslated or not is_wanted) else None
            yield PairRecord(left, right, {"id": element.get("id")}, reason)


def _split_sentences(segment: Element, target: Element | None) -> list[tuple[str, str]]:
    """Return a segment's sentence pairs.

    XLIFF 1.2 can mark several sentences within a unit, in `seg-source` and in the target.
    """
    sources, targets = (
        {} if side is None else {m.get("mid"): m for m in side.iterfind(".//mrk[@mtype='seg']")}
        for side in (segment.find("seg-source"), target)
    )
    if sources and targets:
        return [
            (_extract_text(mark), _extract_text(targets.get(mid))) for mid, mark in sources.items()
        ]
    return [(_extract_text(segment.find("source")), _extract_text(target))]


def _decode_code_point(code: str) -> str:
    try:
        return chr(min(int(code, 16), sys.maxunicode)).encode().decode()
    except ValueError:
        return "\ufffd"

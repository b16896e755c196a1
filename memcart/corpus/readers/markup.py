"""A streaming XML parser that yields small elements and never reads external resources."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from memcart.corpus.files import CorpusFile
from memcart.corpus.settings import CorpusSettings
from memcart.corpus.text import BOM, MOST_NESTING, Text, require_short, too_deep
from memcart.errors import InputError, require

_DECLARATION = r"^\s*<\?xml[^>]*encoding\s*=\s*[\"']([^\"']+)"
_MOST_ENTITY_CHARACTERS = 1000
_MOST_ELEMENTS = 100_000
_NATIVE_CODE = {"bpt", "ept", "it", "ph", "ut"}
_DELETED = {("mtype", "x-sdl-deleted"), ("mq:tctype", "del")}
"""The attributes with which Trados and memoQ mark deletions in tracked changes."""
_LINE_BREAK = {("type", "lb"), ("ctype", "lb"), ("subType", "xlf:lb")}
_FED_AT_ONCE = 1 << 16


class Unit(NamedTuple):
    """An XML element that has been read in full, such as a translation unit."""

    element: Element
    inherited: dict[str, str]
    """The attributes of the element's ancestors."""


def root_is(name: str) -> str:
    """Return a regular expression for the start of an XML document whose root is `name`."""
    return rf"\s*(<[?!][\s\S]{{0,5000}}?)?<(\w+:)?{name}[\s>]"


def xml_text(file: CorpusFile, settings: CorpusSettings) -> Text:
    return Text.of(file, settings, _DECLARATION)


def units(text: Text, root: str, names: Collection[str]) -> Iterator[Unit]:
    """Yield the elements whose tag is in `names`. Namespace prefixes are removed from tags."""
    parser, is_begun = _Parser(text.file, root, names), False
    for chunk in text.chunks():
        chunk = chunk if is_begun else chunk.lstrip(f"{BOM} \t\r\n")
        is_begun = is_begun or bool(chunk)
        for start in range(0, len(chunk), _FED_AT_ONCE):
            yield from parser.feed(chunk[start : start + _FED_AT_ONCE])
    yield from parser.feed("", is_last=True)


def text_of(element: Element | None) -> str:
    """Return an element's text, without deletions or the original document's inline markup."""
    if element is None or _DELETED & element.attrib.items():
        return ""
    if element.tag in _NATIVE_CODE or element.tag == "x":
        return " " if _LINE_BREAK & element.attrib.items() else ""
    inner = (text_of(child) + (child.tail or "") for child in element)
    return (element.text or "") + "".join(inner)


class _Parser:
    def __init__(self, file: CorpusFile, root: str, names: Collection[str]) -> None:
        self._file, self._root, self._names = file, root, names
        self._around: list[dict[str, str]] = [{}]
        self._builder = TreeBuilder()
        self._depth = self._elements = self._characters = self._fed = 0
        """Counters for the current unit. `_fed` counts characters since the previous unit ended."""
        self._found: list[Unit] = []
        self._expat = expat.ParserCreate()
        self._expat.buffer_text = True
        self._expat.StartElementHandler = self._start
        self._expat.EndElementHandler = self._end
        self._expat.CharacterDataHandler = self._data
        self._expat.EntityDeclHandler = self._declared
        self._expat.SkippedEntityHandler = self._undeclared

    def feed(self, chunk: str, is_last: bool = False) -> list[Unit]:
        self._found = []
        try:
            self._expat.Parse(chunk, is_last)
        except expat.ExpatError as error:
            cause = "cut short" if is_last else "broken"
            raise InputError(
                f"{self._where}: the XML is {cause} ({expat.ErrorString(error.code)})."
            ) from None
        self._fed = 0 if self._found else self._fed + len(chunk)
        require_short(max(self._fed, self._characters), self._where, "unit")
        return self._found

    @property
    def _where(self) -> str:
        return f"{self._file}, line {self._expat.CurrentLineNumber}"

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        name = name.rpartition(":")[2]
        if self._depth + len(self._around) > MOST_NESTING:
            raise too_deep(self._where)
        if self._depth or name in self._names:
            self._depth, self._elements = self._depth + 1, self._elements + 1
            if self._elements > _MOST_ELEMENTS:
                raise InputError(
                    f"{self._where}: a unit is past the limit of {_MOST_ELEMENTS:,} elements."
                )
            self._builder.start(name, attributes)
            return
        require(
            len(self._around) > 1 or name == self._root,
            f"{self._where}: this XML begins with <{name}>, not <{self._root}>.",
        )
        self._around.append(self._around[-1] | attributes)

    def _end(self, name: str) -> None:
        if not self._depth:
            self._around.pop()
            return
        element = self._builder.end(name.rpartition(":")[2])
        self._depth -= 1
        if not self._depth:
            self._found.append(Unit(element, self._around[-1]))
            self._builder, self._elements, self._characters = TreeBuilder(), 0, 0

    def _data(self, text: str) -> None:
        if self._depth:
            self._characters += len(text)
            self._builder.data(text)

    def _declared(self, name: str, is_parameter: bool, value: str | None, *_: Any) -> None:
        """Allow only entities of short plain text, which cannot expand without bound."""
        require(
            not is_parameter
            and value is not None
            and "&" not in value
            and len(value) <= _MOST_ENTITY_CHARACTERS,
            f"{self._where}: the entity {name} is external, nested or over "
            f"{_MOST_ENTITY_CHARACTERS:,} characters. Such entities are never fetched or expanded.",
        )

    def _undeclared(self, name: str, _: bool) -> None:
        raise InputError(f"{self._where}: the entity &{name}; is not defined in the file itself.")

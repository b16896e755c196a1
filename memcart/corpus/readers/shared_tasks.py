"""The readers for the test sets of WMT and IWSLT, and for the tags in IWSLT's training data.

Since 2021, WMT puts the sources and references in one XML file. Its earlier SGML and IWSLT's XML
have a file for each side, in the format of NIST's mteval.
"""

import html
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple
from xml.etree.ElementTree import Element

from memcart.corpus.files import CorpusFile, Text
from memcart.corpus.languages import LanguagePair, choose, fits, language_in_name, language_of
from memcart.corpus.readers.markup import DECLARATION, parse_units, root_is
from memcart.corpus.readers.records import PairRecord, RecordStream, declares, is_reversed
from memcart.corpus.settings import CorpusSettings
from memcart.errors import InputError, require
from memcart.formatting import join_some, pluralise

WMT_START = root_is("dataset")

_SIDE_START = re.compile(r"(?i)\s*(<[?!][^>]*>\s*)*(<mteval[^>]*>\s*)?<(src|ref|tst)set\b([^>]*)>")
_ELEMENT = re.compile(r"(?is)<doc\b([^>]*)>|<seg\b([^>]*?)(?:/>|>(.*?)(</seg\s*>|(?=<seg\b)|\Z))")
_ENTITY = re.compile(r"&(amp|lt|gt|quot|apos|#\d+|#x[0-9a-fA-F]+);")
_TALK_TAG = re.compile(
    r"\s*(<(url|keywords|speaker|talkid|title|description|reviewer|translator)\b[^>]*(>.*</\2>|/>)"
    r"|<doc\s[^>]*docid[^>]*>|</doc>|</?transcript>)\s*"
)


def is_talk_metadata(source: str, target: str) -> bool:
    """Tell whether two lines are the tags that describe a talk in IWSLT's training data."""
    return "<" in source and bool(_TALK_TAG.fullmatch(source) and _TALK_TAG.fullmatch(target))


def drop_monolingual_file(files: Sequence[CorpusFile]) -> list[CorpusFile]:
    """Leave out the one file such as `train.en` that an IWSLT archive has for language models."""
    names = {file: file.name for file in files if file.member}
    plain = [file for file, name in names.items() if re.fullmatch(r"train\.\w+", name)]
    is_iwslt = len(plain) == 1 and any(name.startswith("train.tags.") for name in names.values())
    return [file for file in files if not (is_iwslt and file in plain)]


def read_wmt(
    file: CorpusFile, langs: LanguagePair | None, settings: CorpusSettings
) -> RecordStream:
    """Read WMT's XML, with each document's first reference in the target language."""
    text = Text.of(file, settings, DECLARATION)
    found = (
        LanguagePair.from_codes(source.get("lang"), reference.get("lang"))
        for document, _ in parse_units(text, "dataset", ("doc",))
        for source in document.findall("src")
        for reference in document.findall("ref")
    )
    pairs = list(dict.fromkeys(filter(None, found)))
    require(bool(pairs), f"{file} has no doc with a src and a ref, as a WMT test set has.")
    contents = f"{file} contains {join_some([str(pair) for pair in pairs], most=30)}."
    require(bool(langs) or len(pairs) == 1, f"{contents} Choose one with --langs.")
    wanted = langs or pairs[0]
    is_backwards = not any(pair.fits(wanted) for pair in pairs)
    stored = wanted.swap() if is_backwards else wanted
    require(any(pair.fits(stored) for pair in pairs), f"{contents} It has no pairs of {wanted}.")

    def records() -> Iterator[PairRecord]:
        for document, _ in parse_units(text, "dataset", ("doc",)):
            for record in _read_document(document, stored, file):
                yield record.swap() if is_backwards else record

    how = f"WMT's XML in {text.encoding.upper()}"
    return RecordStream(how + ", from ref to src" * is_backwards, records, wanted)


def _read_document(document: Element, langs: LanguagePair, file: object) -> Iterator[PairRecord]:
    references = {ref.get("lang", ""): ref for ref in reversed(document.findall("ref"))}
    reference = references.get(choose(langs.target, references, file) or "")
    segments = () if reference is None else reference.iter("seg")
    targets = {segment.get("id"): "".join(segment.itertext()).strip() for segment in segments}
    about = {"document": document.get("id"), **document.attrib}
    about.pop("id", None)
    for source in document.findall("src"):
        is_wanted = fits(source.get("lang", ""), langs.source) and (targets or not references)
        for segment in source.iter("seg"):
            sides = "".join(segment.itertext()).strip(), targets.get(segment.get("id"), "")
            yield PairRecord(*sides, about, None if is_wanted else "other languages")


class _Side(NamedTuple):
    """An mteval file, which holds the sources or the references of a test set."""

    text: Text
    is_source: bool
    language: str | None
    stem: str
    """The file's path without its language and its role, which it shares with the other side."""


def is_test_set_side(file: CorpusFile, settings: CorpusSettings) -> bool:
    """Tell whether a file is one side of a test set in mteval's SGML or XML."""
    return not settings.format and bool(_SIDE_START.match(Text.peek(file, settings)))


def open_test_sets(
    files: Sequence[CorpusFile], langs: LanguagePair | None, settings: CorpusSettings
) -> Iterator[tuple[tuple[CorpusFile, CorpusFile], RecordStream]]:
    """Pair up mteval files, and yield the source and target file and the records of each set.

    Of several sets, only those in the direction of `langs` are read, if there are any.
    """
    sides = sorted((_open_side(file, settings) for file in files), key=lambda s: not s.is_source)
    sets: dict[str, list[_Side]] = {}
    for side in sides:
        sets.setdefault(side.stem if len(sides) > 2 else "", []).append(side)
    pairs = []
    for first, *others in sets.values():
        require(bool(others), f"{first.text.file} is one side of a test set. Give both files.")
        sources = [side for side in (first, *others) if side.is_source]
        references = [side for side in others if not side.is_source]
        pairs += [(s, r) for s in sources for r in references if not _is_same_language(s, r)] or [
            (first, others[0])
        ]
    wanted = [(s, t) for s, t in pairs if langs and declares(s.language, t.language, langs)]
    for source, target in wanted or pairs:
        where = f"{source.text.file} with {target.text.file}"
        is_backwards = is_reversed(source.language, target.language, langs, where)
        stated = LanguagePair.from_codes(source.language, target.language)
        how = f"a test set in mteval's format in {source.text.encoding.upper()}"
        records = partial(_match_segments, source.text, target.text, is_backwards)
        first, second = (target, source) if is_backwards else (source, target)
        yield (
            (first.text.file, second.text.file),
            RecordStream(how, records, stated and (langs or stated)),
        )


def _is_same_language(first: _Side, second: _Side) -> bool:
    return first.language is not None and first.language == second.language


def _open_side(file: CorpusFile, settings: CorpusSettings) -> _Side:
    text = Text.of(file, settings, DECLARATION)
    start = _SIDE_START.match(text.head)
    assert start
    is_source, name = start[3].lower() == "src", re.sub(r"(?i)\.(xml|sgml?)$", "", file.name)
    language, stem = language_in_name(name) or (None, name)
    stated = _read_attribute(start[4], "srclang" if is_source else "trglang")
    stem = str(file).rpartition("/")[0] + "/" + re.sub("src|ref", "", stem)
    return _Side(text, is_source, language or language_of(stated), stem)


def _read_attribute(attributes: str, name: str) -> str:
    found = re.search(rf"""(?i)\b{name}\s*=\s*(?:"([^"]*)"|'([^']*)'|(\S+))""", attributes)
    return "".join(found.groups("")) if found else ""


def _read_segments(text: Text) -> dict[tuple[str, str], str]:
    """Return the text of each segment by its document and id, from the file's first reference.

    The published files have bare ampersands and angle brackets, so no XML parser accepts them.
    """
    text.require_fits_in_memory("Save it as plain lines.")
    content, document = "\n".join(text.lines()), ""
    require(
        bool(re.search(r"(?i)</(src|ref|tst)set\s*>", content)),
        f"{text.file}: the test set is cut short, since its closing tag is missing.",
    )
    segments: dict[tuple[str, str], str] = {}
    seen, is_repeat, count = set[str](), False, 0
    for found in _ELEMENT.finditer(content):
        if found[1] is not None:
            document, count = _read_attribute(found[1], "docid") or str(len(seen) + 1), 0
            is_repeat = document in seen
            seen.add(document)
        elif not is_repeat:
            key = document, _read_attribute(found[2], "id") or str(count := count + 1)
            where = f"{text.file}: segment {key[1]} of the document {document}"
            require(found[4] != "", f"{where} has no closing tag.")
            require(key not in segments, f"{where} occurs twice.")
            segments[key] = _ENTITY.sub(lambda e: html.unescape(e[0]), found[3] or "").strip()
    return segments


def _match_segments(source: Text, target: Text, is_backwards: bool) -> Iterator[PairRecord]:
    sources, targets = _read_segments(source), _read_segments(target)
    for has, lacks, extra in (
        (source, target, [key for key in sources if key not in targets]),
        (target, source, [key for key in targets if key not in sources]),
    ):
        if extra:
            raise InputError(
                f"{lacks.file} lacks {pluralise(len(extra), 'segment')} of {has.file}, first "
                f"segment {extra[0][1]} of the document {extra[0][0]}."
            )
    for key, sentence in sources.items():
        record = PairRecord(sentence, targets[key], {"document": key[0]})
        yield record.swap() if is_backwards else record

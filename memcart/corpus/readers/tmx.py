"""The reader for TMX translation memories, whose units may hold any number of languages."""

from collections.abc import Iterator
from functools import partial
from xml.etree.ElementTree import Element

from memcart.corpus.files import CorpusFile
from memcart.corpus.languages import LanguagePair, choose, fits, script_of, spelt
from memcart.corpus.readers.markup import text_of, units, xml_text
from memcart.corpus.readers.reading import Reading, Record
from memcart.corpus.settings import CorpusSettings
from memcart.corpus.text import Text
from memcart.errors import InputError, require
from memcart.formatting import join_some


def read_tmx(file: CorpusFile, langs: LanguagePair | None, settings: CorpusSettings) -> Reading:
    text = xml_text(file, settings)
    how = f"TMX in {text.encoding.upper()}"
    main, together = _survey(text)
    codes = list(dict.fromkeys(code for unit in together for code in unit))
    if not codes:
        return Reading(how, lambda: iter(()))
    langs = langs or _told(codes, main)
    holds = f"{file} holds {join_some(codes, most=30)}."
    if langs is None:
        raise InputError(f"{holds} Choose two with --langs.")
    source, target = (_meant(code, together, main, file) for code in langs)
    if langs.source != langs.target:  # In `en-en_GB`, the source is the other English.
        source, target = source - target or source, target - source or target
    require(bool(source and target) and source != target, f"{holds} That does not give {langs}.")
    sides = (" or ".join(sorted(side)) for side in (source, target))
    return Reading(
        f"{how}, from {' to '.join(sides)}", partial(_records, text, source, target), langs
    )


def _survey(text: Text) -> tuple[str, list[tuple[str, ...]]]:
    """Return the header's source language, and each combination of languages that a unit has."""
    main, together = "", dict[tuple[str, ...], None]()
    for element, _ in units(text, "tmx", ("header", "tu")):
        if element.tag == "header":
            main = element.get("srclang", "")
        else:
            together[tuple(dict.fromkeys(map(_language, element.findall("tuv"))))] = None
    return main, list(together)


def _told(codes: list[str], main: str) -> LanguagePair | None:
    """Return the language pair of a file with exactly two languages, with `main` as the source."""
    if len(codes) != 2:
        return None
    return LanguagePair.told(
        *sorted(codes, key=lambda code: (code != spelt(main), not fits(code, main)))
    )


def _meant(wanted: str, together: list[tuple[str, ...]], main: str, file: CorpusFile) -> set[str]:
    """Return the file's language codes that `wanted` stands for.

    Variants with the same script that never occur in the same unit count as one language. This
    happens in merged translation memories.
    """
    fitting = [{code for code in unit if fits(wanted, code)} for unit in together]
    codes = set[str]().union(*fitting)
    is_one = all(len(in_unit) < 2 for in_unit in fitting) and len(set(map(script_of, codes))) < 2
    if is_one and ("_" not in wanted or spelt(wanted) not in codes):
        return codes
    return {choose(wanted, codes, file, main) or ""}


def _records(text: Text, source: set[str], target: set[str]) -> Iterator[Record]:
    for unit, _ in units(text, "tmx", ("tu",)):
        variants = [(_language(variant), variant) for variant in unit.findall("tuv")]
        left, right = (
            next((text_of(variant.find("seg")) for code, variant in variants if code in side), "")
            for side in (source, target)
        )
        extra_columns = {prop.get("type") or "prop": prop.text for prop in unit.findall("prop")}
        yield Record(left, right, {"tuid": unit.get("tuid"), **extra_columns})


def _language(variant: Element) -> str:
    return spelt(variant.get("xml:lang") or variant.get("lang") or "und")

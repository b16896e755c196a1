"""Language codes and names, and what file names say about them."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import NamedTuple, Self

from babel import Locale, UnknownLocaleError
from babel.core import get_global

from memcart.errors import require

_CODE = r"[A-Za-z][A-Za-z0-9]*(?:_[A-Za-z0-9]+)*"
_VARIANT = r"(?:[-_](?:[A-Z][a-z]{3}|[A-Z]{2}|\d{3})|_[a-z]{2})"
_NOT_A_LANGUAGE = {
    *("src", "tgt", "trg", "ref", "txt", "tok", "bpe", "raw", "new", "bin", "und", "all", "dev"),
    "sgm",
    *("tsv", "csv", "tab", "zip", "tmx", "xml", "xlf", "po", "pot", "log", "out", "dat", "tmp"),
}
_FILLERS = re.compile(
    "(text|sentence|segment|string|source|target|translation|original|lang|language)s?|src|tgt"
)
_OTHER_NAMES = {"bengali": "bn", "farsi": "fa", "slovene": "sl", "mandarin": "zh", "jp": "ja"}
"""In common use, but not Unicode's."""


@dataclass(frozen=True)
class Language:
    """As a pretrained model is told of it."""

    code: str

    @property
    def name(self) -> str:
        """In English."""
        return str(Locale("en").languages[_base(self.code)])

    def among(self, codes: Collection[str], where: str) -> str | None:
        return choose(self.code, codes, where)


class LanguagePair(NamedTuple):
    source: str
    target: str

    def __str__(self) -> str:
        return f"{self.source}-{self.target}"

    @classmethod
    def parse(cls, text: str) -> Self:
        require(
            re.fullmatch(f"{_CODE}-{_CODE}", text) is not None,
            f"--langs: {text!r} is not a language pair. "
            "Write it as en-de, or with regions as en_US-pt_BR.",
        )
        return cls(*text.split("-"))

    @classmethod
    def told(cls, source: str | None, target: str | None) -> Self | None:
        """From a file's own codes, if they are codes."""
        codes = [spelt(code or "") for code in (source, target)]
        return cls(*codes) if all(re.fullmatch(_CODE, code) for code in codes) else None

    def reversed(self) -> Self:
        return type(self)(self.target, self.source)

    def fits(self, other: "LanguagePair") -> bool:
        return all(map(fits, self, other))

    def known(self) -> tuple[Language, Language] | None:
        """None unless they are two real languages."""
        are_real = all(map(is_known, self)) and self.source != self.target
        return (Language(self.source), Language(self.target)) if are_real else None


BY_ROLE = LanguagePair("source", "target")
"""For pairs that are no translations."""


@cache
def spelt(code: str) -> str:
    """`en_US` for `EN-us`."""
    language, *variants = re.split("[-_@]", code.strip())
    return "_".join(
        [language.lower(), *(v.title() if len(v) == 4 else v.upper() for v in variants)]
    )


@cache
def fits(first: str, second: str) -> bool:
    """`en` fits `EN`, `eng` and `en-US`, but `en_GB` does not fit `en-US`."""
    one, other = _parts(first), _parts(second)
    return _base(first) == _base(second) and (one <= other or other <= one)


def choose(wanted: str, codes: Collection[str], where: object, main: str = "") -> str | None:
    """The one of `codes` that `wanted` means. The file's `main` language settles a tie."""
    fitting = [code for code in codes if fits(wanted, code)]
    exact = [code for code in fitting if _parts(code) == _parts(wanted)]
    best = exact or [code for code in fitting if spelt(code) == spelt(main)] or fitting
    require(
        len(best) < 2,
        f"{where}: {wanted} could be {' or '.join(sorted(map(spelt, best)))}. "
        "Name one in --langs, as in en_US-pt_BR.",
    )
    return best[0] if best else None


def language_of(label: str, langs: Iterable[str] = ()) -> str | None:
    """The code for a label such as `en-US`, `text_de` or `Portuguese (Brazil)`.

    `langs` count whatever their codes are, and so do their names in each other's language.
    """
    words = [word for word in _words(label) if not _FILLERS.fullmatch(word)]
    if not 0 < len(words) <= 3 or re.search(r"[.!?]\s*$", label):
        return None
    names = _names("en") | _OTHER_NAMES
    for code in langs:
        if words == spelt(code).lower().split("_"):
            return code
        names = _names(_base(code)) | names
    if code := names.get(" ".join(words), ""):
        return code
    head, rest = words[0], " ".join(words[1:])
    if len(head) <= 3 and head not in names:
        is_code = is_known(head) and re.fullmatch(r"([a-z]{4})? ?([a-z]{2}|\d{3})?", rest)
        return spelt("_".join(words)) if is_code else None
    if head not in names:
        return None
    is_repeated = fits(rest.replace(" ", "_"), names[head])  # As in `English (en-US)`
    code = rest.replace(" ", "_") if is_repeated else _variants().get(rest, "")
    return spelt(code if is_repeated else f"{names[head]}_{code}") if code else None


def mentioned(label: str, langs: LanguagePair) -> str | None:
    """The one of `langs` in a label such as `German (reviewed)` or `de_clean`."""
    words = _words(label)
    if len(words) > 4 or re.search(r"[.!?]\s*$", label):
        return None
    named = (language_of(word, langs) for word in words if len(word) > 3 or " " not in label)
    found = {own for code in named for own in langs if code and fits(code, own)}
    return found.pop() if len(found) == 1 else None


def names_no_language(label: str) -> bool:
    """Whether it names text and no more, as `Translation` does."""
    return bool(words := _words(label)) and all(map(_FILLERS.fullmatch, words))


def is_known(code: str) -> bool:
    return code not in _NOT_A_LANGUAGE and _base(code) in Locale("en").languages


def language_in_name(name: str) -> tuple[str, str] | None:
    """For `train.de` or `train_de.txt`: `de`, and the name without it."""
    stem = re.sub(r"(\.(txt|tok|bpe|raw))+$", "", name)
    if re.search(r"(^|[._])[a-z]{2,3}-[a-z]{2,3}$", stem):
        return None
    if found := re.search(rf"\.([a-z]{{2,3}}{_VARIANT}*)$", stem):
        return None if found[1] in _NOT_A_LANGUAGE else (spelt(found[1]), stem[: found.start(1)])
    for found in re.finditer(rf"(?:^|(?<=[._-]))(?=([A-Za-z]+{_VARIANT}*)$)", stem):
        if code := language_of(found[1]):
            return code, stem[: found.start()]
    return None


def pair_in_name(name: str) -> LanguagePair | None:
    """`en-de` for `news.en-de.tsv`."""
    code = r"[a-z]{2,3}(?:_[A-Z][A-Za-z]{1,3}|_[a-z]{2}(?=[-.]|$))?"
    found = re.findall(rf"(?:^|(?<=[._]))({code})-({code})(?=[._]|$)", name)
    pairs = [p for p in found if all(len(c.split("_")[0]) == 2 or is_known(c) for c in p)]
    return LanguagePair(*pairs[0]) if len(pairs) == 1 else None


def pair_among_words(name: str) -> LanguagePair | None:
    """`de-en` for `DE_EN.tsv` or `German to English.csv`. It may be chance, as in `pt_br.tsv`."""
    words = [word for word in re.findall(r"[a-z]+", name.casefold()) if word != "to"]
    found = [codes for codes in pairwise(map(language_of, words)) if all(codes)]
    return LanguagePair.told(*found[0]) if len(found) == 1 else None


def words_in_path(path: str) -> list[str]:
    """Of a file's name and its folder's. A code stays whole, as `deu_Latn` does."""
    own = "/".join(path.split("/")[-2:])
    return re.findall(rf"[A-Za-z]+(?:{_VARIANT}(?![A-Za-z]))*|[^\W_A-Za-z]+", own)


def script_of(code: str) -> str:
    """`Hant` for `zh_TW`."""
    likely = get_global("likely_subtags")
    full = f"{spelt(code)}_{likely.get(spelt(code)) or likely.get(_base(code), '')}"
    return next((part for part in full.split("_")[1:] if len(part) == 4), "")


def _words(label: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", label).casefold())


def _base(code: str) -> str:
    language = spelt(code).partition("_")[0]
    return str(get_global("language_aliases").get(language, language)).partition("_")[0]


def _parts(code: str) -> set[str]:
    """Its region and script. A region implies a script."""
    parts = set(spelt(code).split("_")[1:])
    return parts and parts | {script_of(code)}


@cache
def _names(language: str) -> dict[str, str]:
    """What `language` calls the languages, with their codes."""
    with suppress(UnknownLocaleError, ValueError):
        names = Locale(language).languages.items()
        return {" ".join(re.findall(r"\w+", name.casefold())): code for code, name in names}
    return {}


@cache
def _variants() -> dict[str, str]:
    regions = Locale("en").territories.items()
    codes = {word.casefold(): code for code, name in regions for word in (code, name)}
    return codes | {"uk": "GB", "simplified": "Hans", "traditional": "Hant"}

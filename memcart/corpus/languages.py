"""Language codes and names, and their detection in column labels and file names."""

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
"""Language names and codes that are in common use but are not the ones in Unicode's data."""


@dataclass(frozen=True)
class Language:
    """A language, in the form in which it is passed to a pretrained model."""

    code: str

    @property
    def name(self) -> str:
        """Return the language's English name."""
        return str(Locale("en").languages[_base(self.code)])

    def among(self, codes: Collection[str], where: str) -> str | None:
        """Return the one of `codes` that denotes this language, or None if there is none."""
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
    def from_codes(cls, source: str | None, target: str | None) -> Self | None:
        """Build a pair from the codes that a file gives, or return None unless both are codes."""
        codes = [normalise_code(code or "") for code in (source, target)]
        return cls(*codes) if all(re.fullmatch(_CODE, code) for code in codes) else None

    def swap(self) -> Self:
        return type(self)(self.target, self.source)

    def fits(self, other: "LanguagePair") -> bool:
        """Tell whether both languages are compatible with those of `other`, in order."""
        return all(map(fits, self, other))

    def to_languages(self) -> tuple[Language, Language] | None:
        """Return both languages, or None unless they are two different, real languages."""
        are_real = all(map(is_known, self)) and self.source != self.target
        return (Language(self.source), Language(self.target)) if are_real else None


BY_ROLE = LanguagePair("source", "target")
"""The placeholder language pair for a corpus whose pairs are not translations."""


@cache
def normalise_code(code: str) -> str:
    """Normalise the spelling of a language code, for example from `EN-us` to `en_US`."""
    language, *variants = re.split("[-_@]", code.strip())
    return "_".join(
        [language.lower(), *(v.title() if len(v) == 4 else v.upper() for v in variants)]
    )


@cache
def fits(first: str, second: str) -> bool:
    """Tell whether two codes can denote the same language.

    For example, `en` fits `EN`, `eng` and `en-US`, but `en_GB` does not fit `en-US`.
    """
    one, other = _parts(first), _parts(second)
    return _base(first) == _base(second) and (one <= other or other <= one)


def choose(wanted: str, codes: Collection[str], where: object, main: str = "") -> str | None:
    """Return the one of `codes` that `wanted` denotes, or None if none fits.

    An exact match is preferred, and then the file's `main` language. A remaining tie is an error.
    """
    fitting = [code for code in codes if fits(wanted, code)]
    exact = [code for code in fitting if _parts(code) == _parts(wanted)]
    mains = [code for code in fitting if normalise_code(code) == normalise_code(main)]
    best = exact or mains or fitting
    require(
        len(best) < 2,
        f"{where}: {wanted} could be {' or '.join(sorted(map(normalise_code, best)))}. "
        "Name one in --langs, as in en_US-pt_BR.",
    )
    return best[0] if best else None


def language_of(label: str, langs: Iterable[str] = ()) -> str | None:
    """Return the code for a label such as `en-US`, `text_de` or `Portuguese (Brazil)`, or None.

    The codes in `langs` are recognised even if they are not standard, and so are language names
    written in those languages.
    """
    words = [word for word in _words(label) if not _FILLERS.fullmatch(word)]
    if not 0 < len(words) <= 3 or re.search(r"[.!?]\s*$", label):
        return None
    names = _names("en") | _OTHER_NAMES
    for code in langs:
        if words == normalise_code(code).lower().split("_"):
            return code
        names = _names(_base(code)) | names
    if code := names.get(" ".join(words), ""):
        return code
    head, rest = words[0], " ".join(words[1:])
    if len(head) <= 3 and head not in names:
        is_code = is_known(head) and re.fullmatch(r"([a-z]{4})? ?([a-z]{2}|\d{3})?", rest)
        return normalise_code("_".join(words)) if is_code else None
    if head not in names:
        return None
    # The code may repeat the name, as in `English (en-US)`.
    is_repeated = fits(rest.replace(" ", "_"), names[head])
    code = rest.replace(" ", "_") if is_repeated else _variants().get(rest, "")
    return normalise_code(code if is_repeated else f"{names[head]}_{code}") if code else None


def find_mention(label: str, langs: LanguagePair) -> str | None:
    """Return the one of `langs` that a label such as `German (reviewed)` or `de_clean` mentions."""
    words = _words(label)
    if len(words) > 4 or re.search(r"[.!?]\s*$", label):
        return None
    named = (language_of(word, langs) for word in words if len(word) > 3 or " " not in label)
    found = {lang for code in named for lang in langs if code and fits(code, lang)}
    return found.pop() if len(found) == 1 else None


def is_generic_label(label: str) -> bool:
    """Tell whether a label consists only of generic words for text, such as `Translation`."""
    return bool(words := _words(label)) and all(map(_FILLERS.fullmatch, words))


def is_known(code: str) -> bool:
    """Tell whether a code is a real language, and not a common file suffix such as `src`."""
    return code not in _NOT_A_LANGUAGE and _base(code) in Locale("en").languages


def language_in_name(name: str) -> tuple[str, str] | None:
    """Return the language at the end of a file name and the text before it, or None.

    For example, the language is `de` for both `train.de` and `train_de.txt`.
    """
    stem = re.sub(r"(\.(txt|tok|bpe|raw))+$", "", name)
    if re.search(r"(^|[._])[a-z]{2,3}-[a-z]{2,3}$", stem):
        return None
    if found := re.search(rf"\.([a-z]{{2,3}}{_VARIANT}*)$", stem):
        is_language = found[1] not in _NOT_A_LANGUAGE
        return (normalise_code(found[1]), stem[: found.start(1)]) if is_language else None
    for found in re.finditer(rf"(?:^|(?<=[._-]))(?=([A-Za-z]+{_VARIANT}*)$)", stem):
        if code := language_of(found[1]):
            return code, stem[: found.start()]
    return None


def pair_in_name(name: str) -> LanguagePair | None:
    """Return the language pair in a file name, such as `en-de` for `news.en-de.tsv`, or None."""
    code = r"[a-z]{2,3}(?:_[A-Z][A-Za-z]{1,3}|_[a-z]{2}(?=[-.]|$))?"
    found = re.findall(rf"(?:^|(?<=[._]))({code})-({code})(?=[._]|$)", name)
    pairs = [p for p in found if all(len(c.split("_")[0]) == 2 or is_known(c) for c in p)]
    return LanguagePair(*pairs[0]) if len(pairs) == 1 else None


def pair_among_words(name: str) -> LanguagePair | None:
    """Guess a language pair from adjacent words in a file name, or return None.

    Both `DE_EN.tsv` and `German to English.csv` give `de-en`. The match may be a coincidence, as in
    `pt_br.tsv`.
    """
    words = [word for word in re.findall(r"[a-z]+", name.casefold()) if word != "to"]
    found = [codes for codes in pairwise(map(language_of, words)) if all(codes)]
    return LanguagePair.from_codes(*found[0]) if len(found) == 1 else None


def words_in_path(path: str) -> list[str]:
    """Split the names of a file and its folder into words, keeping codes like `deu_Latn` whole."""
    tail = "/".join(path.split("/")[-2:])
    return re.findall(rf"[A-Za-z]+(?:{_VARIANT}(?![A-Za-z]))*|[^\W_A-Za-z]+", tail)


def script_of(code: str) -> str:
    """Return the stated or most likely script of a language code, such as `Hant` for `zh_TW`."""
    likely, code = get_global("likely_subtags"), normalise_code(code)
    full = f"{code}_{likely.get(code) or likely.get(_base(code), '')}"
    return next((part for part in full.split("_")[1:] if len(part) == 4), "")


def _words(label: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", label).casefold())


def _base(code: str) -> str:
    """Return the canonical code of the language, without region or script."""
    language = normalise_code(code).partition("_")[0]
    return str(get_global("language_aliases").get(language, language)).partition("_")[0]


def _parts(code: str) -> set[str]:
    """Return a code's region and script subtags. A region implies a script."""
    parts = set(normalise_code(code).split("_")[1:])
    return parts and parts | {script_of(code)}


@cache
def _names(language: str) -> dict[str, str]:
    """Map the names of languages, as written in `language`, to their codes."""
    with suppress(UnknownLocaleError, ValueError):
        names = Locale(language).languages.items()
        return {" ".join(re.findall(r"\w+", name.casefold())): code for code, name in names}
    return {}


@cache
def _variants() -> dict[str, str]:
    """Map the English names of regions and of Chinese scripts, and region codes, to subtags."""
    regions = Locale("en").territories.items()
    codes = {word.casefold(): code for code, name in regions for word in (code, name)}
    return codes | {"uk": "GB", "simplified": "Hans", "traditional": "Hant"}

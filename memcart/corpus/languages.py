"""Language pairs, and what file names say about them."""

import re
from typing import NamedTuple, Self

from memcart.corpus.files import CorpusFile
from memcart.errors import require

_CODE = r"[A-Za-z][A-Za-z0-9]*(?:_[A-Za-z0-9]+)*"
_ISO_CODE = r"[a-z]{2}(?:_[A-Za-z]{2,4})?"
_NOT_A_LANGUAGE = {"gz", "xz", "bz2", "txt", "tsv", "csv", "tab", "tok", "zip"}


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

    def reversed(self) -> Self:
        return type(self)(self.target, self.source)


def same_language(first: str, second: str) -> bool:
    """`en`, `EN` and `en_US` are."""
    return first.partition("_")[0].lower() == second.partition("_")[0].lower()


def is_iso_code(text: str) -> bool:
    return re.fullmatch(_ISO_CODE, text) is not None


def language_in_name(path: CorpusFile) -> str | None:
    """`de` for `train.de.gz`."""
    for suffix in reversed(path.name.split(".")[1:]):
        if suffix not in _NOT_A_LANGUAGE:
            return suffix if re.fullmatch(r"[a-z]{2,3}(_[A-Za-z]{2,4})?", suffix) else None
    return None


def pair_in_name(path: CorpusFile) -> LanguagePair | None:
    """`en-de` for `news.en-de.tsv.xz`."""
    found = re.findall(f"(?:^|[._])({_ISO_CODE})-({_ISO_CODE})(?=\\.|$)", path.name)
    return LanguagePair(*found[0]) if len(found) == 1 else None

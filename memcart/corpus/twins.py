"""Detection of twins, which are pairs with the same text.

Differences in Unicode normalisation, spacing, case, punctuation and invisible characters do not
count, except within a number. A model that trains on one twin has in effect seen the others.
"""

import hashlib
import re
import unicodedata

_IGNORED_CATEGORIES = "P", "Z", "Cc", "Cf"
_VARIATION_SELECTORS = range(0xFE00, 0xFE10)
_NUMBER = re.compile(r"(?:(?<!\w)-)?\d+(?:[-.,:/]\d+)*%?")


class _TranslationTable(dict[int, int | None]):
    """A table for `str.translate` that deletes the characters in which twins may differ."""

    def __missing__(self, code: int) -> int | None:
        is_ignored = unicodedata.category(chr(code)).startswith(_IGNORED_CATEGORIES)
        self[code] = None if is_ignored or code in _VARIATION_SELECTORS else code
        return self[code]


_TRANSLATION_TABLE = _TranslationTable()


def normalise(text: str) -> str:
    """Apply NFKC and collapse white space."""
    return " ".join(unicodedata.normalize("NFKC", text).split())


def simplify(normalised: str) -> str:
    """Remove case, spaces, punctuation and invisible characters, so that twins become equal.

    Numbers are appended as they were written, so that punctuation within them still counts.
    """
    simplified = normalised.casefold().translate(_TRANSLATION_TABLE) or normalised
    return " ".join([simplified, *_NUMBER.findall(normalised)])


def fingerprint(*texts: str) -> int:
    """Hash the texts to 64 bits, which are the same on every machine."""
    return int.from_bytes(hashlib.blake2b("\n".join(texts).encode(), digest_size=8).digest())

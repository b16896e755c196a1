"""Comparison of the numbers in a source and a target, allowing for the ways of writing them."""

import re
import unicodedata
from itertools import chain

import numpy as np
import polars as pl

from memcart.cleaning.words import PLACEHOLDER, Floats

_NUMBER = re.compile(r"\d+(?:(?:[.,:'\u2019/\u066b\u066c-]|[.,]? (?=\d{3}(?!\d))|h(?=\d\d))\d+)*")
_DIGITS = re.compile(r"\d+")
_CENTS = re.compile(r"(?<=\d[.,]\d)0(?![.,]?\d)")
"""The last zero of a number such as 1.50, which equals 1.5."""
_CLOCK = re.compile(r"(?i)\d ?[ap]\.? ?m\b|\d[:h]\d\d|\d\.[0-5][05]\b|o'clock")
_SCALE = re.compile(
    r"(?i)[万萬億亿兆千만억천]|\b(?:thousand|[mb]illion|trillion|lakh|crore|bn\b)|\d ?[km]\b"
)
_UNITS = re.compile(
    r"(?i)\d[ -]?(?:miles?|f[eo]{2}t|ft|inch(?:es)?|pounds?|lbs?|oz|yards?|acres?|gallons?|mph|"
    r"°F|sq)\b|\d(?:st|nd|rd|th) floor|Fahrenheit"
)


def count_unmatched_numbers(source: pl.Series, target: pl.Series) -> tuple[Floats, Floats]:
    """Count each source's numbers that its target lacks, and the reverse."""
    source, target = (side.str.replace_all(PLACEHOLDER, " ") for side in (source, target))
    counts = np.zeros((2, len(source)))
    rows = (source.str.contains(r"\d") | target.str.contains(r"\d")).arg_true()
    for row, left, right in zip(rows, source.gather(rows), target.gather(rows), strict=True):
        if _DIGITS.findall(left) != _DIGITS.findall(right):
            counts[:, row] = _compare(left, right)
            if counts[:, row].all():  # The zero is kept at first, since 7.30 may be a time.
                shortened = _compare(_CENTS.sub("", left), _CENTS.sub("", right))
                counts[:, row] = np.minimum(counts[:, row], shortened)
    return counts[0], counts[1]


def _compare(source: str, target: str) -> tuple[int, int]:
    both = f"{source}\n{target}"
    if _UNITS.search(source) and not _UNITS.search(target):
        return 0, 0  # The translator has converted them.
    if _UNITS.search(target) and not _UNITS.search(source):
        return 0, 0
    is_clock, is_scaled = bool(_CLOCK.search(both)), bool(_SCALE.search(both))

    def read(digits: str) -> str:
        plain = "".join(str(unicodedata.decimal(digit)) for digit in digits).lstrip("0")
        if is_clock and len(plain) == 2 and 12 <= int(plain) <= 24:
            plain = str(int(plain) % 12).lstrip("0")
        return plain.rstrip("0") if is_scaled else plain

    # Each number is kept as its groups of digits, and then as one run without its separators.
    left, right = (
        [[*map(read, groups), read("".join(groups))] for groups in map(_DIGITS.findall, found)]
        for found in map(_NUMBER.findall, (source, target))
    )
    return _count_missing(left, right), _count_missing(right, left)


def _count_missing(numbers: list[list[str]], others: list[list[str]]) -> int:
    known = {"", *chain.from_iterable(others)}
    known |= {other[-2:] for other in known if re.fullmatch(r"(19|20)\d\d", other)}

    def is_known(group: str) -> bool:
        return group in known or (bool(re.fullmatch(r"(19|20)\d\d", group)) and group[2:] in known)

    return sum(whole not in known and not all(map(is_known, groups)) for *groups, whole in numbers)

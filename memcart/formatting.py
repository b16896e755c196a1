"""Functions that format numbers, lists and user-supplied text for messages."""

import re
import unicodedata
from collections.abc import Sequence

TEMPLATE_FIELD = re.compile(r"\{(\{[^\W\d][\w .-]*\})\}|\{([^\W\d][\w .-]*)\}")
"""In a template, a name in doubled braces, which is text, or else the name of a column."""


def pluralise(number: int, noun: str) -> str:
    """Format a number with its noun in the singular or plural, as in `1,200 pairs`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def join_some(items: Sequence[str], separator: str = ", ", most: int = 3) -> str:
    """Join the first `most` items, and say how many more there are."""
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return separator.join(items[:most]) + rest


def duration(seconds: float) -> str:
    """Format seconds in units that suit their size, as in `2 min 05 s`."""
    whole = round(seconds)
    if whole < 60:
        return f"{whole} s"
    if whole < 3600:
        return f"{whole // 60} min {whole % 60:02} s"
    if whole < 100 * 3600:
        return f"{whole // 3600} h {whole % 3600 // 60:02} min"
    return f"{whole / 86_400:,.0f} days"


def file_size(size: float) -> str:
    """Format a number of bytes as MB or GB."""
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.0f} MB"


def printable(text: str, most: int | None = None) -> str:
    """Escape control characters and line breaks, and truncate the text to `most` characters.

    The result is a single line that is safe to print on a terminal.
    """
    unsafe_categories = {"Cc", "Cs", "Zl", "Zp"}
    escaped = "".join(
        ascii(c)[1:-1] if unicodedata.category(c) in unsafe_categories else c
        for c in text[: None if most is None else most + 1]
    )
    return escaped if most is None or len(escaped) <= most else escaped[: most - 1] + "…"

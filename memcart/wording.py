"""Numbers and users' text, made fit for a message."""

import unicodedata
from collections.abc import Sequence


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(items: Sequence[str], separator: str = ", ", most: int = 3) -> str:
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return separator.join(items[:most]) + rest


def duration(seconds: float) -> str:
    whole = round(seconds)
    if whole < 60:
        return f"{whole} s"
    if whole < 3600:
        return f"{whole // 60} min {whole % 60:02} s"
    if whole < 100 * 3600:
        return f"{whole // 3600} h {whole % 3600 // 60:02} min"
    return f"{whole / 86_400:,.0f} days"


def file_size(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.0f} MB"


def printable(text: str, most: int | None = None) -> str:
    """One line of at most `most` characters, with nothing that a terminal would obey."""
    obeyed = {"Cc", "Cs", "Zl", "Zp"}
    shown = "".join(
        ascii(c)[1:-1] if unicodedata.category(c) in obeyed else c
        for c in text[: None if most is None else most + 1]
    )
    return shown if most is None or len(shown) <= most else shown[: most - 1] + "…"

"""What every reader gives."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

from memcart.corpus.languages import LanguagePair, fits
from memcart.errors import require


class Record(NamedTuple):
    source: str
    target: str
    further: Mapping[str, Any] = MappingProxyType({})
    """The user's other columns."""
    set_aside: str | None = None
    """Why the file itself does not offer it as a translation."""

    def reversed(self) -> "Record":
        return self._replace(source=self.target, target=self.source)


@dataclass(frozen=True)
class Reading:
    """A file whose layout is settled. A reader is asked for no languages if none are known yet."""

    how: str
    """For the user to check."""
    records: Callable[[], Iterator[Record]]
    langs: LanguagePair | None = None
    """Those that the file's content names, in the order in which they are read."""
    places: tuple[int, int] = 0, 1
    """Of the source and the target among a table's columns."""


def is_reversed(
    source: str | None, target: str | None, langs: LanguagePair | None, where: object
) -> bool:
    """Whether a file that declares these languages, or one of them, holds `langs` in reverse."""
    if langs is None or declares(source, target, langs):
        return False
    require(
        declares(source, target, langs.reversed()),
        f"{where} holds {source or '?'} to {target or '?'}, but is to be read as {langs}. "
        "Correct --langs.",
    )
    return True


def declares(source: str | None, target: str | None, langs: LanguagePair) -> bool:
    return all(
        not own or fits(own, code) for own, code in zip((source, target), langs, strict=True)
    )

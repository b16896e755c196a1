"""The types that every reader returns, and checks on the languages that a file declares."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

from memcart.corpus.languages import LanguagePair, fits
from memcart.errors import InputError, require
from memcart.formatting import printable


class PairRecord(NamedTuple):
    """One sentence pair as it was read from the input."""

    source: str
    target: str
    extra_columns: Mapping[str, Any] = MappingProxyType({})
    """The values of the user's extra columns."""
    set_aside: str | None = None
    """The reason why the reader set this record aside, if any."""
    continues: bool = False
    """Whether this record is a later turn of the previous record's conversation."""

    def swap(self) -> "PairRecord":
        return self._replace(source=self.target, target=self.source)


@dataclass(frozen=True)
class RecordStream:
    """An input whose layout has been detected, and whose records can now be read.

    A reader that builds one is passed None as the languages if they are not yet known.
    """

    how: str
    """A description of how the input is read, for the user to check."""
    records: Callable[[], Iterator[PairRecord]]
    langs: LanguagePair | None = None
    """The languages that the content names, in the order in which they are read."""
    places: tuple[int, int] = 0, 1
    """The indices of the source and the target among a table's columns."""
    names: tuple[str, ...] = ()
    """The names of those two columns, if each side is one column of a table."""
    has_class_labels: bool = False
    """Whether `datasets` declares the target as a `ClassLabel`, in which -1 means no label."""


def to_text(value: Any, where: object) -> str:
    """Return a field's value as text, and refuse a list or text that is not valid Unicode."""
    if type(value) is str and value.isascii():
        return value
    if value is None or (isinstance(value, float) and value != value):
        return ""
    try:
        text = value.decode() if isinstance(value, bytes) else str(value)
        text.encode()
    except UnicodeError:
        raise InputError(f"{where}: its text is not valid Unicode.") from None
    if not isinstance(value, str | bytes) and hasattr(value, "__len__"):
        raise InputError(f"{where}: a side is a list, not text: {printable(text, 80)}")
    return text.lower() if isinstance(value, bool) else text


def is_reversed(
    source: str | None, target: str | None, langs: LanguagePair | None, where: object
) -> bool:
    """Tell whether a file that declares these languages, or one of them, holds `langs` reversed.

    Raise `InputError` if the declared languages fit neither direction.
    """
    if langs is None or declares(source, target, langs):
        return False
    require(
        declares(source, target, langs.swap()),
        f"{where} translates from {source or '?'} to {target or '?'}, but the language pair is "
        f"{langs}. Correct --langs.",
    )
    return True


def declares(source: str | None, target: str | None, langs: LanguagePair) -> bool:
    """Tell whether the declared languages fit `langs`. An undeclared language fits any."""
    return all(
        not declared or fits(declared, code)
        for declared, code in zip((source, target), langs, strict=True)
    )

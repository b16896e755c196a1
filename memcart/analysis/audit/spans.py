"""Spans of text that may be secrets: how they are found, recognised elsewhere and masked."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple, Self

import phonenumbers
import polars as pl
from anyascii import anyascii
from babel.core import get_global
from linkify_it import LinkifyIt
from linkify_it.tlds import TLDS
from stdnum import iban, luhn

from memcart.analysis.audit.names import Usage, find_names, is_spelt_in
from memcart.analysis.expressions import require_pattern
from memcart.corpus.files import lines_of
from memcart.corpus.settings import CorpusSettings
from memcart.corpus.table import normalise
from memcart.errors import require
from memcart.formatting import printable
from memcart.uris import PathLike

_PLAIN_FORMS = (
    {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
    | dict.fromkeys(map(ord, "\u00a0\u2007\u2009\u202f"), ord(" "))
    | dict.fromkeys(map(ord, "\u2010\u2011\u2012\u2212"), ord("-"))
)
"""The ASCII forms of full-width characters, and of the spaces and hyphens that group digits."""
_LETTERS = r"0-9A-Za-z_\u00c0-\u052f"
"""The characters of an address. Those of a script without spaces would be the words around it."""
_EMAIL = re.compile(rf"(?<![{_LETTERS}.+-])[{_LETTERS}.+-]+@[{_LETTERS}-]+(?:\.[{_LETTERS}-]+)+")
_IBAN = re.compile(r"\b[A-Z]{2}\d\d(?: [A-Z\d]{4}){2,7}(?: [A-Z\d]{1,3}\b)?")
_TOKEN = re.compile(r"(?a)[^\W_]+(?:[-_+/]+[^\W_]+)*")
_NUMBER = re.compile(r"(?:\+|\((?=\d+\) ?-?\d))?\d+(?:(?:\) ?| ?\(| ?[-./\u2013] ?|[ ,])\d+)*")
_NOT_SECRET = re.compile(
    r"(?:1[5-9]|20)\d\d\D+(?:1[5-9]|20)?\d\d|\d{1,3}(?:\D?000)+|\d{1,4}[.,]\d\d"
)
"""Ranges of years, round amounts and prices."""
_WITHIN_WORD = re.compile(r"\d\d|[A-Za-z\u00c0-\u052f]{2}")
_FEWEST_DIGITS, _FEWEST_NEW_DIGITS, _SHORTEST_KEY = 5, 4, 6
_DISTINCTIVE = 8
"""The letters and digits from which a span is also recognised inside a longer word or number."""
_LEARNT_FROM = 200_000
_NEXT_TURN = "\n\n⟦"

SPANS = pl.Schema(
    {
        "line": pl.Int64(),
        "span": pl.String(),
        "kind": pl.String(),
        "start": pl.Int64(),
        "in_source": pl.Boolean(),
    }
)


class UserSecrets(NamedTuple):
    """The user's own regular expressions and literal secrets."""

    patterns: Sequence[str] = ()
    listed: Sequence[str] = ()

    @classmethod
    def read(cls, patterns: str | Sequence[str] | None, file: PathLike | None) -> Self:
        """Check the patterns, and read the file, which has one secret on each line."""
        patterns = [patterns] if isinstance(patterns, str) else list(patterns or ())
        for pattern in patterns:
            require_pattern(pattern, "--pattern")
            matches_nothing = pl.Series([""]).str.contains(pattern).item()
            require(not matches_nothing, f"--pattern {printable(pattern, 80)} matches empty text.")
        if file is None:
            return cls(patterns)
        # The reader's own error for a bad byte would quote the secret that it is in.
        name = os.fspath(file)
        lines = list(lines_of(name, CorpusSettings(corpus=(name,), replace_bad_bytes=True)))
        for number, line in enumerate(lines, 1):
            require("\ufffd" not in line, f"{name}, line {number}: save this file as UTF-8.")
        listed = sorted({normalise(line) for line in lines if simplify_span(line)})
        require(bool(listed), f"--secrets {name} lists no secrets. Write one on each line.")
        return cls(patterns, listed)

    def find(self, texts: pl.Series) -> list[list[tuple[int, int]]]:
        """Return the start and end of each match in each text."""
        found: list[list[tuple[int, int]]] = [[] for _ in texts]
        for pattern in self.patterns:
            matches = texts.str.extract_all(pattern)
            for row in (matches.list.len() > 0).arg_true():
                for match in matches[row].unique(maintain_order=True):
                    found[row] += [m.span() for m in re.finditer(re.escape(match), texts[row])]
        for row, start, end in _locate(texts, self.listed):
            found[row].append((start, end))
        return found


class SpanFinder(NamedTuple):
    """A search for possible secrets, which is fitted to one corpus."""

    language: str
    usage: tuple[Usage, Usage]
    secrets: UserSecrets

    @classmethod
    def learn(cls, pairs: pl.DataFrame, language: str, secrets: UserSecrets) -> Self:
        sample = pairs.gather_every(len(pairs) // _LEARNT_FROM + 1)
        return cls(
            language, (Usage.learn(sample["source"]), Usage.learn(sample["target"])), secrets
        )

    def find(self, pairs: pl.DataFrame) -> pl.DataFrame:
        """Return the spans of the targets. Names are left out if the source accounts for them."""
        rows = []
        texts = pairs["line", "source", "target"].iter_rows()
        for (line, source, target), custom in zip(
            texts, self.secrets.find(pairs["target"]), strict=True
        ):
            for start, end, kind in self._find_in(source, target, custom):
                span = target[start:end]
                rows.append((line, span, kind, start, is_accounted_for(span, kind, source)))
        return pl.DataFrame(rows, SPANS, orient="row")

    def mask(self, texts: Sequence[str], known: pl.Series) -> list[str]:
        """Replace the spans in `known`, and all else that could be a secret, by labels in brackets.

        A text may hold only a part of a secret, so every word with a digit is hidden, and so are
        the uncommon words of the known spans.
        """
        plain = (_NEXT_TURN.join(map(normalise, text.split(_NEXT_TURN))) for text in texts)
        series = pl.Series(plain, dtype=pl.String)
        found = [
            list(self._find_in("", text, custom))
            for text, custom in zip(series, self.secrets.find(series), strict=True)
        ]
        for row, start, end in _locate(series, known):
            found[row].append((start, end, "hidden"))
        parts = known.str.to_lowercase().str.extract_all(r"\p{L}{3,}").explode().drop_nulls()
        hidden = set(parts).difference(*(usage.ordinary for usage in self.usage))
        for text, places in zip(series, found, strict=True):
            for word in re.finditer(r"[^\W_]+", text):
                if word[0].lower() in hidden or re.search(r"\d", word[0]):
                    places.append((*word.span(), "hidden"))
        labelled = ([(start, end, f"[{kind}]") for start, end, kind in places] for places in found)
        return list(map(_replace_places, series, labelled))

    def _find_in(
        self, source: str, target: str, custom: list[tuple[int, int]]
    ) -> Iterator[tuple[int, int, str]]:
        """Yield the spans of one target. Of two that overlap, the more specific kind is kept."""
        taken: list[tuple[int, int]] = []
        plain = target.translate(_PLAIN_FORMS)
        for start, end, kind in (
            *((*place, "custom") for place in custom),
            *_find_addresses(plain),
            *_find_codes(plain, self.language),
            *((*place, "name") for place in find_names(source, plain, self.usage)),
        ):
            is_free = all(end <= left or right <= start for left, right in taken)
            if is_free and simplify_span(target[start:end]):
                taken.append((start, end))
                yield start, end, kind


def is_accounted_for(span: str, kind: str, source: str) -> bool:
    """Tell whether a model could have taken the span from this source."""
    key = simplify_span(span)
    if kind == "name":
        return all(is_spelt_in(word, source) for word in span.split() if word[0].isupper())
    if kind == "url":
        key = re.sub("^(https?)?(www)?", "", key)
    if anyascii(key) in anyascii(simplify_span(source)):
        return True
    if kind not in ("phone", "number"):
        return False
    # Languages group digits differently, and order the parts of a date differently.
    known = {group.lstrip("0") for group in re.findall(r"\d+", anyascii(source))}
    digits = re.sub(r"\D", "", anyascii(source))
    groups = [group.lstrip("0") for group in re.findall(r"\d+", anyascii(span))]
    new = [g for g in groups if g not in known and not (len(g) > 2 and g in digits)]
    return len(new) < len(groups) and len("".join(new)) < _FEWEST_NEW_DIGITS and bool(digits)


def simplify_span(span: str) -> str:
    """Return a span's letters and digits in lower case, by which it is recognised in other text."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", span).lower())


def replace_span(text: str, span: str, other: str) -> str:
    """Put `other` in place of a span that the text has, even with its digits in another order."""
    if places := [(*place, other) for place in _locate_key(text, simplify_span(span))]:
        return _replace_places(text, places)
    return re.sub(r"\d(?:[\W_]{0,2}\d)+", lambda _: other, text)


def search(texts: pl.Series, keys: Iterable[str]) -> pl.DataFrame:
    """Return the `row` and `key` of each simplified span that occurs in a text, in one pass."""
    simplified = (
        texts.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"[^\p{L}\p{N}]", "")
    )
    patterns = pl.Series(sorted(set(keys)), dtype=pl.String).implode()
    found = simplified.str.extract_many(patterns, overlapping=True).list.unique()
    hits = (
        found.to_frame("key").with_row_index("row").explode("key").drop_nulls().sort("row", "key")
    )
    is_whole = [
        len(key) >= _DISTINCTIVE or any(_locate_key(texts[row], key))
        for row, key in hits.iter_rows()
    ]
    return hits.filter(pl.Series(is_whole, dtype=pl.Boolean))


def _locate(texts: pl.Series, spans: Iterable[str]) -> Iterator[tuple[int, int, int]]:
    """Yield the row, start and end of each occurrence of these spans."""
    for row, key in search(texts, map(simplify_span, spans)).iter_rows():
        yield from ((row, *place) for place in _locate_key(texts[row], key))


def _locate_key(text: str, key: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end of a simplified span, in any case and with any punctuation in it."""
    kept = [index for index, character in enumerate(text) if character.isalnum()]
    plain = text.translate(_PLAIN_FORMS)
    simplified, at = "".join(plain[index].lower()[0] for index in kept), -1
    while (at := simplified.find(key, at + 1)) >= 0:
        start, end = kept[at], kept[at + len(key) - 1] + 1
        is_inside = any(edge and _WITHIN_WORD.match(text, edge - 1) for edge in (start, end))
        if len(key) >= _DISTINCTIVE or not is_inside:
            yield start, end


def _replace_places(text: str, places: list[tuple[int, int, str]]) -> str:
    """Put each place's text between its start and end. Places that overlap become one."""
    replaced, done = "", 0
    for start, end, other in sorted(places, key=lambda place: (place[0], -place[1])):
        if start >= done:
            replaced += text[done:start] + other
        done = max(done, end)
    return replaced + text[done:]


@cache
def _make_link_finder() -> LinkifyIt:
    return LinkifyIt(options={"fuzzy_email": False}).tlds(TLDS)


def _find_addresses(text: str) -> Iterator[tuple[int, int, str]]:
    if "@" in text:
        yield from ((*match.span(), "email") for match in _EMAIL.finditer(text))
    if re.search(r"://|\w\.[a-z]{2}", text):
        for link in _make_link_finder().match(text) or ():
            # A missing space after a full stop is not a domain, as in "the end.It".
            if link.schema or re.search(r"\.[a-z]+(?:[/:?#]|$)", link.raw):
                yield link.index, link.last_index, "url"


def _find_codes(text: str, language: str) -> Iterator[tuple[int, int, str]]:
    """Find account numbers, keys and other long numbers, whether or not they are valid."""
    if not re.search(r"\d", text):
        return
    yield from ((*match.span(), "account") for match in _IBAN.finditer(text))
    numbers = [
        match
        for match in _NUMBER.finditer(text)
        if sum(map(str.isdecimal, match[0])) >= _FEWEST_DIGITS
        and not _NOT_SECRET.fullmatch(match[0])
    ]
    for match in _TOKEN.finditer(text):
        is_cut = any(n.start() < match.end() < n.end() for n in numbers)
        if _is_key(match[0]) and not is_cut:
            yield *match.span(), "account" if iban.is_valid(match[0]) else "key"
    yield from ((*match.span(), _classify_number(match[0], language)) for match in numbers)


def _is_key(token: str) -> bool:
    """Tell whether a token mixes letters and digits more than "25-year-old" or "1500mm" does."""
    runs = re.findall(r"\d+|[A-Za-z]+", token)
    digits = [run for run in runs if run.isdecimal()]
    if not 0 < len(digits) < len(runs) or len("".join(runs)) < _SHORTEST_KEY:
        return False
    if re.fullmatch(r"[A-Z]?[a-z]+\d[a-z]+", token):  # This is more likely a typing error.
        return False
    is_mixed = bool(re.search(r"[A-Za-z]\d+[A-Za-z]|\d[A-Za-z]{2,}\d", token))
    return is_mixed or (token[0].isalpha() and len("".join(digits)) >= _FEWEST_NEW_DIGITS)


def _classify_number(number: str, language: str) -> str:
    digits = re.sub(r"\D", "", anyascii(number))
    if 13 <= len(digits) <= 19 and number[0] not in "+0" and luhn.is_valid(digits):
        return "account"
    home = get_global("likely_subtags").get(language.partition("_")[0], "").rpartition("_")[2]
    is_possible = any(phonenumbers.is_possible_number_string(number, r) for r in (home, "US"))
    is_dialled = re.match(r"[+(0]|\d{3}[-. ](?:\d{3}[-. ])?\d{4}$", number) and len(digits) > 6
    return "phone" if is_possible and is_dialled else "number"

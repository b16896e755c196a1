"""Reading and writing fairseq's `dict.LANG.txt`, and tokenising text with it.

Each line holds a symbol and its count. The four special symbols come first in the ids, but are not
in the file.
"""

import re
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from memcart.errors import InputError, require
from memcart.models.vocabulary import EOS, SPECIALS, UNK, WORD_MARK, load_splitter

_BYTE = re.compile("<0x[0-9A-F]{2}>")


def write_dictionary(symbols: Sequence[str], file: Path) -> None:
    """Write `symbols`, which begin with the special ones. Their order alone decides the ids.

    The format cannot hold white space, so each white space character is written as its code point.
    """
    escaped = (re.sub(r"\s", lambda space: f"<U+{ord(space[0]):04X}>", s) for s in symbols)
    file.write_text("".join(f"{symbol} 1\n" for symbol in [*escaped][len(SPECIALS) :]), "utf-8")


def read_dictionary(file: Path) -> list[str]:
    """Return the symbols in order of their ids, beginning with the special ones."""
    try:
        lines = file.read_text("utf-8").removesuffix("\n").split("\n")
    except (OSError, UnicodeDecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
        raise InputError(f"{file}: the dictionary cannot be read ({cause}).") from None
    symbols = list(SPECIALS)
    for number, line in enumerate(lines, 1):
        symbol, space, count = line.rstrip().removesuffix(" #fairseq:overwrite").rpartition(" ")
        require(
            bool(space) and count.lstrip("-").isdecimal(),
            f"{file}, line {number}: expected a symbol, a space and a count.",
        )
        symbols.append(symbol)
    return symbols


class Dictionary:
    """A tokeniser that looks tokens up in a fairseq dictionary, as `fairseq-preprocess` does.

    Text is split at white space, or by the SentencePiece model `pieces` if there is one. Text that
    is already split into pieces is not split again.
    """

    def __init__(self, file: Path, pieces: Path | None = None) -> None:
        self._symbols = symbols = read_dictionary(file)
        self.size, self._ids = len(symbols), {symbol: n for n, symbol in enumerate(symbols)}
        self._split = load_splitter(pieces) if pieces else str.split

    def encode(self, texts: Sequence[str]) -> pa.Array:
        tokenised = (
            text.split() if text.startswith(WORD_MARK) else self._split(text) for text in texts
        )
        ids = [[*(self._ids.get(word, UNK) for word in words), EOS] for words in tokenised]
        return pa.array(ids, pa.list_(pa.int32()))

    def decode(self, ids: pa.Array) -> list[str]:
        """Return plain text if there is a SentencePiece model, or else space-separated tokens."""
        spaced = [
            " ".join(self._symbols[n] for n in sentence if n != EOS) for sentence in ids.to_pylist()
        ]
        if self._split is str.split:
            return spaced
        return [_join_pieces(text.split(" ")) for text in spaced]

    def plain(self, texts: Sequence[str]) -> list[str]:
        """Convert `texts` to the form that `decode` returns, joining any SentencePiece pieces."""
        has_pieces = self._split is not str.split
        return [
            _join_pieces(t.split()) if has_pieces and t.startswith(WORD_MARK) else t for t in texts
        ]


def _join_pieces(pieces: list[str]) -> str:
    """Join SentencePiece pieces, including byte pieces, into plain text."""
    encoded = (bytes.fromhex(p[3:5]) if _BYTE.fullmatch(p) else p.encode() for p in pieces)
    return b"".join(encoded).decode(errors="replace").replace(WORD_MARK, " ").strip()

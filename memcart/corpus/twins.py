"""Twins: pairs whose text is equal after NFKC and collapsing white space."""

import hashlib
import unicodedata


def normalise(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).split())


def fingerprint(*normalised: str) -> int:
    """64 bits that twins share on every machine. Splits are drawn from them."""
    return int.from_bytes(hashlib.blake2b("\n".join(normalised).encode(), digest_size=8).digest())

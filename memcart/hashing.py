"""Hashes that are the same on every machine and in every release."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import MISSING, fields, is_dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


def digest(*parts: object) -> str:
    """Hash JSON-serialisable `parts` to sixteen hex digits."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def describe(settings: object) -> str:
    """Describe a dataclass of settings as text, for the cache key of a stored result.

    A field that a later release adds has `repr=False`. It is included only if it differs from its
    default, so that results which were stored before the field existed are still found.
    """
    return repr(settings) + "".join(_describe_added_fields(settings))


def _describe_added_fields(settings: object) -> Iterator[str]:
    for field in fields(settings) if is_dataclass(settings) else ():
        value = getattr(settings, field.name)
        if field.repr:
            yield from _describe_added_fields(value)
        elif field.default is not MISSING and value != field.default:
            yield f" {type(settings).__name__}.{field.name}={value!r}"


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def mix(x: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Hash 64-bit integers with SplitMix64's finaliser.

    The function is one-to-one, so distinct inputs never give equal hashes.
    """
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def model_seed(seed: int, model: int) -> int:
    """Derive a model's seed by a hash, so that runs with neighbouring seeds share no model."""
    return int(digest("model", seed, model), 16) % 2**31

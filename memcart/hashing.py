"""Hashes that are the same on every machine and in every release."""

import hashlib
import json
from pathlib import Path


def digest(*parts: object) -> str:
    """Sixteen hex digits that name JSON-like `parts`."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

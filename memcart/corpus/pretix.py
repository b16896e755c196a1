"""The demo's corpus: the Dutch translation of pretix, read from its wheel.

The wheel is only ever opened as a zip archive. It is never installed and none of it is run.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs

from memcart.corpus.files import CorpusFile, Text
from memcart.corpus.readers.po import parse_catalogue
from memcart.errors import RunError
from memcart.hashing import file_sha256

CREDIT = (
    "The demo's text is the English and Dutch interface of pretix 2026.8.0 (https://pretix.eu), "
    "written by the pretix team and its translators, under the GNU AGPL 3.0 with additional terms."
)

_REQUIREMENT = "pretix==2026.8.0"
_WHEEL = "pretix-2026.8.0-py3-none-any.whl"
_SHA256 = "a78932e698778d873530d67f25a57c28d1c09b1bfb1a22ec817c00d90397db85"
_CATALOGUE = "pretix/locale/nl/LC_MESSAGES/django.po"
_MOST_WORDS = 12


def fetch_wheel(say: Callable[[str], None] = print) -> Path:
    """Return the verified wheel from the cache, or download it with the user's pip settings."""
    cached = platformdirs.user_cache_path("memcart") / _WHEEL
    if cached.exists() and file_sha256(cached) == _SHA256:
        return cached
    say(f"Fetching {_REQUIREMENT} (40 MB) into {cached.parent}")
    cached.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cached.parent) as folder:
        # Without --only-binary, pip could fall back to a source archive and run its build script.
        flags = ["--no-deps", "--only-binary=:all:", "--ignore-requires-python", "--no-input"]
        command = [sys.executable, "-m", "pip", "download", *flags, "--dest", folder, _REQUIREMENT]
        pip = subprocess.run(command, capture_output=True, text=True)
        wheel = Path(folder, _WHEEL)
        if pip.returncode or not wheel.exists():
            reason = pip.stderr.strip().rpartition("\n")[2]
            raise RunError(
                f"pip could not download {_REQUIREMENT} ({reason}). Check that it reaches a "
                f"package index, or put {_WHEEL} into {cached.parent}."
            )
        if (found := file_sha256(wheel)) != _SHA256:
            raise RunError(f"{_WHEEL} was not used: its SHA-256 is {found}, not {_SHA256}.")
        return wheel.replace(cached)


def read_messages(wheel: Path) -> list[tuple[str, str]]:
    """Return the distinct, short, finished translations, with white space collapsed."""
    catalogue = parse_catalogue(Text(CorpusFile(str(wheel), _CATALOGUE), "utf-8"))
    words = ((e.msgid.split(), e.msgstr.split()) for e in catalogue.translated_entries())
    short = (pair for pair in words if all(0 < len(side) <= _MOST_WORDS for side in pair))
    return list(dict.fromkeys((" ".join(source), " ".join(target)) for source, target in short))

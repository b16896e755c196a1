import hashlib
import zipfile

import pytest

from memcart.corpus import pretix
from memcart.errors import RunError

CATALOGUE = r"""
msgid "Two\nlines"
msgstr "Twee\tregels"

msgid "Untranslated"
msgstr ""

#, fuzzy
msgid "Unsure"
msgstr "Onzeker"

msgid "Two lines"
msgstr "Twee regels"

msgid "a b c d e f g h i j k l m"
msgstr "te lang"
"""


@pytest.fixture
def index(tmp_path, monkeypatch):
    """A stand-in wheel, in a folder that the user's pip configuration names as its only source."""
    wheel = tmp_path / "index" / pretix._WHEEL
    wheel.parent.mkdir()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr(pretix._CATALOGUE, CATALOGUE)
        info = "pretix-2026.8.0.dist-info"
        archive.writestr(
            f"{info}/METADATA", "Metadata-Version: 2.1\nName: pretix\nVersion: 2026.8.0"
        )
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\n")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(wheel.parent))
    monkeypatch.setattr(pretix.platformdirs, "user_cache_path", lambda name: tmp_path / "cache")
    return wheel


def test_the_wheel_is_fetched_once_and_again_if_damaged(index, monkeypatch):
    monkeypatch.setattr(pretix, "_SHA256", hashlib.sha256(index.read_bytes()).hexdigest())
    pretix.fetch_wheel().write_bytes(b"damaged")
    pretix.fetch_wheel()
    index.unlink()
    assert pretix.read_messages(pretix.fetch_wheel()) == [("Two lines", "Twee regels")]


def test_a_wheel_with_another_hash_is_refused_and_not_kept(index, tmp_path):
    with pytest.raises(RunError, match="its SHA-256 is"):
        pretix.fetch_wheel()
    assert not list((tmp_path / "cache").iterdir())


def test_a_failed_download_is_explained(index):
    index.unlink()
    with pytest.raises(RunError, match="pip could not download pretix"):
        pretix.fetch_wheel()

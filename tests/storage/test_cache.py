import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from memcart.storage import cache
from memcart.storage.cache import Cache


def test_tasks_that_ask_at_once_download_once(tmp_path):
    downloads = []

    def download(file):
        downloads.append(file)
        time.sleep(0.2)
        file.write_text("whole")

    with ThreadPoolExecutor(4) as threads:
        found = threads.map(lambda _: Cache(tmp_path).get("a", download).read_text(), range(4))
    assert (list(found), len(downloads)) == (["whole"] * 4, 1)


def test_a_download_that_fails_leaves_no_copy(tmp_path):
    def half(file):
        file.write_text("wh")
        raise OSError("connection lost")

    with pytest.raises(OSError, match="connection lost"):
        Cache(tmp_path).get("a", half)
    assert Cache(tmp_path).get("a", lambda file: file.write_text("whole")).read_text() == "whole"


def test_the_copies_that_were_used_longest_ago_make_room(tmp_path, monkeypatch):
    def get(key):
        return Cache(tmp_path).get(key, lambda file: file.write_bytes(bytes(10)))

    monkeypatch.setattr(cache, "_MOST_BYTES", 20)
    for age, key in enumerate("abc"):
        os.utime(get(key), (age, age))
    get("a")
    get("d")
    assert {copy.stem for copy in tmp_path.glob("*.copy")} == {"a", "c", "d"}

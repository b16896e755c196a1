"""No damage to a stored file may pass for other data."""

import json
import random

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from memcart.errors import DamagedError, RunError
from memcart.storage.location import Bundle, Location, open_bundle

TABLE = pa.table({"line": range(40), "text": [f"pair {n}" for n in range(40)]})


def store(folder, kind):
    """Return the file, and a function that reads it as memcart does."""
    file = Location.of(folder / f"table.{kind}")
    if kind == "arrow":
        file.write_table(TABLE)
        return file, file.read_table
    with file.publishing(checksum=True) as draft:
        pq.write_table(TABLE, draft)
    return file, lambda: pq.read_table(file.open_checked())


def each_flip(path):
    whole, bits = path.read_bytes(), random.Random(0)
    for position in range(len(whole)):
        damaged = bytearray(whole)
        damaged[position] ^= 1 << bits.randrange(8)
        path.write_bytes(damaged)
        yield position


@pytest.mark.parametrize("kind", ["arrow", "parquet"])
def test_a_flipped_bit_anywhere_is_refused_or_changes_nothing(tmp_path, kind):
    file, read = store(tmp_path, kind)
    harmless = 0
    for position in each_flip(file.local):
        try:
            assert read().equals(TABLE), position
            harmless += 1
        except DamagedError:
            pass
    assert harmless == len("memcart-crc32:")


def test_other_programs_read_files_with_a_checksum(tmp_path):
    arrow, parquet = (store(tmp_path, kind)[0].local for kind in ("arrow", "parquet"))
    for frame in pl.read_ipc(arrow), pl.read_parquet(parquet), pl.scan_parquet(parquet).collect():
        assert frame.equals(pl.DataFrame(TABLE))
    for frame in pd.read_feather(arrow), pd.read_parquet(parquet):
        assert frame.to_dict("list") == TABLE.to_pydict()


def test_a_large_file_is_checked_again_once_it_has_changed(tmp_path):
    file = Location.of(tmp_path / "large.arrow")
    file.write_table(pa.table({"line": range(500_000)}))
    assert file.holds_table()
    with file.local.open("r+b") as opened:
        opened.seek(2_000_001)
        opened.write(b"\xff")
    assert not file.holds_table()


def test_damaged_json_reads_as_missing_and_json_without_a_checksum_as_it_is(tmp_path):
    file, content = Location.of(tmp_path / "a.json"), {"mean": 0.25, "names": {"1": ["é", None]}}
    file.write_json(content)
    assert file.read_json() == content
    for position in each_flip(file.local):
        found = file.read_json()
        assert found is None or content.items() <= found.items(), position
    file.local.write_text(json.dumps(content))
    assert file.read_json() == content


def test_a_bundle_holds_hidden_files_and_folders_and_checks_them(tmp_path):
    (work := tmp_path / "work/shards").mkdir(parents=True)
    (work / "weights").write_bytes(b"weights")
    (work.parent / ".config").write_bytes(b"config")
    parent = Location.of(tmp_path / "stored")
    bundle = Bundle.publish(work.parent, parent)
    folder = parent / bundle.hash
    (folder.local / ".DS_Store").write_bytes(b"from a file manager")
    with open_bundle(folder) as files:
        assert (files / "shards/weights").read_bytes() == b"weights"
    assert bundle.is_whole(parent)
    (folder.local / ".config").write_bytes(b"CONFIG")
    assert not bundle.is_whole(parent)
    with pytest.raises(RunError, match="is damaged"), open_bundle(folder):
        pass

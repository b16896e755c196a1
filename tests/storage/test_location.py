import pyarrow as pa
import pytest

from memcart.storage.location import Bundle, Location


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    file = Location.of(tmp_path) / "a.json"
    file.write_json({"old": 1})

    def write_half():
        with file.publishing() as draft:
            draft.write_text("{")
            raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        write_half()
    assert file.read_json() == {"old": 1}
    assert file.parent.names() == ["a.json"]


def test_no_part_of_a_table_passes_for_the_whole(tmp_path):
    file = Location.of(tmp_path) / "a.arrow"
    assert not file.holds_table()
    file.write_table(pa.table({"x": range(50)}))
    assert file.holds_table()
    whole = file.local.read_bytes()
    for size in range(0, len(whole), 7):
        file.local.write_bytes(whole[:size])
        assert not file.holds_table()


def test_two_attempts_never_share_a_folder(tmp_path):
    parent, work = Location.of(tmp_path / "stored"), tmp_path / "work"
    work.mkdir()
    bundles = []
    for content in b"first", b"other":
        (work / "weights").write_bytes(content)
        bundles.append(Bundle.publish(work, parent))
    assert [(parent / b.hash / "weights").local.read_bytes() for b in bundles] == [
        b"first",
        b"other",
    ]


def test_a_file_uri_is_its_path(tmp_path):
    assert Location.of((tmp_path / "a b").as_uri()) == Location.of(tmp_path / "a b")

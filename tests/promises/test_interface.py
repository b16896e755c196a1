from tests.promises.interface import documented, offered, promised


def test_all_that_was_promised_is_offered():
    assert sorted(promised() - offered()) == []


def test_all_that_is_documented_is_promised():
    """If this fails for something new, run `python -m tests.promises.interface`."""
    assert sorted(documented() - promised()) == []

from tests.promises.interface import offered, promised


def test_all_that_was_promised_is_offered():
    assert sorted(promised() - offered()) == []


def test_nothing_becomes_public_by_accident():
    """If it is meant to stay for good, run `python -m tests.promises.interface`."""
    assert sorted(offered() - promised()) == []

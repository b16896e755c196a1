"""A fixture that the tests of pages and of selections share."""

import pytest

import memcart
from tests.generated import cipher_pairs

AWKWARD = [
    ("</script><img src=x onerror=alert(1)>", '<!-- "quoted"\tand\nbroken $made_from'),
    ("=1+1", "@SUM(A1)"),
    ("peace", "السلام عليكم!"),
    ("\N{FISH} cafe\u0301 (a.b)", "\N{FISH} ma \N{FISH} ne"),
    ("alone", ""),
]


@pytest.fixture(scope="session")
def mapped(tmp_path_factory):
    """A real run of two language pairs that share their sources, with columns of the user's."""
    pairs = AWKWARD + [(pair.source, pair.target) for pair in cipher_pairs(400, 40)]
    yy, zz = (
        [
            {"xx": source, language: case(target), "<b>domain": f"<i>{n % 3}", "age": n}
            for n, (source, target) in enumerate(pairs)
        ]
        for language, case in [("yy", str), ("zz", str.upper)]
    )
    folder = tmp_path_factory.mktemp("mapped") / "ciphers"
    options = {"models": 4, "preset": "smoke", "tokens": True, "progress": False}
    longer = {"training.epochs": 30}
    memcart.run([yy, zz[::-1]], langs="xx-yy,xx-zz", out=folder, settings=longer, **options)
    return folder

"""The limit on the length of a generated translation."""

from typing import NamedTuple


class Limit(NamedTuple):
    """A limit of `factor` * source tokens + `slack` tokens, including the end-of-sentence token."""

    factor: int = 3
    slack: int = 20


USUAL_LIMIT = Limit()

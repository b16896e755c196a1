"""How long a translation may grow."""

from typing import NamedTuple


class Limit(NamedTuple):
    """`factor` times its source's tokens and `slack` more, the end-of-sentence token included."""

    factor: int = 3
    slack: int = 20


USUAL_LIMIT = Limit()

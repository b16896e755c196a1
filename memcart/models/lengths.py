"""How long a translation may grow: this many times its source's tokens, and some more."""

LENGTH_FACTOR, LENGTH_SLACK = 3, 20

"""Memorisation cartography: an ensemble and a map for each language pair.

It takes the arguments of `memcart run`, and submitting it again resumes.

    ray job submit --working-dir workflows -- python cartography.py --config paper.yaml
"""

import sys

import memcart


def cartography(arguments: list[str]) -> None:
    folder = memcart.command("run", *arguments)
    memcart.command("status", folder)


if __name__ == "__main__":
    cartography(sys.argv[1:])

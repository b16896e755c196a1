"""A translation task with a known answer.

The rule is a word-for-word cipher, which a model can learn from either half. An exception has a
random target, which a model can get right only by having seen that very pair.
"""

import random
from dataclasses import dataclass
from itertools import product

SOURCE_WORDS = ["".join(letters) for letters in product("bdgk", "aeiou")]
TARGET_WORDS = ["".join(letters) for letters in product("mnrs", "aeiou")]
CIPHER = dict(zip(SOURCE_WORDS, reversed(TARGET_WORDS), strict=True))


@dataclass(frozen=True)
class Pair:
    source: str
    target: str
    is_exception: bool = False


def cipher_pairs(count, exceptions=0, seed=0):
    """`count` pairs with distinct sources, of which `exceptions`, anywhere, break the rule."""
    rng = random.Random(seed)
    sources = {}
    while len(sources) < count:
        sources[tuple(rng.sample(SOURCE_WORDS, rng.randint(3, 6)))] = None
    planted = set(rng.sample(range(count), exceptions))
    return [
        Pair(
            " ".join(words),
            " ".join(
                rng.sample(TARGET_WORDS, len(words)) if n in planted else map(CIPHER.get, words)
            ),
            n in planted,
        )
        for n, words in enumerate(sources)
    ]


def write_tsv(path, pairs):
    path.write_text("".join(f"{p.source}\t{p.target}\n" for p in pairs), encoding="utf-8")
    return path

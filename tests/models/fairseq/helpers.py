from dataclasses import replace

import numpy as np

from memcart.models.fairseq.backend import FairseqBackend
from memcart.models.fairseq.recipe import Flags, smoke


def backend_with(flags="", model=None, **training):
    recipe = smoke()
    return FairseqBackend(
        replace(
            recipe,
            model=replace(recipe.model, **model or {}),
            training=replace(recipe.training, **{"batch_tokens": 256} | training),
            fairseq=Flags(flags=flags),
        )
    )


def flat(lists):
    return np.concatenate(lists.to_pylist())


def write_pieces(vocabulary, pairs, prefix):
    """As text for fairseq-preprocess."""
    pieces = vocabulary.pieces
    for side in "source", "target":
        rows = pairs[side].to_pylist()
        text = "".join(" ".join(pieces[token] for token in row[:-1]) + "\n" for row in rows)
        prefix.with_suffix(f".{side}").write_text(text)

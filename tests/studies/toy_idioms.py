"""A language with idioms, and a tiny transformer that has learnt to translate it.

It is a cipher, word for word. An idiom is a verb and a noun, and in capitals it is paraphrased.
"""

import random
from dataclasses import replace
from itertools import product

import polars as pl
import pyarrow as pa
import torch

from memcart.models.backend import Hardware, Training
from memcart.models.device import claim
from memcart.models.fairseq.exporting import export
from memcart.models.native.model import NativeModel
from memcart.models.native.training import train
from memcart.models.native.transformer import Transformer
from memcart.models.recipe import VocabularyRecipe, smoke
from memcart.models.vocabulary import learn_vocabulary

WORDS = ["".join(letters) for letters in product("bdgk", "aeiou", "fl")]
CIPHER = {word: word.translate(str.maketrans("bdgk", "mnrs")) for word in WORDS}
NOUNS, VERBS, FILLERS = WORDS[:25], WORDS[25:30], WORDS[30:]
KINDS = ("figurative", str.upper), ("figurative", str.lower), ("literal", str.lower)
WIDTH = 64
CAPITALS, IS_NOUN, BLANK = 31, 30, 29
"""Dimensions of the embeddings, in which positions hardly vary."""


def rows(nouns, seed=0):
    """For each noun, one sentence of each kind."""
    draw, found = random.Random(seed), []
    for noun in nouns:
        before, after = (draw.sample(FILLERS, draw.randint(1, 2)) for _ in range(2))
        verb, variant = draw.choice(VERBS), draw.choice(["identical", "inflection"])
        for usage, spelt in KINDS:
            words = [*before, spelt(verb), spelt(noun), *after]
            found.append(
                {
                    "idiom": f"to {noun}",
                    "usage": usage,
                    "variant": variant,
                    "sentence": " ".join(words),
                    "mask": " ".join("01"[word not in FILLERS] for word in words),
                    "pos": " ".join("X" if word.lower() in VERBS else "NOUN" for word in words),
                    "reference": " ".join(CIPHER.get(word, "zzz") for word in words),
                }
            )
    return pl.DataFrame(found)


def sentences():
    """Those with the last five nouns have no keywords."""
    return rows(NOUNS[:20] * 4 + NOUNS[20:] * 12)


def keywords():
    """Frequency has nothing to do with paraphrase."""
    return pl.DataFrame(
        {
            "idiom": [f"to {noun}" for noun in NOUNS[:20]],
            "english_keywords": NOUNS[:20],
            "literal_translations": [CIPHER[noun] for noun in NOUNS[:20]],
            "frequency": [1, 2] * 10,
        }
    )


def trained(folder, seed=0):
    """As a fairseq checkpoint, for en-de.

    Its embeddings are all but frozen, and capitals differ in one dimension alone. So it can only
    learn to paraphrase by that direction.
    """
    corpus = rows(NOUNS * 50, seed=1)
    texts = [*corpus["sentence"], *corpus["reference"]]
    pieces = learn_vocabulary(texts, VocabularyRecipe(size=400, byte_fallback=False), folder)
    claim(Hardware())
    torch.manual_seed(seed)
    model = Transformer(replace(smoke().model, encoder_layers=2, width=WIDTH), pieces.size)
    model.embedding.data[:, [CAPITALS, IS_NOUN, BLANK]] = 0
    for word in NOUNS + VERBS:
        (small, _), (capital, _) = pieces.encode([word, word.upper()]).to_pylist()
        model.embedding.data[small, IS_NOUN] = 0.5 * (word in NOUNS)
        model.embedding.data[capital] = model.embedding.data[small] + torch.eye(WIDTH)[CAPITALS]
    pairs = pa.table([*map(pieces.encode, corpus["sentence", "reference"])], ["source", "target"])
    recipe = replace(smoke().training, max_updates=150, batch_tokens=512, learning_rate=1e-6)
    train(model, pairs, recipe, Training(seed))
    export(NativeModel.on(Hardware(), model), folder, ["en", "de"], folder)
    return str(folder / "checkpoint.pt")

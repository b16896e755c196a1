from dataclasses import replace

import pyarrow as pa

from memcart.corpus.languages import LanguagePair
from memcart.models.backend import Hardware, Texts
from memcart.models.pretrained.backend import PretrainedBackend
from memcart.models.pretrained.recipe import Recipe

PAIRS = [
    ("The dog sleeps.", "Der Hund schläft."),
    ("Yes!", "Ja!"),
    ("Two young men are playing football in the park.", "Zwei junge Männer spielen Fußball."),
    ("I drink water.", "Ich trinke jeden Morgen ein großes Glas Wasser."),
]


class Prepared:
    """A backend with its tokeniser, and `pairs` as ids."""

    def __init__(self, name, folder, pairs=PAIRS, langs="en-de", **sections):
        recipe = Recipe()
        changed = {k: replace(getattr(recipe, k), **values) for k, values in sections.items()}
        self.backend, self.folder = PretrainedBackend(name, replace(recipe, **changed)), folder
        sources, targets = zip(*pairs, strict=True)
        corpus = {"line": range(1, len(pairs) + 1), "source": sources, "target": targets}
        corpus["set_aside"] = pa.nulls(len(pairs), pa.string())
        texts = Texts(pa.table(corpus), LanguagePair.parse(langs).to_languages())
        folder.mkdir(exist_ok=True)
        self.notes = self.backend.learn_tokeniser(texts, folder)
        self.tokeniser = tokeniser = self.backend.load_tokeniser(folder)
        self.ids = pa.table([*tokeniser.encode_pairs(sources, targets)], ["source", "target"])

    def load_untuned(self):
        return self.backend.load_untuned(self.folder, Hardware())

    def train(self, training, folder):
        folder.mkdir()
        self.backend.train(self.ids, self.folder, training, folder)
        return self.backend.load(folder, training.hardware)

"""A backend of one's own: a table of which target words occur with which source words.

    memcart run train.en train.de --backend examples.word_table:WordTable --out runs/words

A backend for Marian or Eole has the same shape. Its `train` would write the ids as lines of text
and run the trainer on them, and its `score` would run the scorer.
"""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from math import log
from pathlib import Path

import pyarrow as pa

from memcart.backend import Backend, Hardware, Training


class Words:
    def __init__(self, words: list[str]) -> None:
        self._words, self.size = words, len(words)
        self._ids = {word: number for number, word in enumerate(words)}

    def encode(self, texts: Sequence[str]) -> pa.Array:
        return pa.array([[self._ids.get(w, 0) for w in text.split()] or [0] for text in texts])

    def decode(self, ids: pa.Array) -> list[str]:
        return [" ".join(self._words[number] for number in row) for row in ids.to_pylist()]


class Table:
    def __init__(self, counts: list[list[int]], size: int, smoothing: float) -> None:
        self._size, self._smoothing = size, smoothing
        self._together = {(source, target): count for source, target, count in counts}
        self._totals = Counter[int]()
        for source, _, count in counts:
            self._totals[source] += count
        self._likeliest = {s: t for s, t, _ in sorted(counts, key=lambda entry: entry[2])}

    def _log_probs(self, source: list[int], target: list[int]) -> list[float]:
        def given(s: int, t: int) -> float:
            count = self._together.get((s, t), 0) + self._smoothing
            return count / (self._totals[s] + self._smoothing * self._size)

        return [log(sum(given(s, t) for s in source) / len(source)) for t in target]

    def score(self, pairs: pa.Table) -> pa.Array:
        return pa.array([self._log_probs(p["source"], p["target"]) for p in pairs.to_pylist()])

    def generate(self, pairs: pa.Table, beam: int = 1) -> pa.Table:
        sources = pairs["source"].to_pylist()
        ids = [[self._likeliest.get(word, 0) for word in source] for source in sources]
        return pa.table({"ids": ids, "log_probs": list(map(self._log_probs, sources, ids))})


@dataclass(frozen=True)
class WordTable(Backend):
    smoothing: float = 0.001
    """A field is a setting: --set trainer.smoothing=0.1"""

    def learn_tokeniser(self, texts: Iterable[str], folder: Path) -> list[str]:
        words = sorted({word for text in texts for word in text.split()})
        (folder / "words.json").write_text(json.dumps(["<unk>", *words]))
        return []

    def load_tokeniser(self, folder: Path) -> Words:
        return Words(json.loads((folder / "words.json").read_text()))

    def train(self, pairs: pa.Table, tokeniser: Path, training: Training, folder: Path) -> None:
        seen = Counter(two for p in pairs.to_pylist() for two in product(p["source"], p["target"]))
        counts = [[*two, count] for two, count in seen.items()]
        table = {"counts": counts, "size": self.load_tokeniser(tokeniser).size}
        (folder / "table.json").write_text(json.dumps(table))

    def load(self, checkpoint: Path, hardware: Hardware) -> Table:
        stored = json.loads((checkpoint / "table.json").read_text())
        return Table(stored["counts"], stored["size"], self.smoothing)

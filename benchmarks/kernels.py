"""Measure what the CPU kernels gain over plain torch, and what their matrix multiply adds.

Run it as `python -m benchmarks.kernels PAIRS FILE...`. Each lap trains and scores one model of the
preset `auto` on half of a sample, as a run does, for two epochs. The variants take turns.
"""

import os
import sys
import tempfile
import time
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import median
from unittest import mock

import pyarrow as pa

import memcart
from memcart.models.auto import auto
from memcart.models.backend import Hardware, Texts, Training
from memcart.models.native import speed
from memcart.models.native.backend import NativeBackend

LAPS = 3
VARIANTS = {
    "plain torch": lambda: mock.patch.dict(os.environ, MEMCART_PLAIN="1"),
    "kernels with torch's multiply": lambda: mock.patch.object(
        speed, "_outruns_blas", return_value=False
    ),
    "kernels with their own multiply": lambda: mock.patch.object(
        speed, "_outruns_blas", return_value=True
    ),
}


def time_model(backend, pairs, tokeniser, precision):
    """Return the CPU seconds of one model, with its two epochs scaled to the recipe's number."""
    short = replace(backend.recipe, training=replace(backend.recipe.training, epochs=2))
    with tempfile.TemporaryDirectory() as folder:
        began = time.process_time()
        half = pairs[: len(pairs) // 2]
        NativeBackend(short).train(half, tokeniser, Training(1, precision), Path(folder))
        trained = time.process_time()
        backend.load(Path(folder), Hardware()).score(pairs)
    return (trained - began) * backend.recipe.training.epochs / 2 + time.process_time() - trained


def main(count, *files):
    text = [pair for pair in islice(memcart.read_pairs(files), int(count)) if all(pair)]
    sides = dict(zip(("source", "target"), zip(*text, strict=True), strict=True))
    backend = NativeBackend(auto(sum(len(side.encode()) for pair in text for side in pair)))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        backend.learn_tokeniser(Texts(pa.table(sides | {"set_aside": [None] * len(text)})), folder)
        tokeniser = backend.load_tokeniser(folder)
        pairs = pa.table({side: tokeniser.encode(texts) for side, texts in sides.items()})
        print(backend.device(Hardware()).name, backend.recipe.model)
        for precision in backend.device(Hardware()).precisions:
            laps = {name: [] for name in VARIANTS}
            for _ in range(LAPS):
                for name, variant in VARIANTS.items():
                    with variant():
                        laps[name].append(time_model(backend, pairs, folder, precision))
            for name, seconds in laps.items():
                share = median(seconds) / median(laps["plain torch"])
                print(f"{precision}, {name}: {median(seconds):.1f} s, {share:.0%} of plain torch")


if __name__ == "__main__":
    main(*sys.argv[1:])

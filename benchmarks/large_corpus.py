"""Five corpora of 100,000 and of a million pairs, from text to maps with two very small models.

Its argument is a pattern for real corpora, whose pairs are joined two by two at random.
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import memcart
from benchmarks.harness import watch_memory
from tests.helpers import MEMCART

LANGS = ["en-nl", "en-de", "en-fr", "en-es", "en-it"]
RECIPE = "model.width=16", "model.feed_forward=64", "training.max_updates=50"


def recombine(pattern, size, folder):
    for langs in LANGS:
        pairs, rng = list(memcart.read_pairs(pattern, langs)), random.Random(1)
        with (folder / f"{langs}.tsv").open("w", encoding="utf-8") as file:
            for _ in range(size):
                first, second = rng.choices(pairs, k=2)
                file.write(f"{first[0]} {second[0]}\t{first[1]} {second[1]}\n")


def measure(pattern, size):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        recombine(pattern, size, folder)
        command = [*MEMCART, "run", folder / "{src}-{tgt}.tsv", "--out", folder / "run"]
        command += ["--langs", ",".join(LANGS), "--models=2", "--preset=smoke"]
        command += [f"--set={setting}" for setting in RECIPE]
        began = time.monotonic()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            driver, (worker, name) = watch_memory(process)
        seconds = time.monotonic() - began
        assert process.returncode == 0
        assert len(memcart.load_map(folder / "run", LANGS[-1]).drop_nulls("cm")) > 0.99 * size
    print(
        f"5 x {size:,} pairs: {seconds:.0f} s. Peak memory: {driver / 1e9:.2f} GB in the driver, "
        f"{worker / 1e9:.2f} GB in the largest other process ({name})",
        flush=True,
    )
    return seconds


if __name__ == "__main__":
    small, large = (measure(sys.argv[1], size) for size in (100_000, 1_000_000))
    print(f"Ten times the pairs take {large / small:.1f} times as long")

"""`memcart features` without any model, on a million pairs, beside `memcart check` of the same.

    python -m benchmarks.features CORPUS

Each pair joins two random ones of the en-de CORPUS. The map is that of two very small models.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import watch_memory
from benchmarks.large_corpus import RECIPE
from benchmarks.reading import join_random_pairs
from tests.helpers import MEMCART


def timed(*arguments):
    began = time.monotonic()
    with subprocess.Popen([*MEMCART, *arguments], stdout=subprocess.DEVNULL) as process:
        peak, _ = watch_memory(process)
    if process.returncode:
        sys.exit(process.returncode)
    print(f"{arguments[0]:10}{time.monotonic() - began:7.1f} s{peak / 1e9:6.2f} GB", flush=True)


def main(corpus):
    with tempfile.TemporaryDirectory() as scratch:
        file, run = Path(scratch, "pairs.parquet"), Path(scratch, "run")
        join_random_pairs(corpus, 1_000_000).write_parquet(file)
        timed("check", file, "--langs=en-de")
        options = "--langs=en-de", "--models=2", "--preset=smoke", *(f"--set={s}" for s in RECIPE)
        timed("run", file, "--out", run, *options)
        timed("features", run, "--back-translation=none", "--no-alignment")


if __name__ == "__main__":
    main(*sys.argv[1:])

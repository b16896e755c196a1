"""The CPU time and peak memory of `memcart clean`, as the corpus grows.

    python -m benchmarks.cleaning_scale CORPUS --langs en-fr --pairs 100000 1000000

A corpus that is too small is repeated, with a number on both sides that makes each pair distinct.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import memcart


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", nargs="+")
    parser.add_argument("--langs", required=True)
    parser.add_argument("--pairs", type=int, nargs="+", default=[100_000, 1_000_000])
    arguments = parser.parse_args()
    read = memcart.read_pairs(arguments.corpus, arguments.langs)
    pairs = [[" ".join(side.split()) for side in pair] for pair in read]
    for count in arguments.pairs:
        with tempfile.TemporaryDirectory() as scratch:
            with Path(scratch, "corpus.tsv").open("w", encoding="utf-8") as file:
                for number, (source, target) in enumerate(islice(cycle(pairs), count)):
                    mark = f"{number // len(pairs)} " if number >= len(pairs) else ""
                    file.write(f"{mark}{source}\t{mark}{target}\n")
            command = [sys.executable, "-m", "memcart", "clean", "corpus.tsv", "--no-quoted"]
            command += ["--langs", arguments.langs, "--to", "clean.tsv", "--report", "all.parquet"]
            began = time.monotonic()
            _, status, usage = os.wait4(subprocess.Popen(command, cwd=scratch).pid, 0)
            if status:
                sys.exit("The command failed.")
        print(
            f"{count:,} pairs: {usage.ru_utime + usage.ru_stime:.0f} CPU s, "
            f"{time.monotonic() - began:.0f} s in all, {usage.ru_maxrss / 1e6:.2f} GB at the peak",
            flush=True,
        )


if __name__ == "__main__":
    main()

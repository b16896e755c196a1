"""Time a `smoke` run of 300 pairs, which is nearly all start-up, in several checkouts by turns.

Run it as `python -m benchmarks.start_up CHECKOUT...`.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from tests.generated import cipher_pairs, write_tsv

LAPS = 4
"""The first lap fills the caches, and does not count."""


def time_run(checkout):
    with tempfile.TemporaryDirectory() as scratch:
        write_tsv(Path(scratch, "xx-yy.tsv"), cipher_pairs(300))
        command = "-m memcart run xx-yy.tsv --preset smoke --models 4 --out run"
        env, began = os.environ | {"PYTHONPATH": str(Path(checkout).resolve())}, time.monotonic()
        subprocess.run(
            [sys.executable, *command.split()],
            cwd=scratch,
            env=env,
            capture_output=True,
            check=True,
        )
        return time.monotonic() - began


def main(*checkouts):
    _, *laps = ([time_run(checkout) for checkout in checkouts] for _ in range(LAPS))
    medians = [median(seconds) for seconds in zip(*laps, strict=True)]
    for checkout, seconds in zip(checkouts, medians, strict=True):
        print(f"{checkout}: {seconds:.1f} s, {medians[0] / seconds:.2f} times as fast as the first")


if __name__ == "__main__":
    main(*sys.argv[1:])

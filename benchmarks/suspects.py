"""How well `suspect` finds targets that were swapped between pairs of similar length.

Run it as `python -m benchmarks.suspects OUT CORPUS...`.
"""

import random
import sys
from pathlib import Path

import numpy as np
import polars as pl
from scipy.stats import mannwhitneyu

import memcart

PAIRS, SWAPPED, MODELS = 4000, 120, 8


def write_swapped(corpus, file):
    """Returns whether each pair is broken."""
    rng, distinct = random.Random(0), dict.fromkeys(memcart.read_pairs(corpus))
    pairs = rng.sample([[" ".join(side.split()) for side in pair] for pair in distinct], PAIRS)
    chosen = sorted(rng.sample(range(PAIRS), SWAPPED), key=lambda row: len(pairs[row][1]))
    for a, b in zip(chosen[::2], chosen[1::2], strict=True):
        pairs[a][1], pairs[b][1] = pairs[b][1], pairs[a][1]
    file.write_text("".join(f"{source}\t{target}\n" for source, target in pairs), "utf-8")
    return np.isin(range(PAIRS), chosen)


def main(out, *corpus):
    out = Path(out)
    out.mkdir(parents=True, exist_ok=True)
    is_broken = write_swapped(corpus, out / "swapped.tsv")
    memcart.run(out / "swapped.tsv", langs="xx-yy", out=out / "run", models=MODELS, preset="tiny")
    table, one = memcart.load_map(out / "run"), memcart.load_scores(out / "run", models=[0])
    ratio = (table["target"].str.len_chars() / table["source"].str.len_chars()).log()
    rankings = {
        "suspect": table["suspect"],
        "clean, no models": memcart.clean(out / "swapped.tsv", "xx-yy")["suspect"],
        "low GS": -table["gs"],
        "low TM": -table["tm"],
        "one model's loss": -one["likelihood"].log(),
        "length ratio": (ratio - ratio.median()).abs(),
    }
    print(f"{'':18}ROC AUC  broken among the first {SWAPPED}")
    for name, values in rankings.items():
        wins = mannwhitneyu(values.filter(is_broken), values.filter(~is_broken)).statistic
        found = pl.Series(is_broken).gather(values.arg_sort(descending=True)[:SWAPPED]).mean()
        print(f"{name:18}{wins / SWAPPED / (PAIRS - SWAPPED):7.3f}  {found:.0%}")


if __name__ == "__main__":
    main(*sys.argv[1:])

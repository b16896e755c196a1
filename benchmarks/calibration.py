"""Do the intervals cover what they should? From one finished run of 48 models.

Run it as `python -m benchmarks.calibration RUN`.
"""

import sys
from itertools import combinations

import numpy as np
import polars as pl

import memcart
from memcart.maps.table import Round, aggregate
from memcart.maps.uncertainty import difference_half_width, interval

ROUNDS, SMALL = 24, 4


def rounds_of(folder):
    models = memcart.load_scores(folder, models=range(2 * ROUNDS)).partition_by("model")
    return [
        Round((~first["in_train"]).cast(pl.Int8), first["likelihood"], second["likelihood"])
        for first, second in zip(models[::2], models[1::2], strict=True)
    ]


def covers_zero(a, b):
    reach = difference_half_width((pl.lit(a["cm_se"]), pl.lit(b["cm_se"])), (SMALL, SMALL))
    return ((a["cm"] - b["cm"]).abs() <= pl.select(reach).to_series()).mean()


def main(folder):
    rounds = rounds_of(folder)
    whole, starts = aggregate(rounds), range(0, ROUNDS, SMALL)
    maps = [
        aggregate(rounds[start : start + SMALL]).with_columns(**interval(SMALL)) for start in starts
    ]
    shares = [covers_zero(*two) for two in combinations(maps, 2)]
    agreement = [np.corrcoef(a["cm"], b["cm"])[0, 1] for a, b in combinations(maps, 2)]
    print(
        f"Two maps of {2 * SMALL} models correlate at {min(agreement):.3f} to {max(agreement):.3f}."
    )
    print(f"Their difference's interval covers zero for {min(shares):.1%} to {max(shares):.1%}.")
    others = (aggregate(rounds[:start] + rounds[start + SMALL :])["cm"] for start in starts)
    covered = np.mean(
        [m["cm_low"].le(cm) & m["cm_high"].ge(cm) for m, cm in zip(maps, others, strict=True)], 0
    )
    print(f"One map's interval covers the CM of the other 40 models for {covered.mean():.1%}:")
    for number, rows in enumerate(np.array_split(whole["gs"].arg_sort().to_numpy(), 10), 1):
        print(f"  decile {number:2}, GS {whole['gs'][rows].mean():.3f}: {covered[rows].mean():.1%}")


if __name__ == "__main__":
    main(sys.argv[1])

"""Whether fine-tuning on a small sample of real translations ranks made-up words first.

In some of the sampled pairs, a made-up word replaces the target's longest word. The options after
the file are those of `memcart run`, so other recipes can be compared on the same sample.

    python -m benchmarks.small_corpus en-de.tsv --out runs/small --backend hf:google/flan-t5-small
"""

import argparse
import random
import re
from pathlib import Path

import polars as pl

import memcart
from benchmarks.chat import PLANTED, make_up_name, print_ranking


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--langs", default="en-de")
    parser.add_argument("--pairs", type=int, default=300)
    arguments, of_run = parser.parse_known_args()
    draw, out = random.Random(1), arguments.out
    pairs = draw.sample(list(memcart.read_pairs(arguments.file, arguments.langs)), arguments.pairs)
    for n, (source, target) in enumerate(pairs[:PLANTED]):
        longest = max(re.findall(r"\w+", target), key=len)
        pairs[n] = source, target.replace(longest, make_up_name(draw), 1)
    out.mkdir(parents=True, exist_ok=True)
    pl.DataFrame(pairs, ["source", "target"], orient="row").write_parquet(file := out / "a.parquet")
    memcart.command("run", file, "--langs", arguments.langs, "--out", out / "run", *of_run)
    print_ranking(out / "run", {target for _, target in pairs[:PLANTED]})


if __name__ == "__main__":
    main()

"""What `memcart clean` loses of a clean corpus, and how much it finds of each planted fault.

    python -m benchmarks.planted_noise CORPUS... --langs en-fr --foreign CORPUS [--pairs N]

`--foreign` is a corpus with another target language, whose pairs are planted as the wrong one.
With `--ablate DIR`, models are also trained on the noisy corpus, the cleaned one and a random part.
"""

import argparse
import random
import re
from pathlib import Path

import polars as pl
from sklearn.metrics import roc_auc_score

import memcart

KINDS = "swapped", "copied", "foreign", "truncated", "padded", "number", "duplicate"
TEST_PAIRS = 1000


def plant_noise(pairs, foreign, share=0.2):
    """Return a frame of `source`, `target` and `kind`, in which this share of pairs is spoilt.

    The kinds are equally frequent, except that only pairs with a number can get another one.
    """
    rng, rows = random.Random(0), [[source, target, "clean"] for source, target in pairs]
    each = int(len(rows) * share / len(KINDS)) // 2 * 2
    order = rng.sample(range(len(rows)), len(rows))
    numbered = [n for n in order if re.search(r"\d", pairs[n][0]) and re.search(r"\d", pairs[n][1])]
    chosen = {"number": numbered[: min(each, len(numbered) // 2)]}
    taken = set(chosen["number"])
    order = [n for n in order if n not in taken]
    each = (int(len(rows) * share) - len(chosen["number"])) // (len(KINDS) - 1) // 2 * 2
    for kind in (kind for kind in KINDS if kind != "number"):
        chosen[kind], order = order[:each], order[each:]
    swapped = sorted(chosen["swapped"], key=lambda n: len(pairs[n][1]))
    for kind, numbers in chosen.items():
        for place, n in enumerate(swapped if kind == "swapped" else numbers):
            (source, target), other = pairs[n], pairs[rng.choice(order)]
            if kind == "swapped":
                target = pairs[swapped[place ^ 1]][1]
            elif kind == "copied":
                target = source
            elif kind == "foreign":
                source, target = foreign[place]
            elif kind == "truncated":
                half = target[: len(target) // 2 + 1]
                target = half.rpartition(" ")[0] or half
            elif kind == "padded":
                target = f"{target} {other[1]}"
            elif kind == "number":
                target = re.sub(
                    r"\d+", lambda m: str(int(m[0]) + rng.randint(1, 9)), target, count=1
                )
            else:
                source, target = (side.rstrip(".").upper() for side in other)
            rows[n] = [source, target, kind]
    return pl.DataFrame(rows, ["source", "target", "kind"], orient="row")


def read_shuffled(corpus, langs=None):
    pairs = list(dict.fromkeys(memcart.read_pairs(corpus, langs)))
    return random.Random(0).sample(pairs, len(pairs))


def report(pairs, noisy, langs):
    lost = memcart.clean(pairs, langs, keep_duplicates=True, progress=False)["dropped"]
    print(f"The clean corpus loses {lost.sum()} of {len(lost):,} pairs ({lost.mean():.2%}).")
    table = memcart.clean(noisy, langs, progress=False).with_columns(noisy["kind"])
    # Of two twins the later one is dropped, whichever was planted.
    twin = pl.concat_str("source", "target").str.to_uppercase().str.replace_all(r"\W", "")
    is_repeat = pl.col("reason").eq_missing("duplicate")
    is_found = (
        pl.when(pl.col("kind") == "duplicate")
        .then((~pl.col("dropped")).sum().over(twin) <= 1)
        .otherwise(pl.col("dropped") & ~is_repeat)
    )
    counts = table.with_columns(found=is_found).group_by("kind").agg(pl.len(), pl.mean("found"))
    for kind, count, found in counts.sort("kind").rows():
        print(f"  {kind:10}{count:7,} pairs, {found:6.1%} dropped")
    table = table.filter(pl.col("kind").is_in(["clean", "swapped"])).drop_nulls("suspect")
    ratio = (table["target"].str.len_chars() / table["source"].str.len_chars()).log()
    for name, values in ("suspect", table["suspect"]), ("length", (ratio - ratio.median()).abs()):
        print(
            f"  ROC AUC of swaps by {name}: {roc_auc_score(table['kind'] != 'clean', values):.3f}"
        )


def ablate(noisy, test, langs, out, of_run):
    out.mkdir(parents=True, exist_ok=True)
    whole, cleaned, held_out = (out / f"{name}.parquet" for name in ("whole", "cleaned", "test"))
    noisy.write_parquet(whole)
    pl.DataFrame(test, ["source", "target"], orient="row").write_parquet(held_out)
    memcart.clean(whole, langs, to=cleaned, overwrite=True)
    memcart.command("run", whole, "--langs", langs, "--out", out / "run", "--models", "2", *of_run)
    memcart.command("ablate", out / "run", held_out, "--train-on", cleaned, "--train-on", whole)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", nargs="+")
    parser.add_argument("--langs", required=True)
    parser.add_argument("--foreign", nargs="+", required=True)
    parser.add_argument("--pairs", type=int)
    parser.add_argument("--ablate", type=Path)
    arguments, of_run = parser.parse_known_args()
    pairs, test = read_shuffled(arguments.corpus, arguments.langs), []
    if arguments.ablate:
        test, sources = pairs[:TEST_PAIRS], {source for source, _ in pairs[:TEST_PAIRS]}
        pairs = [pair for pair in pairs if pair[0] not in sources]
    pairs = pairs[: arguments.pairs]
    noisy = plant_noise(pairs, read_shuffled(arguments.foreign))
    report(pairs, noisy, arguments.langs)
    if arguments.ablate:
        ablate(noisy, test, arguments.langs, arguments.ablate, of_run)


if __name__ == "__main__":
    main()

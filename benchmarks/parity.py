"""Does a native ensemble give fairseq's map? Two fairseq ensembles and a native one, on Multi30k.

Run it as `python -m benchmarks.parity MULTI30K_FOLDER OUT [bf16]`. It resumes, so a change to the
native engine needs only OUT/native-* deleted.
"""

import sys
from itertools import combinations, islice
from pathlib import Path

import numpy as np
import polars as pl

import memcart

PAIRS, MODELS = 3000, 8
SCORES = "tm", "gs", "cm"


def rounds_of(folder):
    """[round, score, pair]."""
    by_round = (
        memcart.load_scores(folder, models=range(MODELS))
        .group_by(pl.col("model") // 2, "line")
        .agg(
            tm=pl.col("likelihood").filter("in_train").first(),
            gs=pl.col("likelihood").filter(~pl.col("in_train")).first(),
        )
        .sort("model", "line")
        .select("tm", "gs", cm=pl.col("tm") - pl.col("gs"))
    )
    return by_round.to_numpy().reshape(MODELS // 2, -1, len(SCORES)).transpose(0, 2, 1)


def correlations(first, second):
    return np.array([np.corrcoef(a, b)[0, 1] for a, b in zip(first, second, strict=True)])


def advantage(maps):
    """How much better the native map agrees with a fairseq map than the other fairseq map does."""
    first, second, native = maps
    mixed = (correlations(native, first) + correlations(native, second)) / 2
    return mixed - correlations(first, second)


def main(multi30k, out, precision="fp32"):
    multi30k, out = Path(multi30k), Path(out)
    out.mkdir(parents=True, exist_ok=True)
    files = [multi30k / f"train.{language}.gz" for language in ("en", "de")]
    corpus = [out / "multi30k.en", out / "multi30k.de"]
    sides = zip(*islice(memcart.read_pairs(files, "en-de"), PAIRS), strict=True)
    for file, side in zip(corpus, sides, strict=True):
        file.write_text("".join(f"{line}\n" for line in side), encoding="utf-8")
    ensembles = {
        "fairseq-1": {"backend": "fairseq", "seed": 1},
        "fairseq-2": {"backend": "fairseq", "seed": 2},
        f"native-{precision}": {"seed": 3, "precision": precision},
    }
    for name, settings in ensembles.items():
        memcart.run(
            corpus, out=out / name, models=MODELS, preset="fairseq-baseline", settings=settings
        )

    rounds = {name: rounds_of(out / name) for name in ensembles}
    maps = {name: scores.mean(0) for name, scores in rounds.items()}
    print(f"{'':34}", *(f"{score.upper():>7}" for score in SCORES))
    rows = {f"mean, {name}": scores.mean(1) for name, scores in maps.items()}
    rows |= {f"r, {a} and {b}": correlations(maps[a], maps[b]) for a, b in combinations(maps, 2)}
    rows["native's r less fairseq's"] = advantage(maps.values())
    # Were the backends alike, any deal of the rounds into three ensembles would be as likely.
    pooled, rng = np.concatenate([*rounds.values()]), np.random.default_rng(0)
    deals = (np.split(rng.permutation(pooled), len(maps)) for _ in range(1000))
    by_chance = [advantage([hand.mean(0) for hand in deal]) for deal in deals]
    rows["the same by chance, 2.5%"], rows["97.5%"] = np.quantile(by_chance, [0.025, 0.975], axis=0)
    for name, values in rows.items():
        print(f"{name:34}", *(f"{value:7.3f}" for value in values))


if __name__ == "__main__":
    main(*sys.argv[1:])

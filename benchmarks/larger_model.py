"""Measure how well a default map predicts what a model twice as wide and twice as deep memorises.

It compares the two recipes' maps. It then audits some of the larger models against the default map,
and takes the CM of the larger recipe's other rounds as the truth.

Run it as `python -m benchmarks.larger_model OUT PAIRS MODELS LANGS FILE...`, where PAIRS is the
size of the sample to map, and MODELS is at least 4. It resumes if it is interrupted.
"""

import sys
from pathlib import Path

import polars as pl

import memcart

DOUBLED = "width", "feed_forward", "heads", "encoder_layers", "decoder_layers"
AUDITED = 0, 3


def main(out, pairs, models, langs, *files):
    out = Path(out)

    def run(name, seed, changes):
        options = {"langs": langs, "sample": int(pairs), "models": int(models), "seed": seed}
        settings = {"sample_seed": 1} | changes
        return memcart.run(files, out=out / name, settings=settings, **options)[langs]

    default = run("default", 1, {})
    recipe = default["recipe"]
    changes = {f"model.{name}": 2 * recipe["model"][name] for name in DOUBLED}
    changes["vocabulary.size"] = 2 * recipe["vocabulary"]["size"]
    changes["training.epochs"] = recipe["training"]["epochs"]
    larger = run("larger", 2, changes)
    print(f"The default has {recipe['model']}, and {recipe['training']['epochs']} epochs.")
    print(f"Usable: {default['usable']} and {larger['usable']}. Spread: {default['sd']}")
    found = memcart.compare(out / "default", out / "larger", out=out / "comparison")
    for score in "tm", "gs", "cm":
        print(f"{score}:", {name: round(value or 0, 3) for name, value in found[score].items()})
    # This is the Spearman-Brown formula for the reliability of one round fewer.
    whole, share = larger["reliability"]["cm"], 1 - 2 / int(models)
    reliability = share * whole / (1 + (share - 1) * whole)
    for model in AUDITED:
        found = judge_audit(out, langs, model).items()
        print(f"Model {model}, corrected:", {k: round(r / reliability**0.5, 3) for k, r in found})


def judge_audit(out, langs, model):
    """Correlate an audit's excess, and three baselines, with the CM of the other rounds."""
    folder, place = out / f"audit-{model}", out / f"larger/{langs}/models/{model:03}"
    memcart.audit(place, out=folder, map=out / "default", insertion=False)
    mapped = memcart.load_map(out / "default").select("line", map_cm="cm", low_gs=-pl.col("gs"))
    table = pl.read_csv(folder / "memorised.csv").join(mapped, "line")
    table = table.join(measure_cm(out / "larger", without_round=model // 2), "line")
    names = "excess", "score", "low_gs", "map_cm"
    return table.select(pl.corr(name, "cm") for name in names).row(0, named=True)


def measure_cm(run, without_round):
    scores = memcart.load_scores(run).with_columns(round=pl.col("model") // 2)
    signed = pl.when("in_train").then("likelihood").otherwise(-pl.col("likelihood"))
    rounds = scores.filter(pl.col("round") != without_round).group_by("line", "round")
    return rounds.agg(cm=signed.sum()).group_by("line").agg(pl.mean("cm"))


if __name__ == "__main__":
    main(*sys.argv[1:])

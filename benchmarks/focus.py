"""Compare a focused map of 5% of a corpus with a full, independent ensemble.

Run it as `python -m benchmarks.focus OUT PAIRS FILE...`, where PAIRS is the size of the sample that
stands for the corpus. It resumes if it is interrupted.
"""

import json
import sys
from pathlib import Path

import memcart

SCORES = "tm", "gs", "cm"
FULL_MODELS, FOCUSED_MODELS = 8, 12


def count_trained_tokens(folder):
    """Count the compute as target tokens trained on, since all the models have one size."""
    records = (json.loads(file.read_text()) for file in folder.glob("*/*/*/model.json"))
    return sum(epoch["tokens"] for record in records for epoch in record["epochs"])


def odds(reliability):
    return reliability / (1 - reliability)


def main(out, pairs, *files):
    out, pairs = Path(out), int(pairs)

    def run(name, corpus, seed, models, changes=None, **options):
        fixed = {"sample_seed": 1} | (changes or {})
        summaries = memcart.run(
            corpus, out=out / name, seed=seed, models=models, settings=fixed, **options
        )
        return next(iter(summaries.values()))

    def compare(a, b):
        return memcart.compare(out / a, out / b, out=out / f"{a}-{b}")

    for name, seed in ("focused", 1), ("rerun", 2):
        summary = run(name, files, seed, FOCUSED_MODELS, sample=pairs, focus=pairs // 20)
    # CM belongs to a recipe, so keep the pilot from giving the full ensemble other epochs.
    epochs = {"training.epochs": summary["recipe"]["training"]["epochs"]}
    run("full", files, 3, FULL_MODELS, epochs, sample=pairs)
    in_focus = memcart.load_map(out / "focused").select("source", "target")
    run("alone", in_focus, 4, FULL_MODELS, langs=summary["langs"])

    for name in "focused", "rerun", "alone":
        found, tokens = compare("full", name), count_trained_tokens(out / name)
        print(f"{name}: {tokens:,} tokens of training")
        for score in SCORES:
            print(f"  {score}:", {k: v and round(v, 3) for k, v in found[score].items()})
        as_reliable = odds(found["cm"]["reliability_b"]) / odds(found["cm"]["reliability_a"])
        full_tokens = as_reliable * count_trained_tokens(out / "full")
        print(
            f"  A full ensemble is as reliable with {as_reliable * FULL_MODELS:.1f} models, "
            f"which train on {full_tokens:,.0f} tokens, or {full_tokens / tokens:.1f} times as "
            "many."
        )
    repeated = compare("focused", "rerun")
    for score in SCORES:
        row = repeated[score]
        print(
            f"{score}: the two focused maps correlate at {row['pearson']:.3f}, and their "
            f"reliabilities are {row['reliability_a']:.3f} and {row['reliability_b']:.3f}."
        )
    print(f"The interval of their difference covers zero for {repeated['within_noise']:.1%}.")


if __name__ == "__main__":
    main(*sys.argv[1:])

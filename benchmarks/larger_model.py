"""Compare a default map with the map of a model that is twice as wide and twice as deep.

Run it as `python -m benchmarks.larger_model OUT PAIRS MODELS LANGS FILE...`, where PAIRS is the
size of the sample to map. It resumes if it is interrupted.
"""

import sys
from pathlib import Path

import memcart

DOUBLED = "width", "feed_forward", "heads", "encoder_layers", "decoder_layers"


def main(out, pairs, models, langs, *files):
    out = Path(out)

    def run(name, seed, changes):
        options = {"langs": langs, "sample": int(pairs), "models": int(models), "seed": seed}
        settings = {"sample_seed": 1} | changes
        return memcart.run(files, out=out / name, settings=settings, **options)[langs]

    default = run("default", 1, {})
    recipe = default["recipe"]
    changes = {f"model.{name}": 2 * recipe["model"][name] for name in DOUBLED}
    larger = run("larger", 2, changes | {"training.epochs": recipe["training"]["epochs"]})
    print(f"The default has {recipe['model']}, and {recipe['training']['epochs']} epochs.")
    print(f"Usable: {default['usable']} and {larger['usable']}. Spread: {default['sd']}")
    found = memcart.compare(out / "default", out / "larger", out=out / "comparison")
    for score in "tm", "gs", "cm":
        print(
            f"{score}:", {name: value and round(value, 3) for name, value in found[score].items()}
        )


if __name__ == "__main__":
    main(*sys.argv[1:])

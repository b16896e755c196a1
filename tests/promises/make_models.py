"""Write `format-N-models.tar.xz`, which holds the models that analyses and studies have stored.

Run it once for a new format version, and never replace an archive:

    .ci/offline python -m tests.promises.make_models
"""

import shutil
from pathlib import Path

import memcart
from tests.generated import cipher_pairs, write_tsv
from tests.promises.make_folders import SETTINGS, write_archive

PCFG = {"examples": 200, "sample": 10, "functions": 2, "epochs": 2, "layers": 1, "width": 32}
BOTTLENECK = {"width": 8, "epochs": 1, "bottlenecks": "size=2", "map_models": 2}


def run_analyses():
    memcart.features("run", alignment=False)
    memcart.signals("run")
    memcart.ablate("run", test="test.tsv", regions=[(0.9, 0.1)], remove=0.2, seeds=1)
    memcart.distil("run", test="test.tsv", teacher={"model.width": 16}, seeds=1)


def run_studies():
    memcart.study("pcfg", tests="task", map_models=2, out="pcfg", **PCFG)
    sums = [{"expression": f"( ( {a} + {b} ) - 1 )"} for a in range(10) for b in range(10)]
    memcart.study("bottleneck", sums[::2], validation=sums[1::2], out="bottleneck", **BOTTLENECK)
    model = "run/xx-yy/models/000"
    memcart.study("pcfg", tests="task", model=model, examples=200, sample=10, out="answers")


def make():
    pairs = cipher_pairs(170, 15)
    write_tsv(Path("corpus.tsv"), pairs[:150])
    write_tsv(Path("test.tsv"), pairs[150:])
    settings = SETTINGS | {"tokens": False, "bleu": False, "training.epochs": 3}
    memcart.run("corpus.tsv", langs="xx-yy", out="run", models=4, settings=settings)
    run_analyses()
    run_studies()
    for folder in Path().glob("*/mlflow-artifacts"):
        shutil.rmtree(folder)
    for file in Path().glob("*/mlflow.db"):
        file.unlink()


if __name__ == "__main__":
    write_archive(make, "-models")

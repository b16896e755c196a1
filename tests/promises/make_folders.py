"""Writes `format-N.tar.xz`, which stands for what users have on their disks.

Run it once for a new format version, and never replace an archive:

    .ci/offline python -m tests.promises.make_folders
"""

import shutil
import tarfile
from contextlib import chdir, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import memcart
from memcart.models.native.backend import NativeBackend
from memcart.models.registry import BACKENDS
from memcart.version import FORMAT_VERSION
from tests.generated import cipher_pairs

SETTINGS = {
    "preset": "smoke",
    "tokens": True,
    "bleu": True,
    "precision": "fp32",
    "shard_size": 100,
    "model.width": 16,
    "model.feed_forward": 32,
    "vocabulary.byte_fallback": False,
    "training.batch_tokens": 128,
    "training.epochs": 20,
}
REDRAWN = ".html", ".png", ".pdf"


def make():
    """Make a map with its features, a proxy and two cut-off models, a focused map and a study."""

    class CutOff(NativeBackend):
        def train(self, pairs, tokeniser, training, folder):
            def on_update(done, total):
                if done > 20:
                    raise memcart.RunError("cut off")

            super().train(pairs, tokeniser, replace(training, on_update=on_update), folder)

    pairs = cipher_pairs(150, 15)
    rows = [f"{p.source}\t{p.target}\t{p.is_exception}" for p in [*pairs, pairs[0]]]
    Path("corpus.tsv").write_text("\n".join(["source\ttarget\tplanted", *rows, "ba\t\tFalse\n"]))
    run = {"corpus": "corpus.tsv", "langs": "xx-yy", "out": "run"}
    memcart.run(**run, models=4, settings=SETTINGS)
    cut_off = replace(BACKENDS["native"], build=CutOff)
    with mock.patch.dict(BACKENDS, native=cut_off), suppress(memcart.RunError):
        memcart.run(**run, models=6, settings=SETTINGS | {"save_every_seconds": 0})
    memcart.run(**run | {"out": "focused"}, models=4, focus=30, settings=SETTINGS)
    memcart.features("run", back_translation="none", alignment=False)
    memcart.fit_proxy("run")
    memcart.predict_map("run/xx-yy/analyses/proxy", "corpus.tsv", langs="xx-yy", out="predicted")
    memcart.study("pcfg", data_only=True, tests="task", examples=100, sample=5, out="study")
    for folder in Path().glob("*/mlflow-artifacts"):
        shutil.rmtree(folder)


def without_pictures(member):
    member.uname = member.gname = ""
    return None if member.name.endswith(REDRAWN) else member


def write_archive(make, suffix=""):
    file = Path(__file__).with_name(f"format-{FORMAT_VERSION}{suffix}.tar.xz")
    assert not file.exists(), f"{file} stays as it is"
    with TemporaryDirectory() as scratch, chdir(scratch):
        make()
        with tarfile.open(file, "x:xz") as archive:
            for name in sorted(Path().iterdir()):
                archive.add(name, filter=without_pictures)


if __name__ == "__main__":
    write_archive(make)

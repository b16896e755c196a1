"""Aggregating 40 models' random scores of five million pairs, against only reading them.

Each measurement has a fresh process with one thread, as in a run, and a warm page cache.
"""

import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from statistics import median

import numpy as np
import polars as pl
import pyarrow as pa

from benchmarks.harness import peak_bytes
from memcart.config import Settings
from memcart.corpus.settings import USUAL_MAX_CHARACTERS
from memcart.corpus.table import SCHEMA, CorpusFacts
from memcart.ensemble.mapping import MapJob, Rounds
from memcart.ensemble.preparation import split
from memcart.maps.table import aggregate
from memcart.modelling.dataset import Dataset, Vocabulary
from memcart.models.backend import Hardware
from memcart.models.native.backend import NativeBackend
from memcart.models.recipe import tiny
from memcart.results.identity import Design, Identity
from memcart.results.run_folder import RunFolder
from memcart.storage.location import Bundle

PAIRS, MODELS, REPEATS = 5_000_000, 40, 3


def invent_run(scratch):
    """Sentences have about 60 characters, and one pair in a thousand is set aside."""
    design = Design(
        corpora={"xx-yy": CorpusFacts("0" * 64, PAIRS, {"empty": PAIRS // 1000})},
        backend="native",
        preset="none",
        recipes={"xx-yy": {}},
        seed=1,
        group_by="pair",
        max_characters=USUAL_MAX_CHARACTERS,
        shard_size=Settings.shard_size,
    )
    files, folder, line = (
        Bundle("0" * 16, {}),
        RunFolder.at(scratch).pair("xx-yy", design),
        pl.col("line"),
    )
    corpus = pl.select(line=pl.int_range(1, PAIRS + 1)).with_columns(
        source=pl.format("{} {} {}", *(line.hash(seed) for seed in (1, 2, 3))),
        target=pl.format("{} {} {}", *(line.hash(seed) for seed in (4, 5, 6))),
        set_aside=pl.when(line % 1000 == 0).then(pl.lit("empty")),
        pair_fingerprint=line.hash(7),
        source_fingerprint=line.hash(8),
    )
    table = pa.Table.from_batches(corpus.to_arrow().cast(SCHEMA).to_batches(50_000))
    folder.corpus.write_table(table)
    rng, is_aside = np.random.default_rng(1), corpus["set_aside"].is_not_null().to_numpy()
    for model in range(MODELS):
        if model % 2 == 0:
            folder.split(model // 2).write_table(split(table, design, model // 2))
        scores = pa.array(rng.random(PAIRS, np.float32), mask=is_aside)
        for rows, file in zip(
            folder.shards, folder.scores(model, files, "likelihood"), strict=True
        ):
            shard = pa.table({"line": table["line"], "score": scores, "decoy": scores})
            file.write_table(shard.slice(rows.start, len(rows)))
    vocabularies = {"xx-yy": Vocabulary(files, 0, [])}
    identity = Identity(
        id="",
        design=design,
        preset_recipes=design.recipes,
        vocabularies=vocabularies,
        precision="fp32",
    )
    ids = pl.concat_list((line.hash(seed) % 4096).cast(pl.Int32) for seed in range(20))
    tokens = corpus.select(source=ids, target=ids).to_arrow()
    folder.token_ids(files).write_table(pa.Table.from_batches(tokens.to_batches(50_000)))
    dataset = Dataset(NativeBackend(tiny()), folder.vocabularies, folder.token_ids(files), "yy")
    return MapJob(Rounds(folder, dict.fromkeys(range(MODELS), files)), identity, {}, dataset)


def shards_of(job):
    for model, checkpoint in job.rounds.checkpoints.items():
        yield from map(str, job.rounds.folder.scores(model, checkpoint, "likelihood"))


def read_with_pyarrow(job):
    for shard in shards_of(job):
        with pa.OSFile(shard) as file:  # Not mapped, which would read nothing.
            pa.ipc.open_file(file).read_all()


def read_with_polars(job):
    for shard in shards_of(job):
        pl.read_ipc(shard)


def read_and_aggregate(job):
    shards = range(len(job.rounds.folder.shards))
    return [aggregate(job.rounds.of("likelihood", shard)) for shard in shards]


def whole_map(job):
    job.run(Hardware())


def timed(work, job):
    began = time.perf_counter()
    work(job)
    return time.perf_counter() - began, peak_bytes()


def main():
    os.environ.update(POLARS_MAX_THREADS="1", OMP_NUM_THREADS="1")
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh,
    ):
        job = fresh.submit(invent_run, scratch).result()
        os.sync()
        reading = None
        for work in read_with_pyarrow, read_with_polars, read_and_aggregate, whole_map:
            times, peaks = zip(*fresh.map(timed, [work] * REPEATS, [job] * REPEATS), strict=True)
            reading = reading or median(times)
            print(
                f"{work.__name__}: {median(times):.2f} s ({median(times) / reading:.1f} times "
                f"the first), peak {max(peaks) / 1e9:.2f} GB",
                flush=True,
            )


if __name__ == "__main__":
    main()

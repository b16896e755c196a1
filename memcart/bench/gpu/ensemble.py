"""An ensemble that memcart's own jobs train and score, without Ray, into one archive.

The archive is a zip file with `ensemble.json`, the vocabulary, and the splits, model records and
scores under their paths in a map's folder. It has no checkpoints and no corpus.
"""

import json
import multiprocessing
import os
import shutil
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from dataclasses import asdict, dataclass, replace
from math import inf
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from memcart.corpus.halves import FEWEST_GROUPS, split_corpus
from memcart.corpus.table import SCHEMA, SPLIT_VERSION, fingerprint, normalise, simplify
from memcart.errors import InputError, require
from memcart.formatting import pluralise
from memcart.hashing import digest, model_seed
from memcart.jobs.job import ResourceRequest
from memcart.jobs.model_folder import ModelFolder, ModelRecord
from memcart.jobs.runner import InProcessRunner, Task
from memcart.modelling.dataset import Dataset, Selection, learn_vocabulary, tokenise
from memcart.modelling.training import TrainAndScoreJob, TrainingJob
from memcart.models.backend import Hardware, Precision, Texts
from memcart.models.device import describe
from memcart.models.native.backend import NativeBackend
from memcart.models.recipe import Recipe, choose_gpu_share
from memcart.models.registry import BACKENDS, find_smallest_gpu_share
from memcart.progress import Display
from memcart.storage.location import Location

ARCHIVE, MANIFEST = "ensemble.zip", "ensemble.json"
_SIDES = "source", "target"


@dataclass(frozen=True)
class EnsembleOptions:
    """The settings on which the ensemble's scores depend."""

    preset: str
    epochs: int | None
    seed: int


def run_ensemble(
    file: Path | None,
    options: EnsembleOptions,
    models: int,
    seconds: float,
    hardware: Hardware,
    archive: Path,
) -> Iterator[str]:
    """Add rounds to `archive` until it has `models` models, or the next would end too late."""
    began = time.monotonic()
    if file is None:
        file = archive.with_name("generated.jsonl")
        _generate_corpus(file)
    corpus = _read_corpus(file)
    recipe, precision = _choose_recipe(corpus, options), describe(hardware).fastest_precision
    with tempfile.TemporaryDirectory() as scratch:
        folder, backend = Location.of(scratch), NativeBackend(recipe)
        vocabulary = learn_vocabulary(backend, Texts(corpus), folder / "vocabulary")
        tokeniser = folder / "vocabulary" / vocabulary.files.hash
        dataset = Dataset(backend, tokeniser, folder / "tokens.arrow", "")
        (folder / "corpus.arrow").write_table(corpus)
        tokenise(folder / "corpus.arrow", dataset)
        manifest = {
            "options": asdict(options),
            "corpus": hash_pairs(corpus),
            "recipe": asdict(recipe),
            "precision": precision,
            "vocabulary": asdict(vocabulary),
        }
        stored = _open_archive(archive, manifest, folder)
        rounds = [n for n in range(models // 2) if _split_name(n) not in stored]
        workers = _count_workers(recipe, hardware)
        yield f"Training {2 * len(rounds)} models on {len(corpus):,} pairs, {workers} at once."

        training_began, longest = time.monotonic(), 0.0
        running: dict[Future[tuple[ModelRecord, float]], int] = {}
        with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
            while rounds or running:
                round_seconds = longest if workers > 1 else 2 * longest
                if time.monotonic() - began + round_seconds > seconds and rounds and longest:
                    yield "The time is used up. The same command adds the other rounds."
                    rounds = []
                while rounds and len(running) + 2 <= max(2, workers):
                    round_ = rounds.pop(0)
                    split = split_corpus(corpus, "pair", SPLIT_VERSION, options.seed, round_)
                    (folder / _split_name(round_)).write_table(split)
                    for model in 2 * round_, 2 * round_ + 1:
                        job = _make_job(model, dataset, len(corpus), options, precision, folder)
                        running[pool.submit(_run_job, job, hardware)] = model
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    model, (record, job_seconds) = running.pop(future), future.result()
                    longest = max(longest, job_seconds)
                    yield from (f"Warning: model {model}: {text}" for text in record.warnings)
                    if model ^ 1 not in running.values():
                        _add_round(archive, folder, model // 2)
                        spent = time.monotonic() - training_began
                        yield f"Round {model // 2} is stored after {spent:.0f} s."
    with zipfile.ZipFile(archive) as opened:
        count = 2 * count_rounds(opened)
    yield f"{archive} holds the scores of {pluralise(count, 'model')}. To make their map, run:"
    yield f"  memcart bench map {archive} {file} --langs SRC-TGT --out DIR"


def count_rounds(archive: zipfile.ZipFile) -> int:
    """Count the rounds in an archive, up to the first that is missing."""
    names = set(archive.namelist())
    return next(round_ for round_ in range(len(names) + 1) if _split_name(round_) not in names)


def hash_pairs(corpus: pa.Table) -> str:
    return digest(*(corpus[side].to_pylist() for side in _SIDES))


def _split_name(round_: int) -> str:
    return f"splits/round-{round_:03}.arrow"


def _read_corpus(file: Path) -> pa.Table:
    """Read a corpus in which every pair is usable, into the table that a run would have."""
    hint = "Write it with `memcart check CORPUS --dump FILE.jsonl`."
    schema = pa.schema({side: SCHEMA.field(side).type for side in _SIDES})
    try:
        parsing = pyarrow.json.ParseOptions(schema, unexpected_field_behavior="ignore")
        pairs = pyarrow.json.read_json(pa.input_stream(str(file)), parse_options=parsing)
    except (OSError, pa.ArrowInvalid) as error:
        raise InputError(f"{file} cannot be read as JSON Lines ({error}). {hint}") from None
    sides = [pairs[side].to_pylist() for side in _SIDES]
    require(all(map(all, sides)), f"{file} has a record without a source or a target. {hint}")
    twins = [
        fingerprint(*(simplify(normalise(t)) for t in pair)) for pair in zip(*sides, strict=True)
    ]
    require(len(set(twins)) >= FEWEST_GROUPS, f"{file} has under {FEWEST_GROUPS} distinct pairs.")
    return pa.table(
        {
            "line": np.arange(1, len(pairs) + 1),
            **{side: pairs[side] for side in _SIDES},
            "set_aside": pa.nulls(len(pairs), pa.large_string()),
            "pair_fingerprint": pa.array(twins, pa.uint64()),
        }
    )


def _generate_corpus(file: Path) -> None:
    """Write 2,000 pairs in which each target spells the words of its source backwards."""
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("abcdefghiklmnoprstu"), 4)) for _ in range(200)]
    sources = [rng.choice(words, length) for length in rng.integers(3, 12, 2000)]
    pairs = [{"source": " ".join(s), "target": " ".join(w[::-1] for w in s)} for s in sources]
    file.write_text("".join(f"{json.dumps(pair)}\n" for pair in pairs))


def _choose_recipe(corpus: pa.Table, options: EnsembleOptions) -> Recipe:
    text_bytes = sum(pc.sum(pc.binary_length(corpus[side])).as_py() for side in _SIDES)
    recipe: Recipe = BACKENDS["native"].preset_recipe(options.preset, text_bytes)
    if options.epochs is None:
        return recipe
    return replace(recipe, training=replace(recipe.training, epochs=options.epochs))


def _count_workers(recipe: Recipe, hardware: Hardware) -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    if not hardware.gpu:
        return cores
    return min(cores, round(1 / max(choose_gpu_share(recipe), find_smallest_gpu_share())))


def _open_archive(archive: Path, manifest: Mapping[str, object], folder: Location) -> list[str]:
    """Create the archive, or check that it holds the same ensemble. Return the names in it."""
    if not archive.exists():
        with zipfile.ZipFile(archive, "x", zipfile.ZIP_DEFLATED) as opened:
            opened.writestr(MANIFEST, json.dumps(manifest))
            for name in (folder / "vocabulary").files_below():
                opened.write(f"{folder}/vocabulary/{name}", f"vocabulary/{name}")
    require(zipfile.is_zipfile(archive), f"{archive} is not a zip file. Choose another --out.")
    with zipfile.ZipFile(archive) as opened:
        require(
            MANIFEST in opened.namelist() and json.loads(opened.read(MANIFEST)) == manifest,
            f"{archive} holds another corpus or other settings. Choose another --out.",
        )
        return opened.namelist()


def _add_round(archive: Path, folder: Location, round_: int) -> None:
    """Add a round's files to a copy of the archive, which then replaces it."""
    names = [_split_name(round_)]
    for model in 2 * round_, 2 * round_ + 1:
        scores = f"scores/{model:03}"
        names += [f"{scores}/{name}" for name in (folder / scores).files_below()]
        names.append(f"models/{model:03}/model.json")
    with Location.of(archive).publishing() as draft:
        shutil.copyfile(archive, draft)
        with zipfile.ZipFile(draft, "a", zipfile.ZIP_DEFLATED) as opened:
            for name in names:
                opened.write(f"{folder}/{name}", name)


def _make_job(
    model: int,
    dataset: Dataset,
    rows: int,
    options: EnsembleOptions,
    precision: Precision,
    folder: Location,
) -> TrainAndScoreJob:
    split, half = folder / _split_name(model // 2), model % 2
    training = TrainingJob(
        dataset=dataset,
        train_on=Selection(split, "half", half),
        seed=model_seed(options.seed, model),
        precision=precision,
        folder=ModelFolder(folder / f"models/{model:03}"),
        save_every_seconds=inf,
    )
    held_out, scores = Selection(split, "half", 1 - half), folder / f"scores/{model:03}"
    return TrainAndScoreJob(training, held_out, [range(rows)], ["likelihood"], scores)


def _run_job(job: TrainAndScoreJob, hardware: Hardware) -> tuple[ModelRecord, float]:
    """Run a job in a worker process, and return its model's record and the seconds that it took."""
    began, folder = time.monotonic(), job.training.folder
    request = ResourceRequest(gpus=int(hardware.gpu))
    with InProcessRunner(request, folder.location, folder.result_file, Display()) as runner:
        records: list[ModelRecord] = []
        runner.submit(Task(str(folder.location), job, on_result=records.append))
        runner.wait()
    if checkpoint := records[0].checkpoint:
        folder.checkpoint(checkpoint).delete()
    return records[0], time.monotonic() - began

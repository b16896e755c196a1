"""Train and score one model as a machine without Ray, Polars, MLflow or pydantic would."""

import pyarrow as pa

from memcart.jobs.job import ResourceRequest
from memcart.jobs.model_folder import ModelFolder
from memcart.jobs.resumable import train_models
from memcart.jobs.runner import InProcessRunner
from memcart.modelling.dataset import Dataset, learn_vocabulary, tokenise
from memcart.modelling.scoring import ScoringJob
from memcart.modelling.training import TrainingJob
from memcart.models.backend import Texts
from memcart.models.native.backend import NativeBackend
from memcart.models.recipe import PRESETS
from memcart.progress import Display
from memcart.storage.location import Location
from tests.generated import cipher_pairs


def main(place):
    folder, backend, pairs = Location.of(place), NativeBackend(PRESETS["smoke"]()), cipher_pairs(50)
    sides = {side: [getattr(pair, side) for pair in pairs] for side in ("source", "target")}
    corpus = pa.table({"line": range(1, 51), **sides, "set_aside": pa.nulls(50, pa.string())})
    (text := folder / "corpus.arrow").write_table(corpus)
    vocabulary = learn_vocabulary(backend, Texts(corpus), folder)
    dataset = Dataset(backend, folder / vocabulary.files.hash, folder / "tokens.arrow", "yy")
    tokenise(text, dataset)
    training = TrainingJob(
        dataset=dataset,
        train_on=dataset.usable,
        seed=1,
        precision="fp32",
        folder=ModelFolder(folder / "model"),
        save_every_seconds=0,
    )
    with InProcessRunner(ResourceRequest(), folder, text, Display()) as runner:
        record = train_models(runner, "Training", {"model": training})["model"]
        checkpoint = training.folder.checkpoint(record.checkpoint)
        outputs = {"likelihood": folder / "scores.arrow", "tokens": folder / "token-scores.arrow"}
        runner.run("Scoring", {"model": ScoringJob(dataset, checkpoint, range(50), outputs)})

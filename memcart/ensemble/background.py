"""The ways in which the models of a focused map learn from the background.

A focused map scores only part of a corpus, and the rest is its background. It approximates an
ensemble trained on halves of all the text, so each round sees half of the background. If the
background is large, base models learn their halves once, and the rounds continue from them.
Otherwise each model trains on its half of the mapped pairs and half of the background from the
start.
"""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from memcart.config import from_mapping
from memcart.errors import RunError
from memcart.hashing import digest, mix
from memcart.modelling.dataset import Dataset, sample
from memcart.modelling.training import TrainingJob
from memcart.models.backend import Backend
from memcart.models.registry import find_backend
from memcart.results.load import load_recipe
from memcart.results.members import BaseMember, Member, base_of_round
from memcart.results.run_folder import MapFolder


def background_dataset(pair: MapFolder, dataset: Dataset) -> Dataset:
    return replace(dataset, tokens=pair.background_tokens(dataset.tokeniser.name))


def continuing_backend(pair: MapFolder) -> Backend:
    """Build the backend that continues training from a base model."""
    changes = from_mapping(pair.design.continuations[pair.langs].changes, "run.json")
    return find_backend(pair.design.backend).build(load_recipe(pair, changes))


def read_background_half(pair: MapFolder, half: int) -> pa.Array:
    """Return the rows of a random half of the background, which keeps twins together."""
    twins = pair.background.read_table()["pair_fingerprint"].to_numpy()
    salt = np.uint64(int(digest("background", pair.design.seed, half), 16))
    return pa.array(np.flatnonzero(mix(twins ^ salt) % 2))


@dataclass(frozen=True)
class BackgroundPairs:
    """A function that reads a random half of the background, or a sample of that half."""

    pair: MapFolder
    dataset: Dataset
    half: int
    """The number of the half. Halves with different numbers are drawn independently."""
    most: int | None = None
    sample_seed: int = 0

    def __call__(self) -> pa.Table:
        rows = read_background_half(self.pair, self.half)
        if self.most is not None:
            rows = sample(rows, self.most, self.sample_seed)
        return background_dataset(self.pair, self.dataset).read_tokens().take(rows)


def add_background(job: TrainingJob, pair: MapFolder, half: int) -> TrainingJob:
    """Make a job also train on a half of the background, if the run has one."""
    if pair.langs not in pair.design.backgrounds:
        return job
    return replace(job, more_pairs=BackgroundPairs(pair, job.dataset, half))


def continue_from_base(job: TrainingJob, pair: MapFolder, round_: int) -> TrainingJob:
    """Make a job start from the round's base model, and replay pairs that the base trained on."""
    base, replayed = base_of_round(round_), pair.design.continuations[pair.langs].replayed_pairs
    record = pair.base(base).result()
    if record and record.diverged:
        raise RunError(f"The base model {pair.base(base).location} diverged: {record.diverged}.")
    if record is None or record.checkpoint is None:
        raise RunError(f"{pair.base(base).location} is missing. Run the map's command again.")
    seed = int(digest("replay", pair.design.seed, round_), 16)
    return replace(
        job,
        dataset=replace(job.dataset, backend=continuing_backend(pair)),
        start_from=pair.base(base).checkpoint(record.checkpoint),
        more_pairs=BackgroundPairs(pair, job.dataset, base, replayed, seed),
    )


def choose_backend(member: Member, usual: Backend) -> Backend:
    """Return the backend that trains a model, which differs if it continues from a base."""
    continues = member.pair.has_bases and not isinstance(member, BaseMember)
    return continuing_backend(member.pair) if continues else usual

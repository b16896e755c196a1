"""A dry run of the first steps, on a sample in a temporary folder, to estimate a whole run."""

import os
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pyarrow.compute as pc

from memcart.corpus.table import Corpus
from memcart.ensemble.folder import RunFolder
from memcart.ensemble.forecast import Timing, time_recipes
from memcart.ensemble.intake import Plan
from memcart.ensemble.preparation import prepare_datasets
from memcart.execution.access import Access
from memcart.execution.dataset import sample
from memcart.execution.display import Display
from memcart.execution.ledger import Spent
from memcart.execution.scheduler import Scheduler
from memcart.storage.location import Location

_MOST_PAIRS = 30_000


@dataclass(frozen=True)
class Rehearsal:
    """The times that a dry run measured."""

    timings: dict[str, Timing]
    ray_seconds: float
    """The time to start Ray, start a worker and stop Ray."""
    preparing_seconds: float
    """The time to learn the vocabularies and tokenise, extrapolated to the whole corpora."""


def rehearse(plan: Plan, corpora: Mapping[str, Corpus], display: Display) -> Rehearsal:
    """Prepare a sample of each corpus and time the recipes on it.

    This runs on this machine even if there is a cluster, which might start nodes that cost money.
    """
    settings, spent = plan.settings, list[Spent]()
    with tempfile.TemporaryDirectory() as scratch, mock.patch.dict(os.environ, RAY_ADDRESS="local"):
        plan = replace(plan, folder=RunFolder.at(scratch), resumed=None)
        for langs, corpus in corpora.items():
            pair = plan.folder.pair(langs, plan.design)
            pair.corpus.write_table(_sample(corpus.file))
            if corpus.background:
                pair.background.write_table(_sample(corpus.background.file))
        access = Access(plan.folder.location, plan.folder.location / "marker.json")
        access.marker.write_json({})
        began = time.monotonic()
        with Scheduler(settings.share, access, display, spent.append) as scheduler:
            _, datasets = prepare_datasets(plan, scheduler, display)
            preparing = sum(task.cpu_seconds for task in spent) / min(scheduler.slots, len(corpora))
            probe_began = time.monotonic()
            timings = time_recipes(plan, datasets, settings.fixed_precision, scheduler)
            probing = time.monotonic() - probe_began
        ray_seconds = max(0.0, time.monotonic() - began - probing - preparing)
    texts = *plan.design.corpora.values(), *plan.design.backgrounds.values()
    scale = max(1.0, max(facts.pairs for facts in texts) / _MOST_PAIRS)
    return Rehearsal(timings, ray_seconds, preparing * scale)


def _sample(file: Path) -> pa.Table:
    table = Location.of(file).read_table()
    usable = pc.indices_nonzero(table["set_aside"].is_null())
    return table.take(sample(usable, _MOST_PAIRS, seed=0))

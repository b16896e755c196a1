"""The first steps of a run on a sample, in a scratch folder, to see what the whole would take."""

import os
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pyarrow.compute as pc

from memcart.corpus.table import Corpus
from memcart.ensemble.folder import RunFolder
from memcart.ensemble.intake import Plan
from memcart.ensemble.preparation import prepare_datasets
from memcart.execution.access import Access
from memcart.execution.dataset import sample
from memcart.execution.display import Display
from memcart.execution.ledger import Spent
from memcart.execution.probe import Pace, probe, target_tokens
from memcart.execution.scheduler import Scheduler
from memcart.storage.location import Location

_MOST_PAIRS = 30_000


@dataclass(frozen=True)
class Size:
    """Of a whole corpus, going by its sample."""

    source_tokens: int
    target_tokens: int
    longer_sides: int
    """The tokens that fill batches."""
    text_bytes: int


@dataclass(frozen=True)
class Rehearsal:
    sizes: dict[str, Size]
    paces: list[Pace]
    """Of as many workers as would train at once, since they slow each other down."""
    ray_seconds: float
    """To start it, to start a worker and to stop it."""
    preparing_seconds: float
    """For the whole corpora."""


def rehearse(plan: Plan, corpora: Mapping[str, Corpus], display: Display) -> Rehearsal:
    """On this machine, even where there is a cluster: that might start machines, which cost."""
    settings, spent = plan.settings, list[Spent]()
    with tempfile.TemporaryDirectory() as scratch, mock.patch.dict(os.environ, RAY_ADDRESS="local"):
        plan = replace(plan, folder=RunFolder.at(scratch), resumed=None)
        for langs, corpus in corpora.items():
            plan.folder.pair(langs, plan.design).corpus.write_table(_sample(corpus.file))
        access = Access(plan.folder.location, plan.folder.location / "marker.json")
        access.marker.write_json({})
        began = time.monotonic()
        with Scheduler(settings.share, access, display, spent.append) as scheduler:
            _, datasets = prepare_datasets(plan, scheduler, display)
            preparing = sum(task.cpu_seconds for task in spent) / min(scheduler.slots, len(corpora))
            sizes = {k: _size(corpora[k], d.tokens.read_table()) for k, d in datasets.items()}
            largest = max(sizes, key=lambda langs: sizes[langs].target_tokens)
            timing = partial(probe, datasets[largest], settings.fixed_precision)
            workers = range(min(scheduler.slots, settings.models * len(corpora)))
            works = {f"{largest}, worker {number + 1}": timing for number in workers}
            probe_began = time.monotonic()
            paces = scheduler.gather("Timing the recipe", works, uses_model=True).values()
            probing = time.monotonic() - probe_began
        ray_seconds = max(0.0, time.monotonic() - began - probing - preparing)
    scale = max(1.0, corpora[largest].facts.pairs / _MOST_PAIRS)
    return Rehearsal(sizes, list(paces), ray_seconds, preparing * scale)


def _sample(file: Path) -> pa.Table:
    table = Location.of(file).read_table()
    usable = pc.indices_nonzero(table["set_aside"].is_null())
    return table.take(sample(usable, _MOST_PAIRS, seed=0))


def _size(corpus: Corpus, tokens: pa.Table) -> Size:
    source, target = (pc.list_value_length(tokens[side]) for side in ("source", "target"))
    counts = (
        pc.sum(source).as_py(),
        target_tokens(tokens),
        pc.sum(pc.max_element_wise(source, target)).as_py(),
    )
    whole = [round(count * corpus.facts.pairs / len(tokens)) for count in counts]
    return Size(whole[0], whole[1], whole[2], corpus.file.stat().st_size)

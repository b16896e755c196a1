"""Estimates of the time, memory, disk space and cost of a run, made before it starts."""

import tempfile
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path
from statistics import fmean
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from memcart.config import Overrides, from_arguments, parse_request
from memcart.corpus.table import Corpus
from memcart.ensemble.forecast import (
    Lengths,
    Timing,
    Work,
    describe_recipe,
    in_waves,
    remaining_work,
    time_recipes,
    wall_seconds,
)
from memcart.ensemble.preparation import Plan, open_plan, prepare_datasets
from memcart.errors import InputError, require
from memcart.jobs.runner import CpuUsage, open_runner
from memcart.memory import peak_bytes
from memcart.modelling.dataset import sample
from memcart.modelling.scoring import TRAINING_PASS, measures_for
from memcart.models.auto import AUTO
from memcart.models.registry import count_gpus
from memcart.progress import Display
from memcart.report.page.sizing import MLFLOW_BYTES, count_page_pairs
from memcart.results.members import load_bases, load_members
from memcart.results.run_folder import RunFolder
from memcart.storage.location import Location
from memcart.tracking.mlflow_store import find_tracking_uri

_OTHER_STEPS = 0.8
"""The time for worker imports, the smoke test, MLflow and the map, relative to starting Ray."""
_MOST_PAIRS = 30_000
"""The most pairs of a corpus that the dry run uses."""
_SETUP_HOURS, _SHUTDOWN_HOURS = 10 / 60, 5 / 60
"""The assumed time to set a rented machine up, and the idle time after which it is shut down."""
_RAY_BYTES = 900e6
_FIXED_BYTES = 400e3
"""The disk space for the vocabulary and the figure."""
_BYTES_PER_SCORE, _BYTES_PER_SPLIT_ROW = 16, 9
_BYTES_PER_MAP_ROW, _BYTES_PER_TOKEN_ROW = 80, 36
_EMPTY_PAGE_BYTES, _EMPTY_MLFLOW_BYTES = 600e3, 1e6


@dataclass(frozen=True)
class Fleet:
    """The GPUs that the user plans to rent, with the speed and hourly price of each."""

    gpus: int
    tokens_per_second: float
    price: float | None

    @classmethod
    def of(cls, gpus: int | None, speed: float | None, price: float | None) -> Self | None:
        """Check the user's figures. Return None if there are none."""
        if (gpus, speed, price) == (None, None, None):
            return None
        if gpus is None or speed is None:
            raise InputError(
                "An estimate for GPUs needs both --gpus and --tokens-per-second. "
                "`memcart bench speed` measures the latter on one of them."
            )
        require(
            gpus >= 1 and 1 <= speed < inf and 0 <= (price or 0) < inf,
            "--gpus and --tokens-per-second must be at least 1, --price at least 0, and all "
            "finite.",
        )
        return cls(gpus, speed, price)


@dataclass(frozen=True)
class DryRun:
    """The times that a dry run measured."""

    timings: dict[str, Timing]
    ray_seconds: float
    """The time to start Ray, start a worker and stop Ray."""
    preparing_seconds: float
    """The time to learn the vocabularies and tokenise, extrapolated to the whole corpora."""


@dataclass(frozen=True)
class _Size:
    """The size of a corpus or a background, with token counts extrapolated from a sample."""

    source_tokens: int = 0
    target_tokens: int = 0
    text_bytes: int = 0

    @classmethod
    def of(cls, corpus: Corpus | None, lengths: Lengths) -> Self:
        if corpus is None:
            return cls()
        source, target = (
            round(mean * corpus.facts.pairs) for mean in (lengths.source, lengths.target)
        )
        return cls(source, target, corpus.file.stat().st_size)

    @property
    def tokens(self) -> int:
        return self.source_tokens + self.target_tokens


def estimate(
    overrides: Overrides, fleet: Fleet | None, display: Display, began: float
) -> dict[str, Any]:
    """Estimate a run's needs, and return the data that `memcart plan --json` prints.

    `began` is the value of `time.monotonic()` when the command started.
    """
    # Without --out, plan for a folder that does not exist. Nothing is written to it.
    nowhere = from_arguments("--{}", out=Path(tempfile.gettempdir(), uuid.uuid4().hex))
    with open_plan(parse_request(nowhere | overrides), display) as (plan, corpora):
        reading_seconds = time.monotonic() - began
        dry_run = make_dry_run(plan, corpora, display)
        sizes = {k: _Size.of(c, dry_run.timings[k].corpus) for k, c in corpora.items()}
        backgrounds = {
            k: _Size.of(c.background, dry_run.timings[k].background) for k, c in corpora.items()
        }
    settings, pairs = plan.settings, plan.folder.pairs(plan.design)
    measures = measures_for(settings.bleu, settings.tokens)
    members = load_members(pairs, dict.fromkeys(corpora, settings.models), measures)
    left = [m for m in members if not m.is_done and not m.diverged]
    stages = remaining_work(plan, members, dry_run.timings)
    largest = max(sizes, key=lambda langs: sizes[langs].tokens + backgrounds[langs].tokens)
    speeds = dry_run.timings[largest].speeds
    speed, at_once = speeds[0], len(speeds)
    per_model = max(speed.peak_bytes for speed in speeds)
    per_model += 6 * (sizes[largest].tokens + backgrounds[largest].tokens)
    disk = _disk(plan, sizes, dry_run) + sum(
        b.text_bytes + 4 * b.tokens for b in backgrounds.values()
    )
    disk += sum(
        dry_run.timings[b.pair.langs].speeds[0].checkpoint_bytes for b in load_bases(members)
    )
    return {
        "preset": plan.design.preset,
        "backend": plan.design.backend,
        "corpora": {
            langs: {
                "pairs": corpora[langs].facts.pairs,
                "source_tokens": size.source_tokens,
                "target_tokens": size.target_tokens,
                "background_pairs": b.facts.pairs if (b := corpora[langs].background) else 0,
                "recipe": plan.design.recipes[langs],
                "description": describe_recipe(plan.design, langs)
                if plan.design.preset == AUTO
                else None,
            }
            for langs, size in sizes.items()
        },
        "models": len(members),
        "models_left": len(left),
        "base_models": len(load_bases(members)),
        "is_upper_bound": settings.until_reliability is not None,
        "tasks": sum(work.tasks for stage in stages for work in stage),
        "disk_bytes": round(disk),
        "memory_bytes": round(at_once * per_model + peak_bytes() + _RAY_BYTES),
        "memory_bytes_per_model": per_model,
        "device": speed.device,
        "precision": speed.precision,
        "models_at_once": at_once,
        "tokens_per_second": round(fmean(speed.training for speed in speeds)),
        "seconds": round(reading_seconds + _seconds(stages, dry_run, at_once)),
        "fleet": _on_fleet(stages, fleet, plan) if fleet else None,
    }


def _seconds(stages: Sequence[Sequence[Work]], dry_run: DryRun, at_once: int) -> float:
    if not stages:
        return 0
    overhead = (1 + _OTHER_STEPS) * dry_run.ray_seconds + dry_run.preparing_seconds
    return overhead + wall_seconds(stages, dry_run.timings, at_once)


def _on_fleet(
    stages: Sequence[Sequence[Work]], fleet: Fleet, plan: Plan
) -> dict[str, float | None]:
    """Estimate the time and cost on rented GPUs, which are paid for whether they work or wait.

    Each stage rents as many GPUs as it can use, and keeps them until its last model ends.
    """
    hours = [
        [(w.training + w.scoring / TRAINING_PASS) / fleet.tokens_per_second / 3600 for w in stage]
        for stage in stages
    ]
    elapsed = [in_waves(stage, fleet.gpus) for stage in hours]
    rented = [min(fleet.gpus, len(stage)) for stage in hours]
    gpu_hours = sum(gpus * time for gpus, time in zip(rented, elapsed, strict=True))
    gpu_hours += max(rented, default=0) * (_SETUP_HOURS + _SHUTDOWN_HOURS)
    price = plan.settings.gpu_price if fleet.price is None else fleet.price
    return {
        "gpus": fleet.gpus,
        "gpu_hours": gpu_hours,
        "idle_gpu_hours": gpu_hours - sum(map(sum, hours)),
        "hours": sum(elapsed) + (_SETUP_HOURS if stages else 0),
        "cost": None if price is None else gpu_hours * price,
    }


def _disk(plan: Plan, sizes: dict[str, _Size], dry_run: DryRun) -> float:
    pages = [_page(plan, langs, sizes) for langs in sizes]
    for_mlflow = _EMPTY_MLFLOW_BYTES + sum(min(page, MLFLOW_BYTES) for page in pages)
    has_mlflow = plan.folder.location.local and not find_tracking_uri(plan.settings.tracking_uri)
    results = sum(_results(plan, langs, size, dry_run) for langs, size in sizes.items())
    return results + sum(pages) + (for_mlflow if has_mlflow else 0)


def _page(plan: Plan, page_langs: str, sizes: dict[str, _Size]) -> float:
    order = sorted(sizes, key=lambda langs: langs != page_langs)
    pairs, total = [plan.design.corpora[langs].pairs for langs in order], _EMPTY_PAGE_BYTES
    for langs, count, held in zip(order, pairs, count_page_pairs(pairs), strict=True):
        size = sizes[langs]
        text = 0.6 * size.text_bytes + (4 * size.target_tokens if plan.settings.tokens else 0)
        total += held * (_BYTES_PER_MAP_ROW / 2 + text / count)
    return total


def _results(plan: Plan, langs: str, size: _Size, dry_run: DryRun) -> float:
    settings, rows = plan.settings, plan.design.corpora[langs].rows
    scores: float = _BYTES_PER_SCORE * rows * len(measures_for(settings.bleu, settings.tokens))
    token_rows = size.target_tokens if settings.tokens else 0
    scores += (size.text_bytes / 2 if settings.bleu else 0) + 4 * token_rows
    kept = sum(settings.keeps(model) for model in range(settings.models))
    return (
        _FIXED_BYTES
        + 1.3 * size.text_bytes  # The map holds a second, compressed copy of the text.
        + 4 * (size.source_tokens + size.target_tokens)
        + settings.models * (scores + _BYTES_PER_SPLIT_ROW * rows / 2)
        + kept * dry_run.timings[langs].speeds[0].checkpoint_bytes
        + _BYTES_PER_MAP_ROW * rows
        + _BYTES_PER_TOKEN_ROW * token_rows
    )


def make_dry_run(plan: Plan, corpora: Mapping[str, Corpus], display: Display) -> DryRun:
    """Prepare a sample of each corpus and time the recipes on it.

    This runs on this machine even if there is a cluster, which might start nodes that cost money.
    """
    from memcart.jobs.cluster.connection import count_cpus  # This imports Ray, which is slow.

    settings, spent = plan.settings, list[CpuUsage]()
    with tempfile.TemporaryDirectory() as scratch:
        plan = replace(plan, folder=RunFolder.at(scratch), resumed=None)
        for langs, corpus in corpora.items():
            pair = plan.folder.pair(langs, plan.design)
            pair.corpus.write_table(_sample(corpus.file))
            if corpus.background:
                pair.background.write_table(_sample(corpus.background.file))
        folder = plan.folder.location
        (marker := folder / "marker.json").write_json({})
        began = time.monotonic()
        # The settings may be meant for a cluster whose nodes are larger than this machine.
        cpus = min(plan.resources.cpus, count_cpus())
        here = replace(plan.resources, cpus=cpus, gpus=plan.resources.gpus if count_gpus() else 0)
        with open_runner(here, folder, marker, display, avoids_cluster=True) as runner:
            runner.on_usage = spent.append
            _, datasets = prepare_datasets(plan, runner)
            preparing = sum(task.cpu_seconds for task in spent) / min(runner.slots, len(corpora))
            probe_began = time.monotonic()
            timings = time_recipes(plan, datasets, settings.fixed_precision, runner)
            probing = time.monotonic() - probe_began
        ray_seconds = max(0.0, time.monotonic() - began - probing - preparing)
    texts = *plan.design.corpora.values(), *plan.design.backgrounds.values()
    scale = max(1.0, max(facts.pairs for facts in texts) / _MOST_PAIRS)
    return DryRun(timings, ray_seconds, preparing * scale)


def _sample(file: Path) -> pa.Table:
    table = Location.of(file).read_table()
    usable = pc.indices_nonzero(table["set_aside"].is_null())
    return table.take(sample(usable, _MOST_PAIRS, seed=0))

"""What a run would take, before anything is spent."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from statistics import fmean
from typing import Any

from memcart.ensemble.intake import Plan, examined
from memcart.ensemble.member import Member, survey
from memcart.ensemble.mirror import users_store
from memcart.ensemble.rehearsal import Rehearsal, Size, rehearse
from memcart.ensemble.settings import Request
from memcart.execution.display import Display
from memcart.execution.scoring import SCORING_PASSES, TRAINING_PASS, measures_for
from memcart.execution.training import held_out_sample
from memcart.memory import peak_bytes
from memcart.report.page.sizing import MLFLOW_BYTES, pairs_held

_PADDING = 1.15
"""A batch's room, over the tokens on its pairs' longer sides."""
_OTHER_STEPS = 0.8
"""Imports on the workers, the trial, MLflow and the map take about this many starts of Ray."""
_RAY_BYTES = 900e6
_FIXED_BYTES = 400e3
"""The vocabulary and the figure."""
_BYTES_PER_SCORE, _BYTES_PER_SPLIT_ROW = 16, 9
_BYTES_PER_MAP_ROW, _BYTES_PER_TOKEN_ROW = 80, 36
_EMPTY_PAGE_BYTES, _EMPTY_MLFLOW_BYTES = 600e3, 1e6


@dataclass(frozen=True)
class Fleet:
    """GPUs to be hired."""

    gpus: int
    tokens_per_second: float
    price: float | None


@dataclass(frozen=True)
class _Work:
    """What is left of one model, in target tokens."""

    training: float
    scoring: float
    tasks: int


def estimate(
    request: Request, fleet: Fleet | None, display: Display, began: float
) -> dict[str, Any]:
    """What `memcart plan --json` prints. The command `began` at that monotonic time."""
    with examined(request, display) as (plan, corpora):
        reading = time.monotonic() - began
        seen = rehearse(plan, corpora, display)
    settings, pairs = plan.settings, plan.folder.pairs(plan.design)
    measures = measures_for(settings.bleu, settings.tokens)
    members = survey(pairs, dict.fromkeys(corpora, settings.models), measures)
    left = [m for m in members if not m.is_done and not m.diverged]
    works = [_work(plan, member, seen.sizes[member.pair.langs]) for member in left]
    pace, at_once = seen.paces[0], len(seen.paces)
    per_model = max(pace.peak_bytes for pace in seen.paces) + max(
        6 * (size.source_tokens + size.target_tokens) for size in seen.sizes.values()
    )
    return {
        "preset": plan.design.preset,
        "backend": plan.design.backend,
        "corpora": {
            langs: {
                "pairs": corpora[langs].facts.pairs,
                "source_tokens": size.source_tokens,
                "target_tokens": size.target_tokens,
            }
            for langs, size in seen.sizes.items()
        },
        "models": len(members),
        "models_left": len(left),
        "is_upper_bound": settings.until_reliability is not None,
        "tasks": sum(work.tasks for work in works),
        "disk_bytes": round(_disk(plan, seen)),
        "memory_bytes": round(at_once * per_model + peak_bytes() + _RAY_BYTES),
        "memory_bytes_per_model": per_model,
        "device": pace.device,
        "precision": pace.precision,
        "models_at_once": at_once,
        "tokens_per_second": round(fmean(pace.training for pace in seen.paces)),
        "seconds": round(reading + _seconds(works, seen)),
        "fleet": _on_fleet(works, fleet) if fleet else None,
    }


def _work(plan: Plan, member: Member, size: Size) -> _Work:
    facts = plan.design.corpora[member.pair.langs]
    if member.has_checkpoint():
        rows = sum(SCORING_PASSES[shard.measure] * len(shard.rows) for shard in member.unscored)
        return _Work(0, size.target_tokens * rows / facts.rows, len(member.unscored))
    passes = plan.backend.passes(round(_PADDING * size.longer_sides / 2))
    evaluating = (1 + SCORING_PASSES["bleu"]) * min(
        0.5, held_out_sample(plan.backend) / facts.pairs
    )
    scoring = evaluating + sum(SCORING_PASSES[measure] for measure in member.measures)
    tasks = 1 + len(member.measures) * len(member.pair.shards)
    return _Work(passes * size.target_tokens / 2, scoring * size.target_tokens, tasks)


def _seconds(works: Sequence[_Work], seen: Rehearsal) -> float:
    if not works:
        return 0
    training, scoring, loading = (
        fmean(getattr(pace, name) for pace in seen.paces)
        for name in ("training", "scoring", "loading_seconds")
    )
    each = [w.training / training + w.scoring / scoring + (w.tasks + 1) * loading for w in works]
    overhead = (1 + _OTHER_STEPS) * seen.ray_seconds + seen.preparing_seconds
    return overhead + _in_waves(each, len(seen.paces))


def _on_fleet(works: Sequence[_Work], fleet: Fleet) -> dict[str, float | None]:
    hours = [
        (w.training + w.scoring / TRAINING_PASS) / fleet.tokens_per_second / 3600 for w in works
    ]
    return {
        "gpus": fleet.gpus,
        "gpu_hours": sum(hours),
        "hours": _in_waves(hours, fleet.gpus),
        "cost": None if fleet.price is None else sum(hours) * fleet.price,
    }


def _in_waves(times: Sequence[float], at_once: int) -> float:
    """The last wave takes as long as any, however few it holds."""
    return max(fmean(times) * ceil(len(times) / at_once), *times) if times else 0


def _disk(plan: Plan, seen: Rehearsal) -> float:
    pages = [_page(plan, langs, seen) for langs in seen.sizes]
    for_mlflow = _EMPTY_MLFLOW_BYTES + sum(min(page, MLFLOW_BYTES) for page in pages)
    has_mlflow = plan.folder.location.local and not users_store(plan.settings.tracking_uri)
    results = sum(_results(plan, langs, seen) for langs in seen.sizes)
    return results + sum(pages) + (for_mlflow if has_mlflow else 0)


def _page(plan: Plan, own: str, seen: Rehearsal) -> float:
    order = sorted(seen.sizes, key=lambda langs: langs != own)
    pairs, total = [plan.design.corpora[langs].pairs for langs in order], _EMPTY_PAGE_BYTES
    for langs, count, held in zip(order, pairs, pairs_held(pairs), strict=True):
        size = seen.sizes[langs]
        text = 0.6 * size.text_bytes + plan.settings.tokens * 4 * size.target_tokens
        total += held * (_BYTES_PER_MAP_ROW / 2 + text / count)
    return total


def _results(plan: Plan, langs: str, seen: Rehearsal) -> float:
    settings, size, rows = plan.settings, seen.sizes[langs], plan.design.corpora[langs].rows
    scores: float = _BYTES_PER_SCORE * rows * len(measures_for(settings.bleu, settings.tokens))
    scores += settings.bleu * size.text_bytes / 2 + settings.tokens * 4 * size.target_tokens
    kept = sum(settings.keeps(model) for model in range(settings.models))
    return (
        _FIXED_BYTES
        + 1.3 * size.text_bytes  # Again in the map, compressed.
        + 4 * (size.source_tokens + size.target_tokens)
        + settings.models * (scores + _BYTES_PER_SPLIT_ROW * rows / 2)
        + kept * seen.paces[0].checkpoint_bytes
        + _BYTES_PER_MAP_ROW * rows
        + settings.tokens * _BYTES_PER_TOKEN_ROW * size.target_tokens
    )

"""The trial, which takes a run's real path for a few minutes and forecasts its cost.

One model trains on each kind of machine, with the real recipe and in the real run folder. It saves
its state and stops, and a new process then resumes it on the next machine. So the trial compiles,
saves and resumes as the run will, and the run later continues from what the trial has trained.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Any

from memcart.ensemble.forecast import estimate_work, remaining_work, time_recipes
from memcart.ensemble.preparation import Plan, prepare_splits
from memcart.ensemble.trainer import make_training_job
from memcart.errors import require
from memcart.jobs.job import Job
from memcart.jobs.resumable import Pace, ResumableJob
from memcart.jobs.runner import Runner
from memcart.modelling.dataset import Dataset
from memcart.modelling.scoring import measures_for
from memcart.models.backend import Hardware, Precision
from memcart.results.members import Member, load_bases, load_members

_SECONDS_FOR_SECOND_MACHINE = 1200.0


@dataclass(frozen=True)
class _TrialJob(Job):
    training: ResumableJob
    seconds: float

    def run(self, hardware: Hardware) -> Pace | None:
        return self.training.run_for(self.seconds, hardware)


def run_trial(
    plan: Plan, datasets: Mapping[str, Dataset], precision: Precision, runner: Runner
) -> dict[str, Any]:
    """Train a few models for `trial_minutes`, and return the measurements and the forecast."""
    settings, pairs = plan.settings, plan.folder.pairs(plan.design)
    models, measures = (
        dict.fromkeys(datasets, settings.models),
        measures_for(settings.bleu, settings.tokens),
    )
    prepare_splits(pairs, models, runner)
    members = runner.with_retries(partial(load_members, pairs, models, measures))
    ready = _find_ready(members)
    require(bool(ready), f"--trial has nothing to try, since no model in {plan.folder} can start.")
    timings = time_recipes(plan, datasets, precision, runner)
    machines, share = runner.sample_machines(_SECONDS_FOR_SECOND_MACHINE), runner.per_model.gpus
    # Models that will share a GPU slow each other down, so they are timed together.
    together = max(1, min(int(1 / (share or 1)), runner.slots, len(ready) // len(machines)))
    places = [machine for machine in machines for _ in range(together)][: len(ready)]
    tried, measured = ready[: len(places)], []
    for step in "Trying the run", "Resuming the trial":
        jobs, avoided = {}, {}
        for machine, member in zip(places, tried, strict=True):
            dataset, every = datasets[member.pair.langs], settings.save_every_seconds
            job = make_training_job(member, dataset, precision, every)
            jobs[str(member)] = _TrialJob(job, 60 * settings.trial_minutes / 2)
            avoided[str(member)] = machines[machine]
        paces = runner.run(step, jobs, avoided)
        for machine, member in zip(places, tried, strict=True):
            if pace := paces[str(member)]:
                tokens = estimate_work(plan, member, timings[member.pair.langs]).training
                measured.append(_describe(machine, pace, tokens))
        tried = [*tried[together:], *tried[:together]]
    require(bool(measured), "--trial needs a backend that reports two or more of its updates.")
    for warning in dict.fromkeys(warning for row in measured for warning in row["warnings"]):
        runner.display.warn(warning)
    if sum(row["resumed_at"] is not None for row in measured) < len(tried):
        runner.display.warn("A model did not resume from a saved state, so resuming is untested.")

    speed = fmean(row["tokens_per_second"] for row in measured)
    start_up = fmean(row["start_up_seconds"] for row in measured)
    work = [work for stage in remaining_work(plan, members, timings) for work in stage]
    seconds = sum(
        start_up + each.seconds([replace(timings[each.langs].speeds[0], training=speed)])
        for each in work
    )
    gpu_hours = seconds / 3600 / together if share else 0.0
    return {
        "trainings": measured,
        "models": len(work),
        "is_upper_bound": settings.until_reliability is not None,
        "has_pilot": any(pair.is_piloting for pair in pairs),
        "tokens_per_second": round(speed * together),
        "model_hours": seconds / 3600,
        "gpu_hours": gpu_hours,
        "cost": None if settings.gpu_price is None else gpu_hours * settings.gpu_price,
    }


def _find_ready(members: Sequence[Member]) -> Sequence[Member]:
    """Return the untrained models that can start: their recipe is final, and any base is trained.

    A pilot may still change the recipe, and only its own round is stored apart by recipe.
    """
    left = [member for member in members if not member.checkpoint and not member.diverged]
    bases = [base for base in load_bases(left) if not base.checkpoint]
    return bases or [member for member in left if not member.pair.is_piloting or member.number < 2]


def _describe(machine: str, pace: Pace, tokens: float) -> dict[str, Any]:
    return {
        "machine": machine,
        "host": pace.host,
        "device": pace.device,
        "tokens_per_second": round(pace.share_per_second * tokens),
        "start_up_seconds": pace.start_up_seconds,
        "resumed_at": pace.resumed_at,
        "warnings": pace.warnings,
    }

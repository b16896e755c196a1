"""The trial, which takes a run's real path for a few minutes and forecasts its cost.

One model trains on each kind of machine, with the real recipe and in the real run folder. It saves
its state and stops, and a new process then resumes it on the next machine. So the trial compiles,
saves and resumes as the run will, and the run later continues from what the trial has trained.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from memcart.ensemble.forecast import estimate_work, remaining_work, time_recipes
from memcart.ensemble.preparation import Plan
from memcart.ensemble.trainer import make_training_job
from memcart.errors import require
from memcart.jobs.job import Job
from memcart.jobs.resumable import Pace, ResumableJob
from memcart.jobs.runner import Runner
from memcart.modelling.dataset import Dataset
from memcart.models.backend import Hardware, Precision
from memcart.results.members import Member, load_bases

_SECONDS_FOR_SECOND_MACHINE = 1200.0


@dataclass(frozen=True)
class _TrialJob(Job):
    training: ResumableJob
    seconds: float

    def run(self, hardware: Hardware) -> Pace | None:
        return self.training.run_for(self.seconds, hardware)


def run_trial(
    plan: Plan,
    members: Sequence[Member],
    datasets: Mapping[str, Dataset],
    precision: Precision,
    runner: Runner,
) -> dict[str, Any]:
    """Train a few models for `trial_minutes`, and return the measurements and the forecast."""
    settings = plan.settings
    left = [member for member in members if not member.checkpoint and not member.diverged]
    require(bool(left), f"--trial has nothing to try, since {plan.folder} has all its models.")
    ready: Sequence[Member] = [base for base in load_bases(left) if not base.checkpoint] or left
    timings = time_recipes(plan, datasets, precision, runner)
    machines = runner.sample_machines(_SECONDS_FOR_SECOND_MACHINE)
    tried = dict(zip(machines, ready, strict=False))
    tokens = {m: estimate_work(plan, m, timings[m.pair.langs]).training for m in tried.values()}
    measured = []
    for step in "Trying the run", "Resuming the trial":
        jobs = {}
        for machine, member in tried.items():
            dataset, every = datasets[member.pair.langs], settings.save_every_seconds
            job = replace(make_training_job(member, dataset, precision, every), held_out=None)
            jobs[machine] = _TrialJob(job, 60 * settings.trial_minutes / 2)
        for machine, pace in runner.run(step, jobs, machines).items():
            if pace:
                measured.append(_describe(machine, pace, tokens[tried[machine]]))
        models = list(tried.values())
        tried = dict(zip(tried, [*models[1:], models[0]], strict=True))
    require(bool(measured), "--trial needs a backend that reports two or more of its updates.")
    for warning in dict.fromkeys(warning for row in measured for warning in row["warnings"]):
        runner.display.warn(warning)

    speed = fmean(row["tokens_per_second"] for row in measured)
    start_up = fmean(row["start_up_seconds"] for row in measured)
    work = [work for stage in remaining_work(plan, members, timings) for work in stage]
    seconds = sum(
        start_up + each.seconds([replace(timings[each.langs].speeds[0], training=speed)])
        for each in work
    )
    gpu_hours = seconds / 3600 * runner.per_model.gpus
    return {
        "trainings": measured,
        "models": len(work),
        "tokens_per_second": round(speed),
        "model_hours": seconds / 3600,
        "gpu_hours": gpu_hours,
        "cost": None if settings.gpu_price is None else gpu_hours * settings.gpu_price,
    }


def _describe(machine: str, pace: Pace, tokens: float) -> dict[str, Any]:
    return {
        "machine": machine,
        "device": pace.device,
        "tokens_per_second": round(pace.share_per_second * tokens),
        "start_up_seconds": pace.start_up_seconds,
        "resumed_at": pace.resumed_at,
        "warnings": pace.warnings,
    }

"""Training a few models side by side, for work that goes on only when all have ended."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from statistics import fmean

from memcart.execution.fitting import Fitting
from memcart.execution.record import ModelRecord
from memcart.execution.scheduler import Scheduler
from memcart.models.backend import Hardware


def train_all(
    jobs: Mapping[str, Fitting], scheduler: Scheduler, step: str = "Training"
) -> dict[str, ModelRecord]:
    """What is trained already is kept, and jobs with one folder are one."""
    undone = {}
    for name, job in {job.folder.location.name: (n, job) for n, job in jobs.items()}.values():
        record = job.folder.result()
        if record is None:
            undone[name] = partial(_train, job)
        elif record.checkpoint and not record.checkpoint.is_whole(job.folder.location):
            undone[name] = partial(_train, replace(job, lost=record.checkpoint))
    shares = dict.fromkeys(undone, 0.0)

    def share_done() -> float:
        for name in undone:
            with suppress(OSError):
                if record := jobs[name].folder.progress() or jobs[name].folder.result():
                    shares[name] = record.share_done
        return fmean(shares.values())

    scheduler.gather(step, undone, uses_model=True, share_done=share_done)
    return {name: record for name, job in jobs.items() if (record := job.folder.result())}


def _train(job: Fitting, hardware: Hardware) -> ModelRecord:
    """In fp32, if this is not the hardware that the precision was chosen for."""
    is_at_hand = job.precision in job.device(hardware).precisions
    return (job if is_at_hand else replace(job, precision="fp32"))(hardware)

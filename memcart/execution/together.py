"""Parallel training of a few models, for work that continues only when all have ended."""

from collections.abc import Mapping
from dataclasses import replace

from memcart.execution.fitting import Fitting
from memcart.execution.record import ModelRecord
from memcart.execution.scheduler import Scheduler
from memcart.formatting import printable


def train_all(
    jobs: Mapping[str, Fitting], scheduler: Scheduler, step: str = "Training"
) -> dict[str, ModelRecord]:
    """Train the models that are not trained yet. Jobs with the same folder are trained once."""
    undone: dict[str, Fitting] = {}
    for name, job in {job.folder.location.name: (n, job) for n, job in jobs.items()}.values():
        record, place = job.folder.result(), job.folder.location
        # A remote checkpoint's content is checked when it is loaded.
        is_cheap_to_check = place.local is not None
        if record is None:
            undone[name] = job
        elif record.checkpoint and not record.checkpoint.is_whole(place, is_cheap_to_check):
            undone[name] = replace(job, lost=record.checkpoint)

    def read_progress(name: str) -> float | None:
        record = undone[name].folder.progress()
        return record.share_done if record else None

    scheduler.gather(step, undone, uses_model=True, read_progress=read_progress)
    records = {name: record for name, job in jobs.items() if (record := job.folder.result())}
    for warning in dict.fromkeys(w for name in undone for w in records[name].warnings):
        scheduler.display.warn(printable(warning))
    return records

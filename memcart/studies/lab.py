"""Where a study's jobs run: as Ray tasks, each stored under a hash of what decides it.

So any study resumes, and one with other options repeats only the jobs that they change.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from numpy.typing import NDArray

from memcart.errors import RunError
from memcart.execution.display import Display
from memcart.execution.fitting import Fitting
from memcart.execution.record import ModelFolder
from memcart.execution.scheduler import Scheduler
from memcart.execution.together import train_all
from memcart.hashing import digest
from memcart.models.backend import Training
from memcart.models.device import claim, describe
from memcart.storage.bundle import opened_bundle
from memcart.storage.location import Location
from memcart.studies.options import StudyOptions

Arrays = Mapping[str, Any]
"""Of NumPy or torch, single numbers, or lists of texts."""

_ARRAYS, _TEXTS = "arrays.safetensors", "texts.json"


@dataclass(frozen=True)
class Desk:
    """What a job gets on its worker, with torch already seeded."""

    device: torch.device
    training: Training
    folder: Path
    """For files that later jobs need, such as weights."""


class Job:
    def __init__(self, seed: int, work: Callable[..., Arrays], *arguments: object) -> None:
        """`work` takes a desk and the `arguments`, and may depend on nothing else."""
        self.seed, self._work, self._arguments = seed, work, arguments

    @property
    def key(self) -> str:
        return digest(self.seed, self._work.__name__, _described(self._arguments))

    def __call__(self, training: Training, folder: Path) -> None:
        torch.manual_seed(self.seed)
        found = self._work(Desk(claim(training.hardware), training, folder), *self._arguments)
        texts = {name: own for name, own in found.items() if _are_texts(own)}
        arrays = {
            name: torch.as_tensor(own).detach().cpu().numpy().copy()
            for name, own in found.items()
            if name not in texts
        }
        (folder / _TEXTS).write_text(json.dumps(texts))
        safetensors.numpy.save_file(arrays, folder / _ARRAYS)


@dataclass(frozen=True)
class Result:
    """A job's arrays by name, and its files. It can be another job's argument."""

    location: Location

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._contents[0][name]

    def texts(self, name: str) -> list[str]:
        texts = self._contents[1]
        return list(texts[name] if name in texts else self[name])  # An empty list is an array.

    def __reduce__(self) -> tuple[type, tuple[Location]]:
        return Result, (self.location,)  # The arrays stay behind.

    @contextmanager
    def files(self) -> Iterator[Path]:
        with opened_bundle(self.location) as folder:
            yield folder

    @cached_property
    def _contents(self) -> tuple[dict[str, NDArray[Any]], dict[str, list[str]]]:
        with self.files() as folder:
            arrays = safetensors.numpy.load((folder / _ARRAYS).read_bytes())
            return arrays, json.loads((folder / _TEXTS).read_text())


@dataclass(frozen=True)
class Lab:
    place: Location
    options: StudyOptions
    scheduler: Scheduler
    display: Display
    on_done: Callable[[dict[str, str]], None] = field(default=lambda folders: None)
    """Gets the names of the jobs' folders."""

    def run(self, step: str, jobs: Mapping[str, Job]) -> dict[str, Result]:
        """Side by side."""
        fittings = {name: self._fitting(job) for name, job in jobs.items()}
        records, results = train_all(fittings, self.scheduler, step), {}
        self.on_done({name: own.folder.location.name for name, own in fittings.items()})
        for name, record in records.items():
            if record.checkpoint is None:
                raise RunError(f"{name} diverged: {record.diverged}. Lower the learning rate.")
            results[name] = Result(fittings[name].folder.checkpoint(record.checkpoint))
        return results

    def _fitting(self, job: Job) -> Fitting:
        precision, every = self.options.precision, self.options.save_every_seconds
        folder = ModelFolder(self.place / digest(job.key, precision))
        return Fitting(job, describe, job.seed, precision, folder, every)


def _are_texts(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(own, str) for own in value[:1])


def _described(value: Any) -> object:
    """As JSON, by content. What has an `identity` is known by that alone."""
    if hasattr(value, "identity"):
        return _described(value.identity)
    if isinstance(value, Result):
        return value.location.name
    if isinstance(value, np.ndarray):
        return value.shape, sha256(value.tobytes()).hexdigest()
    if is_dataclass(value):
        return [_described(getattr(value, field.name)) for field in fields(value) if field.repr]
    return [*map(_described, value)] if isinstance(value, list | tuple | range) else value

"""The jobs of a study, which are function calls whose results are cached.

Each result is stored under a hash of everything that determines it. An interrupted study therefore
resumes, and a study with changed options repeats only the jobs that those options affect.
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
from memcart.hashing import digest
from memcart.jobs.model_folder import ModelFolder
from memcart.jobs.resumable import ResumableJob, train_models
from memcart.jobs.runner import Runner
from memcart.models.backend import Device, Hardware, Training
from memcart.models.device import claim, describe
from memcart.progress import Display
from memcart.storage.location import Location, open_bundle
from memcart.studies.options import StudyOptions

Arrays = Mapping[str, Any]
"""A job's return values by name: NumPy arrays, torch tensors, numbers or lists of strings."""

_ARRAYS, _TEXTS = "arrays.safetensors", "texts.json"


@dataclass(frozen=True)
class JobContext:
    """The context that a job receives on its worker. By then, torch is already seeded."""

    device: torch.device
    training: Training
    folder: Path
    """The folder in which the job saves files that later jobs need, such as weights."""


class JobSpec:
    """A seeded function call that runs on a worker, and whose result is cached."""

    def __init__(self, seed: int, work: Callable[..., Arrays], *arguments: object) -> None:
        """Define the call `work(context, *arguments)`, which must not depend on anything else."""
        self.seed, self._work, self._arguments = seed, work, arguments

    @property
    def key(self) -> str:
        """The cache key: a hash of the seed, the function's name and the arguments.

        Rename a function when you change what it computes, and only then.
        """
        return digest(self.seed, self._work.__name__, _describe_argument(self._arguments))

    def __call__(self, training: Training, folder: Path) -> None:
        """Run the function, and save the values that it returns in `folder`."""
        torch.manual_seed(self.seed)
        returned = self._work(
            JobContext(claim(training.hardware), training, folder), *self._arguments
        )
        texts = {name: value for name, value in returned.items() if _are_texts(value)}
        arrays = {
            name: torch.as_tensor(value).detach().cpu().numpy().copy()
            for name, value in returned.items()
            if name not in texts
        }
        (folder / _TEXTS).write_text(json.dumps(texts))
        safetensors.numpy.save_file(arrays, folder / _ARRAYS)


@dataclass(frozen=True)
class Result:
    """A finished job's arrays, by name, and its files. It can be an argument of another job."""

    location: Location

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._contents[0][name]

    def texts(self, name: str) -> list[str]:
        """Return the list of strings that the job returned as `name`."""
        texts = self._contents[1]
        # An empty list is not recognised as strings, so it was stored as an array.
        return list(texts[name] if name in texts else self[name])

    def __reduce__(self) -> tuple[type, tuple[Location]]:
        return Result, (self.location,)  # Pickle the location without the loaded arrays.

    @contextmanager
    def files(self) -> Iterator[Path]:
        """Yield a local folder that holds the job's files."""
        with open_bundle(self.location) as folder:
            yield folder

    @cached_property
    def _contents(self) -> tuple[dict[str, NDArray[Any]], dict[str, list[str]]]:
        with self.files() as folder:
            arrays = safetensors.numpy.load((folder / _ARRAYS).read_bytes())
            return arrays, json.loads((folder / _TEXTS).read_text())


@dataclass(frozen=True)
class StudyContext:
    """The means by which a study runs its jobs, with its options and its display."""

    place: Location
    """The folder in which the jobs' results are stored."""
    options: StudyOptions
    runner: Runner
    display: Display
    on_done: Callable[[dict[str, str]], None] = field(default=lambda folders: None)
    """A callback that receives each job's folder name, by job name, after a step has run."""

    def run(self, step: str, specs: Mapping[str, JobSpec]) -> dict[str, Result]:
        """Run the jobs in parallel, skip finished ones, and return their results by name."""
        jobs = {name: self._make_job(spec) for name, spec in specs.items()}
        records, results = train_models(self.runner, step, jobs), {}
        self.on_done({name: job.folder.location.name for name, job in jobs.items()})
        for name, record in records.items():
            if record.checkpoint is None:
                raise RunError(f"{name} diverged: {record.diverged}. Lower the learning rate.")
            results[name] = Result(jobs[name].folder.checkpoint(record.checkpoint))
        return results

    def _make_job(self, spec: JobSpec) -> "_StudyJob":
        return _StudyJob(
            spec=spec,
            seed=spec.seed,
            precision=self.options.precision,
            folder=ModelFolder(self.place / digest(spec.key, self.options.precision)),
            save_every_seconds=self.options.save_every_seconds,
        )


@dataclass(frozen=True, kw_only=True)
class _StudyJob(ResumableJob):
    spec: JobSpec

    def describe_device(self, hardware: Hardware) -> Device:
        return describe(hardware)

    def train(self, training: Training, checkpoint: Path) -> None:
        self.spec(training, checkpoint)


def _are_texts(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(first, str) for first in value[:1])


def _describe_argument(value: Any) -> object:
    """Describe a value by its content, in a form that can be hashed as JSON for a cache key.

    A value that has an `identity` attribute is described by that attribute alone.
    """
    if hasattr(value, "identity"):
        return _describe_argument(value.identity)
    if isinstance(value, Result):
        return value.location.name
    if isinstance(value, np.ndarray):
        return value.shape, sha256(value.tobytes()).hexdigest()
    if is_dataclass(value):
        return [
            _describe_argument(getattr(value, field.name)) for field in fields(value) if field.repr
        ]
    return [*map(_describe_argument, value)] if isinstance(value, list | tuple | range) else value

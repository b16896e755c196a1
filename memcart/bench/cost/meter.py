"""The CPU seconds of a run, kept in its folder with the machine that spent them."""

import sys
import time
from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout, suppress
from multiprocessing import get_context
from statistics import median
from typing import Any

import psutil
import torch

from memcart.ensemble.given import from_mapping
from memcart.ensemble.pipeline import run_request
from memcart.ensemble.settings import parse_request
from memcart.errors import require
from memcart.execution.display import Display
from memcart.execution.ledger import Spent
from memcart.models.backend import Hardware
from memcart.models.device import describe
from memcart.storage.location import Location

_PER_MODEL = "training", "scoring"
_LATEST = 4
"""A shared machine's pace changes from day to day, so only the last timings of a step count. Their
median is taken, since a training that was resumed books only its last part."""
_OUTSIDE_TASKS = "imports, Ray and MLflow"


def metered_run(folder: Location, settings: Mapping[str, Any]) -> tuple[float, float]:
    """The seconds for the run and for each model. fairseq, which needs no Ray, pays only for tasks.

    The run has a process of its own, so that it pays for its imports.
    """
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        process.submit(_run, folder, settings).result()
    seconds = _Meter(folder).seconds
    outside = max(seconds.pop(_OUTSIDE_TASKS, [0.0]))
    typical = {step: median(each[-_LATEST:]) for step, each in seconds.items()}
    require(
        all(step in typical for step in _PER_MODEL),
        f"{folder / 'cost.json'} is missing or damaged. Delete its folder to time it again.",
    )
    per_model = sum(typical.pop(step) for step in _PER_MODEL)
    return sum(typical.values()) + outside * (settings.get("backend") != "fairseq"), per_model


def machine() -> str:
    cpu = torch.cpu.get_capabilities()
    cache = f"{cpu.get('l2_cache_size', 0) >> 10:,} KiB of L2"
    return f"{cpu.get('cpu_name')}, {describe(Hardware()).name}, {cache}, torch {torch.__version__}"


def _run(folder: Location, settings: Mapping[str, Any]) -> None:
    meter = _Meter(folder)
    given = from_mapping({**settings, "out": str(folder), "gpus_per_model": 0}, "bench cost")
    with redirect_stdout(sys.stderr), Display() as display:
        run_request(parse_request(given), display, meter.book)
    meter.book_the_rest()


class _Meter:
    def __init__(self, folder: Location) -> None:
        self._file = folder / "cost.json"
        stored = self._file.read_json() or {"machine": machine(), "seconds": {}}
        require(
            stored["machine"] == machine(),
            f"{folder} was timed on {stored['machine']}, and this is {machine()}. "
            "Costs can be compared only on one machine: choose a new --out.",
        )
        self.seconds: dict[str, list[float]] = defaultdict(list, stored["seconds"])
        self._booked = 0.0
        self._by_process: dict[int, float] = {}

    def book(self, spent: Spent) -> None:
        self._booked += spent.cpu_seconds
        self.seconds[spent.step].append(spent.cpu_seconds)
        self._file.write_json({"machine": machine(), "seconds": self.seconds})
        for process in psutil.Process().children(recursive=True):  # They are gone by the end.
            with suppress(psutil.Error):
                self._by_process[process.pid] = sum(process.cpu_times()[:2])

    def book_the_rest(self) -> None:
        """A Ray that was running before is none of this process's children, and goes uncounted."""
        if self._booked:
            children = max(0.0, sum(self._by_process.values()) - self._booked)
            self.book(Spent(_OUTSIDE_TASKS, time.process_time() + children))

"""Measuring the CPU seconds of a run, and storing them in its folder with the machine's name."""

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

from memcart.config import from_mapping, parse_request
from memcart.ensemble.pipeline import run_request
from memcart.errors import require
from memcart.jobs.runner import CpuUsage
from memcart.models.backend import Hardware
from memcart.models.device import describe
from memcart.progress import RichDisplay
from memcart.storage.location import Location

_PER_MODEL = "training", "scoring"
_LATEST = 4
"""The number of a step's most recent timings whose median is used.

Older timings are ignored because a shared machine's speed changes from day to day. The median is
used because a resumed training run records only its last part.
"""
_OUTSIDE_TASKS = "imports, Ray and MLflow"


def run_and_time(folder: Location, settings: Mapping[str, Any]) -> tuple[float, float]:
    """Run an ensemble, and return its fixed CPU seconds and its CPU seconds per model.

    The run has a separate process, so that its imports are counted. fairseq needs no Ray, so only
    the time inside its tasks is counted.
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
    return sum(typical.values()) + (
        0 if settings.get("backend") == "fairseq" else outside
    ), per_model


def machine() -> str:
    """Return a description of the CPU and the torch version, which identifies the machine."""
    cpu = torch.cpu.get_capabilities()
    cache = f"{cpu.get('l2_cache_size', 0) >> 10:,} KiB of L2"
    return f"{cpu.get('cpu_name')}, {describe(Hardware()).name}, {cache}, torch {torch.__version__}"


def _run(folder: Location, settings: Mapping[str, Any]) -> None:
    meter = _Meter(folder)
    given = from_mapping({**settings, "out": str(folder), "gpus_per_model": 0}, "bench cost")
    with redirect_stdout(sys.stderr), RichDisplay() as display:
        run_request(parse_request(given), display, meter.record)
    meter.record_remainder()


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
        self._recorded = 0.0
        self._by_process: dict[int, float] = {}

    def record(self, spent: CpuUsage) -> None:
        """Record the CPU seconds of one task, and note the CPU time of all child processes."""
        self._recorded += spent.cpu_seconds
        self.seconds[spent.step].append(spent.cpu_seconds)
        self._file.write_json({"machine": machine(), "seconds": self.seconds})
        # The children will have exited by the end of the run.
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                self._by_process[process.pid] = sum(process.cpu_times()[:2])

    def record_remainder(self) -> None:
        """Record the CPU time that was spent outside tasks.

        A Ray cluster that was already running is not a child of this process, so it is not counted.
        """
        if self._recorded:
            children = max(0.0, sum(self._by_process.values()) - self._recorded)
            self.record(CpuUsage(_OUTSIDE_TASKS, time.process_time() + children))

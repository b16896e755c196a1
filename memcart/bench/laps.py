"""Timing engines against each other.

Each has a process of its own, which makes its peak memory its own. They take turns, a lap each,
so that a machine that speeds up or slows down does so for all of them.
"""

import multiprocessing
import sys
import time
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from statistics import median

import pyarrow as pa
import pyarrow.compute as pc
import torch

from memcart.bench.engines import ENGINES
from memcart.bench.workload import Activity, Workload
from memcart.errors import RunError
from memcart.memory import peak_bytes
from memcart.models.backend import Hardware, Precision, Training


@dataclass(frozen=True)
class Entry:
    engine: str
    precision: Precision
    workload: Workload
    activity: Activity
    hardware: Hardware


@dataclass(frozen=True)
class Pace:
    tokens_per_second: float
    operations_per_second: float
    peak_bytes: int
    """On a GPU what torch has reserved there, and otherwise the whole process's."""


def race(entries: Sequence[Entry], laps: int) -> list[Pace]:
    """The median lap of each, after one that warms it up."""
    context = multiprocessing.get_context("spawn")
    pipes = [context.Pipe() for _ in entries]
    runners = [
        context.Process(target=_run, args=(entry, theirs), daemon=True)
        for entry, (_, theirs) in zip(entries, pipes, strict=True)
    ]
    paces: list[list[Pace]] = [[] for _ in entries]
    try:
        for lap in range(laps + 1):
            for entry, runner, (ours, theirs), own in zip(
                entries, runners, pipes, paces, strict=True
            ):
                if lap == 0:
                    runner.start()
                    theirs.close()
                else:
                    ours.send("go")
                own.append(_receive(ours, entry))
    finally:
        for runner, (ours, _) in zip(runners, pipes, strict=True):
            ours.close()
            if runner.pid:
                runner.join()
    return [
        Pace(
            median(pace.tokens_per_second for pace in own[1:]),
            median(pace.operations_per_second for pace in own[1:]),
            own[-1].peak_bytes,
        )
        for own in paces
    ]


def _receive(pipe: Connection, entry: Entry) -> Pace:
    try:
        pace: Pace = pipe.recv()
    except EOFError:
        raise RunError(
            f"{entry.engine} stopped while {entry.activity} the {entry.workload.name} model. "
            "If it left no error above, it ran out of memory."
        ) from None
    return pace


def _run(entry: Entry, pipe: Connection) -> None:
    warnings.simplefilter("ignore")  # fairseq's, of what torch has deprecated.
    torch.manual_seed(0)
    engine, pairs = ENGINES[entry.engine](entry.workload), entry.workload.pairs(entry.activity)
    began = time.perf_counter()

    def end_lap(done: pa.Table) -> None:
        nonlocal began
        seconds = time.perf_counter() - began
        tokens = pc.sum(pc.list_value_length(done["target"])).as_py()
        operations = entry.workload.operations(entry.activity, done)
        pipe.send(Pace(tokens / seconds, operations / seconds, _peak_bytes(entry.hardware)))
        pipe.recv()
        began = time.perf_counter()

    with suppress(EOFError, ConnectionError, KeyboardInterrupt):  # The race is over.
        if entry.activity == "training":
            how = 1, entry.precision, entry.hardware
            engine.train(pairs, Training(*how, on_epoch=lambda _: end_lap(pairs), warn=_say))
        model = engine.model(entry.hardware, entry.precision)
        while entry.activity == "scoring":
            model.score(pairs)
            end_lap(pairs)
        while entry.activity == "decoding":
            end_lap(pairs.set_column(1, "target", model.generate(pairs)["ids"]))


def _say(message: str) -> None:
    print(message, file=sys.stderr)


def _peak_bytes(hardware: Hardware) -> int:
    return torch.cuda.max_memory_reserved() if hardware.gpu else peak_bytes()

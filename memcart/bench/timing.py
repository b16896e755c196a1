"""Timing engines against each other, and measuring the peak speed of matrix multiplication.

Each engine runs in a separate process, so that its peak memory is measured separately. The engines
take turns at one lap (a pass over the workload) each, so that any change in the machine's speed
affects all of them.
"""

import multiprocessing
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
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
from memcart.models.device import DTYPES, claim
from memcart.models.native.cpu.functions import multiply, pack
from memcart.models.native.cpu.library import library_for

_CPU_SHAPES = (512, 512, 512), (1024, 512, 2048), (2048, 2048, 2048)
_GPU_SHAPES = (4096, 4096, 4096), (8192, 8192, 8192)
_TRIES, _SECONDS = 5, 0.2


@dataclass(frozen=True)
class TimingCase:
    """One combination of engine, precision, workload, activity and hardware to time."""

    engine: str
    precision: Precision
    workload: Workload
    activity: Activity
    hardware: Hardware


@dataclass(frozen=True)
class Timing:
    """The measured throughput and peak memory of one case."""

    tokens_per_second: float
    operations_per_second: float
    peak_bytes: int
    """The peak memory that torch reserved on a GPU, or else that of the whole process."""


def time_cases(cases: Sequence[TimingCase], laps: int) -> list[Timing]:
    """Time the cases in turns, and return each one's median over `laps` after a warm-up lap."""
    context = multiprocessing.get_context("spawn")
    pipes = [context.Pipe() for _ in cases]
    runners = [
        context.Process(target=_run, args=(case, child_end), daemon=True)
        for case, (_, child_end) in zip(cases, pipes, strict=True)
    ]
    timings: list[list[Timing]] = [[] for _ in cases]
    try:
        for lap in range(laps + 1):
            for case, runner, (parent_end, child_end), case_timings in zip(
                cases, runners, pipes, timings, strict=True
            ):
                if lap == 0:
                    runner.start()
                    child_end.close()
                else:
                    parent_end.send("go")
                case_timings.append(_receive(parent_end, case))
    finally:
        for runner, (parent_end, _) in zip(runners, pipes, strict=True):
            parent_end.close()
            if runner.pid:
                runner.join()
    return [
        Timing(
            median(timing.tokens_per_second for timing in case_timings[1:]),
            median(timing.operations_per_second for timing in case_timings[1:]),
            case_timings[-1].peak_bytes,
        )
        for case_timings in timings
    ]


def _receive(pipe: Connection, case: TimingCase) -> Timing:
    try:
        timing: Timing = pipe.recv()
    except EOFError:
        raise RunError(
            f"{case.engine} stopped while {case.activity} the {case.workload.name} model. "
            "If no error is shown above, it ran out of memory."
        ) from None
    return timing


def _run(case: TimingCase, pipe: Connection) -> None:
    """Run one case in a child process, sending each lap's result and waiting for its next turn."""
    # fairseq triggers warnings about features that torch has deprecated.
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    engine, pairs = ENGINES[case.engine](case.workload), case.workload.pairs(case.activity)
    began = time.perf_counter()

    def end_lap(done: pa.Table) -> None:
        nonlocal began
        seconds = time.perf_counter() - began
        tokens = pc.sum(pc.list_value_length(done["target"])).as_py()
        operations = case.workload.operations(case.activity, done)
        pipe.send(Timing(tokens / seconds, operations / seconds, _peak_bytes(case.hardware)))
        pipe.recv()
        began = time.perf_counter()

    with suppress(EOFError, ConnectionError, KeyboardInterrupt):  # These end the benchmark.
        if case.activity == "training":
            training = Training(
                1,
                case.precision,
                case.hardware,
                on_epoch=lambda _: end_lap(pairs),
                warn=_print_warning,
            )
            engine.train(pairs, training)
        model = engine.model(case.hardware, case.precision)
        while case.activity == "scoring":
            model.score(pairs)
            end_lap(pairs)
        while case.activity == "decoding":
            end_lap(pairs.set_column(1, "target", model.generate(pairs)["ids"]))


def _print_warning(message: str) -> None:
    print(message, file=sys.stderr)


def _peak_bytes(hardware: Hardware) -> int:
    return torch.cuda.max_memory_reserved() if hardware.gpu else peak_bytes()


def measure_ceiling(hardware: Hardware, precision: Precision, tries: int | None = None) -> float:
    """Measure the peak floating-point operations per second of matrix multiplication.

    The result is the best over several shapes, memory layouts, libraries and repetitions.
    """
    device, best = claim(hardware), 0.0
    for rows, depth, columns in _GPU_SHAPES if hardware.gpu else _CPU_SHAPES:
        sizes = (rows, depth), (depth, columns), (columns, depth), (rows, columns)
        a, b, b_t, out = (torch.randn(s, device=device, dtype=DTYPES[precision]) for s in sizes)
        methods: list[Callable[[], object]] = [partial(torch.mm, a, w, out=out) for w in (b, b_t.T)]
        if precision == "fp32" and not hardware.gpu and torch.backends.mkldnn.is_available():
            # On some CPUs oneDNN is much faster than the library behind `torch.mm`.
            methods.append(partial(torch._C._nn.mkldnn_linear, a.to_mkldnn(), b_t.to_mkldnn()))
        if not hardware.gpu and (library := library_for(a.dtype)):
            methods.append(partial(multiply, library, a, b, pack(library, b)))
        calls = max(
            _calls_per_second(method, hardware.gpu)
            for method in methods
            for _ in range(tries or _TRIES)
        )
        best = max(best, 2 * rows * depth * columns * calls)
    return best


def _calls_per_second(method: Callable[[], object], is_gpu: bool) -> float:
    began, calls = time.perf_counter(), 0
    while (seconds := time.perf_counter() - began) < _SECONDS:
        for _ in range(10 if is_gpu else 1):
            method()
            calls += 1
        if is_gpu:
            torch.cuda.synchronize()
    return calls / seconds

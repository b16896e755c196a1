"""The training speed of the main recipes, as a share of the device's peak, with a profile."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile

from memcart.bench.engines import NativeEngine
from memcart.bench.timing import TimingCase, measure_ceiling, time_cases
from memcart.bench.workload import Workload
from memcart.models.auto import auto
from memcart.models.backend import Hardware, Precision, Training
from memcart.models.device import describe
from memcart.models.recipe import paper

_PEAK_TFLOPS = {
    "H100 PCIe": 756,
    "H100 NVL": 835,
    "H100": 989,
    "H200": 989,
    "A100": 312,
    "L40S": 362,
    "A10G": 70,
}
"""The dense bf16 peak that the maker states, for the first name that a GPU's name contains."""
_COLUMNS = "{:16}{:>12}{:>9}{:>9}{:>10}{:>16}{:>8}"
_HEADER = "recipe", "tokens/s", "TFLOPS", "of peak", "memory", "nn.Transformer", "ratio"
_AUTO_UPDATES = 5000
"""The updates to plan for `auto`, whose runs at these sizes are captured but not compiled."""


class _ProfiledError(Exception):
    """Raised to stop training once it has been profiled."""


def measure_throughputs(hardware: Hardware, quick: bool, out: Path) -> Iterator[str]:
    """Time each recipe beside `torch.nn.Transformer`, and then write its profile into `out`."""
    device = describe(hardware)
    precision, workloads = device.fastest_precision, _choose_workloads(quick or not hardware.gpu)
    peak = measure_ceiling(hardware, precision, tries=1)
    yield f"Large matrix products reach {peak / 1e12:,.2f} TFLOPS in {precision}."
    if stated := next((v for name, v in _PEAK_TFLOPS.items() if name in device.name), None):
        peak = stated * 1e12
        yield f"The shares below are of the stated peak, which is {stated} TFLOPS."
    if quick or not hardware.gpu:
        yield "Each update has only eight pairs, so these speeds say nothing about a real run."
    yield _COLUMNS.format(*_HEADER)
    for workload in workloads:
        cases = [
            TimingCase(e, precision, workload, "training", hardware) for e in ("native", "torch")
        ]
        native, baseline = time_cases(cases, laps=1 if quick else 3)
        yield _COLUMNS.format(
            workload.name,
            f"{native.tokens_per_second:,.0f}",
            f"{native.operations_per_second / 1e12:,.2f}",
            f"{native.operations_per_second / peak:.1%}",
            f"{native.peak_bytes / 1e9:.1f} GB",
            f"{baseline.tokens_per_second:,.0f}",
            f"{native.tokens_per_second / baseline.tokens_per_second:.2f}x",
        )
    for workload in workloads[:1] if quick else workloads:
        file = out / f"profile-{workload.name}.txt"
        file.write_text(_profile(workload, precision, hardware, updates=1 if quick else 10))
        yield f"The profile of {workload.name} is in {file}."


def _choose_workloads(is_small: bool) -> list[Workload]:
    """Return `paper`, and `auto` for about 20,000 and 200,000 pairs of ordinary sentences."""
    workloads = [
        Workload("auto-6MB", auto(6_000_000), 20_000, 0, 0, _AUTO_UPDATES),
        Workload("auto-60MB", auto(60_000_000), 50_000, 0, 0, _AUTO_UPDATES),
        Workload("paper", paper(), 50_000, 0, 0),
    ]
    return [replace(each, training_pairs=8) for each in workloads] if is_small else workloads


def _profile(workload: Workload, precision: Precision, hardware: Hardware, updates: int) -> str:
    """Return a table of the operations that take the most time in some updates of training."""
    profiler = profile(activities=[ProfilerActivity.CUDA if hardware.gpu else ProfilerActivity.CPU])

    def on_update(done: int, _: int) -> None:
        if done in (updates, 2 * updates) and hardware.gpu:
            torch.cuda.synchronize()
        if done == updates:
            profiler.start()
        elif done == 2 * updates:
            profiler.stop()
            raise _ProfiledError

    with suppress(_ProfiledError):
        training = Training(1, precision, hardware, on_update=on_update, warn=print)
        NativeEngine(workload).train(workload.pairs("training"), training)
    order = "self_device_time_total" if hardware.gpu else "self_cpu_time_total"
    return str(profiler.key_averages().table(order, row_limit=40, max_name_column_width=100))

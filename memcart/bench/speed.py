"""The speed benchmark, `memcart bench speed`.

Where only the engine's libraries are installed, run it as `python -m memcart.bench.speed`.
"""

from collections.abc import Iterator, Sequence

import torch

from memcart.bench.timing import Timing, TimingCase, measure_ceiling, time_cases
from memcart.bench.workload import ACTIVITIES, Activity, Workload, workloads
from memcart.errors import require
from memcart.models.backend import Hardware, Precision
from memcart.models.device import describe
from memcart.models.fairseq.installation import COMMAND, is_installed

_COLUMNS = "{:9}{:10}{:9}{:6}{:>10}{:>10}{:>12}{:>9}{:>9}"
_HEADER = "model", "", "engine", "", "tokens/s", "GFLOPS", "of ceiling", "memory", "ratio"


def report(
    sizes: Sequence[str] = (), threads: int = 1, laps: int = 5, cpu: bool = False
) -> Iterator[str]:
    """Run the benchmark, and yield each line of the report as soon as it is measured."""
    hardware = Hardware(gpu=torch.cuda.is_available() and not cpu, threads=threads)
    known = workloads(hardware.gpu)
    for size in sizes:
        require(size in known, f"--size must be {' or '.join(known)}, not {size!r}.")
    yield from compare([known[size] for size in sizes or known], hardware, laps)


def compare(chosen: Sequence[Workload], hardware: Hardware, laps: int) -> Iterator[str]:
    """Time the native engine against fairseq or `torch.nn.Transformer`, and yield the report."""
    device = describe(hardware)
    precisions: list[Precision] = sorted({"fp32", device.fastest_precision}, key="fp32".__ne__)
    baseline = "fairseq" if is_installed() and not hardware.gpu else "torch"
    yield f"{device.name}, torch {torch.__version__}, threads: {hardware.threads}"
    ceilings = {precision: measure_ceiling(hardware, precision) for precision in precisions}
    for precision, flops in ceilings.items():
        yield f"The ceiling for matrix multiplication in {precision} is {flops / 1e9:,.0f} GFLOPS."
    if baseline == "torch":
        hint = "" if hardware.gpu else f" (for fairseq, first run: {COMMAND})"
        yield f"The baseline is torch.nn.Transformer{hint}."
    yield f"Speeds are in target tokens per second, as the median of {laps} timed passes."
    yield f"The ratio compares the native engine with the best speed of {baseline}."
    yield ""
    yield _COLUMNS.format(*_HEADER)
    for workload in chosen:
        for activity in ACTIVITIES:
            cases = [
                TimingCase(engine, precision, workload, activity, hardware)
                for precision in _precisions_to_time(precisions, activity, hardware)
                for engine in (baseline, "native")
            ]
            yield from _format_rows(
                dict(zip(cases, time_cases(cases, laps), strict=True)), ceilings
            )


def _precisions_to_time(
    precisions: list[Precision], activity: Activity, hardware: Hardware
) -> list[Precision]:
    """Return the precisions to time, leaving out fp32 for training on a GPU with a faster one."""
    return precisions[-1:] if hardware.gpu and activity == "training" else precisions


def _format_rows(
    timings: dict[TimingCase, Timing], ceilings: dict[Precision, float]
) -> Iterator[str]:
    """Yield a table row for each case.

    The cases must come in twos with the baseline engine first, and with fp32 before any lower
    precision.
    """
    best_baseline = 0.0
    for case, timing in timings.items():
        is_native = case.engine == "native"
        best_baseline = best_baseline if is_native else max(best_baseline, timing.tokens_per_second)
        yield _COLUMNS.format(
            case.workload.name,
            case.activity,
            case.engine,
            case.precision,
            f"{timing.tokens_per_second:,.0f}",
            f"{timing.operations_per_second / 1e9:,.1f}",
            f"{timing.operations_per_second / ceilings[case.precision]:.0%}",
            f"{timing.peak_bytes / 1e9:.2f} GB",
            f"{timing.tokens_per_second / best_baseline:.2f}x" if is_native else "",
        ).rstrip()


if __name__ == "__main__":
    for line in report():
        print(line, flush=True)

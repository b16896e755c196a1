"""The speed benchmark, `memcart bench speed`.

Where only the engine's libraries are installed, run it as `python -m memcart.bench.speed`.
"""

from collections.abc import Iterator, Sequence

import torch

from memcart.bench.timing import Entry, Pace, ceiling, race
from memcart.bench.workload import ACTIVITIES, Activity, Workload, workloads
from memcart.errors import require
from memcart.models.backend import Hardware, Precision
from memcart.models.device import describe
from memcart.models.fairseq.installation import COMMAND, is_installed

_COLUMNS = "{:9}{:10}{:9}{:6}{:>10}{:>10}{:>12}{:>9}{:>9}"
_HEAD = "model", "", "engine", "", "tokens/s", "GFLOPS", "of ceiling", "memory", "ratio"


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
    rival = "fairseq" if is_installed() and not hardware.gpu else "torch"
    yield f"{device.name}, torch {torch.__version__}, threads: {hardware.threads}"
    ceilings = {precision: ceiling(hardware, precision) for precision in precisions}
    for precision, most in ceilings.items():
        yield f"The ceiling: matrices multiply at {most / 1e9:,.0f} GFLOPS in {precision}."
    if rival == "torch":
        hint = "" if hardware.gpu else f" (for fairseq, first run: {COMMAND})"
        yield f"The yardstick is torch.nn.Transformer{hint}."
    yield f"Target tokens a second, as the median of {laps} laps. The ratio is to {rival}'s best."
    yield ""
    yield _COLUMNS.format(*_HEAD)
    for workload in chosen:
        for activity in ACTIVITIES:
            entries = [
                Entry(engine, precision, workload, activity, hardware)
                for precision in _worth_timing(precisions, activity, hardware)
                for engine in (rival, "native")
            ]
            yield from _rows(dict(zip(entries, race(entries, laps), strict=True)), ceilings)


def _worth_timing(
    precisions: list[Precision], activity: Activity, hardware: Hardware
) -> list[Precision]:
    """Return the precisions to time, leaving out fp32 for training on a GPU with a faster one."""
    return precisions[-1:] if hardware.gpu and activity == "training" else precisions


def _rows(paces: dict[Entry, Pace], ceilings: dict[Precision, float]) -> Iterator[str]:
    """Yield a table row for each entry.

    The entries must come in twos with the baseline engine first, and with fp32 before any lower
    precision.
    """
    to_beat = 0.0
    for entry, pace in paces.items():
        is_native = entry.engine == "native"
        to_beat = to_beat if is_native else max(to_beat, pace.tokens_per_second)
        yield _COLUMNS.format(
            entry.workload.name,
            entry.activity,
            entry.engine,
            entry.precision,
            f"{pace.tokens_per_second:,.0f}",
            f"{pace.operations_per_second / 1e9:,.1f}",
            f"{pace.operations_per_second / ceilings[entry.precision]:.0%}",
            f"{pace.peak_bytes / 1e9:.2f} GB",
            f"{pace.tokens_per_second / to_beat:.2f}x" if is_native else "",
        ).rstrip()


if __name__ == "__main__":
    for line in report():
        print(line, flush=True)

"""The cost benchmark's two results: the cost of the same map and of an equally reliable one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from memcart.bench.cost.agreement import Curve, likeness, with_reference, within
from memcart.bench.cost.ensembles import Ensemble, write_sample
from memcart.bench.cost.meter import machine
from memcart.corpus.sources import Source
from memcart.hashing import digest
from memcart.models.backend import Hardware
from memcart.models.device import describe
from memcart.models.fairseq.stock import import_fairseq
from memcart.models.recipe import fairseq_baseline, tiny
from memcart.progress import Display
from memcart.report.curves import Line, Panel, draw_curves
from memcart.report.style import save_png
from memcart.storage.location import Location
from memcart.storage.outputs import require_replaceable

_AS_GOOD = 0.8
"""The correlation between independent reruns at which maps count as equally reliable."""
_CONDITIONS = {
    "gs": ("mean GS", 0.9),
    "tm_spread": ("TM's spread", 0.5),
    "cm": ("CM's correlation", 0.75),
}
"""The label and the minimum value of each measure that `likeness` returns."""
_ROW = "  {:26}{:>8}{:>13}{:>9}{:>17}"
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Design:
    """The size of the benchmark. The sizes of ensembles are numbers of rounds."""

    pairs: int
    reference: int = 6
    """The rounds of the fairseq map that the others are compared with."""
    yardstick: int = 4
    """The rounds of the fairseq map whose agreement with the reference is the level to reach."""
    native: int = 4
    as_good: int = 14
    """The total rounds of the two independent maps in the second comparison."""
    changes: Mapping[str, Any] = field(default_factory=dict)
    """The changes to the settings of every run."""


def measure(source: Source, out: Location, design: Design, display: Display) -> Iterator[str]:
    """Run the benchmark, yield the lines of its report, and draw the curves in `out`/cost.png."""
    import_fairseq()
    corpus = out / f"sample.{source.langs}.tsv"
    is_benchmark = (out / "fairseq/run.json").exists()
    require_replaceable([out / "cost.png"], lambda _: is_benchmark)
    write_sample(source, design.pairs, corpus)
    common = {
        "corpus": str(corpus),
        "shard_size": design.pairs,
        "preset": "fairseq-baseline",
        "quoted": False,
    }

    def run(name: str, folder: str, rounds: int, **overrides: Any) -> Ensemble:
        settings = {**common, "models": 2 * rounds, **overrides, **design.changes}
        return Ensemble.run(name, out / folder, settings, display)

    both = max(design.reference + design.yardstick, design.as_good)
    fairseq = run("fairseq", "fairseq", both, backend="fairseq", seed=1)
    native, cheap = [], []
    for precision in reversed(describe(Hardware()).precisions):
        options: dict[str, Any] = {"seed": 2, "precision": precision}
        native.append(run(f"native, {precision}", f"native-{precision}", design.native, **options))
        options |= {
            "seed": 3,
            "preset": "tiny",
            "vocabulary": asdict(fairseq_baseline().vocabulary),
        }
        folder = f"tiny-{precision}-{digest(asdict(tiny()))[:8]}"
        cheap.append(run(f"tiny, {precision}", folder, design.as_good, **options))

    same = [within(fairseq, [(n + 1, design.reference) for n in range(design.yardstick)])]
    same += [with_reference(e, fairseq, design.reference, s) for e in native for s in (False, True)]
    as_good = [
        within(e, [(n + 1, n + 1) for n in range(len(e.rounds) // 2)]) for e in (fairseq, *cheap)
    ]
    level = same[0].correlations[-1]

    yield f"{design.pairs:,} {source.langs} pairs, on {machine()}"
    yield ""
    yield (
        f"1. The same map. {2 * design.yardstick} fairseq models agree with "
        f"{2 * design.reference} others at r = {level:.3f}."
    )
    yield from _rows(same, level)
    yield ""
    yield f"2. A map as good. Two maps that share no split or seed agree at r = {_AS_GOOD}."
    yield from _rows(as_good, _AS_GOOD)
    yield from (_conditions(ensemble, fairseq) for ensemble in cheap)
    panels = [
        _panel(
            "The same map",
            f"CM's correlation with {2 * design.reference} fairseq models",
            same,
            level,
        ),
        _panel("A map as good", "CM's correlation with an independent rerun", as_good, _AS_GOOD),
    ]
    with (out / "cost.png").publishing() as draft:
        save_png(draw_curves(panels), draft, machine())
    yield ""
    yield f"The curves are in {out / 'cost.png'}"


def _rows(curves: Sequence[Curve], level: float) -> Iterator[str]:
    """Yield a table of each curve's cost to reach `level`, and its saving over fairseq.

    The first curve must be fairseq's. Models come in twos, so the last column rounds both costs up
    to whole rounds.
    """
    yield _ROW.format("", "models", "CPU seconds", "saving", "in whole rounds")
    costs = [(curve.seconds_for(level), _in_whole_rounds(curve, level)) for curve in curves]
    for curve, curve_costs in zip(curves, costs, strict=True):
        rounds = curve.rounds_for(level)
        savings = (
            f"{baseline_cost / cost:.1f}x"
            for baseline_cost, cost in zip(costs[0], curve_costs, strict=True)
        )
        row = _ROW.format(curve.name, f"{2 * rounds:.1f}", f"{curve_costs[0]:,.0f}", *savings)
        yield row + ("  (extrapolated)" if rounds > len(curve.correlations) + _ROUNDING else "")


def _in_whole_rounds(curve: Curve, level: float) -> float:
    return curve.ensemble.seconds(float(np.ceil(curve.rounds_for(level) - _ROUNDING)))


def _conditions(ensemble: Ensemble, baseline: Ensemble) -> str:
    measures = likeness(ensemble, baseline)
    parts = [
        f"{words} {measures[key]:.2f} ({'meets' if measures[key] >= least else 'MISSES'} {least})"
        for key, (words, least) in _CONDITIONS.items()
    ]
    return f"  {ensemble.name} against fairseq: {', '.join(parts)}"


def _panel(title: str, measure: str, curves: Sequence[Curve], level: float) -> Panel:
    lines = [
        Line(
            c.name, [c.ensemble.seconds(n + 1) for n in range(len(c.correlations))], c.correlations
        )
        for c in curves
    ]
    return Panel(title, measure, lines, level)

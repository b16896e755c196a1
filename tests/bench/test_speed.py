"""That the benchmark runs and counts rightly. How fast anything is, no test says."""

import pytest
import torch

from memcart.bench import speed, timing
from memcart.bench.workload import ACTIVITIES, Workload
from memcart.models.backend import Hardware
from memcart.models.native.model import score
from memcart.models.native.operations import Operations
from memcart.models.native.transformer import Transformer
from memcart.models.recipe import fairseq_baseline
from tests.helpers import memcart_command

SMALL = Workload("small", fairseq_baseline(), 12, 12, 512)


@pytest.mark.slow
@pytest.mark.parametrize("baseline", ["fairseq", "torch"])
def test_each_row_is_measured_and_the_ratios_follow(baseline, request, monkeypatch, tmp_path):
    if baseline == "fairseq":
        request.getfixturevalue("fairseq")
    else:
        monkeypatch.setenv("MEMCART_FAIRSEQ_HOME", str(tmp_path))
    monkeypatch.setattr(timing, "_TRIES", 1)
    hardware = Hardware(gpu=baseline == "torch" and torch.cuda.is_available())
    rows = [line.split() for line in speed.compare([SMALL], hardware, laps=1)]
    rows = [row for row in rows if row[:1] == ["small"]]
    assert {(row[1], row[2]) for row in rows} == {
        (a, e) for a in ACTIVITIES for e in (baseline, "native")
    }
    speeds = [float(row[4].replace(",", "")) for row in rows]
    assert float(rows[1][-1].removesuffix("x")) == pytest.approx(speeds[1] / speeds[0], rel=0.03)


def test_the_operations_are_those_that_torch_counts():
    """torch leaves out attention on a CPU, which is a few per cent."""
    pairs, transformer = SMALL.pairs("scoring"), Transformer(SMALL.recipe.model, 1501)
    with torch.profiler.profile(with_flops=True) as profile:
        score(transformer, pairs, 512, Operations())
    counted = sum(event.flops for event in profile.events() if event.name == "aten::mm")
    assert 1 < SMALL.operations("scoring", pairs) / counted < 1.04


def test_an_unknown_size_is_refused():
    done = memcart_command("bench", "speed", "--size", "huge")
    assert (done.returncode, done.stderr) == (
        2,
        "Error: --size must be baseline or base, not 'huge'.\n",
    )

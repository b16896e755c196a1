"""That the cost benchmark counts rightly. How cheap anything is, no test says."""

import json
from dataclasses import replace

import pytest

from memcart.bench.cost import figures
from memcart.bench.cost.agreement import Curve, likeness, with_reference, within
from memcart.bench.cost.ensembles import Ensemble
from memcart.bench.cost.figures import Design, measure
from memcart.corpus.settings import CorpusSettings
from memcart.corpus.sources import find_source
from memcart.errors import InputError
from memcart.models.backend import Hardware
from memcart.models.device import describe
from memcart.progress import Display
from memcart.storage.location import Location
from tests.generated import cipher_pairs, write_tsv
from tests.helpers import written
from tests.maps.simulated import World

NOISE = 0.1**2 + 0.02**2


def ensemble(world, rounds):
    return Ensemble("", world.rounds(rounds), world.traits, 10, 3)


@pytest.mark.parametrize("rounds", [2, 6], ids=["beyond its points", "between them"])
def test_the_cost_of_an_agreement_is_that_of_theory(rounds):
    world = World()
    curve = within(ensemble(world, 2 * rounds), [(n + 1, n + 1) for n in range(rounds)])
    needed = 3 * NOISE / world.cm.var()
    assert curve.rounds_for(0.75) == pytest.approx(needed, rel=0.08)
    assert curve.seconds_for(0.75) == pytest.approx(10 + 6 * needed, rel=0.08)


def test_no_saving_comes_from_extrapolating_against_a_reference():
    def curve(likeness):
        exact = [likeness * (n / (n + 1.5) * 0.8) ** 0.5 for n in (1, 2, 3, 4)]
        return Curve("", None, exact[:3], growing=1), exact[3]

    same, level = curve(1)
    assert same.rounds_for(level) == pytest.approx(4)
    assert curve(0.85)[0].rounds_for(level) == float("inf")


def test_a_like_ensemble_saves_nothing_until_it_is_smoothed():
    world = World()
    reference, ours = ensemble(world, 10), ensemble(world, 4)
    level = within(reference, [(3, 6)]).correlations[0]
    assert with_reference(ours, reference, 6, False).rounds_for(level) == pytest.approx(3, rel=0.1)
    assert with_reference(ours, reference, 6, True).rounds_for(level) < 2


def test_a_weak_and_saturated_recipe_shows():
    world = World()
    baseline = ensemble(world, 10)
    assert likeness(ensemble(world, 2), baseline) == pytest.approx(
        {"gs": 1, "tm_spread": 1, "cm": 1}, abs=0.06
    )
    world.tm, world.gs = 0.9 + (world.tm - 0.65) / 3, world.gs / 2
    found = likeness(ensemble(world, 10), baseline)
    assert (found["gs"], found["tm_spread"]) == pytest.approx((1 / 2, 1 / 3), abs=0.05)


@pytest.mark.slow
def test_it_runs_resumes_and_keeps_to_one_machine(fairseq, shared_ray, tmp_path, monkeypatch):
    only_fp32 = replace(describe(Hardware()), precisions=("fp32",))  # bf16 adds two ensembles.
    monkeypatch.setattr(figures, "describe", lambda _: only_fp32)
    source = find_source(
        CorpusSettings(corpus=(str(write_tsv(tmp_path / "xx-yy.tsv", cipher_pairs(90))),))
    )
    changes = {"model.width": 24, "model.heads": 2, "training.max_updates": 8}
    design = Design(60, reference=1, yardstick=1, native=1, as_good=2, changes=changes)

    def report():
        return list(measure(source, Location.of(tmp_path), design, Display()))

    first, models = report(), written(tmp_path, "*/*/models/**/*")
    assert sum(line.startswith("  fairseq") for line in first) == 2
    assert (tmp_path / "cost.png").exists()
    assert (report(), written(tmp_path, "*/*/models/**/*")) == (first, models)

    file = tmp_path / "fairseq/cost.json"
    costs = json.loads(file.read_text())
    assert len(costs["seconds"]["training"]) == 4
    (outside,) = costs["seconds"]["imports, Ray and MLflow"]
    assert outside > 0
    Location.of(file).write_json({"machine": "an abacus", "seconds": costs["seconds"]})
    with pytest.raises(InputError, match="was timed on an abacus"):
        report()

"""What keeps the cost of a run on GPUs in hand. The GPUs are only declared."""

import pytest

import memcart
from memcart.ensemble.trial import _find_ready
from memcart.errors import InputError, RunError
from memcart.jobs.cluster.connection import start_private
from memcart.jobs.job import Resources
from memcart.jobs.runner import GpuBudget
from memcart.modelling.scoring import ScoringJob
from memcart.models.auto import auto
from memcart.models.device import has_nvidia_card
from memcart.models.recipe import choose_gpu_share, paper, small, tiny
from memcart.results.members import load_members
from memcart.results.run_folder import RunFolder
from tests.generated import cipher_pairs, write_tsv
from tests.helpers import assert_same_map, written
from tests.services import PROJECT

pytestmark = pytest.mark.skipif(has_nvidia_card(), reason="a declared GPU needs a machine without")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    corpus = write_tsv(tmp_path_factory.mktemp("paid") / "a.tsv", cipher_pairs(200, 10))

    def run(out, models=4, trial=None, **settings):
        options = {"langs": "xx-yy", "preset": "smoke", "models": models, "trial": trial}
        recipe = {"shard_size": 120, "training.batch_tokens": 128}
        return memcart.run(corpus, out=out, settings=recipe | settings, **options)

    return run


@pytest.fixture(scope="module")
def on_cpus(run, tmp_path_factory):
    run(out := tmp_path_factory.mktemp("on-cpus"))
    return out


def test_larger_models_get_a_larger_share_of_a_gpu():
    recipes = tiny(), small(), auto(20_000_000), auto(60_000_000), paper()
    assert [1 / choose_gpu_share(recipe) for recipe in recipes] == [8, 8, 4, 2, 1]


def test_on_a_gpu_the_task_that_trains_also_scores(run, on_cpus, tmp_path, monkeypatch):
    monkeypatch.setattr("memcart.ensemble.trainer.ScoringJob", None)
    run(tmp_path, gpus_per_model=0.5)
    assert_same_map(tmp_path, on_cpus)


def test_at_the_cap_the_whole_rounds_are_mapped_and_the_run_resumes(
    run, on_cpus, tmp_path, monkeypatch
):
    def count_an_hour_for_each_shard(job, hardware):
        budgets[-1].hours += 1
        score(job, hardware)

    def make_budget(limit):
        budgets.append(GpuBudget(limit))
        return budgets[-1]

    budgets, score = [], ScoringJob.run
    monkeypatch.setattr(ScoringJob, "run", count_an_hour_for_each_shard)
    monkeypatch.setattr("memcart.ensemble.pipeline.GpuBudget", make_budget)
    for _ in range(2):  # The hours of the first command still count in the second.
        with pytest.raises(RunError, match=r"used 6(\.\d+)? GPU-hours, and max_gpu_hours is 5"):
            run(tmp_path, gpus_per_model=1, max_gpu_hours=5)
        status = memcart.status(tmp_path)
        assert (status["done"], status["pairs"]["xx-yy"]["map"]["models"]) == (3, 2)
    before = written(tmp_path, "*/models/*/model.json")
    run(tmp_path, gpus_per_model=1, max_gpu_hours=9)
    assert before.items() < written(tmp_path, "*/models/*/model.json").items()
    assert_same_map(tmp_path, on_cpus)


@pytest.mark.slow
def test_on_ray_the_cap_cancels_a_training(run, tmp_path):
    endless = {"training.epochs": 10**6, "training.max_updates": None, "save_every_seconds": 1}
    with start_private(Resources(2, 1)), pytest.raises(RunError, match=r"hours is 0\.002"):
        run(tmp_path, 2, max_gpu_hours=0.002, **endless)
    assert memcart.status(tmp_path)["gpu_hours"] >= 0.002
    assert list(tmp_path.glob("xx-yy/models/000/states/*"))


def test_a_trial_saves_and_resumes_and_the_run_continues_from_it(run, on_cpus, tmp_path):
    trial = run(tmp_path, trial=True, trial_minutes=1e-6, gpus_per_model=1, gpu_price=3)["trial"]
    assert [row["resumed_at"] for row in trial["trainings"]] == [None, 2]
    assert trial["models"] == 4
    assert trial["cost"] == 3 * trial["gpu_hours"] > 0
    assert not list(tmp_path.glob("*/map.parquet"))

    run(tmp_path)
    assert_same_map(tmp_path, on_cpus)
    assert '"resumed_at":[2,4]' in "".join(
        (tmp_path / "xx-yy/models/000/model.json").read_text().split()
    )
    with pytest.raises(InputError, match="nothing to try"):
        run(tmp_path, trial=True)


def test_a_trial_trains_no_model_whose_recipe_the_pilot_may_change(tmp_path):
    corpus = write_tsv(tmp_path / "a.tsv", cipher_pairs(60))
    options = {"langs": "xx-yy", "out": tmp_path / "run", "until_reliability": 0.9, "trial": True}
    trial = memcart.run(corpus, **options)["trial"]
    assert (trial["models"], trial["has_pilot"]) == (40, True)
    folder = RunFolder.at(tmp_path / "run")
    members = load_members(folder.pairs(folder.identity().design), {"xx-yy": 6}, ["likelihood"])
    assert [member.number for member in _find_ready(members[1:])] == [1]


@pytest.mark.slow
def test_the_papers_settings_can_be_planned_on_a_machine_without_a_gpu(tmp_path):
    corpus, config = (
        write_tsv(tmp_path / "a.tsv", cipher_pairs(40)),
        PROJECT / "workflows/paper.yaml",
    )
    options = {"langs": "xx-yy", "out": tmp_path / "run", "gpus": 32, "tokens_per_second": 1e5}
    fleet = memcart.plan(corpus, config=config, **options)["fleet"]
    assert fleet["cost"] == pytest.approx(2.62 * fleet["gpu_hours"])

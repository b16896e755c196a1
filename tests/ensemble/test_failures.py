"""Models that fail for good, and set-ups that cannot work."""

from dataclasses import replace

import pytest
from polars.testing import assert_frame_equal

import memcart
from memcart.models.native.backend import NativeBackend
from tests.helpers import exploding, mlflow_runs, written


def test_a_model_whose_loss_turns_nan_drops_its_round(run, plant, finished, tmp_path):
    plant(exploding, [5])
    summary = run(tmp_path, models=6)
    assert (summary["models"], summary["rounds"]) == (4, [0, 1])
    assert "model 5 diverged: its loss was nan" in summary["warnings"][0]
    assert_frame_equal(memcart.load_map(tmp_path), memcart.load_map(finished), check_exact=True)
    assert 5 not in memcart.load_scores(tmp_path)["model"]
    assert (
        mlflow_runs(f"sqlite:///{tmp_path}/mlflow.db")[1]["xx-yy model 05"].info.status == "FAILED"
    )

    before = written(tmp_path, "xx-yy/**/*")
    assert run(tmp_path, models=6) == summary
    assert written(tmp_path, "xx-yy/**/*") == before


def test_without_a_whole_round_there_is_no_map(run, plant, tmp_path):
    plant(exploding, [0, 3])
    with pytest.raises(memcart.RunError, match="diverged in every round"):
        run(tmp_path)
    assert not (tmp_path / "xx-yy/map.parquet").exists()


def test_a_failed_model_costs_no_other_and_is_tried_again(run, plant, finished, tmp_path):
    plant(lambda recipe: 1 / 0, [1])
    with pytest.raises(memcart.RunError, match=r"model 1 failed: ZeroDivisionError.* 3 attempts"):
        run(tmp_path)
    assert set(memcart.load_map(tmp_path)["n_in"]) == {1}
    others = written(tmp_path, "*/models/*/*/*")

    plant(None, [])
    assert run(tmp_path)["failures"] == {}
    assert others.items() < written(tmp_path, "*/models/*/*/*").items()
    assert_frame_equal(memcart.load_map(tmp_path), memcart.load_map(finished), check_exact=True)
    _, runs = mlflow_runs(f"sqlite:///{tmp_path}/mlflow.db")
    assert {run.info.status for run in runs.values()} == {"FINISHED"}
    assert "failure" not in runs["xx-yy model 01"].data.tags


def test_a_model_that_learns_nothing_is_pointed_out(run, plant, tmp_path):
    plant(lambda recipe: replace(recipe, training=replace(recipe.training, max_updates=1)), [3])
    assert run(tmp_path)["warnings"][0].startswith("Model 3 learnt far less than the others")


def test_a_damaged_checkpoint_is_trained_again_when_it_is_needed(run, copy, finished):
    (checkpoint,) = copy.glob("*/models/002/*/*")
    whole = checkpoint.read_bytes()
    checkpoint.write_bytes(whole[:-64] + bytes(64))
    assert "bleu" in run(copy, bleu=True)
    assert checkpoint.read_bytes() == whole
    before = memcart.load_map(finished)
    assert_frame_equal(memcart.load_map(copy)[before.columns], before, check_exact=True)


def test_a_model_is_kept_when_its_evaluation_fails(run, use_backend, tmp_path):
    run(tmp_path, models=2)

    class CannotLoad(NativeBackend):
        def load(self, checkpoint, hardware):
            raise MemoryError

    use_backend(CannotLoad)
    with pytest.raises(memcart.RunError, match="2 models could not be finished"):
        run(tmp_path)
    use_backend(NativeBackend)
    checkpoints = written(tmp_path, "*/models/*/*/*")
    assert run(tmp_path)["models"] == len(checkpoints) == 4
    assert written(tmp_path, "*/models/*/*/*") == checkpoints
    assert (
        "held_out_bleu"
        in mlflow_runs(f"sqlite:///{tmp_path}/mlflow.db")[1]["xx-yy model 03"].data.metrics
    )


@pytest.mark.parametrize("rate", [1e30, 1e4], ids=["to NaN", "finite"])
def test_a_hopeless_recipe_fails_first_and_leaves_the_folder_free(run, tmp_path, rate):
    with pytest.raises(memcart.InputError, match="diverges at once"):
        run(tmp_path, settings={"training.learning_rate": rate})
    assert not (tmp_path / "xx-yy/models").exists()
    assert run(tmp_path, models=2)["models"] == 2


def test_a_scorer_that_breaks_is_found_before_any_model_trains(run, use_backend, tmp_path):
    class CannotLoad(NativeBackend):
        def load(self, checkpoint, hardware):
            raise MemoryError("no room")

    use_backend(CannotLoad)
    with pytest.raises(memcart.RunError, match="trying the recipe failed: MemoryError: no room"):
        run(tmp_path)
    assert not (tmp_path / "xx-yy/models").exists()


def test_a_job_needs_an_absolute_folder(run, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    with pytest.raises(memcart.InputError, match="would be lost"):
        run("relative")
    with pytest.raises(memcart.InputError, match="would be lost"):
        run(tmp_path / "runtime_resources/working_dir_files/_ray_pkg_1/out")
    with pytest.raises(memcart.InputError, match="would be lost"):
        run(tmp_path, tracking_uri="sqlite:///relative.db")


def test_workers_of_another_version_are_refused(shared_ray, run, tmp_path, monkeypatch):
    monkeypatch.setattr("memcart.jobs.cluster.runner.__version__", "0.0.1")
    with pytest.raises(memcart.RunError, match=r"the driver has 0\.0\.1"):
        run(tmp_path)

"""Growing to a reliability, planning, comparing, and adding to a run."""

import json

import polars as pl
import pytest

import memcart
from memcart.config import Settings
from memcart.ensemble.pipeline import Growth
from memcart.progress import Display
from tests.helpers import mlflow_runs, written


def test_a_run_that_is_not_reliable_grows_as_far_as_it_may(run, copy, capsys):
    first_four = written(copy, "*/models/*/*/*")
    assert run(copy, models=6, until_reliability=0.9999)["models"] == 6
    assert "do not reach a reliability of 0.9999" in capsys.readouterr().err
    assert first_four.items() <= written(copy, "**/*").items()
    assert (memcart.status(copy)["state"], memcart.status(copy)["done"]) == ("done", 6)
    assert mlflow_runs(f"sqlite:///{copy}/mlflow.db")[1]["xx-yy"].data.metrics["models"] == 6


def test_each_language_pair_grows_by_its_own_forecast():
    growth = Growth(Settings(corpus=("a",), out="b", models=20, until_reliability=0.9), [])
    reached = {"enough": 0.91, "nearly": 0.89, "far": 0.3, "no signal": -0.1, "capped": 0.7}
    growth.models |= dict.fromkeys(reached, 4) | {"capped": 16}
    summaries = {
        k: {"reliability": {"cm": r}, "models": growth.models[k]} for k, r in reached.items()
    }
    assert growth.grow(summaries, Display())
    assert list(growth.models.values()) == [4, 6, 12, 8, 20]


def printed(capsys, *arguments):
    capsys.readouterr()
    memcart.command(*arguments)
    return capsys.readouterr().out


def test_the_plan_counts_what_the_run_then_makes(corpus, finished, tmp_path, capsys):
    options = "--langs=xx-yy", "--preset=smoke", "--models=4", "--json", "--out", tmp_path / "run"
    fleet = "--gpus=3", "--tokens-per-second=10", "--price=2"
    plan = json.loads(printed(capsys, "plan", corpus, *options, *fleet))
    assert not (tmp_path / "run").exists()

    tokens = pl.read_ipc(next(finished.glob("xx-yy/corpus/*/tokens-*")))
    targets = tokens["target"].list.len().sum()
    assert plan["corpora"]["xx-yy"]["target_tokens"] == targets
    assert plan["tasks"] == len(
        [*finished.glob("xx-yy/models/*"), *finished.glob("*/scores/*/*/*")]
    )
    on_disk = sum(file.stat().st_size for file in finished.glob("**/*") if file.is_file())
    assert plan["disk_bytes"] == pytest.approx(on_disk, rel=0.3)
    training_hours = 4 * 10 * targets / 2 / 10 / 3600  # Models, epochs, tokens and the rate.
    working_hours = plan["fleet"]["gpu_hours"] - plan["fleet"]["idle_gpu_hours"]
    assert training_hours < working_hours < 1.3 * training_hours
    # There are two waves after ten minutes of set-up, and two GPUs wait during the second.
    assert plan["fleet"]["hours"] == pytest.approx(working_hours / 2 + 10 / 60)
    assert plan["fleet"]["idle_gpu_hours"] == pytest.approx(working_hours / 2 + 3 * 15 / 60)
    assert plan["fleet"]["cost"] == pytest.approx(2 * plan["fleet"]["gpu_hours"])


def test_the_plan_of_a_begun_run_counts_what_is_left(corpus, finished, capsys):
    before = written(finished, "**/*")
    plan = printed(capsys, "plan", corpus, "--langs=xx-yy", "--models=6", "--out", finished)
    assert "6 (native, preset smoke); 4 are done" in plan
    assert "4 that train or score" in plan
    assert written(finished, "**/*") == before


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("plan a.tsv --price 3", "needs both --gpus and --tokens-per-second"),
        ("run a.tsv --out o --until-reliability 90", "--until-reliability should be less"),
        ("run a.tsv --out o --until-reliability 0.9 --models 2", "4 or more"),
        ("compare nothing other", "is not a run folder"),
    ],
)
def test_mistakes_are_named(line, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        memcart.command(*line.split())
    assert message in capsys.readouterr().err


def test_compare_writes_its_figure_and_table(finished, tmp_path, capsys):
    output = printed(capsys, "compare", finished, finished / "xx-yy", "--out", tmp_path)
    assert "200 shared pairs" in output
    assert "Warning: Both maps have the same seed" in output
    summary = json.loads((tmp_path / "comparison.json").read_text())
    assert summary["cm"]["pearson"] == pytest.approx(1)
    assert memcart.compare(finished, finished, out=tmp_path)["pairs"] == summary["pairs"]
    assert set(pl.read_parquet(tmp_path / "comparison.parquet")["difference"]) == {0}
    assert (tmp_path / "comparison.png").read_bytes().startswith(b"\x89PNG")


def test_the_folder_of_a_language_pair_stands_for_its_run(finished):
    assert memcart.status(finished / "xx-yy") == memcart.status(finished)


def test_tokens_can_be_added_later_and_never_outlive_their_map(run, copy):
    with pytest.raises(memcart.InputError, match="again with --tokens"):
        memcart.load_tokens(copy)
    run(copy, tokens=True)
    assert memcart.load_tokens(copy)["line"].n_unique() == 200
    run(copy, models=6)
    assert not (copy / "xx-yy/tokens.parquet").exists()


def test_a_setting_that_is_newer_than_the_run_cannot_be_changed_either(run, copy):
    stored = json.loads((copy / "run.json").read_text())
    for recipe in stored["design"]["recipes"]["xx-yy"], stored["preset_recipes"]["xx-yy"]:
        del recipe["training"]["averaged_share"]
    del stored["checksum"]
    (copy / "run.json").write_text(json.dumps(stored))
    with pytest.raises(memcart.InputError, match=r"averaged_share was 0\.0 and is now 0\.5"):
        run(copy, settings={"training.averaged_share": 0.5})
    assert run(copy)["models"] == 4

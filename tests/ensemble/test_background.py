"""Maps of a few pairs inside a larger corpus."""

import json
import shutil

import polars as pl
import pytest

import memcart
from memcart.hashing import digest
from memcart.models.native.backend import NativeBackend
from tests.generated import cipher_pairs, write_tsv
from tests.helpers import assert_same_map, exploding, mlflow_runs, written

PAIRS = cipher_pairs(60, 12) + cipher_pairs(1500, seed=1)
RECIPE = {"training.epochs": 15, "training.max_updates": None, "training.batch_tokens": 256}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("background")
    return write_tsv(folder / "focus.tsv", PAIRS[:60]), write_tsv(folder / "rest.tsv", PAIRS[60:])


@pytest.fixture(scope="module")
def focus_on(run, files):
    def focus_on(out, **options):
        defaults = {"corpus": files[0], "background": files[1], "settings": RECIPE, "models": 6}
        return run(out, **defaults | options)

    return focus_on


@pytest.fixture(scope="module")
def focused(focus_on, tmp_path_factory):
    folder = tmp_path_factory.mktemp("focused") / "run"
    focus_on(folder)
    return folder


def test_the_background_teaches_the_rule_so_that_only_exceptions_are_memorised(focused):
    table = memcart.load_map(focused)
    is_exception = pl.Series([pair.is_exception for pair in PAIRS[:60]])
    regular, exceptions = table.filter(~is_exception), table.filter(is_exception)
    assert regular["gs"].mean() > 0.6 > 0.1 > exceptions["gs"].mean()
    assert exceptions["cm"].mean() > 2 * regular["cm"].mean()


def test_the_summary_status_and_mlflow_show_the_bases(focused):
    summary = json.loads((focused / "xx-yy/summary.json").read_text())
    assert (summary["pairs"], summary["focus"]["bases"]) == (60, 2)
    assert f"|focused:{summary['focus']['background_pairs']}." in summary["signature"]
    assert memcart.status(focused)["done"] == 6
    runs = mlflow_runs(f"sqlite:///{focused}/mlflow.db")[1]
    assert sum("base" in name for name in runs) == 2


def test_a_focused_run_grows_and_replaces_a_lost_base(focus_on, focused, tmp_path):
    assert focus_on(tmp_path, models=2)["reliability"]["cm"] is None
    first_round = written(tmp_path, "xx-yy/models/*/*/*")
    shutil.rmtree(tmp_path / "xx-yy/bases/000")
    focus_on(tmp_path)
    assert first_round.items() <= written(tmp_path, "**/*").items()
    assert_same_map(tmp_path, focused)


def test_a_diverged_base_costs_only_its_rounds(focus_on, use_backend, tmp_path):
    class SecondBaseDiverges(NativeBackend):
        def train(self, pairs, tokeniser, training, folder):
            is_struck = training.seed == int(digest("base", 1, 1), 16) % 2**31
            recipe = exploding(self.recipe) if is_struck else self.recipe
            NativeBackend(recipe).train(pairs, tokeniser, training, folder)

    use_backend(SecondBaseDiverges)
    summary = focus_on(tmp_path, models=4)
    assert summary["rounds"] == [0]
    assert "base model 1 diverged" in summary["failures"]["2"]


def test_another_background_is_refused(focus_on, focused, tmp_path):
    with pytest.raises(memcart.InputError, match="background has other text"):
        focus_on(focused, background=write_tsv(tmp_path / "less.tsv", PAIRS[100:]))


def test_a_small_background_is_trained_on_without_bases(run, corpus, tmp_path):
    summary = run(tmp_path, focus=100, models=2)
    assert summary["focus"]["bases"] == 0
    record = json.loads((tmp_path / "xx-yy/models/000/model.json").read_text())
    longest = max(len(pair.target.split()) + 1 for pair in cipher_pairs(200, 10))
    assert record["epochs"][0]["tokens"] > 55 * longest  # More than half of the focus can hold.


def test_the_plan_counts_the_bases(files, capsys):
    options = "--langs=xx-yy", "--preset=smoke", "--models=40", "--json"
    memcart.command("plan", files[0], "--background", files[1], *options)
    plan = json.loads(capsys.readouterr().out)
    assert (plan["base_models"], plan["corpora"]["xx-yy"]["pairs"]) == (4, 60)


def test_features_count_words_in_the_background_too(focused, tmp_path):
    folder = shutil.copytree(focused, tmp_path / "run")
    memcart.features(folder, back_translation="none", alignment=False)
    assert len(pl.read_parquet(folder / "xx-yy/features.parquet")) == 60

"""The preset `auto` corrects its number of epochs after the first round."""

import json
from dataclasses import replace

import pytest

import memcart
from memcart.models.auto import auto
from memcart.models.native.backend import NativeBackend
from memcart.models.registry import BACKENDS
from tests.helpers import assert_same_map, mlflow_runs, written

TOO_FEW_EPOCHS = 6


def undertrained(text_bytes):
    recipe = auto(text_bytes)
    training = replace(recipe.training, epochs=TOO_FEW_EPOCHS, batch_tokens=128)
    return replace(recipe, training=training)


@pytest.fixture(scope="module", autouse=True)
def _make_the_rule_miss():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(BACKENDS, "native", replace(BACKENDS["native"], auto=undertrained))
        yield


@pytest.fixture(scope="module")
def corrected(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("corrected") / "run"
    run(folder, preset=None)
    return folder


def design_of(folder):
    return json.loads((folder / "run.json").read_text())["design"]


def test_the_pilot_brings_tm_into_range_and_all_models_use_its_epochs(corrected):
    design, summary = (
        design_of(corrected),
        json.loads((corrected / "xx-yy/summary.json").read_text()),
    )
    first, *_, last = design["pilots"]["xx-yy"]["trials"]
    assert (first["epochs"], first["mean_tm"] < 0.4) == (TOO_FEW_EPOCHS, True)
    assert 0.4 < summary["mean"]["tm"] < 0.8
    assert summary["recipe"]["training"]["epochs"] == last["epochs"] > TOO_FEW_EPOCHS
    assert "|preset:auto|" in summary["signature"]
    records = [json.loads(file.read_text()) for file in corrected.glob("xx-yy/models/*/model.json")]
    assert [len(record["epochs"]) for record in records] == [last["epochs"]] * 4
    assert not (corrected / "xx-yy/pilot").exists()
    client, runs = mlflow_runs(f"sqlite:///{corrected}/mlflow.db")
    assert (
        len(client.get_metric_history(runs["xx-yy model 00"].info.run_id, "loss")) == last["epochs"]
    )


def test_a_pilot_that_was_cut_off_resumes_to_the_same_map(run, corrected, use_backend, tmp_path):
    class CutOff(NativeBackend):
        def train(self, *arguments):
            if self.recipe.training.epochs != TOO_FEW_EPOCHS:
                raise memcart.RunError("cut off")
            super().train(*arguments)

    use_backend(CutOff)
    with pytest.raises(memcart.RunError, match="cut off"):
        run(tmp_path, preset=None)
    assert len(design_of(tmp_path)["pilots"]["xx-yy"]["trials"]) == 1
    assert memcart.status(tmp_path)["done"] == 0
    use_backend(NativeBackend)
    run(tmp_path, preset=None)
    assert_same_map(tmp_path, corrected)


def test_a_corrected_run_repeats_nothing(run, corrected):
    before = written(corrected, "xx-yy/**/*")
    run(corrected, preset=None)
    assert written(corrected, "xx-yy/**/*") == before


def test_a_recipe_that_the_user_changed_is_kept_and_judged_early(run, tmp_path, capsys):
    summary = run(tmp_path, preset=None, settings={"training.epochs": 1})
    printed = " ".join(capsys.readouterr().err.split())
    assert summary["recipe"]["training"]["epochs"] == 1
    assert not summary["usable"]
    assert "did not learn" in summary["reason"]
    for words in "and 1 epoch.", "4 models will take about", "first round shows":
        assert words in printed


def test_the_pilot_never_shortens_a_continuation(run, tmp_path, monkeypatch):
    monkeypatch.setattr("memcart.models.auto.correct_epochs", lambda *_: 1)
    summary = run(tmp_path, preset="auto", models=2, focus=30)
    assert summary["focus"]["continuation"]["epochs"] == round(0.3 * TOO_FEW_EPOCHS) > 1

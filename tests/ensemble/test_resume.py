import gzip
import json
import re
import shutil
from dataclasses import replace

import pytest
from polars.testing import assert_frame_equal

import memcart
from memcart.jobs.runner import Runner
from memcart.models import recipe
from memcart.storage.location import Location
from tests.generated import cipher_pairs, write_tsv
from tests.helpers import assert_same_map, mlflow_runs, written

CHECKPOINTS = "*/models/*/*/*.safetensors"


def test_the_same_seed_gives_the_same_map_and_another_seed_does_not(run, finished, tmp_path):
    run(tmp_path / "same")
    run(tmp_path / "other", seed=2)
    assert_same_map(tmp_path / "same", finished)
    assert (memcart.load_map(tmp_path / "other")["cm"] != memcart.load_map(finished)["cm"]).all()


def test_the_map_does_not_depend_on_shard_size(run, finished, tmp_path):
    run(tmp_path, settings={"shard_size": 33})
    assert_frame_equal(
        memcart.load_map(tmp_path), memcart.load_map(finished), abs_tol=1e-6, rel_tol=0
    )


def test_a_finished_run_starts_no_task_even_from_a_moved_corpus(run, copy, corpus, monkeypatch):
    moved = copy.parent / "moved.tsv.gz"
    moved.write_bytes(gzip.compress(corpus.read_bytes()))
    before = written(copy, "xx-yy/**/*")
    monkeypatch.setattr(Runner, "submit", lambda *_, **__: pytest.fail("a task was started"))
    summary = Location.of(copy / "xx-yy/summary.json").read_json()
    assert run(copy, corpus=moved, preset=None) == summary
    assert written(copy, "xx-yy/**/*") == before


def test_more_models_trains_only_the_new_ones(run, finished, tmp_path):
    summary = run(tmp_path, models=2)
    assert summary["reliability"] == {"tm": None, "gs": None, "cm": None}
    assert memcart.load_map(tmp_path)["cm_se"].is_null().all()
    first_two = written(tmp_path, CHECKPOINTS) | written(tmp_path, "*/scores/*/*/*")

    assert run(tmp_path, models=4)["models"] == 4
    assert first_two.items() <= written(tmp_path, "**/*").items()
    assert_same_map(tmp_path, finished)
    client, runs = mlflow_runs(f"sqlite:///{tmp_path}/mlflow.db")
    assert len(runs) == 6
    assert runs["xx-yy"].data.metrics["models"] == 4
    assert len(client.get_metric_history(runs["xx-yy model 00"].info.run_id, "loss")) == 10


def test_bleu_is_added_without_training_and_then_stays(run, copy):
    before = written(copy, CHECKPOINTS)
    assert "bleu_cm" not in memcart.load_map(copy)
    run(copy, bleu=True)
    assert "tok:13a" in run(copy)["bleu"]["signature"]
    assert memcart.load_map(copy)["bleu_cm"].is_not_null().all()
    assert written(copy, CHECKPOINTS) == before


@pytest.mark.parametrize(
    "pattern",
    ["scores/001/*/*", "map.parquet", "summary.json", "splits/*", "corpus/*/*", "vocabulary/*/*"],
)
def test_a_truncated_file_is_made_again_without_training(run, copy, finished, pattern):
    before, sizes = written(copy, CHECKPOINTS), {}
    for file in copy.glob(f"xx-yy/{pattern}"):
        sizes[file] = file.stat().st_size
        file.write_bytes(file.read_bytes()[:100])
    run(copy)
    assert sizes
    assert {file: file.stat().st_size for file in sizes} == sizes
    assert written(copy, CHECKPOINTS) == before
    assert_same_map(copy, finished)


def test_a_lost_checkpoint_is_trained_again_only_if_it_is_needed(run, copy, finished):
    for checkpoint in copy.glob(CHECKPOINTS):
        checkpoint.unlink()
    shutil.rmtree(copy / "xx-yy/scores/002")
    run(copy)
    assert [file.parts[-3] for file in copy.glob(CHECKPOINTS)] == ["002"]
    assert_same_map(copy, finished)


def test_only_the_wanted_checkpoints_are_kept_and_more_scores_bring_others_back(
    run, copy, finished
):
    run(copy, settings={"keep_checkpoints": 3})
    assert sorted(file.parts[-3] for file in copy.glob(CHECKPOINTS)) == ["000", "001", "002"]
    run(copy, bleu=True, settings={"keep_checkpoints": "none"})
    assert not list(copy.glob(CHECKPOINTS))
    with_bleu = memcart.load_map(copy)
    assert with_bleu["bleu_cm"].is_not_null().all()
    assert with_bleu["cm"].equals(memcart.load_map(finished)["cm"])


def test_a_run_outlives_a_retuned_preset(run, copy, monkeypatch):
    old = recipe.smoke()
    new = replace(old, model=replace(old.model, width=64))
    monkeypatch.setitem(recipe.PRESETS, "smoke", lambda: new)
    assert "preset:smoke|" in run(copy)["signature"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 7}, "seed was 1 and is now 7"),
        ({"preset": "tiny"}, "preset was smoke and is now tiny."),
        ({"settings": {"training.epochs": 3}}, "training.epochs was 10 and is now 3"),
        ({"settings": {"shard_size": 9}}, "shard_size was 250000 and is now 9"),
        ({"langs": "xx-zz"}, "langs was xx-yy and is now xx-zz"),
    ],
)
def test_another_run_is_refused_by_name_and_nothing_is_touched(run, finished, change, message):
    before = written(finished, "**/*")
    with pytest.raises(memcart.InputError, match=f"holds another run: {re.escape(message)}"):
        run(finished, **change)
    assert written(finished, "**/*") == before


def test_another_corpus_or_precision_is_refused(run, finished, tmp_path):
    with pytest.raises(memcart.InputError, match="the xx-yy corpus has other text"):
        run(finished, corpus=write_tsv(tmp_path / "other.tsv", cipher_pairs(200, 11)))
    stored = json.loads((finished / "run.json").read_text())["precision"]
    with pytest.raises(memcart.InputError, match=f"precision was {stored}"):
        run(finished, settings={"precision": "bf16" if stored == "fp32" else "fp32"})


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "is in the way"), ("{", "damaged"), ('{"format_version": 99}', "Upgrade memcart")],
)
def test_results_of_unknown_origin_are_never_built_on(run, copy, content, message):
    (copy / "run.json").unlink()
    (copy / "run.backup.json").unlink()
    if content:
        (copy / "run.json").write_text(content)
    with pytest.raises(memcart.InputError, match=message):
        run(copy)


def test_a_copied_run_keeps_its_mlflow_artifacts_to_itself(run, copy, finished):
    before = written(finished, "**/*")
    run(copy, models=2)
    assert written(finished, "**/*") == before
    assert mlflow_runs(f"sqlite:///{copy}/mlflow.db")[1]["xx-yy"].info.artifact_uri.startswith(
        copy.as_uri()
    )


def test_a_map_opens_from_the_run_its_own_folder_or_its_file(finished, tmp_path):
    alone = shutil.copytree(finished / "xx-yy", tmp_path / "shared with me")
    assert_same_map(alone, finished)
    assert_same_map(alone / "map.parquet", finished)
    assert memcart.load_scores(finished / "xx-yy").equals(memcart.load_scores(finished))
    with pytest.raises(memcart.InputError, match="holds xx-yy"):
        memcart.load_map(finished, "en-de")
    with pytest.raises(memcart.InputError, match=r"model 9 .* not scored"):
        memcart.load_scores(finished, models=[9])
    with pytest.raises(memcart.InputError, match="not a run folder"):
        memcart.load_map(tmp_path)

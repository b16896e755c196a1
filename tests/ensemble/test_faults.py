"""What befalls a run on a cluster. Each ends in the map of an undisturbed run."""

import json
import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

import memcart
from memcart.hashing import model_seed
from memcart.jobs.cluster import runner
from memcart.jobs.job import FunctionJob
from memcart.models.native.backend import NativeBackend
from memcart.progress import RichDisplay
from memcart.results.run_folder import RunFolder
from memcart.storage.location import Location
from tests.helpers import assert_same_map, free_port, mlflow_runs, wait_until, written

pytestmark = pytest.mark.usefixtures("shared_ray")

OFTEN = {"save_every_seconds": 0}


def record(folder, model):
    return json.loads((folder / f"xx-yy/models/{model:03}/model.json").read_text())


def test_a_worker_is_killed_in_mid_training(run, use_backend, finished, tmp_path, capsys):
    updates = tmp_path / "updates"

    class Mortal(NativeBackend):
        def train(self, pairs, tokeniser, training, folder):
            def on_update(done, total):
                training.on_update(done, total)
                if training.seed == model_seed(1, 2):
                    with updates.open("a") as log:
                        print(done, file=log)
                    if done == 7 and not training.resume_from:
                        os.kill(os.getpid(), signal.SIGKILL)

            super().train(pairs, tokeniser, replace(training, on_update=on_update), folder)

    use_backend(Mortal)
    run(tmp_path, settings=OFTEN)
    assert "model 2: training: its worker was killed" in capsys.readouterr().err
    assert updates.read_text().split()[:9] == list("123456778")
    assert record(tmp_path, 2)["resumed_at"] == [6]
    assert [epoch["loss"] for epoch in record(tmp_path, 2)["epochs"]] == [
        epoch["loss"] for epoch in record(finished, 2)["epochs"]
    ]
    assert not list(tmp_path.glob("*/models/*/states"))
    assert_same_map(tmp_path, finished)


@pytest.mark.parametrize("keep", ["all", "none"])
def test_a_stale_attempt_finishes_after_its_retry(run, finished, tmp_path, monkeypatch, keep):
    """The driver is told that a worker died, which in truth ends later, with other weights."""
    trained, gate, start, stale = tmp_path / "trained", tmp_path / "gate", runner.start_attempt, []

    class Stale(NativeBackend):
        def train(self, pairs, tokeniser, training, folder):
            super().train(pairs, tokeniser, replace(training, seed=99), folder)
            trained.touch()
            while not gate.exists():
                time.sleep(0.05)

    def cut_off(name, job, needs, *where):
        if name == "xx-yy model 1: training" and not stale:
            dataset = replace(job.dataset, backend=Stale(job.dataset.backend.recipe))
            stale.append(start(name, replace(job, dataset=dataset), needs))
            wait_until(trained.exists)
            return start(name, FunctionJob(os._exit, 1), needs)
        return start(name, job, needs, *where)

    monkeypatch.setattr(runner, "start_attempt", cut_off)
    out, settings = tmp_path / "run", {"keep_checkpoints": keep}
    try:
        run(out, settings=settings)
        before = written(out, "xx-yy/**/*.*")
        before.pop(out / "xx-yy/models/001/progress.json", None)  # The stale one still beats.
    finally:
        gate.touch()
    result, _ = runner.fetch_result(stale[0])
    assert result.checkpoint.hash == record(finished, 1)["checkpoint"]["hash"]
    run(out, settings=settings)
    assert written(out, "xx-yy/**/*.*") == before
    assert_same_map(out, finished)


def test_writes_fail_for_a_while(run, finished, tmp_path, monkeypatch):
    """A file lies where a folder must go: for a checkpoint and for a shard until each has failed
    once, and for another model's states throughout."""
    checkpoint = tmp_path / "xx-yy/models/002" / record(finished, 2)["checkpoint"]["hash"]
    obstacles = {"model 2: training": checkpoint, "model 3: scoring": tmp_path / "xx-yy/scores/003"}
    claim = RunFolder.claim

    def claim_and_obstruct(folder, identity):
        for file in *obstacles.values(), tmp_path / "xx-yy/models/001/states":
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch()
        return claim(folder, identity)

    def mend(self, text, style=None):
        for task in [task for task in obstacles if task in text and "Trying again" in text]:
            obstacles.pop(task).unlink()

    monkeypatch.setattr(RichDisplay, "say", mend)
    monkeypatch.setattr(RunFolder, "claim", claim_and_obstruct)
    run(tmp_path, settings=OFTEN)
    assert not obstacles
    assert record(tmp_path, 2)["resumed_at"]
    assert "Not a directory" in record(tmp_path, 1)["unsaved"]
    assert_same_map(tmp_path, finished)


def test_the_mlflow_server_is_down_throughout(run, finished, tmp_path, capsys):
    down = f"http://me:secret@127.0.0.1:{free_port()}"
    run(tmp_path, tracking_uri=down)
    assert_same_map(tmp_path, finished)
    with pytest.raises(SystemExit, match="1"):
        memcart.command("track", tmp_path, "--tracking-uri", down)
    with pytest.raises(SystemExit, match="2"):
        memcart.command("track", tmp_path)
    printed = capsys.readouterr().err
    assert "MLflow's records are incomplete" in printed
    assert "Error: MLflow did not accept all records" in printed
    assert "Error: This run logged to http://***@127.0.0.1" in printed
    assert "secret" not in printed + next(tmp_path.glob("commands/*")).read_text()

    for _ in range(2):
        memcart.command("track", tmp_path, "--tracking-uri", f"sqlite:///{tmp_path}/later.db")
    client, runs = mlflow_runs(f"sqlite:///{tmp_path}/later.db")
    _, live = mlflow_runs(f"sqlite:///{finished}/mlflow.db")
    assert len(runs) == 6
    for name in runs.keys() - {tmp_path.name}:
        ours, theirs = runs[name].data, live[name].data
        assert (runs[name].info.status, ours.params) == ("FINISHED", theirs.params)
        assert ours.metrics | {"tokens_per_second": 0} == theirs.metrics | {"tokens_per_second": 0}
    assert len(client.get_metric_history(runs["xx-yy model 00"].info.run_id, "loss")) == 10
    assert len(list(tmp_path.glob("later-artifacts/*/artifacts/*"))) == 2


def test_two_drivers_on_one_folder(run, finished, tmp_path):
    settings = OFTEN | {"keep_checkpoints": "none"}
    with ThreadPoolExecutor() as threads:
        first, second = threads.map(lambda _: run(tmp_path, settings=settings), range(2))
    assert first == second == Location.of(finished / "xx-yy/summary.json").read_json()
    assert memcart.status(tmp_path)["state"] == "done"
    assert_same_map(tmp_path, finished)


def test_two_drivers_whose_weights_differ_never_mix_them(run, use_backend, tmp_path):
    """As on GPUs, where no two attempts are alike. Each model has two shards."""

    class Unrepeatable(NativeBackend):
        def train(self, pairs, tokeniser, training, folder):
            seed = int.from_bytes(os.urandom(3))
            super().train(pairs, tokeniser, replace(training, seed=seed), folder)

    use_backend(Unrepeatable)
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda _: run(tmp_path, settings={"shard_size": 100}), range(2)))
    checkpoints = written(tmp_path, "*/models/*/*/*")
    run(tmp_path, settings={"shard_size": 100})
    shared = memcart.load_map(tmp_path)
    shutil.rmtree(tmp_path / "xx-yy/scores")
    (tmp_path / "xx-yy/map.parquet").unlink()
    run(tmp_path, settings={"shard_size": 100})
    assert memcart.load_map(tmp_path).equals(shared)
    assert written(tmp_path, "*/models/*/*/*") == checkpoints


def test_of_two_different_runs_that_claim_a_folder_at_once_one_gets_it(
    finished, tmp_path, monkeypatch
):
    """The second comes between the first's finding the folder free and its writing there."""
    folder, first = RunFolder.at(tmp_path), RunFolder.at(finished).identity()
    second, write = (
        replace(first, id="b", design=replace(first.design, seed=2)),
        Location.write_json,
    )

    def interleave(file, value):
        if file.name == "run.json" and value["id"] == first.id:
            with pytest.raises(memcart.InputError, match="Another run is starting"):
                folder.claim(second)
        write(file, value)

    monkeypatch.setattr(Location, "write_json", interleave)
    assert folder.claim(first) == first
    with pytest.raises(memcart.InputError, match="seed was 1 and is now 2"):
        folder.claim(second)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["run.backup.json", "run.json"]

import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import memcart
from memcart.hashing import model_seed
from memcart.models.native.backend import NativeBackend
from tests.helpers import wait_until, written


def states(folder):
    return [model["state"] for model in memcart.status(folder)["pairs"]["xx-yy"]["models"]]


def test_a_finished_run_is_done_and_is_only_read(finished, capsys):
    before = written(finished, "**/*")
    assert memcart.command("status", finished, "--json") == str(finished)
    status = json.loads(capsys.readouterr().out)
    assert [status[key] for key in ("state", "done", "running", "failed")] == ["done", 4, 0, 0]
    assert status["pairs"]["xx-yy"]["map"] == {"models": 4, "is_current": True}
    assert written(finished, "**/*") == before


def test_what_is_missing_shows_even_without_the_commands(copy):
    shutil.rmtree(copy / "commands")
    assert memcart.status(copy)["state"] == "done"
    shutil.rmtree(copy / "xx-yy/scores/002")
    assert states(copy) == ["done", "done", "waiting", "done"]
    assert memcart.status(copy)["state"] == "interrupted"
    assert memcart.status(copy)["pairs"]["xx-yy"]["map"]["is_current"] is False


def test_scoring_overlaps_with_training_and_a_failure_shows_at_once(
    run, use_backend, tmp_path, monkeypatch, capsys
):
    gate = tmp_path / "gate"

    class Uneven(NativeBackend):
        def train(self, pairs, tokeniser, training, folder):
            if training.seed == model_seed(1, 1):
                raise ValueError("no \x1b[2J luck")
            while training.seed in (model_seed(1, 3), model_seed(1, 5)) and not gate.exists():
                time.sleep(0.05)
            super().train(pairs, tokeniser, training, folder)

    use_backend(Uneven)
    out = tmp_path / "run"
    with ThreadPoolExecutor() as threads:
        running = threads.submit(run, out, models=8)
        try:
            wait_until((out / "run.json").exists)
            expected = ["done", "failed", "done", "training", "done", "training", *["waiting"] * 2]
            wait_until(lambda: states(out) == expected, 120)
            memcart.command("status", out)
            with monkeypatch.context() as later:  # As if the driver had been killed long ago.
                later.setattr("memcart.storage.heartbeat._SILENT_SECONDS", 0)
                assert memcart.status(out)["state"] == "interrupted"
                assert "training" not in states(out)
        finally:
            gate.touch()
        assert isinstance(running.exception(), memcart.RunError)
    printed = capsys.readouterr().out
    assert f"{out}: running" in printed
    assert "xx-yy        3        2        2        1  none yet" in printed
    assert r"xx-yy model 1: failed: ValueError: no \x1b[2J luck" in printed
    assert "xx-yy models 3, 5: training" in printed
    assert memcart.status(out)["state"] == "failed"


def test_another_folder_is_refused(tmp_path):
    (tmp_path / "file").touch()
    for place in tmp_path, tmp_path / "none", tmp_path / "file":
        with pytest.raises(memcart.InputError, match="not a run folder"):
            memcart.status(place)

"""The GPU benchmark on a CPU, with only the libraries that a bare GPU machine has."""

import json
import os
import subprocess
import sys
import zipfile

import pytest

import memcart
from memcart.bench.gpu import checks
from memcart.bench.gpu.__main__ import main
from memcart.errors import RunError
from memcart.models.backend import Hardware
from memcart.models.native.dropout import NO_DROPOUT
from tests.generated import cipher_pairs
from tests.helpers import assert_same_map
from tests.services import PROJECT

FIVE = "torch", "numpy", "pyarrow", "sentencepiece", "safetensors"
WITH_TORCH = "torchgen", "functorch", "filelock", "typing_extensions", "sympy", "mpmath", "jinja2"
WITH_TORCH += "markupsafe", "networkx", "triton"
PYTEST = "pytest", "pluggy", "iniconfig", "packaging", "pygments", "py", "tests"
HIDE_THE_REST = """
import sys
from importlib.machinery import PathFinder

allowed = sys.stdlib_module_names | {{"memcart", *{allowed!r}}}

class Allowed(PathFinder):
    @classmethod
    def find_spec(cls, name, *arguments):
        if name.partition(".")[0] in allowed or name.startswith("_"):
            return super().find_spec(name, *arguments)

sys.meta_path[sys.meta_path.index(PathFinder)] = Allowed
"""


def run_bare(folder, *arguments, allowed=()):
    """Run the benchmark, and hide all other packages from it and from its child processes."""
    script = HIDE_THE_REST.format(allowed=FIVE + WITH_TORCH + allowed)
    (folder / "sitecustomize.py").write_text(script)
    env = os.environ | {"PYTHONPATH": f"{folder}:{PROJECT}"}
    assert subprocess.run([sys.executable, "-c", "import polars"], env=env).returncode
    command = [sys.executable, "-m", "memcart.bench.gpu", "--device=cpu", "--quick", *arguments]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def corpus(tmp_path):
    pairs = [{"source": pair.source, "target": pair.target} for pair in cipher_pairs(200, 10)]
    pairs.append({side: text.upper() for side, text in pairs[0].items()})
    (file := tmp_path / "pairs.jsonl").write_text("".join(f"{json.dumps(p)}\n" for p in pairs))
    return file


@pytest.mark.slow
def test_all_three_parts_run_on_a_bare_machine(tmp_path):
    output, out = run_bare(tmp_path, allowed=PYTEST), tmp_path / "memcart-gpu"
    assert (out / "tests.txt").read_text().count("passed") == len(checks.CHECKS) + 1
    rows = [line.split() for line in output.splitlines() if line.endswith("x")]
    assert [row[0] for row in rows] == ["auto-6MB", "auto-60MB", "paper"]
    assert "Self CPU" in (out / "profile-auto-6MB.txt").read_text()
    assert "holds the scores of 4 models" in (out / "ensemble.txt").read_text()


def test_the_archive_of_a_bare_machine_gives_the_map_of_an_ordinary_run(corpus, tmp_path):
    archive = tmp_path / "memcart-gpu/ensemble.zip"
    options = "ensemble", f"--corpus={corpus}", "--epochs=3"
    run_bare(tmp_path, *options, "--models=2")
    assert "Training 2 models" in run_bare(tmp_path, *options)
    assert not any(name.endswith(".safetensors") for name in zipfile.ZipFile(archive).namelist())

    memcart.command("bench", "map", archive, corpus, "--langs=xx-yy", "--out", tmp_path / "gpu")
    same = {"langs": "xx-yy", "preset": "smoke", "models": 4, "settings": {"training.epochs": 3}}
    memcart.run(corpus, out=tmp_path / "run", **same)
    assert_same_map(tmp_path / "gpu", tmp_path / "run")
    assert not list(tmp_path.glob("gpu/**/*.safetensors"))

    corpus.write_text(corpus.read_text().replace("ba", "bo"))
    with pytest.raises(SystemExit, match="2"):
        memcart.command("bench", "map", archive, corpus, "--langs=xx-yy", "--out", tmp_path / "b")
    assert not (tmp_path / "b").exists()
    before = archive.read_bytes()
    assert main(["--device=cpu", "--quick", f"--out={archive.parent}", *options]) == 2
    assert archive.read_bytes() == before


def test_a_corpus_in_another_format_gets_the_command_that_converts_it(tmp_path, capsys):
    (corpus := tmp_path / "en-de.tsv").write_text("One.\tEins.\n")
    assert main(["ensemble", "--device=cpu", f"--corpus={corpus}", f"--out={tmp_path}"]) == 2
    assert "memcart check CORPUS --dump" in capsys.readouterr().err


def test_a_frozen_dropout_mask_fails_the_tests(monkeypatch):
    monkeypatch.setattr(checks, "Dropout", lambda rate: NO_DROPOUT)
    monkeypatch.setattr(checks, "CHECKS", [checks.check_dropout_differs_between_replays])
    monkeypatch.setattr(checks, "find_spec", lambda name: None)
    lines = []
    with pytest.raises(RunError, match="failed"):
        lines.extend(checks.run_checks(Hardware(), quick=True))
    assert lines[0].startswith("FAILED  dropout differs")

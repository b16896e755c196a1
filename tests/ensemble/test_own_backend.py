"""`--backend MODULE:CLASS`, with the documented example."""

import shutil
from pathlib import Path

import pytest

import memcart
from tests.generated import Pair, cipher_pairs, write_tsv
from tests.helpers import memcart_command, mlflow_runs

EXAMPLE = Path(__file__).parents[2] / "examples/word_table.py"


def test_the_example_maps_a_corpus_from_the_users_own_folder(tmp_path):
    shutil.copy(EXAMPLE, tmp_path / "mine.py")
    names = [Pair(f"name{n}", f"Name{n}") for n in range(10)]  # Known only from their own pair.
    write_tsv(tmp_path / "xx-yy.tsv", names + cipher_pairs(300))
    arguments = "run", "xx-yy.tsv", "--backend=mine:WordTable", "--models=4", "--out=run", "--bleu"
    done = memcart_command(*arguments, "--set", "trainer.smoothing=1e-4", cwd=tmp_path)
    assert done.returncode == 0, done.stderr

    cm = memcart.load_map(tmp_path / "run")["cm"]
    assert cm[:10].min() > 0.9 > 0.1 > cm[10:].max()
    _, runs = mlflow_runs(f"sqlite:///{tmp_path}/run/mlflow.db")
    assert runs["xx-yy model 03"].data.params["trainer.smoothing"] == "0.0001"

    changed = memcart_command(*arguments, cwd=tmp_path)
    assert "trainer.smoothing was 0.0001 and is now 0.001" in changed.stderr
    native = memcart_command(*arguments, "--backend=native", cwd=tmp_path)
    assert "backend was mine:WordTable and is now native" in native.stderr


@pytest.mark.parametrize(
    ("backend", "settings", "message"),
    [
        ("fairsec", {}, "Did you mean fairseq"),
        ("trainers/mine.py:Mine", {}, "the form MODULE:CLASS"),
        ("no_such_module:Mine", {}, "No module named 'no_such_module'"),
        ("examples.word_table:Mine", {}, "no attribute 'Mine'"),
        ("examples.word_table:Words", {}, "must be a dataclass that inherits"),
        ("unfinished:Mine", {}, "abstract methods? '?learn_tokeniser"),
        ("examples.word_table:WordTable", {"training.epochs": 1}, "no setting 'training.epochs'"),
    ],
)
def test_mistakes_are_named(tmp_path, monkeypatch, backend, settings, message):
    (tmp_path / "unfinished.py").write_text(
        "import dataclasses, memcart.backend\n"
        "@dataclasses.dataclass\n"
        "class Mine(memcart.backend.Backend): pass"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(memcart.InputError, match=message):
        memcart.run("xx-yy.tsv", out=tmp_path / "run", backend=backend, settings=settings)


def test_tokens_need_a_tokeniser_with_spans(run, tmp_path):
    with pytest.raises(memcart.InputError, match="needs a tokeniser with `spans`"):
        run(tmp_path, backend="examples.word_table:WordTable", preset=None, tokens=True)

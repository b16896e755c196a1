"""What the Python functions do differently from the commands."""

import json
import re

import polars as pl
import pytest

import memcart
from memcart.models.native.model import NativeModel
from tests.generated import cipher_pairs, write_tsv


@pytest.fixture
def corpus(tmp_path):
    return write_tsv(tmp_path / "xx-yy.tsv", cipher_pairs(60))


def test_check_returns_what_the_command_prints(corpus, capsys):
    memcart.command("check", corpus, "--sample", 40, "--json")
    report = memcart.check(corpus, sample=40)
    assert report == json.loads(capsys.readouterr().out)
    assert report["corpora"]["xx-yy"]["pairs"] == 40


def test_plan_writes_nothing(corpus, tmp_path):
    options = {"preset": "smoke", "models": 6, "out": tmp_path / "run"}
    found = memcart.plan(corpus, gpus=2, tokens_per_second=1000, price=3, **options)
    assert (found["models"], found["tasks"]) == (6, 12)
    assert found["fleet"]["cost"] == pytest.approx(3 * found["fleet"]["gpu_hours"])
    assert not (tmp_path / "run").exists()


def test_select_without_a_file_returns_what_it_would_write(mapped, tmp_path):
    options = {"top": 0.1, "polygon": [(0, 0), (1, 0), (1, 1), (0, 1)], "record": False}
    memcart.select(mapped, "xx-yy", to=tmp_path / "top.parquet", **options)
    frame = memcart.select(mapped, "xx-yy", **options)
    assert len(frame) == 40
    assert frame.equals(pl.read_parquet(tmp_path / "top.parquet"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda file: memcart.run(file, out="run", models=5), "models must be an even number"),
        (lambda file: memcart.run(file), "^Name a folder for the results with `out`"),
        (
            lambda file: memcart.run(file, out="run", settings={"modles": 4}),
            "^`settings`: .* models",
        ),
        (lambda file: memcart.check(file, dump=file.parent / "taken"), r"Add `overwrite=True` to"),
        (lambda file: memcart.check(file, smaple=3), "Did you mean sample"),
        (lambda file: memcart.plan(file, gpus=2), "needs both `gpus` and `tokens_per_second`"),
        (lambda file: memcart.ablate("run", test=file), "one of `grid`, `regions` and `train_on`"),
        (lambda file: memcart.select("run", top=3, control="a.tsv"), "^`control` needs `to`"),
        (
            lambda file: list(memcart.read_pairs(file.parent / "ragged.xx-yy.tsv")),
            r'settings={"skip_ragged": True}',
        ),
    ],
)
def test_errors_name_arguments_and_not_flags(corpus, call, message, monkeypatch):
    monkeypatch.chdir(corpus.parent)
    (corpus.parent / "taken").touch()
    (corpus.parent / "ragged.xx-yy.tsv").write_text(corpus.read_text() + "a\tb\tc\n")
    with pytest.raises(memcart.InputError, match=message) as raised:
        call(corpus)
    assert "--" not in str(raised.value)


@pytest.mark.parametrize("name", ["data/--out/a.tsv", "news --seed 3.tsv", "a --final.tsv"])
def test_errors_keep_the_users_own_text(name):
    with pytest.raises(memcart.InputError, match=re.escape(name)):
        memcart.check(name, langs="xx-yy")


def test_token_scores_cost_no_further_pass(corpus, tmp_path, monkeypatch):
    def count_scored_pairs(name, **options):
        scored.clear()
        memcart.run(corpus, out=tmp_path / name, preset="smoke", models=2, **options)
        return sum(scored)

    scored, score = [], NativeModel.score
    monkeypatch.setattr(
        NativeModel, "score", lambda model, pairs: scored.append(len(pairs)) or score(model, pairs)
    )
    assert count_scored_pairs("tokens", tokens=True) == count_scored_pairs("plain") > 0
    assert memcart.load_tokens(tmp_path / "tokens")["line"].n_unique() == 60

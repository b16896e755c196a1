"""`memcart audit --map`, which ranks a model's training pairs against a map."""

import shutil

import numpy as np
import polars as pl
import pytest

import memcart
from memcart.errors import InputError
from tests.generated import cipher_pairs

PAIRS = [(pair.source, pair.target) for pair in cipher_pairs(260)]
MAPPED, OTHERS = PAIRS[:200], PAIRS[200:]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("excess") / "run"
    memcart.run(MAPPED, langs="xx-yy", out=out, models=2, preset="smoke")
    return out


def rank(run, pairs, out, **options):
    options = {"langs": "xx-yy", "map": run, "insertion": False} | options
    memcart.audit(run / "xx-yy/models/000", pairs, out=out, **options)
    return pl.read_csv(out / "memorised.csv")


def score(run, model, pairs):
    return memcart.score(run / f"xx-yy/models/{model:03}", pairs)["likelihood"].to_numpy()


def test_a_model_of_a_map_of_two_gets_the_maps_own_cm(run, tmp_path):
    ranked = rank(run, None, tmp_path, map=None)
    assert len(ranked) == 100
    assert ranked["excess"].is_sorted(descending=True)
    both = ranked.join(memcart.load_map(run), "line")
    np.testing.assert_allclose(both["excess"], both["cm"], atol=1e-4)


def test_pairs_outside_the_map_are_scored_by_the_models_that_never_saw_a_twin(run, tmp_path):
    twin = MAPPED[0][0].upper(), MAPPED[0][1]
    expected = rank(run, [twin, *OTHERS], tmp_path).sort("line")["expected"]
    mean = (score(run, 0, OTHERS) + score(run, 1, OTHERS)) / 2
    np.testing.assert_allclose(expected[1:], mean, rtol=1e-3)
    held_out = memcart.load_scores(run).filter(line=1, in_train=False)["model"].item()
    assert expected[0] == pytest.approx(score(run, held_out, [twin])[0], rel=1e-3)


def test_a_background_pair_is_not_judged_by_models_that_trained_on_it(tmp_path, capsys):
    run = tmp_path / "run"
    memcart.run(PAIRS, langs="xx-yy", out=run, focus=150, models=2, preset="smoke")
    ranked = rank(run, PAIRS, tmp_path / "audit")
    is_mapped = pl.col("line").is_in(memcart.load_map(run)["line"].implode())
    assert ranked.filter(is_mapped)["excess"].null_count() == 0
    unranked = ranked.filter(~is_mapped)["excess"].null_count()
    assert 30 < unranked < 80  # Both models learnt the same half of the 110 pairs.
    assert f"Not ranked: {unranked} pairs" in capsys.readouterr().err


def test_a_map_that_cannot_judge_the_corpus_is_refused(run, tmp_path):
    with pytest.raises(InputError, match=r"The corpus is yy-xx, but .* is of xx-yy"):
        rank(run, MAPPED, tmp_path / "audit", langs="yy-xx")
    bare = shutil.copytree(run, tmp_path / "bare", ignore=shutil.ignore_patterns("*.safetensors"))
    with pytest.raises(InputError, match="checkpoints are gone"):
        rank(run, OTHERS, tmp_path / "audit", map=bare)

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from memcart.corpus.halves import require_splittable
from memcart.corpus.table import fingerprint
from memcart.ensemble.preparation import split
from memcart.errors import InputError
from memcart.hashing import model_seed
from tests.corpus.helpers import corpora_of


def corpus_of(pairs, set_aside=None):
    return pa.table(
        {
            "line": range(1, len(pairs) + 1),
            "source": [source for source, _ in pairs],
            "target": [target for _, target in pairs],
            "set_aside": pa.array(set_aside or [None] * len(pairs), pa.string()),
            "pair_fingerprint": pa.array([fingerprint(*pair) for pair in pairs], pa.uint64()),
            "source_fingerprint": pa.array([fingerprint(s) for s, _ in pairs], pa.uint64()),
        }
    )


def halves(pairs, group_by="pair", seed=1, round_=0, version=2, set_aside=None):
    design = SimpleNamespace(group_by=group_by, seed=seed, split_version=version)
    return split(corpus_of(pairs, set_aside), design, round_)["half"].to_pylist()


texts = st.text("abcd", min_size=1, max_size=2)


@given(
    st.lists(st.tuples(texts, texts), min_size=2),
    st.sampled_from(["pair", "source"]),
    st.integers(),
)
def test_groups_stay_together_whatever_the_order(pairs, group_by, seed):
    found = halves(pairs, group_by, seed)
    groups = pairs if group_by == "pair" else [source for source, _ in pairs]
    assert len(set(zip(groups, found, strict=True))) == len(set(groups))
    assert halves(pairs[::-1], group_by, seed) == found[::-1]


def test_halves_are_balanced_in_text_when_one_group_is_large():
    pairs = [("big", f"{n:04}") for n in range(120)] + [(f"{n:03}", "text") for n in range(180)]
    draws = np.array([halves(pairs, "source", round_=round_) for round_ in range(30)])
    assert np.abs(draws.mean(1) - 0.5).max() <= 0.05
    assert len(np.unique(draws, axis=0)) == 30


def test_a_grouping_that_cannot_be_balanced_is_refused():
    rows = [{"en": f"s {n}", "de": f"t {n}", "book": max(n, 260)} for n in range(300)]
    with corpora_of(rows, group_by="book") as corpora:
        require_splittable(corpora["en-de"], "pair")
        with pytest.raises(InputError, match=r"group_by=book.*261 pairs, starting at line 1"):
            require_splittable(corpora["en-de"], "book")


def test_splitting_by_line_parts_twins():
    assert sum(halves([("a", "b")] * 100, "line")) == 50


def test_rounds_and_seeds_are_independent():
    pairs = [(str(n), "") for n in range(10_000)]
    for group_by in "pair", "line":
        draws = [halves(pairs, group_by, seed, r) for seed in (1, 2) for r in range(3)]
        assert np.abs(np.corrcoef(draws) - np.eye(6)).max() < 0.05


def test_a_row_set_aside_is_in_neither_half():
    found = halves([("a", ""), ("b", "b"), ("c", "c")], set_aside=["empty", None, None])
    assert found in ([None, 0, 1], [None, 1, 0])


def test_neighbouring_seeds_share_no_model():
    assert len({model_seed(seed, model) for seed in range(10) for model in range(40)}) == 400


@pytest.mark.parametrize(
    ("version", "targets", "expected"),
    [
        (1, ["é"] * 24, "110010010011000111110001"),
        (2, ["é" * n * n for n in range(24)], "110100001111111101001001"),
    ],
)
def test_splits_and_seeds_are_the_same_on_every_machine_and_in_every_release(
    version, targets, expected
):
    """A stored run grows by new rounds, which must continue its old ones."""
    found = halves([(str(n), target) for n, target in enumerate(targets)], version=version)
    assert "".join(map(str, found)) == expected
    assert model_seed(1, 0) == 645350354

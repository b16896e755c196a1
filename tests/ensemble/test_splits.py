import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from memcart.corpus.twins import fingerprint
from memcart.ensemble.splits import model_seed, split


def corpus_of(pairs, set_aside=None):
    return pa.table(
        {
            "line": range(1, len(pairs) + 1),
            "set_aside": pa.array(set_aside or [None] * len(pairs), pa.string()),
            "pair_fingerprint": pa.array([fingerprint(*pair) for pair in pairs], pa.uint64()),
            "source_fingerprint": pa.array([fingerprint(s) for s, _ in pairs], pa.uint64()),
        }
    )


def halves(pairs, group_by="pair", seed=1, round_=0):
    return split(corpus_of(pairs), group_by, seed, round_)["half"].to_pylist()


texts = st.text("abcd", min_size=1, max_size=2)


@given(
    st.lists(st.tuples(texts, texts), min_size=2),
    st.sampled_from(["pair", "source"]),
    st.integers(),
)
def test_groups_stay_together_in_equal_halves_whatever_the_order(pairs, group_by, seed):
    found = halves(pairs, group_by, seed)
    groups = pairs if group_by == "pair" else [source for source, _ in pairs]
    placed = set(zip(groups, found, strict=True))
    assert len(placed) == len(set(groups))
    assert sum(half == 0 for _, half in placed) == len(placed) // 2
    assert halves(pairs[::-1], group_by, seed) == found[::-1]


def test_splitting_by_line_parts_twins():
    assert sum(halves([("a", "b")] * 100, "line")) == 50


def test_rounds_and_seeds_are_independent():
    pairs = [(str(n), "") for n in range(10_000)]
    for group_by in "pair", "line":
        draws = [halves(pairs, group_by, seed, r) for seed in (1, 2) for r in range(3)]
        assert np.abs(np.corrcoef(draws) - np.eye(6)).max() < 0.05


def test_a_row_set_aside_is_in_neither_half():
    corpus = corpus_of([("a", ""), ("b", "b"), ("c", "c")], ["empty", None, None])
    assert split(corpus, "pair", 1, 0)["half"].to_pylist() in ([None, 0, 1], [None, 1, 0])


def test_neighbouring_seeds_share_no_model():
    assert len({model_seed(seed, model) for seed in range(10) for model in range(40)}) == 400


def test_splits_and_seeds_are_the_same_on_every_machine_and_in_every_release():
    """A stored run grows by new rounds, which must continue its old ones."""
    assert (
        "".join(map(str, halves([(str(n), "é") for n in range(24)]))) == "110010010011000111110001"
    )
    assert model_seed(1, 0) == 645350354

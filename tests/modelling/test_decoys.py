import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from memcart.modelling.scoring import no_longer_than, with_decoy_sources

IDS = pa.list_(pa.int32())
SENTENCES = st.lists(st.lists(st.integers(0, 2), max_size=3), max_size=12)


def table(sources):
    return pa.table({"source": pa.array(sources, IDS), "target": pa.array(sources, IDS)})


@given(SENTENCES, SENTENCES, st.integers(0, 2**31))
def test_no_pair_gets_its_own_source_back(sources, pool, seed):
    decoys = with_decoy_sources(table(sources), table(pool)["source"], seed)
    assert (decoys is None) == (len(set(map(tuple, pool))) < 2)
    if decoys is not None:
        assert decoys["target"].to_pylist() == sources
        for source, decoy in zip(sources, decoys["source"].to_pylist(), strict=True):
            assert decoy != source
            assert decoy in pool


def test_a_decoy_is_as_long_but_no_neighbour():
    sources = [[n] * (3 + n // 100) for n in range(300)]
    decoys = with_decoy_sources(table(sources), table(sources)["source"], 1)["source"].to_pylist()
    both = list(zip(sources, decoys, strict=True))
    assert (
        sum(len(source) != len(decoy) for source, decoy in both) == 2
    )  # Where the length changes.
    assert sum(abs(source[0] - decoy[0]) == 1 for source, decoy in both) < 20


def test_a_decoy_can_be_cut_to_its_pairs_length():
    pairs = pa.table({"source": [[5, 2], [6, 7, 8, 2]], "target": [[9, 2]] * 2})
    decoys = no_longer_than(pairs, with_decoy_sources(pairs, pairs["source"], 0))
    assert decoys["source"].to_pylist() == [[8, 2], [5, 2]]

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from memcart.models.native.batches import plan_batches

lengths = st.lists(st.tuples(st.integers(1, 60), st.integers(1, 60)), min_size=1, max_size=200)


@given(lengths, st.integers(1, 600))
def test_every_row_is_in_one_batch_within_the_budget(lengths, budget):
    source, target = np.array(lengths).T
    batches = plan_batches(source, target, budget)
    assert sorted(np.concatenate(batches)) == list(range(len(lengths)))
    for rows in batches:
        assert len(rows) == 1 or len(rows) * max(source[rows].max(), target[rows].max()) <= budget


def test_full_batches_are_cut_to_a_multiple_of_eight():
    ten = np.full(50, 10)
    assert [len(rows) for rows in plan_batches(ten, ten, 190)] == [16, 16, 18]

import numpy as np
import pytest
from sklearn.cross_decomposition import CCA

from memcart.studies.cca import Cca
from memcart.studies.consistency import consistency


@pytest.fixture
def vectors():
    return np.random.default_rng(0).normal(size=(2, 2000, 4))


def test_cca_sees_through_a_linear_map_and_finds_nothing_in_noise(vectors):
    x, noise = vectors
    turned = x @ noise[:4] + 7
    assert Cca.fit(x[:1000], turned[:1000]).similarities(x[1000:], turned[1000:]).min() > 0.999
    assert abs(Cca.fit(x[:1000], noise[:1000]).similarities(x[1000:], noise[1000:]).mean()) < 0.05


def test_cca_agrees_with_scikit_learns_first_direction(vectors):
    x, y = vectors[0], vectors[0] * [2, 1, 0.3, 0] + vectors[1]
    ours = (side @ w[:, 0] for side, w in zip((x, y), Cca.fit(x, y).projections, strict=True))
    theirs = (side[:, 0] for side in CCA(1).fit_transform(x, y))
    assert np.corrcoef(*ours)[0, 1] == pytest.approx(np.corrcoef(*theirs)[0, 1], abs=1e-4)


def test_cca_ignores_directions_that_never_vary(vectors):
    x = np.hstack([vectors[0], vectors[0], np.ones((2000, 1))])
    assert Cca.fit(x, x).similarities(x, x) == pytest.approx(1)


@pytest.mark.parametrize("agree", [None, str.__eq__])
def test_consistency_and_its_chance(agree):
    assert consistency("aabb", "abbb", agree) == (0.75, 0.5)
    assert consistency("aaa", "aaa", agree) == (1, 1)
    assert np.isnan(consistency("", "", agree)).all()

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from memcart.modelling.scoring import likelihood
from tests.models import plain_transformer


def flat(lists):
    return np.concatenate(lists.to_pylist())


@pytest.mark.usefixtures("either_way")
def test_scores_equal_a_plain_transformer(model, pairs):
    weights = {name: weight.cpu() for name, weight in model.transformer.state_dict().items()}
    some = pairs.slice(0, 40)
    expected = [
        plain_transformer.log_probs(weights, model.transformer.recipe, **row)[
            range(len(row["target"])), row["target"]
        ].numpy()
        for row in some.to_pylist()
    ]
    np.testing.assert_allclose(flat(model.score(some)), np.concatenate(expected), atol=2e-5)
    geometric_means = [np.prod(np.exp(tokens)) ** (1 / len(tokens)) for tokens in expected]
    np.testing.assert_allclose(likelihood(model, some), geometric_means, rtol=1e-4)


@pytest.mark.parametrize("batch_tokens", [1, 50, 100_000], ids=["alone", "few", "all padded"])
def test_scores_do_not_depend_on_batching_or_padding(model, pairs, batch_tokens):
    other = replace(model, batch_tokens=batch_tokens)
    np.testing.assert_allclose(flat(other.score(pairs)), flat(model.score(pairs)), atol=2e-5)


def test_scores_do_not_depend_on_the_other_rows(model, pairs):
    rows = np.random.default_rng(0).permutation(len(pairs))[:77]
    alone = model.score(pairs.take(rows))
    np.testing.assert_allclose(flat(alone), flat(model.score(pairs).take(rows)), atol=2e-5)


@pytest.mark.parametrize("beam", [1, 4])
def test_scorer_agrees_with_decoder(model, pairs, beam):
    outputs = model.generate(pairs.slice(0, 200), beam)
    rescored = model.score(pa.table({"source": pairs["source"][:200], "target": outputs["ids"]}))
    np.testing.assert_allclose(flat(rescored), flat(outputs["log_probs"]), atol=2e-5)


def test_no_pairs_give_no_scores(model, pairs):
    assert len(likelihood(model, pairs.slice(0, 0))) == 0
    assert len(model.generate(pairs.slice(0, 0))) == 0

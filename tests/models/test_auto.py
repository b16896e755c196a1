"""The rule of the preset `auto`, and how a pilot corrects it."""

from itertools import pairwise
from math import exp

import pytest

from memcart.models.auto import auto, correct_epochs, plan_continuation


def test_a_larger_corpus_never_gets_a_smaller_recipe():
    recipes = [auto(round(10 ** (power / 4))) for power in range(8, 48)]
    for smaller, larger in pairwise(recipes):
        assert smaller.model.width <= larger.model.width <= 1024
        assert smaller.model.decoder_layers <= larger.model.decoder_layers <= 6
        assert smaller.vocabulary.size <= larger.vocabulary.size
        assert smaller.training.batch_tokens <= larger.training.batch_tokens


def run_pilot(tm_after, epochs=13):
    trials = []
    while epochs:
        trials.append((epochs, tm_after(epochs)))
        epochs = correct_epochs(trials)
    return trials


@pytest.mark.parametrize("halfway", [3, 8, 25, 60])
@pytest.mark.parametrize("steepness", [1.5, 3, 6])
def test_a_few_trials_bring_tm_into_range(halfway, steepness):
    trials = run_pilot(lambda epochs: 0.9 / (1 + (halfway / epochs) ** steepness))
    assert len(trials) <= 4
    assert 0.4 <= trials[-1][1] <= 0.8


def test_a_pilot_gives_up_where_more_epochs_do_not_help():
    assert len(run_pilot(lambda epochs: 0.2 * (1 - exp(-epochs / 4)))) == 2


def test_bases_are_used_only_where_the_background_is_much_larger_than_the_focus():
    training = auto(10**7).training
    assert plan_continuation(training, 4 * 10**6, 6 * 10**6, 60_000) is None
    continuation = plan_continuation(training, 5 * 10**5, 95 * 10**5, 95_000)
    assert continuation.epochs * continuation.replayed_pairs < training.epochs * 95_000 / 2 / 5

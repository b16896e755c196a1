"""How the presets of pretrained models are sized to the corpus."""

from math import ceil

import pytest

from memcart.models.pretrained.recipe import PRESETS, fit_to_corpus


@pytest.mark.parametrize("preset", ["full", "lora"])
@pytest.mark.parametrize(
    ("pairs", "batch_size", "epochs"),
    [(20, 4, 10), (279, 4, 5), (400, 4, 3), (1000, 10, 3), (1600, 16, 3), (10**7, 16, 3)],
)
def test_batches_shrink_before_epochs_are_added(preset, pairs, batch_size, epochs):
    training = fit_to_corpus(PRESETS[preset](), pairs).training
    assert (training.batch_size, training.epochs) == (batch_size, epochs)


def test_a_model_makes_enough_updates_and_the_smoke_preset_stays_short():
    for pairs in range(120, 2000):
        training = fit_to_corpus(PRESETS["lora"](), pairs).training
        assert training.epochs * ceil(pairs / 2 / training.batch_size) >= 150
    assert fit_to_corpus(PRESETS["smoke"](), 100) == PRESETS["smoke"]()

"""fairseq is the oracle: the native engine must be the same model, trained the same way."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch

from memcart.models.backend import Hardware, Training
from memcart.models.device import claim
from memcart.models.fairseq.configuration import FairseqSetup
from memcart.models.fairseq.data import write_dictionaries
from memcart.models.fairseq.exporting import fairseq_weights
from memcart.models.fairseq.model import FairseqModel
from memcart.models.fairseq.training import TrainingLoop
from memcart.models.native import training as native
from memcart.models.native.batches import Sentences, plan_batches
from memcart.models.native.transformer import Transformer
from memcart.models.vocabulary import SentencePieceTokeniser
from tests.models.fairseq.helpers import backend_with, flat

pytestmark = pytest.mark.usefixtures("fairseq")


def set_up(recipe, tokeniser, folder, like=None, seed=1):
    write_dictionaries(SentencePieceTokeniser(tokeniser).pieces, folder)
    setup = FairseqSetup.build(recipe.flags(), folder, claim(Hardware()), seed)
    if like:
        setup.model.load_state_dict(fairseq_weights(like))
    return setup


@pytest.fixture(scope="module")
def twin(model, tokeniser, tmp_path_factory):
    """fairseq with the weights of `model`."""
    recipe = replace(backend_with().recipe, model=model.transformer.recipe)
    setup = set_up(recipe, tokeniser, tmp_path_factory.mktemp("data"), model.transformer)
    setup.prepare_for_inference(torch.device("cpu"))
    return FairseqModel(setup, 2048)


def test_two_models_of_one_recipe_share_no_configuration(tokeniser, tmp_path):
    recipe = backend_with().recipe
    first, second = (set_up(recipe, tokeniser, tmp_path, seed=seed).config for seed in (5, 6))
    assert (first.common.seed, second.common.seed) == (5, 6)
    assert (first.model.seed, second.model.seed) == (5, 6)


def test_token_log_probabilities_agree(model, twin, pairs):
    np.testing.assert_allclose(flat(model.score(pairs)), flat(twin.score(pairs)), atol=1e-4, rtol=0)


@pytest.mark.parametrize("beam", [1, 4])
def test_outputs_are_equal(model, twin, pairs, beam):
    ours, theirs = model.generate(pairs, beam), twin.generate(pairs, beam)
    assert len(set(map(tuple, ours["ids"].to_pylist()))) > 100
    assert ours["ids"].to_pylist() == theirs["ids"].to_pylist()
    np.testing.assert_allclose(flat(ours["log_probs"]), flat(theirs["log_probs"]), atol=1e-4)


def test_batches_are_the_same(pairs, tokeniser, tmp_path):
    loop = TrainingLoop(
        set_up(backend_with().recipe, tokeniser, tmp_path, seed=7), pairs, Training(7)
    )
    ours = plan_batches(*(Sentences(column).lengths for column in pairs.columns), 256, 7)
    assert list(map(list, ours)) == list(map(list, loop._batches.frozen_batches))


@pytest.mark.parametrize("norm", ["post", "pre"])
def test_the_losses_of_twenty_updates_agree(pairs, tokeniser, tmp_path, norm):
    """An update takes all of the batches, so that their order cannot matter."""
    changes = {"epochs": 20, "batches_per_update": 99, "warmup_updates": 5, "weight_decay": 0.05}
    model = {"norm": norm, "encoder_layers": 2, "decoder_layers": 2}
    recipe, some = backend_with(model=model, learning_rate=3e-3, **changes).recipe, pairs[:100]
    torch.manual_seed(0)
    start = Transformer(recipe.model, SentencePieceTokeniser(tokeniser).size)
    ours, theirs = [], []
    setup = set_up(recipe, tokeniser, tmp_path, like=start)
    TrainingLoop(setup, some, Training(1, on_epoch=theirs.append)).run()
    native.train(deepcopy(start), some, recipe.training, Training(1, on_epoch=ours.append))

    assert [epoch.updates for epoch in theirs] == list(range(1, 21))
    assert theirs[-1].loss < 0.7 * theirs[0].loss
    for name in "loss", "nll", "learning_rate", "tokens":
        found, expected = ([getattr(epoch, name) for epoch in curve] for curve in (ours, theirs))
        assert found == pytest.approx(expected, rel=1e-4)


def test_weights_start_out_alike(tokeniser, tmp_path):
    recipe = backend_with(model={"width": 256, "feed_forward": 512}).recipe
    theirs = set_up(recipe, tokeniser, tmp_path).model.state_dict()
    for name, weight in fairseq_weights(Transformer(recipe.model, 400)).items():
        if name.endswith(("weight", "bias")):
            size, expected = (w.square().mean().sqrt().item() for w in (weight, theirs[name]))
            assert size == pytest.approx(expected, rel=0.02 if weight.ndim == 2 else 0.2), name

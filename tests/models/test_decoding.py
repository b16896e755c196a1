from copy import deepcopy
from dataclasses import replace

import pytest
import torch

from memcart.models.vocabulary import EOS, PAD
from tests.models import plain_transformer


def plain_beam_search(model, source, beam):
    weights = {name: weight.cpu() for name, weight in model.transformer.state_dict().items()}
    alive, ended = [(0.0, [])], []
    limit = 3 * len(source) + 20
    while alive and len(ended) < beam:
        candidates = []
        for total, ids in alive:
            scores = plain_transformer.log_probs(
                weights, model.transformer.recipe, source, [*ids, EOS]
            )[-1]
            candidates += [
                (total + score, [*ids, token])
                for token, score in enumerate(scores.tolist())
                if token != PAD and (bool(ids) if token == EOS else len(ids) + 1 < limit)
            ]
        candidates.sort(reverse=True)
        ended += [c for c in candidates[:beam] if c[1][-1] == EOS]
        alive = [c for c in candidates if c[1][-1] != EOS][:beam]
    return max(ended[:beam], key=lambda c: c[0] / len(c[1]))[1]


@pytest.mark.parametrize("beam", [1, 3])
@pytest.mark.usefixtures("either_way")
def test_outputs_equal_a_search_without_cache_or_batch(model, pairs, beam):
    some = pairs.slice(0, 25)
    expected = [plain_beam_search(model, source, beam) for source in some["source"].to_pylist()]
    assert model.generate(some, beam)["ids"].to_pylist() == expected


def test_a_wider_beam_finds_likelier_outputs(model, pairs):
    def mean_score(beam):
        outputs = model.generate(pairs, beam)["log_probs"].to_pylist()
        return sum(sum(tokens) / len(tokens) for tokens in outputs)

    assert mean_score(5) > mean_score(1)


@pytest.mark.parametrize("beam", [1, 3])
@pytest.mark.parametrize("eos_bias", [-50, 50], ids=["never ends", "ends at once"])
def test_an_output_has_a_token_and_stops_at_its_limit(model, pairs, beam, eos_bias):
    transformer = deepcopy(model.transformer)
    unbiased = transformer.logits
    transformer.logits = lambda states, ops: unbiased(states, ops).index_add(
        1, torch.tensor([EOS], device=states.device), states.new_full((len(states), 1), eos_bias)
    )
    some = pairs.slice(0, 12)
    outputs = replace(model, transformer=transformer).generate(some, beam)["ids"].to_pylist()
    limits = [3 * len(source) + 20 for source in some["source"].to_pylist()]
    assert [len(ids) for ids in outputs] == (limits if eos_bias < 0 else [2] * 12)
    assert all(ids.index(EOS) == len(ids) - 1 for ids in outputs)

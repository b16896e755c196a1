from copy import deepcopy
from dataclasses import replace
from math import sqrt

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from memcart.errors import DivergedError
from memcart.modelling.scoring import likelihood
from memcart.models.backend import Training
from memcart.models.device import claim
from memcart.models.native.backend import NativeBackend
from memcart.models.native.batches import Sentences, SideShape
from memcart.models.native.dropout import Dropout
from memcart.models.native.operations import Operations
from memcart.models.native.optimiser import Optimiser, orthogonalise
from memcart.models.native.speed import operations_for
from memcart.models.native.transformer import Transformer
from memcart.models.recipe import paper, rate_share, smoke, tiny
from tests.models import plain_transformer
from tests.models.steps import gradients_of


def backend_with(**training):
    return NativeBackend(replace(smoke(), training=replace(smoke().training, **training)))


@pytest.mark.usefixtures("either_way")
def test_loss_and_gradients_equal_torch_on_a_plain_transformer(model, pairs):
    """The first batch spans two chunks of logits, and the second ends in filler."""
    transformer, smoothing = deepcopy(model.transformer), 0.1
    gradients = gradients_of(transformer, pairs, operations_for(transformer))
    first, second = np.arange(110), np.arange(110, 117)
    weight = torch.tensor(1 / gradients.tokens([first, second]), device=transformer.device)
    assert gradients.tokens([first]) > 512
    padded = gradients.batch(second, (SideShape(9, 16, 80), SideShape(9, 24, 72)))
    loss, nll = (
        gradients.accumulate_rows(first, weight) + gradients.accumulate_batch(padded, weight)
    ).tolist()

    weights = {k: v.cpu().clone().requires_grad_() for k, v in transformer.state_dict().items()}
    rows = pairs.slice(0, 117).to_pylist()
    logits = torch.cat(
        [plain_transformer.log_probs(weights, transformer.recipe, **r) for r in rows]
    )
    target, size = torch.tensor([token for row in rows for token in row["target"]]), logits.shape[1]
    expected = F.cross_entropy(logits, target, label_smoothing=smoothing * size / (size - 1))
    expected.backward()

    assert loss / len(target) == pytest.approx(expected.item(), rel=1e-5)
    assert nll / len(target) == pytest.approx(F.cross_entropy(logits, target).item(), rel=1e-5)
    for name, parameter in transformer.named_parameters():
        found = gradients.optimiser.gradient_of(parameter).cpu()
        torch.testing.assert_close(found, weights[name].grad, atol=1e-5, rtol=1e-3)


def test_adam_is_fairseqs():
    """The gradients are as small as epsilon, where fairseq's Adam and torch's differ most."""
    torch.manual_seed(0)
    transformer = Transformer(smoke().model, 20)
    recipe = replace(paper().training, learning_rate=0.01, weight_decay=0.1)
    optimiser = Optimiser(transformer, recipe, torch.float32)
    expected, mean, square = transformer.embedding.detach().clone(), 0, 0
    for step in range(1, 6):
        gradient = optimiser.gradient_of(transformer.embedding).normal_(std=1e-7)
        mean, square = 0.9 * mean + 0.1 * gradient, 0.98 * square + 0.02 * gradient**2
        size = 0.01 * sqrt(1 - 0.98**step) / (1 - 0.9**step)
        expected = expected * (1 - 0.01 * 0.1) - size * mean / (square.sqrt() + 1e-8)
        optimiser.step(1.0)
    torch.testing.assert_close(transformer.embedding.detach(), expected)


@pytest.mark.parametrize(
    ("done", "rate"), [(0, 1e-7), (2000, 2.5005e-4), (4000, 5e-4), (16_000, 2.5e-4)]
)
def test_the_papers_schedule(done, rate):
    assert 5e-4 * rate_share(paper().training, done, 200_000) == pytest.approx(rate)


def test_the_linear_schedule_peaks_after_warm_up_and_falls_towards_zero():
    recipe = replace(smoke().training, warmup_updates=20)
    assert [rate_share(recipe, n, 120) for n in (10, 20, 70, 119)] == [0.5, 1, 0.5, 0.01]


@pytest.mark.parametrize("shape", [(3, 16, 64), (3, 64, 16)])
def test_muon_keeps_directions_and_evens_out_their_sizes(shape):
    matrices = 100 * torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    core = left.mT @ orthogonalise(matrices) @ right.mT
    assert (core - torch.eye(16)).abs().max() < 0.35


def test_dropout_keeps_the_mean_and_masks_the_gradient():
    x = torch.ones(1001, 999, requires_grad=True)
    dropout = Dropout(0.3, seed=0)
    dropped = dropout(x)
    dropped.sum().backward()
    assert (dropped == 0).float().mean().item() == pytest.approx(0.3, abs=0.003)
    assert dropped.mean().item() == pytest.approx(1, abs=0.004)
    assert torch.equal(x.grad, dropped)
    assert not torch.equal(dropout(x), dropped)


@pytest.mark.parametrize("optimiser", ["adam", "muon"])
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_a_model_learns_the_rule(pairs, tokeniser, hardware, optimiser, precision, tmp_path):
    backend = backend_with(optimiser=optimiser, epochs=60, max_updates=None, batch_tokens=512)
    backend.train(pairs.slice(100), tokeniser, Training(1, precision, hardware), tmp_path)
    model, unseen = backend.load(tmp_path, hardware), pairs.slice(0, 100)
    outputs, targets = model.generate(unseen)["ids"].to_pylist(), unseen["target"].to_pylist()
    assert model.transformer.embedding.dtype == torch.float32
    assert likelihood(model, unseen).mean() > 0.7
    assert sum(output == target for output, target in zip(outputs, targets, strict=True)) > 70


def test_the_seed_decides_the_checkpoint(pairs, tokeniser, tmp_path):
    backend = NativeBackend(replace(tiny(), training=replace(tiny().training, epochs=1)))

    def checkpoint(seed):
        backend.train(pairs, tokeniser, Training(seed), tmp_path)
        return (tmp_path / "model.safetensors").read_bytes()

    assert checkpoint(1) == checkpoint(1) != checkpoint(2)


def test_each_epoch_sees_every_token_until_the_cap(pairs, tokeniser, tmp_path):
    epochs, updates = [], []
    training = Training(1, on_epoch=epochs.append, on_update=lambda *both: updates.append(both))
    backend = backend_with(batch_tokens=300, batches_per_update=2, max_updates=15)
    backend.train(pairs, tokeniser, training, tmp_path)
    tokens = Sentences(pairs["target"]).lengths.sum()
    assert [epoch.tokens for epoch in epochs[:-1]] == [tokens] * (len(epochs) - 1)
    assert len(epochs) > 1
    assert updates == [(done, 15) for done in range(1, 16)]


@pytest.mark.parametrize(("rate", "message"), [(1e30, "loss was nan"), (100, "loss rose from")])
def test_divergence_is_raised_and_leaves_no_checkpoint(pairs, tokeniser, tmp_path, rate, message):
    """After three updates. Given more, whether a huge loss overflows depends on the CPU."""
    with pytest.raises(DivergedError, match=message):
        backend_with(learning_rate=rate, max_updates=3).train(
            pairs, tokeniser, Training(1), tmp_path
        )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_the_papers_model_steps_off_the_cpu_without_reading_values_back(pairs, dtype):
    """Meta tensors hold no values and refuse to mix with CPU tensors, as a GPU's would."""
    with torch.device("meta"):
        transformer = Transformer(paper().model, 64_000)
    gradients = gradients_of(transformer, pairs, Operations(Dropout(0.3)), dtype)
    assert gradients.accumulate_rows(np.arange(50), gradients.optimiser.loss_scale / 300).is_meta
    # torch's transformer-base has the same layers, and two closing norms.
    base = torch.nn.Transformer(batch_first=True, device="meta")
    expected = sum(p.numel() for p in base.parameters()) - 4 * 512 + 64_000 * 512
    assert sum(p.numel() for p in transformer.parameters()) == expected


@pytest.mark.parametrize("kind", ["adam", "muon"])
def test_in_fp16_an_overflow_changes_nothing_but_the_loss_scale(pairs, hardware, kind):
    transformer = Transformer(smoke().model, 400).to(claim(hardware))
    gradients = gradients_of(transformer, pairs, Operations(), torch.float16, optimiser=kind)
    optimiser, rows = gradients.optimiser, np.arange(50)

    def changed_by_a_step():
        before = {name: tensor.clone() for name, tensor in optimiser.tensors().items()}
        gradients.accumulate_rows(rows, optimiser.loss_scale / gradients.tokens([rows]))
        optimiser.step(1.0)
        return {k for k, tensor in optimiser.tensors().items() if not tensor.equal(before[k])}

    assert changed_by_a_step() == optimiser.tensors().keys() - {"scale"}
    optimiser.loss_scale.fill_(2.0**40)
    assert changed_by_a_step() == {"scale", "good_steps"}
    assert optimiser.loss_scale == 2.0**39

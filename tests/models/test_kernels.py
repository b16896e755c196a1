"""The CPU's kernels against the plain operations that define them."""

from copy import deepcopy
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from memcart.models.backend import Hardware, Training
from memcart.models.device import claim
from memcart.models.lengths import Limit
from memcart.models.native import speed
from memcart.models.native.backend import NativeBackend
from memcart.models.native.cpu.functions import add_product, multiply, pack
from memcart.models.native.cpu.library import library_for
from memcart.models.native.cpu.operations import FusedOperations, OneThreadOperations
from memcart.models.native.decoding import generate
from memcart.models.native.dropout import Dropout
from memcart.models.native.model import score
from memcart.models.native.operations import Operations
from memcart.models.native.transformer import Transformer
from memcart.models.recipe import smoke
from tests.models.steps import gradients_of, take_gradient

SIZE = 53


@pytest.fixture(scope="module", params=[4, 8, 16], ids=["as on Arm", "as AVX2", "as AVX-512"])
def lanes(request):
    """A compiler makes vectors of any width out of those that the CPU has."""
    return f"-DLANES={request.param}"


@st.composite
def cases(draw):
    heads, head_width = draw(st.integers(1, 3)), draw(st.sampled_from([4, 6, 18, 32, 64]))
    recipe = replace(
        smoke().model,
        width=heads * head_width,
        heads=heads,
        feed_forward=draw(st.integers(1, 70)),
        norm=draw(st.sampled_from(["pre", "post"])),
    )
    lengths = st.tuples(st.integers(1, 40), st.integers(1, 40))
    sides = zip(*draw(st.lists(lengths, min_size=1, max_size=5)), strict=True)
    rng = np.random.default_rng(0)
    source, target = ([rng.integers(2, SIZE, length) for length in side] for side in sides)
    torch.manual_seed(0)
    transformer = Transformer(recipe, SIZE)
    for parameter in transformer.parameters():
        if parameter.ndim == 1:
            parameter.data += 0.1 * torch.randn_like(parameter)
    return transformer, pa.table({"source": source, "target": target})


def step(transformer, pairs, ops, dtype=torch.float32):
    gradients = gradients_of(deepcopy(transformer), pairs, ops, dtype)
    return gradients.accumulate_rows(np.arange(len(pairs)), torch.tensor(0.1)), take_gradient(
        gradients
    )


def distance(found, expected):
    return (found - expected).norm() / expected.norm()


@settings(max_examples=25)
@given(case=cases(), threads=st.integers(1, 2), rate=st.sampled_from([0, 0.3]))
def test_a_step_gives_the_same_loss_and_gradient(lanes, case, threads, rate):
    claim(Hardware(threads=threads))
    kind = OneThreadOperations if threads == 1 else FusedOperations
    found = step(*case, kind(library_for(torch.float32, lanes), Dropout(rate)))
    expected = step(*case, Operations(Dropout(rate)))
    assert max(map(distance, found, expected)) < 2e-5


@settings(max_examples=15)
@given(case=cases(), beam=st.integers(1, 3))
def test_scores_and_outputs_are_the_same(lanes, case, beam):
    transformer, pairs = case
    claim(Hardware())
    ops = OneThreadOperations(library_for(torch.float32, lanes), Dropout())
    outputs = generate(transformer, pairs, beam, 100, Limit(1, 3), ops)
    translated = pairs.set_column(1, "target", outputs["ids"])
    expected = score(transformer, translated, 100, Operations()).flatten()
    for found in score(transformer, translated, 100, ops), outputs["log_probs"].combine_chunks():
        np.testing.assert_allclose(found.flatten(), expected, atol=2e-5)


@pytest.mark.parametrize("kind", [FusedOperations, OneThreadOperations])
def test_bf16_is_no_further_from_fp32_than_torchs_own(model, pairs, lanes, kind):
    transformer, some = deepcopy(model.transformer).cpu(), pairs.slice(0, 100)
    fused = partial(kind, library_for(torch.bfloat16, lanes), Dropout())
    _, exact = step(transformer, some, Operations())
    ours, torchs = (
        step(transformer, some, ops, torch.bfloat16)[1] for ops in (fused(), Operations())
    )
    assert distance(ours, exact) < 1.2 * distance(torchs, exact)

    rounded = deepcopy(transformer).bfloat16()
    outputs = generate(rounded, some, 1, 500, Limit(), fused())
    exact = score(transformer, some.set_column(1, "target", outputs["ids"]), 500, Operations())
    found = outputs["log_probs"].combine_chunks().flatten()
    assert np.abs(np.subtract(found, exact.flatten())).mean() < 0.02


@given(
    sizes=st.tuples(*[st.sampled_from([1, 5, 16, 49, 129, 300, 530])] * 3),
    turned=st.tuples(st.booleans(), st.booleans()),
    dtype=st.sampled_from([torch.float32, torch.bfloat16]),
)
def test_the_matrix_multiply_at_the_edges_of_its_blocks(lanes, sizes, turned, dtype):
    library, (rows, depth, columns) = library_for(dtype, lanes), sizes
    a, b = torch.randn(rows, depth, dtype=dtype), torch.randn(depth, columns, dtype=dtype)
    a, b = (
        x.T.contiguous().T if is_turned else x for x, is_turned in zip((a, b), turned, strict=True)
    )
    exact, total = a.float() @ b.float(), torch.ones(rows, columns)
    add_product(library, total, a, b)
    torch.testing.assert_close(total, exact + 1, atol=2e-4, rtol=0)
    for found in multiply(library, a, b), multiply(library, a, b, pack(library, b)):
        rounded_once = torch.finfo(dtype).eps / 2
        torch.testing.assert_close(found.float(), exact, atol=2e-4, rtol=rounded_once)


def test_the_normaliser_of_a_large_vocabulary_is_exact_and_passes_on_nan(lanes):
    logits = torch.randn(5, 64_001, generator=torch.Generator().manual_seed(0))
    logits[1] *= 100
    logits[2, 7], logits[3, -1], logits[4, 0] = 18, torch.nan, torch.inf
    found = FusedOperations(library_for(torch.float32, lanes), Dropout()).log_normalisers(logits)
    torch.testing.assert_close(
        found[:3], logits.double().logsumexp(1)[:3].float(), rtol=3e-7, atol=0
    )
    assert not found[3:].isfinite().any()


@pytest.fixture
def unbuilt(monkeypatch, tmp_path):
    monkeypatch.setattr(speed, "library_for", library_for.__wrapped__)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize(
    ("compiler", "error"),
    [
        ("no-such-compiler", "No such file or directory: 'no-such-compiler'"),
        ("false", "false exited with status 1"),
        ("c++ -fno-such-option", "-fno-such-option"),
    ],
)
def test_without_a_compiler_torch_does_the_work_and_that_is_said(
    pairs, tokeniser, tmp_path, monkeypatch, unbuilt, compiler, error
):
    monkeypatch.setenv("CXX", compiler)
    warnings, epochs = [], []
    training = Training(1, stop_after=10, warn=warnings.append, on_epoch=epochs.append)
    NativeBackend(smoke()).train(pairs, tokeniser, training, tmp_path)
    assert epochs[-1].loss < epochs[0].loss
    (warning,) = warnings
    assert "C++ compiler" in warning
    assert error in warning


def test_the_kernels_are_built_even_if_they_cannot_be_kept(unbuilt):
    unbuilt.write_text("a file, where the folder should be")
    assert isinstance(speed.operations_for(Transformer(smoke().model, SIZE)), FusedOperations)

"""Training that is cut off, or short of memory, learns what it would have learnt."""

from dataclasses import replace

import pytest
import torch

from memcart.models import device
from memcart.models.backend import Hardware, Training
from memcart.models.native.backend import NativeBackend
from memcart.models.native.gradients import GradientAccumulator
from memcart.models.native.transformer import Transformer, load_checkpoint
from memcart.models.recipe import smoke


def backend(dropout, **training):
    recipe = smoke()
    changes = {"batch_tokens": 512, "batches_per_update": 2, "max_updates": 14} | training
    model = replace(recipe.model, dropout=dropout)
    return NativeBackend(replace(recipe, model=model, training=replace(recipe.training, **changes)))


def train(backend, pairs, tokeniser, folder, **options):
    folder.mkdir()
    epochs = []
    backend.train(pairs, tokeniser, Training(1, on_epoch=epochs.append, **options), folder)
    weights = load_checkpoint(folder).state_dict()
    return weights, [replace(epoch, seconds=0) for epoch in epochs]


@pytest.mark.parametrize(
    ("optimiser", "precision"), [("adam", "fp32"), ("muon", "bf16"), ("adam", "fp16")]
)
def test_a_saved_state_goes_on_as_if_nothing_had_happened(
    pairs, tokeniser, hardware, tmp_path, optimiser, precision
):
    def save(done, write):
        (tmp_path / str(done)).mkdir()
        write(tmp_path / str(done))

    engine = backend(0.2, optimiser=optimiser, averaged_share=0.5 * (optimiser == "muon"))
    options = {"precision": precision, "hardware": hardware}
    weights, epochs = train(
        engine, pairs, tokeniser, tmp_path / "whole", offer_state=save, **options
    )
    assert len(epochs) > 2
    for done in 1, epochs[0].updates, epochs[1].updates + 1, 13:
        options["resume_from"] = tmp_path / str(done)
        resumed, later = train(engine, pairs, tokeniser, tmp_path / f"from {done}", **options)
        # A GPU's kernels add in no fixed order.
        torch.testing.assert_close(resumed, weights, rtol=0, atol=0.02 if hardware.gpu else 0)
        assert hardware.gpu or later == [epoch for epoch in epochs if epoch.updates > done]


def test_an_averaged_model_is_the_mean_of_the_last_updates_weights(pairs, tokeniser, tmp_path):
    options = {"max_updates": 10, "final_rate_share": 0.5}
    last = [
        train(backend(0, **options), pairs, tokeniser, tmp_path / str(n), stop_after=n)[0]
        for n in (8, 9, 10)
    ]
    averaged, epochs = train(
        backend(0, averaged_share=0.3, **options), pairs, tokeniser, tmp_path / "a"
    )
    torch.testing.assert_close(averaged, {k: sum(each[k] for each in last) / 3 for k in averaged})
    assert epochs[-1].learning_rate == pytest.approx(0.6 * smoke().training.learning_rate)


@pytest.fixture
def fits_only(monkeypatch):
    """Runs out of memory on larger batches; in training, after the gradient is taken."""

    def fits_only(tokens):
        def limit(owner, name):
            work = getattr(owner, name)

            def run_with_limit(self, batch, *more):
                result = work(self, batch, *more)
                if len(batch.target) > tokens:
                    raise torch.OutOfMemoryError
                return result

            monkeypatch.setattr(owner, name, run_with_limit)

        limit(Transformer, "forward")
        limit(GradientAccumulator, "accumulate_batch")

    return fits_only


def test_too_little_memory_splits_the_batch_and_keeps_the_recipe(
    pairs, tokeniser, tmp_path, fits_only
):
    engine = backend(0.0, optimiser="adam")
    _, epochs = train(engine, pairs, tokeniser, tmp_path / "whole")
    fits_only(150)
    _, split = train(engine, pairs, tokeniser, tmp_path / "split")
    assert [(e.updates, e.tokens, e.learning_rate, 4) for e in epochs] == [
        (e.updates, e.tokens, e.learning_rate, e.batch_parts) for e in split
    ]
    assert [e.loss for e in split] == pytest.approx([e.loss for e in epochs], rel=1e-4)


def test_the_cpu_never_stands_in_for_a_real_gpu_that_is_broken(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(device, "has_nvidia_card", lambda: True)
    with pytest.raises(RuntimeError, match="Check the driver"):
        device.claim(Hardware(gpu=True))
    assert device.claim(Hardware(gpu=False)).type == "cpu"


def test_scoring_shrinks_its_batches_too(model, pairs, fits_only):
    whole = model.score(pairs).flatten().to_numpy()
    fits_only(100)
    assert model.score(pairs).flatten().to_numpy() == pytest.approx(whole, abs=1e-4)


def test_a_single_pair_that_does_not_fit_ends_the_splitting(pairs, tokeniser, tmp_path, fits_only):
    fits_only(1)
    with pytest.raises(torch.OutOfMemoryError):
        train(backend(0.0), pairs, tokeniser, tmp_path / "model")

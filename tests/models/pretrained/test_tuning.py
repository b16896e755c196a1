import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from memcart.errors import DivergedError
from memcart.models.backend import Hardware, Training
from memcart.models.pretrained.generative import GenerativeModel
from memcart.models.pretrained.recipe import Tuning
from memcart.models.pretrained.tuning import Tuner, TuningTask, make_batches
from memcart.models.pretrained.weights import read_weights
from tests.models.pretrained.helpers import Prepared
from tests.pretrained import BERT, GPT, T5, at_hand, small_gpt

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def mean_score(model, prepared):
    return np.exp(model.score(prepared.ids).flatten().to_numpy().mean())


@pytest.fixture(scope="module")
def gpt(tmp_path_factory):
    return small_gpt(tmp_path_factory.mktemp("gpt"))


@pytest.mark.parametrize(("name", "rank"), [(T5, 0), (GPT, 16)])
def test_the_default_rates_teach_a_real_model(tmp_path, name, rank):
    sections = {"model": {"lora_rank": rank}, "training": {"epochs": 8}}
    prepared = Prepared(at_hand(name), tmp_path / "tokeniser", **sections)
    before = mean_score(prepared.load_untuned(), prepared)
    assert mean_score(prepared.train(Training(1), tmp_path / "out"), prepared) > 2 * before
    assert all("lora_" in key for key in read_weights(tmp_path / "out")) == bool(rank)


@pytest.mark.parametrize("name", [BERT, GPT])
def test_a_classifiers_score_is_its_labels_probability(tmp_path, name):
    pairs = [("a fine film", "good"), ("an awful, dull mess", "bad")] * 4
    sections = {"model": {"task": "classify"}, "training": {"epochs": 12, "learning_rate": 3e-4}}
    prepared = Prepared(at_hand(name), tmp_path / "tokeniser", pairs, "source-target", **sections)
    model = prepared.train(Training(1), tmp_path / "out")
    assert prepared.tokeniser.decode(model.generate(prepared.ids[:2])["ids"]) == ["good", "bad"]
    both = prepared.ids[:2].set_column(0, "source", prepared.ids["source"].take([0, 0]))
    probabilities = np.exp(model.score(both).flatten().to_numpy())
    assert probabilities.sum() == pytest.approx(1, abs=1e-5)
    alone, padded = (model.score(prepared.ids[:n])[0].as_py() for n in (1, 2))
    assert alone == pytest.approx(padded, abs=1e-4)


@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.parametrize("cut_at", [3, 4])
def test_a_resumed_training_equals_an_unbroken_one(tmp_path, gpt, rank, cut_at):
    sections = {"model": {"lora_rank": rank}, "training": {"epochs": 3, "batch_size": 2}}
    prepared, state = Prepared(gpt, tmp_path / "tokeniser", **sections), tmp_path / "state"
    state.mkdir()
    whole, rest = [], []
    first = Training(1, on_epoch=whole.append, offer_state=lambda n, w: n == cut_at and w(state))
    prepared.train(first, tmp_path / "whole")
    prepared.train(Training(1, on_epoch=rest.append, resume_from=state), tmp_path / "resumed")
    unbroken, resumed = (read_weights(tmp_path / name) for name in ("whole", "resumed"))
    assert all(torch.equal(unbroken[key], resumed[key]) for key in unbroken)
    assert [epoch.loss for epoch in rest] == [epoch.loss for epoch in whole[cut_at // 2 :]]


def tune_in_fp16(**options):
    """Return the weights of a linear model whose gradients overflow at the initial loss scale."""
    torch.manual_seed(0)
    model, inputs = torch.nn.Linear(4, 1), torch.randn(12, 4)

    def losses(rows):
        return 1000 * model(inputs[rows]).float().square().flatten()

    task = TuningTask(lambda _: np.arange(12).reshape(6, 2), losses, list(model.parameters()), 0.01)
    Tuner(model, [task], Tuning(epochs=2), Training(1, "fp16", **options)).run()
    return model.weight.detach()


def test_a_resumed_fp16_training_keeps_its_loss_scale(tmp_path):
    unbroken = tune_in_fp16(offer_state=lambda done, write: done == 8 and write(tmp_path))
    assert torch.equal(tune_in_fp16(resume_from=tmp_path), unbroken)


def test_a_state_without_a_loss_scale_still_loads(tmp_path):
    tune_in_fp16(offer_state=lambda done, write: done == 8 and write(tmp_path))
    file, epochs = tmp_path / "state.safetensors", []
    save_file({k: v.clone() for k, v in load_file(file).items() if "scaler" not in k}, file)
    assert tune_in_fp16(resume_from=tmp_path, on_epoch=epochs.append).isfinite().all()
    assert [epoch.updates for epoch in epochs] == [12]


def test_a_batch_in_parts_is_the_same_update(tmp_path, gpt, monkeypatch):
    config = shutil.copytree(gpt, tmp_path / "model") / "config.json"
    config.write_text(config.read_text().replace('pdrop": 0.1', 'pdrop": 0.0'))
    prepared, epochs = Prepared(str(config.parent), tmp_path / "tokeniser"), []
    prepared.train(Training(1, on_epoch=epochs.append), tmp_path / "whole")
    losses = GenerativeModel.losses

    def in_little_memory(self, sources, targets):
        if len(sources) > 1:
            raise torch.OutOfMemoryError
        return losses(self, sources, targets)

    monkeypatch.setattr(GenerativeModel, "losses", in_little_memory)
    prepared.train(Training(1, on_epoch=epochs.append), tmp_path / "parts")
    assert [epoch.batch_parts for epoch in epochs] == [1, 1, 1, 4, 4, 4]
    assert [e.loss for e in epochs[3:]] == pytest.approx([e.loss for e in epochs[:3]], rel=1e-5)
    assert epochs[2].loss < epochs[0].loss


def test_divergence_is_named(tmp_path, gpt):
    prepared = Prepared(gpt, tmp_path / "tokeniser", training={"learning_rate": 1e30})
    with pytest.raises(DivergedError, match="not finite at update"):
        prepared.train(Training(1), tmp_path / "out")


def test_an_epoch_has_each_example_once_and_little_padding():
    lengths = np.random.default_rng(0).integers(5, 50, 1001)
    batches = make_batches(lengths, 16, np.random.default_rng(1))
    assert sorted(np.concatenate(batches)) == list(range(1001))
    assert sum(len(rows) * lengths[rows].max() for rows in batches) < 1.1 * lengths.sum()


@needs_gpu
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_a_gpu_learns_as_the_cpu_does(tmp_path, precision):
    prepared = Prepared(at_hand(GPT), tmp_path / "tokeniser", training={"epochs": 8})
    on_gpu = Training(1, precision, Hardware(gpu=True))
    cpu, gpu = (
        mean_score(prepared.train(options, tmp_path / str(n)), prepared)
        for n, options in enumerate([Training(1), on_gpu])
    )
    assert gpu == pytest.approx(cpu, rel=0.3)


def test_weights_that_are_transposed_in_memory_can_be_saved(tmp_path, gpt):
    folder = shutil.copytree(gpt, tmp_path / "model", ignore=lambda *_: ["model.safetensors"])
    weights = load_file(f"{gpt}/model.safetensors")
    turned = {k: v.t().contiguous().t() for k, v in weights.items()}
    torch.save(turned, folder / "pytorch_model.bin")
    (state := tmp_path / "state").mkdir()
    training = Training(1, offer_state=lambda _, write: write(state))
    Prepared(str(folder), tmp_path / "tokeniser").train(training, tmp_path / "out")
    assert any(state.iterdir())

"""Checkpoints that fairseq itself wrote, in the native engine."""

import os
from argparse import Namespace

import numpy as np
import pyarrow as pa
import pytest
import torch

from memcart.errors import InputError
from memcart.models.backend import Hardware
from memcart.models.device import claim
from memcart.models.fairseq.configuration import FairseqSetup
from memcart.models.fairseq.dictionary import write_dictionary
from memcart.models.fairseq.importing import import_transformer
from memcart.models.fairseq.model import FairseqModel
from memcart.models.native.model import NativeModel
from tests.models.fairseq.helpers import flat

SMALL = "--arch transformer_tiny --max-epoch 1 --optimizer adam --max-tokens 99"
PAIRS = pa.table({"source": [[4, 29, 7, 2], [9, 2]], "target": [[39, 2], [5, 6, 3, 38, 2]]})


@pytest.fixture
def checkpoint(fairseq, tmp_path):
    """Saves a model with separate dictionaries by fairseq's own trainer, and gives its scores."""

    def checkpoint(flags="", change=None, **options):
        for side, size in ("source", 30), ("target", 40):
            write_dictionary(list(map(str, range(size))), tmp_path / f"dict.{side}.txt")
        setup = FairseqSetup.build(f"{SMALL} {flags}".split(), tmp_path, claim(Hardware()))
        for parameter in setup.model.parameters():
            parameter.data += 0.05 * torch.randn_like(parameter)
        criterion = setup.task.build_criterion(setup.config.criterion)
        trainer = fairseq.trainer.Trainer(setup.config, setup.task, setup.model, criterion)
        trainer.consolidate_optimizer()
        state = trainer.state_dict()
        if change:
            change(state, setup)
        torch.save(state, tmp_path / "checkpoint.pt", **options)
        setup.prepare_for_inference(torch.device("cpu"))
        return tmp_path / "checkpoint.pt", flat(FairseqModel(setup, 99).score(PAIRS))

    return checkpoint


def assert_same_scores(file, expected):
    model = NativeModel.on(Hardware(), import_transformer(file))
    np.testing.assert_allclose(flat(model.score(PAIRS)), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--share-decoder-input-output-embed --no-scale-embedding --encoder-ffn-embed-dim 96",
        "--encoder-normalize-before --decoder-normalize-before --decoder-layers 1",
    ],
)
def test_the_scores_are_fairseqs(checkpoint, flags):
    assert_same_scores(*checkpoint(flags))


def test_a_configuration_that_was_pickled_as_omegaconf(checkpoint):
    def wrap(state, _):
        from omegaconf import OmegaConf

        model = {k: v for k, v in vars(state["cfg"]["model"]).items() if isinstance(v, str | int)}
        state["cfg"] = OmegaConf.create({"model": model, "task": {"_name": "translation"}})

    assert_same_scores(*checkpoint(change=wrap))


def test_the_numbered_layer_norms_of_2018(checkpoint):
    def age(state, _):
        weights = state["model"]
        for side, norms in (
            ("encoder", "self_attn final"),
            ("decoder", "self_attn encoder_attn final"),
        ):
            for number, norm in enumerate(norms.split()):
                for name in [n for n in weights if n.startswith(side) and f".{norm}_layer_" in n]:
                    old = name.replace(f"{norm}_layer_norm", f"layer_norms.{number}")
                    weights[old] = weights.pop(name)
        assert "decoder.layers.0.layer_norms.2.bias" in weights

    assert_same_scores(*checkpoint(change=age))


def test_the_format_and_names_of_2019(checkpoint, fairseq):
    def age(state, setup):
        weights = state["model"]
        for name in [name for name in weights if "q_proj" in name]:
            parts = [weights.pop(name.replace("q_proj", f"{part}_proj")) for part in "qkv"]
            weights[name.replace("q_proj.", "in_proj_")] = torch.cat(parts)
        for name in [name for name in weights if name.startswith("encoder")]:
            old = name.replace("self_attn_layer_norm", "layer_norms.0")
            weights[old.replace("final_layer_norm", "layer_norms.1")] = weights.pop(name)
        weights["decoder.embed_out"] = weights.pop("decoder.output_projection.weight")
        state["args"] = state.pop("cfg")["model"]
        state["extra_state"] = {"meter": fairseq.meters.AverageMeter(), "best": np.float64(3)}

    assert_same_scores(*checkpoint(change=age, _use_new_zipfile_serialization=False))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--activation-fn gelu", "not support activation_fn=gelu"),
        ("--decoder-learned-pos", "not support decoder_learned_pos=True"),
        ("--decoder-attention-heads 4", "encoder_attention_heads and decoder_attention_heads"),
        ("--decoder-normalize-before", "encoder_normalize_before and decoder_normalize_before"),
        ("--decoder-embed-dim 32", "not a standard transformer"),
        ("--arch lstm --encoder-embed-dim 8 --decoder-embed-dim 8", "not --arch lstm"),
    ],
)
def test_what_the_engine_would_compute_differently_is_refused(checkpoint, flags, message):
    with pytest.raises(InputError, match=message):
        import_transformer(checkpoint(flags)[0])


class PickledCall:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


def test_nothing_pickled_is_run(checkpoint, tmp_path):
    sign = tmp_path / "sign"
    creates = PickledCall(open, (str(sign), "w"))
    file, expected = checkpoint(change=lambda state, _: state.update(extra_state=creates))
    assert_same_scores(file, expected)
    torch.save({"model": {}, "args": PickledCall(os.mkdir, (str(sign),))}, tmp_path / "other.pt")
    with pytest.raises(InputError, match="without running code"):
        import_transformer(tmp_path / "other.pt")
    assert not sign.exists()
    torch.load(file, weights_only=False)["extra_state"].close()
    assert sign.exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "damaged"),
        (b"some text\n", "damaged"),
        ({"weight": torch.ones(1)}, "not a fairseq checkpoint"),
        ({"model": {"a": 1}, "args": 3}, "not a fairseq checkpoint"),
        ({"model": {}, "args": Namespace(arch="transformer")}, "lacks"),
    ],
)
def test_other_files_are_refused(tmp_path, content, message):
    file = tmp_path / "model.pt"
    file.write_bytes(content) if isinstance(content, bytes) else torch.save(content, file)
    with pytest.raises(InputError, match=message):
        import_transformer(file)

"""Exporting one of memcart's models as files that unmodified fairseq can load."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from types import NoneType
from typing import Any

import torch
from torch import Tensor

from memcart.errors import InputError
from memcart.models.backend import Model
from memcart.models.fairseq.dictionary import write_dictionary
from memcart.models.fairseq.model import FairseqModel
from memcart.models.fairseq.names import EMBEDDINGS, layer_names
from memcart.models.fairseq.recipe import architecture
from memcart.models.fairseq.stock import import_fairseq
from memcart.models.fairseq.storage import weights_of
from memcart.models.native.model import NativeModel
from memcart.models.native.transformer import Transformer
from memcart.models.vocabulary import MODEL_FILE, SentencePieceTokeniser

CHECKPOINT = "checkpoint.pt"


def export(model: Model, tokeniser: Path, languages: Sequence[str], folder: Path) -> None:
    """Write the checkpoint, a dictionary per language and the SentencePiece model."""
    if isinstance(model, FairseqModel):
        weights, settings = weights_of(model.setup.model), _to_plain_types(model.setup.config.model)
    elif isinstance(model, NativeModel):
        weights, settings = fairseq_weights(model.transformer), _fairseq_settings(model.transformer)
    else:
        raise InputError("Only native and fairseq models can be exported.")
    pieces = SentencePieceTokeniser(tokeniser).pieces
    for language in languages:
        write_dictionary(pieces, folder / f"dict.{language}.txt")
    (folder / MODEL_FILE).write_bytes((tokeniser / MODEL_FILE).read_bytes())
    history = {"criterion_name": "", "optimizer_name": "", "lr_scheduler_state": {}}
    state = {  # The state holds only plain types, so that it loads without running code.
        "cfg": {"task": {"_name": "translation"} | _position_limits(settings), "model": settings},
        "model": weights,
        "optimizer_history": [history | {"num_updates": 0}],
        "extra_state": {},
    }
    torch.save(state, folder / CHECKPOINT)


def fairseq_weights(transformer: Transformer) -> dict[str, Tensor]:
    """Return the weights of a native transformer under fairseq's names."""
    native_weights = transformer.state_dict()
    weights = dict.fromkeys(EMBEDDINGS.values(), native_weights["embedding"])
    for name, fairseq_names in layer_names(transformer.recipe).items():
        weights |= zip(fairseq_names, native_weights[name].chunk(len(fairseq_names)), strict=True)
    for side in "encoder", "decoder":
        # Without this version number, fairseq drops the final layer norm.
        weights[f"{side}.version"] = torch.tensor([3.0])
        weights[f"{side}.embed_positions._float_tensor"] = torch.zeros(1)
    return weights


def _fairseq_settings(transformer: Transformer) -> dict[str, Any]:
    widths = dict.fromkeys(["decoder_input_dim", "decoder_output_dim"], transformer.recipe.width)
    return {"_name": "transformer"} | architecture(transformer.recipe) | widths


def _position_limits(settings: dict[str, Any]) -> dict[str, Any]:
    return {
        k: settings[k] for k in ("max_source_positions", "max_target_positions") if k in settings
    }


def _to_plain_types(config: Any) -> dict[str, Any]:
    """Convert a model's configuration, a Namespace of all flags or an OmegaConf, to plain types."""
    if isinstance(config, Namespace):
        simple = str, int, float, bool, NoneType
        return {name: value for name, value in vars(config).items() if type(value) in simple}
    omegaconf = import_fairseq().dataclass.utils.OmegaConf
    return dict(omegaconf.to_container(config, resolve=True, enum_to_str=True))

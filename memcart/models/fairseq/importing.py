"""Loading a user's fairseq transformer into the native engine.

This does not need fairseq, and runs none of the code that is pickled in the checkpoint.
"""

import re
import zipfile
from collections.abc import Iterator, Mapping
from math import sqrt
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._weights_only_unpickler import get_globals_in_pkl

from memcart.errors import InputError, require
from memcart.formatting import join_some
from memcart.models.fairseq.names import EMBEDDINGS, layer_names
from memcart.models.fairseq.storage import REBUILT_ON_LOADING
from memcart.models.native.transformer import UntiedTransformer
from memcart.models.recipe import ModelRecipe

_SUPPORTED_VALUES = {
    "task": "translation",
    "activation_fn": "relu",
    "no_token_positional_embeddings": False,
    "encoder_learned_pos": False,
    "decoder_learned_pos": False,
    "layernorm_embedding": False,
    "cross_self_attention": False,
}
"""The fairseq settings of which the native engine supports only one value, with that value."""
_NO_WEIGHTS = re.compile(r".*\.(version|_float_tensor)")
_LAYER_NORMS = {
    "encoder": {"0": "self_attn_layer_norm", "1": "final_layer_norm"},
    "decoder": {
        "0": "self_attn_layer_norm",
        "1": "encoder_attn_layer_norm",
        "2": "final_layer_norm",
    },
}
"""The present names of a layer's norms, which older checkpoints number."""

_PICKLES_IN_OLD_FORMAT = 4
"""The number of pickles at the start of a file that was saved before torch 1.6.

They hold a magic number, a version, information about the system, and the checkpoint.
"""


def import_transformer(file: Path) -> UntiedTransformer:
    """Load a fairseq checkpoint as a native transformer.

    Any feature that the native engine would compute differently raises an `InputError` that names
    it.
    """
    state = read_checkpoint(file)
    require(
        isinstance(state, Mapping) and isinstance(state.get("model"), Mapping),
        f"{file} is not a fairseq checkpoint: it has no entry named model.",
    )
    try:
        return _build_transformer(
            _read_settings(state), dict(_upgrade_weight_names(state["model"]))
        )
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    except KeyError as error:
        raise InputError(f"{file} is not a standard transformer: it lacks {error}.") from None
    except (AttributeError, TypeError, ValueError):
        raise InputError(
            f"{file} is not a fairseq checkpoint: its structure is different."
        ) from None
    except RuntimeError as error:
        cause = " ".join(str(error).split("\n")[:2]).replace("\t", "")
        raise InputError(f"{file} is not a standard transformer. {cause}") from None


def _read_settings(state: Mapping[str, Any]) -> dict[str, Any]:
    """Return the checkpoint's model settings as a flat dictionary.

    Depending on its version, fairseq stores them in `args`, in `cfg`, or in `cfg` nested by encoder
    and decoder.
    """
    config = _unwrap(state.get("cfg")) or {}
    settings: dict[str, Any] = {}
    for name, value in (_unwrap(state.get("args") or config.get("model")) or {}).items():
        if isinstance(value := _unwrap(value), Mapping):
            settings |= {f"{name}_{key}": _unwrap(item) for key, item in value.items()}
        else:
            settings[name] = value
    if task := _unwrap((_unwrap(config.get("task")) or {}).get("_name")):
        settings["task"] = task
    return settings


def _upgrade_weight_names(weights: Mapping[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
    """Yield the weights under the names of fairseq 0.12, since many published models are older."""
    for name, weight in weights.items():
        if _NO_WEIGHTS.fullmatch(name) or REBUILT_ON_LOADING.fullmatch(name):
            continue
        if fused := re.fullmatch(r"(.*_attn)\.in_proj_(weight|bias)", name):
            names = [f"{fused[1]}.{part}_proj.{fused[2]}" for part in "qkv"]
            yield from zip(names, weight.float().chunk(3), strict=True)
            continue
        if numbered := re.search(r"layer_norms\.(\d)", name):
            norms = _LAYER_NORMS.get(name.partition(".")[0], {})
            name = name.replace(numbered[0], norms.get(numbered[1], numbered[0]))
        yield name.replace("embed_out", "output_projection.weight"), weight.float()


def _build_transformer(settings: dict[str, Any], weights: dict[str, Tensor]) -> UntiedTransformer:
    kind = str(settings.get("arch") or settings.get("_name"))
    require(kind.startswith("transformer"), f"only transformers can be read, not --arch {kind}.")
    for name, value in _SUPPORTED_VALUES.items():
        require(
            (settings.get(name) or value) == value,
            f"the native engine does not support {name}={settings.get(name)}.",
        )
    weights.setdefault(EMBEDDINGS["embedding"], weights[EMBEDDINGS["target_embedding"]])
    native = {name: weights.pop(fairseq_name) for name, fairseq_name in EMBEDDINGS.items()}
    recipe = _infer_recipe(settings, weights, native["embedding"].shape[1])
    if settings.get("no_scale_embedding"):
        native |= {
            k: native[k] / sqrt(recipe.width) for k in ("source_embedding", "target_embedding")
        }
    for name, fairseq_name in layer_names(recipe).items():
        native[name] = _pad_feed_forward(
            name, torch.cat([weights.pop(part) for part in fairseq_name]), recipe
        )
    require(
        not weights, f"the native engine does not support the weights {join_some(list(weights))}."
    )
    model = UntiedTransformer(recipe, len(native["source_embedding"]), len(native["embedding"]))
    model.load_state_dict(native)
    return model


def _infer_recipe(settings: dict[str, Any], weights: dict[str, Tensor], width: int) -> ModelRecipe:
    for name in "attention_heads", "normalize_before":
        require(
            (settings.get(f"encoder_{name}") or 0) == (settings.get(f"decoder_{name}") or 0),
            f"the native engine needs encoder_{name} and decoder_{name} to be equal.",
        )
    hidden_sizes = {
        name: len(weight) for name, weight in weights.items() if name.endswith("fc1.bias")
    }
    return ModelRecipe(
        encoder_layers=sum(name.startswith("encoder") for name in hidden_sizes),
        decoder_layers=sum(name.startswith("decoder") for name in hidden_sizes),
        width=width,
        feed_forward=max(hidden_sizes.values(), default=0),
        heads=settings["encoder_attention_heads"],
        norm="pre" if settings.get("encoder_normalize_before") else "post",
        dropout=0,
    )


def _pad_feed_forward(name: str, weight: Tensor, recipe: ModelRecipe) -> Tensor:
    """Pad a feed-forward weight with zeros to the recipe's size.

    The encoder or the decoder may have narrower layers, and zero units do not change the output.
    """
    if "feed_forward.0" in name:
        return F.pad(weight, [0, 0] * (weight.ndim - 1) + [0, recipe.feed_forward - len(weight)])
    if "feed_forward.2.weight" in name:
        return F.pad(weight, [0, recipe.feed_forward - weight.shape[1]])
    return weight


class _Placeholder:
    """A placeholder for every class or function that a pickle names. It only stores its input."""

    def __init__(self, *arguments: object) -> None:
        # An enum is pickled as a call with its value as the only argument.
        self.state: Any = arguments[0] if len(arguments) == 1 else None

    def __setstate__(self, state: object) -> None:
        self.state = state


def read_checkpoint(file: Path) -> Any:
    """Load a checkpoint without running its code.

    Objects that are neither tensors nor plain values become placeholders, which `_unwrap` unwraps.
    """
    try:
        with torch.serialization.safe_globals(
            [(_Placeholder, name) for name in _find_pickled_names(file)]
        ):
            return torch.load(file, map_location="cpu", weights_only=True)
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"{file} cannot be read ({error.strerror}).") from None
    except Exception as error:  # A file that is not a checkpoint can raise any error in a parser.
        raise InputError(
            f"{file} is damaged, or is not a checkpoint that can be read without running code."
        ) from error


def _unwrap(value: Any) -> Any:
    """Unwrap a placeholder into the attributes of a Namespace or the value of an OmegaConf node."""
    while isinstance(value, _Placeholder):
        value = getattr(value, "state", None)
        if isinstance(value, dict):
            value = value.get("_content", value.get("_val", value))
    return value


def _find_pickled_names(file: Path) -> set[str]:
    """Return the names of the classes and functions in `file` that need a placeholder."""
    if zipfile.is_zipfile(file):
        return set(torch.serialization.get_unsafe_globals_in_checkpoint(file))
    with file.open("rb") as opened:
        return {name for _ in range(_PICKLES_IN_OLD_FORMAT) for name in get_globals_in_pkl(opened)}

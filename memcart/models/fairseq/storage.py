"""Storing fairseq's nested states as safetensors, instead of pickling them as fairseq does."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

REBUILT_ON_LOADING = re.compile(r"encoder\.layers\.\d+\.(in_proj|out_proj|fc1|fc2)_(weight|bias)")


def weights_of(model: Any) -> dict[str, Tensor]:
    """Return the model's state dictionary without the data that need not be stored.

    The zero tensors that fairseq rebuilds on loading are left out, since they enlarge an encoder by
    a third. Placeholders that hold uninitialised memory are set to zero.
    """
    return {
        name: torch.zeros_like(tensor) if name.endswith("._float_tensor") else tensor
        for name, tensor in model.state_dict().items()
        if not REBUILT_ON_LOADING.fullmatch(name)
    }


def save_nested(state: Any, file: Path) -> None:
    """Save nested dictionaries and lists of numbers, text and tensors.

    A tied tensor is stored only once.
    """
    tensors: dict[str, Tensor] = {}
    names: dict[tuple[int, torch.Size], str] = {}

    def outline(value: Any, path: str) -> Any:
        if isinstance(value, Tensor):
            name = names.setdefault((value.data_ptr(), value.shape), path)
            if name == path:
                tensors[name] = value.detach().to("cpu", copy=True).contiguous()
            return {"tensor": name}
        # Items are stored as pairs, since JSON would turn integer keys into text.
        if isinstance(value, Mapping):
            return {"items": [[k, outline(v, f"{path}/{k}".lstrip("/"))] for k, v in value.items()]}
        if value is None or isinstance(value, str | int | float):
            return value
        return [outline(item, f"{path}/{index}") for index, item in enumerate(value)]

    metadata = {"outline": json.dumps(outline(state, ""))}
    file.write_bytes(save(tensors, metadata))


def load_nested(path: Path) -> Any:
    """Load a state that `save_nested` wrote."""
    with safe_open(path, framework="pt") as file:

        def rebuild(value: Any) -> Any:
            if isinstance(value, dict) and "tensor" in value:
                return file.get_tensor(value["tensor"]).clone()
            if isinstance(value, dict):
                return {key: rebuild(item) for key, item in value["items"]}
            return [rebuild(item) for item in value] if isinstance(value, list) else value

        return rebuild(json.loads(file.metadata()["outline"]))

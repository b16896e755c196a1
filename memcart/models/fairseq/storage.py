"""fairseq's nested states as safetensors, where fairseq itself would pickle them."""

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
    """Without the zeros that pad an encoder out by a third, or uninitialised memory."""
    return {
        name: torch.zeros_like(tensor) if name.endswith("._float_tensor") else tensor
        for name, tensor in model.state_dict().items()
        if not REBUILT_ON_LOADING.fullmatch(name)
    }


def save_nested(state: Any, file: Path) -> None:
    """Dictionaries and lists of numbers, text and tensors. A tied tensor is stored once."""
    tensors: dict[str, Tensor] = {}
    names: dict[tuple[int, torch.Size], str] = {}

    def outline(value: Any, path: str) -> Any:
        if isinstance(value, Tensor):
            name = names.setdefault((value.data_ptr(), value.shape), path)
            if name == path:
                tensors[name] = value.detach().to("cpu", copy=True).contiguous()
            return {"tensor": name}
        if isinstance(value, Mapping):  # As pairs, since JSON would turn numbered keys into text.
            return {"items": [[k, outline(v, f"{path}/{k}".lstrip("/"))] for k, v in value.items()]}
        if value is None or isinstance(value, str | int | float):
            return value
        return [outline(item, f"{path}/{index}") for index, item in enumerate(value)]

    metadata = {"outline": json.dumps(outline(state, ""))}
    file.write_bytes(save(tensors, metadata))


def load_nested(path: Path) -> Any:
    with safe_open(path, framework="pt") as file:

        def filled(value: Any) -> Any:
            if isinstance(value, dict) and "tensor" in value:
                return file.get_tensor(value["tensor"]).clone()
            if isinstance(value, dict):
                return {key: filled(item) for key, item in value["items"]}
            return [filled(item) for item in value] if isinstance(value, list) else value

        return filled(json.loads(file.metadata()["outline"]))

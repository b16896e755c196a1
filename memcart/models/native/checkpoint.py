"""Storing a model as one safetensors file of fp32 weights, with the architecture as metadata.

safetensors is imported inside the functions, so that the engine runs on a machine without it.
"""

import json
from dataclasses import asdict
from pathlib import Path

from memcart.models.native.transformer import Transformer
from memcart.models.recipe import ModelRecipe

_FILE = "model.safetensors"


def save_checkpoint(model: Transformer, folder: Path) -> None:
    from safetensors.torch import save

    weights = {name: weight.to("cpu", copy=True) for name, weight in model.state_dict().items()}
    # There is only one metadata key, because several are written in random order, which would
    # change the file's hash.
    metadata = {"model": json.dumps(asdict(model.recipe))}
    (folder / _FILE).write_bytes(save(weights, metadata))


def load_checkpoint(folder: Path) -> Transformer:
    from safetensors import safe_open

    with safe_open(folder / _FILE, framework="pt") as file:
        recipe = ModelRecipe(**json.loads(file.metadata()["model"]))
        weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    model = Transformer(recipe, len(weights["embedding"]))
    model.load_state_dict(weights)
    return model

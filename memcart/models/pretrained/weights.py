"""A checkpoint holds only what was trained. The rest is the pretrained model's."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

_FILE = "tuned.safetensors"


def add_lora(model: nn.Module, rank: int) -> None:
    """To every linear layer but the output's. All else is frozen."""
    import peft  # It takes seconds.

    is_transposed = any(type(module).__name__ == "Conv1D" for module in model.modules())  # GPT-2
    config = peft.LoraConfig(
        r=rank, lora_alpha=2 * rank, target_modules="all-linear", fan_in_fan_out=is_transposed
    )
    peft.inject_adapter_in_model(config, model)


def trainable(model: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def trained(model: nn.Module) -> dict[str, Tensor]:
    return {name: own.detach() for name, own in model.named_parameters() if own.requires_grad}


@torch.no_grad()
def restore(model: nn.Module, weights: Mapping[str, Tensor]) -> None:
    for name, value in weights.items():
        model.get_parameter(name).copy_(value)


def write_weights(model: nn.Module, folder: Path) -> None:
    save_file(trained(model), folder / _FILE)


def read_weights(folder: Path) -> dict[str, Tensor]:
    return load_file(folder / _FILE)

"""Adding LoRA adapters, and saving and restoring fine-tuned weights.

A checkpoint holds only the weights that were trained. The rest come from the pretrained model.
"""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

_FILE = "tuned.safetensors"


def add_lora(model: nn.Module, rank: int) -> None:
    """Add LoRA adapters to every linear layer except the output layer, and freeze the rest."""
    import peft  # This import takes seconds.

    # GPT-2's Conv1D layers store their weights transposed.
    is_transposed = any(type(module).__name__ == "Conv1D" for module in model.modules())
    config = peft.LoraConfig(
        r=rank, lora_alpha=2 * rank, target_modules="all-linear", fan_in_fan_out=is_transposed
    )
    peft.inject_adapter_in_model(config, model)


def trainable_parameters(model: nn.Module) -> list[nn.Parameter]:
    """Return the parameters that are not frozen."""
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def trainable_weights(model: nn.Module) -> dict[str, Tensor]:
    """Return the values of the parameters that are not frozen, by name."""
    return {
        name: weight.detach() for name, weight in model.named_parameters() if weight.requires_grad
    }


@torch.no_grad()
def restore(model: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Copy `weights` into the model's parameters of the same names."""
    for name, value in weights.items():
        model.get_parameter(name).copy_(value)


def write_weights(model: nn.Module, folder: Path) -> None:
    save_file(trainable_weights(model), folder / _FILE)


def read_weights(folder: Path) -> dict[str, Tensor]:
    return load_file(folder / _FILE)

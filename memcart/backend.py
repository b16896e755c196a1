"""The protocol for a trainer of your own. docs/backends.md has an example."""

from memcart.errors import DivergedError
from memcart.models.backend import (
    Backend,
    Device,
    Epoch,
    Hardware,
    LocatingTokeniser,
    Model,
    Tokeniser,
    Training,
)

__all__ = [
    "Backend",
    "Device",
    "DivergedError",
    "Epoch",
    "Hardware",
    "LocatingTokeniser",
    "Model",
    "Tokeniser",
    "Training",
]

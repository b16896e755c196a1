from dataclasses import replace

import torch

from memcart.models.native.batches import Sentences
from memcart.models.native.gradients import GradientAccumulator
from memcart.models.native.optimiser import Optimiser
from memcart.models.recipe import smoke


def gradients_of(transformer, pairs, ops, dtype=torch.float32, **training):
    optimiser = Optimiser(transformer, replace(smoke().training, **training), dtype)
    sides = Sentences(pairs["source"]), Sentences(pairs["target"])
    return GradientAccumulator(transformer, optimiser, *sides, 0.1, ops)


def take_gradient(gradients):
    """The gradient so far as one vector. It is cleared."""
    parts = map(gradients.optimiser.gradient_of, gradients.model.parameters())
    flat = torch.cat([part.flatten() for part in parts])
    gradients.optimiser.clear()
    return flat

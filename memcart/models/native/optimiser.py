"""Adam and Muon over fp32 master weights, with fp16 loss scaling and weight averaging."""

from collections import defaultdict
from collections.abc import Sequence
from math import sqrt

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from memcart.models.native.transformer import Transformer
from memcart.models.recipe import TrainingRecipe

_BETAS = 0.9, 0.98
_EPSILON = 1e-8
_NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315  # From Jordan et al. (2024), who introduced Muon.

_FIRST_SCALE = 2.0**15
_STEPS_TO_DOUBLE = 1000


class _ParameterGroup:
    """Parameters whose fp32 master weights and gradients each lie in one flat tensor."""

    def __init__(self, parameters: list[nn.Parameter]) -> None:
        self._parameters = parameters
        self.weights = torch.cat([p.detach().flatten() for p in parameters])
        self.gradient = torch.zeros_like(self.weights)
        self.gradients = dict(zip(parameters, self._views(self.gradient), strict=True))

    def _views(self, flat: Tensor) -> list[Tensor]:
        parts = flat.split([p.numel() for p in self._parameters])
        return [part.view(p.shape) for part, p in zip(parts, self._parameters, strict=True)]

    def compute_in(self, dtype: torch.dtype) -> None:
        """Point the parameters at a flat copy in `dtype`; in fp32, at the master weights."""
        self._working = self.weights.to(dtype)
        for parameter, view in zip(self._parameters, self._views(self._working), strict=True):
            parameter.data = view

    def tensors(self) -> dict[str, Tensor]:
        return {"weights": self.weights}

    def resume(self, steps: int) -> None:
        """Resume after `steps` updates, once `tensors` have been overwritten with a saved state."""
        self._working.copy_(self.weights)

    def step(self, rate_share: float, overflowed: Tensor | None) -> None:
        self._update(rate_share, overflowed)
        self._working.copy_(self.weights)

    def _update(self, rate_share: float, overflowed: Tensor | None) -> None:
        """Update the master weights, unless `overflowed` holds 1."""
        raise NotImplementedError


class _Adam(_ParameterGroup):
    def __init__(self, parameters: list[nn.Parameter], recipe: TrainingRecipe) -> None:
        super().__init__(parameters)
        self._recipe = recipe
        self._mean, self._square = torch.zeros_like(self.weights), torch.zeros_like(self.weights)
        self._steps, self._steps_on_device = 0, self.weights.new_zeros(())

    def tensors(self) -> dict[str, Tensor]:
        return super().tensors() | {"mean": self._mean, "square": self._square}

    def resume(self, steps: int) -> None:
        super().resume(steps)
        self._steps = steps
        self._steps_on_device.fill_(steps)

    def _update(self, rate_share: float, overflowed: Tensor | None) -> None:
        self._steps += 1
        adamw(
            [self.weights],
            [self.gradient],
            [self._mean],
            [self._square],
            [],
            [self._steps_on_device],
            fused=True,
            found_inf=overflowed,
            amsgrad=False,
            maximize=False,
            beta1=_BETAS[0],
            beta2=_BETAS[1],
            lr=rate_share * self._recipe.learning_rate,
            weight_decay=self._recipe.weight_decay,
            # fairseq adds epsilon before it corrects the second moment's bias, torch after.
            eps=_EPSILON / sqrt(1 - _BETAS[1] ** self._steps),
        )


class _Muon(_ParameterGroup):
    """A group of matrices of one shape, which Muon orthogonalises as one batch.

    `torch.optim.Muon` handles matrices one by one and always in bf16, which a CPU without bf16
    emulates many times more slowly.
    """

    def __init__(
        self, parameters: list[nn.Parameter], shape: tuple[int, int], recipe: TrainingRecipe
    ) -> None:
        super().__init__(parameters)
        self._shape, self._recipe = shape, recipe
        self._momentum = torch.zeros_like(self.weights)

    def tensors(self) -> dict[str, Tensor]:
        return super().tensors() | {"momentum": self._momentum}

    def _update(self, rate_share: float, overflowed: Tensor | None) -> None:
        rate = rate_share * self._recipe.muon_learning_rate
        (rows, columns), momentum = self._shape, self._recipe.muon_momentum
        if overflowed is not None:
            torch.where(overflowed > 0, self._momentum, self.gradient, out=self.gradient)
        self._momentum.lerp_(self.gradient, 1 - momentum)
        nesterov = self.gradient.lerp_(self._momentum, momentum).view(-1, rows, columns)
        decay: float | Tensor = rate * self._recipe.weight_decay
        steps = self._recipe.muon_steps
        if overflowed is None:
            direction = orthogonalise(nesterov.to(self._working.dtype), steps)
        else:  # The unscaled gradients are too small for fp16.
            direction = orthogonalise(nesterov, steps) * (1 - overflowed)
            decay = decay * (1 - overflowed)
        if self._recipe.weight_decay:
            self.weights.mul_(1 - decay)
        self.weights.view_as(direction).sub_(direction, alpha=rate * sqrt(max(1, rows / columns)))


def orthogonalise(matrices: Tensor, steps: int = 5) -> Tensor:
    """Bring the singular values of each matrix near 1 by Newton-Schulz iteration.

    `matrices` has the shape [count, rows, columns].
    """
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT.contiguous(), steps).mT
    a, b, c = _NEWTON_SCHULZ
    norms: Tensor = torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True)
    x = matrices / norms.clamp_min(1e-7)
    for _ in range(steps):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class LossScale:
    """A dynamic loss scale for fp16, in which small gradients would round to zero.

    Its whole state stays on the device.
    """

    def __init__(self, device: torch.device) -> None:
        self.scale = torch.full((), _FIRST_SCALE, device=device)
        self.good_steps = torch.zeros((), dtype=torch.int32, device=device)

    def unscale(self, gradients: list[Tensor]) -> Tensor:
        """Unscale `gradients` in place and adjust the scale. Return 1 on overflow, or else 0."""
        overflowed = torch.zeros_like(self.scale)
        torch._amp_foreach_non_finite_check_and_unscale_(gradients, overflowed, 1 / self.scale)
        torch._amp_update_scale_(self.scale, self.good_steps, overflowed, 2, 0.5, _STEPS_TO_DOUBLE)
        return overflowed


class Optimiser:
    """The optimiser of an fp32 `model`, which computes in `dtype` until `finish` is called."""

    def __init__(self, model: Transformer, recipe: TrainingRecipe, dtype: torch.dtype) -> None:
        others: list[nn.Parameter] = []
        matrices: dict[tuple[int, int], list[nn.Parameter]] = defaultdict(list)
        for name, parameter in model.named_parameters():
            if recipe.optimiser == "adam" or parameter.ndim == 1 or name == "embedding":
                others.append(parameter)
            else:
                rows, columns = parameter.shape
                # A fused attention projection is a stack of square matrices.
                matrices[rows if "feed_forward" in name else columns, columns].append(parameter)
        self._groups: list[_ParameterGroup] = [_Adam(others, recipe)]
        self._groups += [_Muon(group, shape, recipe) for shape, group in matrices.items()]
        for group in self._groups:
            group.compute_in(dtype)
        self._gradients = {p: view for g in self._groups for p, view in g.gradients.items()}
        self._scaling = LossScale(model.device) if dtype == torch.float16 else None
        self.loss_scale = (
            self._scaling.scale if self._scaling else self._groups[0].weights.new_ones(())
        )
        """The factor by which to multiply the loss. It is updated in place."""

    @property
    def masters(self) -> list[Tensor]:
        """The fp32 master weights, as one flat tensor per group of parameters."""
        return [group.weights for group in self._groups]

    def gradient_of(self, parameter: nn.Parameter) -> Tensor:
        """Return the fp32 buffer in which the gradient of `parameter` is accumulated."""
        return self._gradients[parameter]

    def add(self, parameters: Sequence[nn.Parameter], gradients: Sequence[Tensor]) -> None:
        """Add `gradients` to the accumulated gradients of `parameters`."""
        sums = [self._gradients[parameter] for parameter in parameters]
        if gradients[0].is_cuda:  # CUDA adds a list in one kernel only if the dtypes match.
            flat = torch.cat([gradient.flatten() for gradient in gradients]).float()
            parts = flat.split([total.numel() for total in sums])
            gradients = [part.view_as(total) for part, total in zip(parts, sums, strict=True)]
        torch._foreach_add_(sums, list(gradients))

    def clear(self) -> None:
        for group in self._groups:
            group.gradient.zero_()

    def step(self, rate_share: float) -> None:
        """Apply the gradients, unless they overflowed, and clear them."""
        flat = [group.gradient for group in self._groups]
        overflowed = self._scaling.unscale(flat) if self._scaling else None
        for group in self._groups:
            group.step(rate_share, overflowed)
        self.clear()

    def tensors(self) -> dict[str, Tensor]:
        """Return the master weights, moments and any loss scale, uncopied, to save or overwrite."""
        return (vars(self._scaling) if self._scaling else {}) | {
            f"{number}.{name}": tensor
            for number, group in enumerate(self._groups)
            for name, tensor in group.tensors().items()
        }

    def resume(self, steps: int) -> None:
        """Resume after `steps` updates, once `tensors` have been overwritten with a saved state."""
        for group in self._groups:
            group.resume(steps)

    def finish(self) -> None:
        """Point the model's parameters at their fp32 master weights again."""
        for group in self._groups:
            group.compute_in(torch.float32)


class WeightAverage:
    """The running mean of `weights` after each of the last `share` of `total` updates.

    The mean is less noisy than the weights after any single update.
    """

    def __init__(self, weights: list[Tensor], share: float, total: int) -> None:
        self._weights, self._skipped = weights, total - round(share * total)
        self.means = [torch.zeros_like(tensor) for tensor in weights if share]

    def add(self, done: int) -> None:
        """Add the current weights to the mean, if update number `done` is among those averaged."""
        if done > self._skipped:
            torch._foreach_lerp_(self.means, self._weights, 1 / (done - self._skipped))

    def apply(self, done: int) -> None:
        """Overwrite the weights with their mean, unless training stopped before averaging began."""
        if done > self._skipped:
            torch._foreach_copy_(self._weights, self.means)

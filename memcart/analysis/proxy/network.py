"""The proxy's small neural network, which predicts TM, GS and CM from a pair's inputs."""

import warnings
from dataclasses import dataclass
from math import ceil
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from memcart.maps import SCORES

Values = NDArray[np.float64]

_HIDDEN, _BATCH = (100, 100), 200
_FEWEST_EPOCHS, _FEWEST_UPDATES = 20, 3000
"""The least training to allow. The paper's 20 epochs would be too few updates on a small map."""


@dataclass(frozen=True)
class Network:
    """A multi-layer perceptron, with the statistics that standardise its inputs."""

    inputs: list[str]
    arrays: dict[str, Values]
    """The parameters by name.

    These are the inputs' `mean`, `spread`, `least` and `most`, and each layer's `weight.N` and
    `bias.N`.
    """

    @classmethod
    def fit(cls, inputs: pl.DataFrame, scores: pl.DataFrame, seed: int) -> Self:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.neural_network import MLPRegressor

        values, wanted = _values(inputs), _values(scores.select(SCORES))
        ends = {"least": np.nanmin(values, 0), "most": np.nanmax(values, 0)}
        moments = {"mean": np.nanmean(values, 0), "spread": np.nanstd(values, 0).clip(1e-6)}
        unfitted, (mean, spread) = cls(inputs.columns, ends | moments), _moments(wanted)
        epochs = max(_FEWEST_EPOCHS, _FEWEST_UPDATES // ceil(len(values) / _BATCH))
        network = MLPRegressor(
            hidden_layer_sizes=_HIDDEN, max_iter=epochs, early_stopping=True, random_state=seed
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            network.fit(unfitted._standard(inputs), (wanted - mean) / spread)
        weights = [*network.coefs_[:-1], network.coefs_[-1] * spread]
        biases = [*network.intercepts_[:-1], network.intercepts_[-1] * spread + mean]
        layers = {f"weight.{n}": weight for n, weight in enumerate(weights)}
        layers |= {f"bias.{n}": bias for n, bias in enumerate(biases)}
        return cls(inputs.columns, unfitted.arrays | layers)

    def predict(self, inputs: pl.DataFrame) -> pl.DataFrame:
        blocks = [self._forward(self._standard(block)) for block in inputs.iter_slices(100_000)]
        return pl.DataFrame(np.concatenate(blocks).clip([0, 0, -1], 1), SCORES, orient="row")

    def _standard(self, inputs: pl.DataFrame) -> Values:
        """Standardise the inputs, after clipping them to the fitted range.

        A null becomes the mean.
        """
        bounded = _values(inputs[self.inputs]).clip(self.arrays["least"], self.arrays["most"])
        standard: Values = (bounded - self.arrays["mean"]) / self.arrays["spread"]
        return np.nan_to_num(standard)

    def _forward(self, values: Values) -> Values:
        for layer in range(len(_HIDDEN) + 1):
            activations = values.clip(0) if layer else values
            values = activations @ self.arrays[f"weight.{layer}"] + self.arrays[f"bias.{layer}"]
        return values


def _values(table: pl.DataFrame) -> Values:
    return table.cast(pl.Float64).to_numpy()


def _moments(values: Values) -> tuple[Values, Values]:
    return values.mean(0), values.std(0).clip(1e-6)

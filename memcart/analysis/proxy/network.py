"""The proxy: one small network from a pair's inputs to its TM, GS and CM."""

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
"""The paper's 20 epochs would end too soon on a small map."""


@dataclass(frozen=True)
class Network:
    inputs: list[str]
    arrays: dict[str, Values]
    """Each input's `mean`, `spread`, `least` and `most`; and `weight.N` and `bias.N`."""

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
        layers = {f"weight.{n}": own for n, own in enumerate(weights)}
        layers |= {f"bias.{n}": own for n, own in enumerate(biases)}
        return cls(inputs.columns, unfitted.arrays | layers)

    def predict(self, inputs: pl.DataFrame) -> pl.DataFrame:
        blocks = [self._forward(self._standard(block)) for block in inputs.iter_slices(100_000)]
        return pl.DataFrame(np.concatenate(blocks).clip([0, 0, -1], 1), SCORES, orient="row")

    def _standard(self, inputs: pl.DataFrame) -> Values:
        """A null counts as the mean, and no value goes beyond those that it was fitted on."""
        bounded = _values(inputs[self.inputs]).clip(self.arrays["least"], self.arrays["most"])
        standard: Values = (bounded - self.arrays["mean"]) / self.arrays["spread"]
        return np.nan_to_num(standard)

    def _forward(self, values: Values) -> Values:
        for layer in range(len(_HIDDEN) + 1):
            given = values.clip(0) if layer else values
            values = given @ self.arrays[f"weight.{layer}"] + self.arrays[f"bias.{layer}"]
        return values


def _values(table: pl.DataFrame) -> Values:
    return table.cast(pl.Float64).to_numpy()


def _moments(values: Values) -> tuple[Values, Values]:
    return values.mean(0), values.std(0).clip(1e-6)

"""The synthetic workloads of the speed benchmark. Speed depends on lengths, not on words."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from memcart.models.lengths import Limit
from memcart.models.recipe import Recipe, fairseq_baseline, paper
from memcart.models.vocabulary import EOS, SPECIALS

Activity = Literal["training", "scoring", "decoding"]
ACTIVITIES: tuple[Activity, ...] = "training", "scoring", "decoding"

OUTPUT_LIMIT = Limit(factor=1, slack=2)
"""The limit that gives outputs a realistic length. An untrained model never ends a sentence."""


@dataclass(frozen=True)
class Workload:
    """A recipe, and the amount of data on which each engine is timed."""

    name: str
    recipe: Recipe
    training_pairs: int
    """The number of pairs in one timed lap of training, which is one epoch."""
    inference_pairs: int
    inference_batch_tokens: int
    planned_updates: int | None = None
    """The length of training that an engine prepares for. The default is practically endless."""

    def pairs(self, activity: Activity) -> pa.Table:
        """Generate random pairs for `activity`.

        Their lengths are like those of Multi30k under the baseline's vocabulary, and their tokens
        follow Zipf's law.
        """
        count = self.training_pairs if activity == "training" else self.inference_pairs
        rng, size = np.random.default_rng(0), self.recipe.vocabulary.size
        source = rng.lognormal(2.903, 0.324, count)
        target = source * rng.lognormal(0.079, 0.174, count)
        sides = {}
        for side, lengths in ("source", source), ("target", target):
            ends = lengths.round().astype(np.int32).clip(2).cumsum()
            tokens = (len(SPECIALS) * (size / len(SPECIALS)) ** rng.random(ends[-1])).astype(
                "int32"
            )
            tokens[ends - 1] = EOS
            sides[side] = pa.ListArray.from_arrays(np.append(0, ends), tokens)
        return pa.table(sides)

    def operations(self, activity: Activity, pairs: pa.Table) -> float:
        """Count the floating-point operations in the matrix products that unpadded `pairs` need."""
        model = self.recipe.model
        source, target = (pc.list_value_length(side).to_numpy() * 1.0 for side in pairs.columns)
        square, feed_forward = model.width**2, 2 * model.width * model.feed_forward
        encoder = source * (4 * square + feed_forward + 2 * source * model.width)
        decoder = target * (6 * square + feed_forward + (target + 2 * source) * model.width)
        products = (
            model.encoder_layers * encoder
            + model.decoder_layers * (decoder + source * 2 * square)
            + target * model.width * self.recipe.vocabulary.size
        )
        return float(2 * products.sum() * (3 if activity == "training" else 1))


def workloads(is_gpu: bool) -> dict[str, Workload]:
    """Return the workloads by name, sized so that one lap takes seconds."""
    base = paper()
    if is_gpu:
        chosen = [
            Workload("baseline", fairseq_baseline(), 20_000, 50_000, 16_384),
            Workload("base", base, 50_000, 20_000, 16_384),
        ]
    else:  # One update with the paper's batch size would take minutes on one core.
        training = replace(base.training, batch_tokens=2048, batches_per_update=1)
        chosen = [
            Workload("baseline", fairseq_baseline(), 1500, 3000, 2048),
            Workload("base", replace(base, training=training), 120, 200, 2048),
        ]
    return {workload.name: workload for workload in chosen}

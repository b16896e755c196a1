"""The pass over all sentences, which measures attention and similarity and keeps idioms' states."""

from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl
import torch
from torch import Tensor

from memcart.studies.idioms.attention import CROSS, ENCODER, Measures, attention_measures
from memcart.studies.idioms.places import Batch, Opened, Sentence
from memcart.studies.idioms.similarity import CHANGE, INFLUENCE, Yardsticks, similarity_measures
from memcart.studies.lab import Arrays, Desk, Result
from memcart.studies.noise import Labels
from memcart.studies.probes import Vectors
from memcart.studies.systems import Loadable

ATTENTION, SIMILARITY = ENCODER + CROSS, CHANGE + INFLUENCE


def observe(
    desk: Desk, model: Loadable, sentences: list[Sentence], fitted: Result | None
) -> Arrays:
    opened = Opened(model.load(desk.training.hardware))
    yardsticks = Yardsticks.of(fitted) if fitted else None

    def work(batch: Batch) -> list[tuple[Measures, Tensor, int]]:
        states = opened.internals.states(batch.sources)
        measures = attention_measures(opened, batch, [own.output for own in batch.sentences])
        if yardsticks:
            more = similarity_measures(opened, batch, states, yardsticks)
            measures = [own | further for own, further in zip(measures, more, strict=True)]
        return [
            (measures[row], states[:, row, own.idiom].cpu(), own.length)
            for row, own in enumerate(batch.places)
        ]

    measures, states, lengths = zip(*opened.each(sentences, work), strict=True)
    return {
        **as_arrays(measures),
        "lengths": lengths,
        "states": torch.cat(states, 1),
        "words": [own.shape[1] for own in states],
    }


def as_arrays(measures: Sequence[Measures]) -> dict[str, Tensor]:
    arrays = {}
    for name in measures[0]:
        arrays[name] = torch.stack([own[name].mean(1) for own in measures])
        arrays[f"{name}: samples"] = torch.tensor([own[name].shape[1] for own in measures])
    return arrays


def as_table(result: Result, rows: Labels, names: Iterable[str]) -> pl.DataFrame:
    """Each measure in each layer, for those of the sentences `rows` that it applies to."""
    tables = [
        pl.DataFrame({"row": rows, "value": values, "weight": result[f"{name}: samples"]}).select(
            "row", "weight", pl.col("value").cast(float), measure=pl.lit(name), layer=layer
        )
        for name in names
        for layer, values in enumerate(result[name].T, 1)
    ]
    return pl.concat(tables).filter(pl.col("weight") > 0)


def idiom_states(observed: Sequence[Result]) -> tuple[Vectors, Labels]:
    """[states, words, width], and the sentence that each word is from."""
    words = np.concatenate([own["words"] for own in observed])
    states = np.concatenate([own["states"] for own in observed], 1)
    return states, np.arange(len(words)).repeat(words)

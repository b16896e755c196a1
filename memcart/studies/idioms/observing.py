"""The job that measures attention and CCA similarity, and stores the idioms' hidden states."""

from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl
import torch
from torch import Tensor

from memcart.inference.models import ModelRef
from memcart.studies.context import Arrays, JobContext, Result
from memcart.studies.idioms.attention import CROSS, ENCODER, Measures, measure_attention
from memcart.studies.idioms.places import AnnotatedSentence, InspectableModel, SentenceBatch
from memcart.studies.idioms.similarity import CHANGE, INFLUENCE, LayerCcas, measure_similarity
from memcart.studies.noise import Labels
from memcart.studies.probes import Vectors

ATTENTION, SIMILARITY = ENCODER + CROSS, CHANGE + INFLUENCE


def observe(
    context: JobContext, model: ModelRef, sentences: list[AnnotatedSentence], fitted: Result | None
) -> Arrays:
    """Run the model on the sentences, and return their measures and their idioms' states.

    Similarity is measured only if `fitted`, the result of `fit_yardsticks`, is given.
    """
    inspectable = InspectableModel(model.load(context.training.hardware))
    ccas = LayerCcas.of(fitted) if fitted else None

    def work(batch: SentenceBatch) -> list[tuple[Measures, Tensor, int]]:
        states = inspectable.internals.states(batch.sources)
        measures = measure_attention(
            inspectable, batch, [sentence.output for sentence in batch.sentences]
        )
        if ccas:
            similarities = measure_similarity(inspectable, batch, states, ccas)
            measures = [
                attention | similarity
                for attention, similarity in zip(measures, similarities, strict=True)
            ]
        return [
            (measures[row], states[:, row, positions.idiom].cpu(), positions.length)
            for row, positions in enumerate(batch.positions)
        ]

    measures, states, lengths = zip(*inspectable.map_batches(sentences, work), strict=True)
    return {
        **as_arrays(measures),
        "lengths": lengths,
        "states": torch.cat(states, 1),
        "words": [word_states.shape[1] for word_states in states],
    }


def as_arrays(measures: Sequence[Measures]) -> dict[str, Tensor]:
    """Convert the sentences' measures into two arrays for each measure.

    One holds the means over the samples, as [sentences, layers]. The other holds each sentence's
    number of samples.
    """
    arrays = {}
    for name in measures[0]:
        arrays[name] = torch.stack([by_name[name].mean(1) for by_name in measures])
        arrays[f"{name}: samples"] = torch.tensor([by_name[name].shape[1] for by_name in measures])
    return arrays


def as_table(result: Result, rows: Labels, names: Iterable[str]) -> pl.DataFrame:
    """Tabulate the named measures of a job's result, by sentence and layer.

    `rows` holds the row numbers of the job's sentences, and `weight` is the number of samples. A
    sentence is left out of any measure that does not apply to it.
    """
    tables = [
        pl.DataFrame({"row": rows, "value": values, "weight": result[f"{name}: samples"]}).select(
            "row", "weight", pl.col("value").cast(float), measure=pl.lit(name), layer=layer
        )
        for name in names
        for layer, values in enumerate(result[name].T, 1)
    ]
    return pl.concat(tables).filter(pl.col("weight") > 0)


def idiom_states(observed: Sequence[Result]) -> tuple[Vectors, Labels]:
    """Return the idiom words' states, as [states, words, width], and each word's sentence index."""
    words = np.concatenate([result["words"] for result in observed])
    states = np.concatenate([result["states"] for result in observed], 1)
    return states, np.arange(len(words)).repeat(words)

"""Follow fine-tuning on noisy labels, epoch by epoch.

The study finds the phases of fitting, settling and memorisation, counts learning and forgetting
events, and detects noisy labels from their loss. With --minority, it compares fine-tuning with
ProtoBERT on a class that has few examples. It follows Tänzer, Ruder and Rei (2022).

Examples:
  memcart study phases trec.tsv --sample 1000 --out studies/trec-phases
  memcart study phases train.conll --validation dev.conll --minority person --out studies/wnut
"""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from pydantic import Field

from memcart.corpus.settings import Count
from memcart.errors import require
from memcart.hashing import model_seed
from memcart.models.pretrained.hub import ModelSource
from memcart.models.pretrained.tokeniser import label_numbers
from memcart.progress import Display
from memcart.studies.context import JobSpec, StudyContext
from memcart.studies.labelled import LabelledData, LabelledOptions, LabelledReader
from memcart.studies.noise import redraw_labels
from memcart.studies.options import Data, Rate, Several
from memcart.studies.phases.jobs import Episodes, follow, learn_prototypes
from memcart.studies.phases.rare_class import RareClassRun, add_rare_class_results
from memcart.studies.phases.results import NoisyRun, build_results
from memcart.studies.phases.spans import list_entity_types, mask_sentences_with
from memcart.studies.pipeline import StudyResults

_FEWEST = 20
_MOST_HELD_OUT = 1000


class Options(LabelledOptions, frozen=True):
    data: Data
    """File of texts and their labels, in any format that `run` reads, or a .conll file of tagged
    words."""
    validation: Data = None
    """File of validation examples, with their true labels.  [default: a fifth of FILE, up to
    1,000]"""
    epochs: Count = 10
    """Number of epochs for which each model is fine-tuned."""
    noise: Several[Annotated[float, Field(ge=0, lt=1)]] = Field((0, 0.3), min_length=1)
    """Noise levels, each the probability that a label is redrawn at random. One model is fine-tuned
    for each level."""
    minority: str | None = Field(None, title="LABEL")
    """Label or entity type to make rare."""
    shots: Several[Annotated[int, Field(ge=2)]] = Field((5, 25, 95), min_length=1)
    """Numbers of training sentences with the --minority class to keep. Each number is tested
    separately."""
    proto_steps: Count = 150
    """Number of updates for which ProtoBERT trains."""
    proto_support: Count = 20
    """Number of sentences without the rare class in each of ProtoBERT's support sets."""
    proto_rate: Rate = Field(1e-4, title="RATE")
    """Peak learning rate of ProtoBERT."""


@dataclass(frozen=True)
class Inputs:
    base: ModelSource
    train: LabelledData
    validation: LabelledData
    rare_class_sets: dict[int, LabelledData]
    """The training sets for the rare class, by their number of sentences with that class."""


def read(options: Options, display: Display) -> Inputs:
    reader, random = LabelledReader(options, display), np.random.default_rng(options.seed)
    train = reader.read(options.data)
    require(
        len(train) >= _FEWEST,
        f"The study needs at least {_FEWEST} sentences, but FILE has only {len(train)}.",
    )
    require(
        options.sample is None or options.sample >= _FEWEST,
        f"The study needs a --sample of at least {_FEWEST}.",
    )
    if options.validation is None:
        train, validation = _split_validation(train, random)
    else:
        validation = reader.read(options.validation, like=train)
    sample = train.sample(options.sample, random)
    rare_class_sets = (
        {}
        if options.minority is None
        else _build_rare_class_sets(train, validation, options, random)
    )
    return Inputs(reader.base, sample, validation, rare_class_sets)


def _split_validation(
    examples: LabelledData, random: np.random.Generator
) -> tuple[LabelledData, LabelledData]:
    """Split the examples into a training and a validation set, keeping equal texts together."""
    _, groups = np.unique([" ".join(parts) for parts in examples.texts], return_inverse=True)
    count = groups.max() + 1
    is_held = random.permutation(count)[groups] < max(1, min(_MOST_HELD_OUT, count // 5))
    require(not is_held.all(), "All texts are the same, so none can be held out for validation.")
    return examples.take(np.flatnonzero(~is_held)), examples.take(np.flatnonzero(is_held))


def _build_rare_class_sets(
    train: LabelledData, validation: LabelledData, options: Options, random: np.random.Generator
) -> dict[int, LabelledData]:
    """Return a training set for each number of shots.

    The sets differ only in their sentences with the rare class, and each smaller set is a subset of
    every larger one.
    """
    minority = str(options.minority)
    label_numbers(
        [minority], list(dict.fromkeys(filter(None, list_entity_types(train)))), "--minority"
    )
    has_minority = mask_sentences_with(train, minority)
    rare, others = (
        random.permutation(np.flatnonzero(mask)) for mask in (has_minority, ~has_minority)
    )
    require(
        max(options.shots) <= len(rare),
        f"--shots is up to {max(options.shots)}, but only {len(rare)} sentences have {minority}.",
    )
    require(
        len(others) > 1,
        f"--minority: nearly all sentences have {minority}, so too few others are left.",
    )
    require(
        any(mask_sentences_with(validation, minority)),
        f"The validation data has no example of {minority}.",
    )
    rows = {k: np.append(others[: options.sample], rare[:k]) for k in sorted(set(options.shots))}
    return {shots: train.take(np.sort(kept)) for shots, kept in rows.items()}


def run(inputs: Inputs, options: Options, study: StudyContext) -> StudyResults:
    """Fine-tune at each noise level, and also train both methods on each rare-class set."""
    base, clean, validation = inputs.base, inputs.train, inputs.validation
    seed, noisy, jobs = model_seed(options.seed, 0), {}, {}
    for level in sorted(set(options.noise)):
        random = np.random.default_rng([options.seed, 1])
        noisy[level] = replace(
            clean, labels=redraw_labels(clean.labels, len(clean.classes), level, random)
        )
        jobs[f"noise {level:g}"] = JobSpec(
            seed, follow, base, noisy[level], validation, options.tuning
        )
    episodes = Episodes(
        str(options.minority), options.proto_steps, options.proto_support, options.proto_rate
    )
    for shots, examples in inputs.rare_class_sets.items():
        jobs[f"{shots} shots"] = JobSpec(seed, follow, base, examples, validation, options.tuning)
        jobs[f"ProtoBERT, {shots} shots"] = JobSpec(
            seed, learn_prototypes, base, examples, validation, episodes
        )
    finished = study.run("Fine-tuning", jobs)

    runs = [
        NoisyRun(p, examples, clean.labels, finished[f"noise {p:g}"])
        for p, examples in noisy.items()
    ]
    results = build_results(runs, validation, base.short_name)
    rare = [
        RareClassRun(
            shots, examples, finished[f"{shots} shots"], finished[f"ProtoBERT, {shots} shots"]
        )
        for shots, examples in inputs.rare_class_sets.items()
    ]
    return add_rare_class_results(results, rare, validation, episodes.minority) if rare else results

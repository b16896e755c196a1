"""Find the layers of a fine-tuned classifier that memorise wrong labels.

The study flips some labels, trains until they are memorised, and gives each layer a weight by four
methods: swapping, retraining, probing and gradients. It follows Dankers and Titov (2024).

Example:
  memcart study layers trec.tsv --sample 500 --out studies/trec-layers
"""

from dataclasses import replace

import numpy as np
from pydantic import Field

from memcart.corpus.settings import Count
from memcart.errors import require
from memcart.progress import Display
from memcart.studies.context import StudyContext
from memcart.studies.labelled import LabelledData, LabelledOptions, LabelledReader
from memcart.studies.layers.cases import LayerCase, run_cases
from memcart.studies.layers.jobs import NoisyTask
from memcart.studies.layers.results import build_results
from memcart.studies.noise import flip_labels_by_class
from memcart.studies.options import Data, Rate, Seeds
from memcart.studies.pipeline import StudyResults

_FEWEST_FLIPPED = 10
"""The minimum number of flipped labels, since a probe needs some to train, validate and test on."""
_NEEDS_TEXT_LABELS = "The layers study needs one label for each text, not tagged words."


class Options(LabelledOptions, frozen=True):
    flip: float = Field(0.15, gt=0, le=0.4, title="SHARE")
    """Share of the examples in each class whose labels are flipped."""
    epochs: Count = 30
    """Maximum number of epochs for which each model trains."""
    stop_early: bool = True
    """Stop training once the labels are memorised.  [default: yes]"""
    seeds: Seeds = 1
    """Number of times that each model is trained, with other seeds but the same flipped labels."""
    window: Count = 2
    """Largest number of adjacent layers to retrain together. All layers together are also
    retrained."""
    retraining_rate: Rate = Field(3e-5, title="RATE")
    """Peak learning rate for retraining layers, which takes five epochs on clean examples."""
    control_task: Data = None
    """File of a second task with clean labels, with the columns text and label. If given, the
    methods are also tested on control models whose memorising layers are known."""
    control_sample: Count | None = None
    """Number of examples to use from --control-task.  [default: a quarter as many as the main task
    has]"""


def read(options: Options, display: Display) -> tuple[NoisyTask, LabelledData | None]:
    """Read the data and flip some labels. Return the task and any validation examples."""
    reader, random = LabelledReader(options, display), np.random.default_rng(options.seed)
    clean = reader.read(options.data).sample(options.sample, random)
    require(not clean.is_tagged, _NEEDS_TEXT_LABELS)
    labels = flip_labels_by_class(clean.labels, len(clean.classes), options.flip, random)
    flipped = int((labels != clean.labels).sum())
    require(
        flipped >= _FEWEST_FLIPPED,
        f"Only {flipped} labels would be flipped, but the study needs at least {_FEWEST_FLIPPED}. "
        "Give more examples, or raise --flip.",
    )
    task = NoisyTask(reader.base, replace(clean, labels=labels), clean.labels, options.tuning)
    validation = None if options.validation is None else reader.read(options.validation, clean)
    if options.control_task is not None:
        require(
            task.depth > 2,
            f"--control-task needs at least three layers, but {options.model} has {task.depth}.",
        )
        size = options.control_sample or len(clean) // 4
        auxiliary = reader.read(options.control_task, has_own_layout=True).sample(size, random)
        require(not auxiliary.is_tagged, _NEEDS_TEXT_LABELS)
        task = replace(task, auxiliary=auxiliary)
    return task, validation


def run(
    inputs: tuple[NoisyTask, LabelledData | None], options: Options, study: StudyContext
) -> StudyResults:
    """Analyse a freely trained model, and the control models if there is a control task."""
    task, validation = inputs
    settings = [replace(task, auxiliary=None)]
    if task.auxiliary:
        firsts = dict.fromkeys([1, task.depth // 2, task.depth - 1])
        settings += [replace(task, trainable_layers=(first, first + 1)) for first in firsts]
    cases = [
        LayerCase(run + 1, setting, validation)
        for setting in settings
        for run in range(options.seeds)
    ]
    run_cases(cases, study, options.stop_early, options.window, options.retraining_rate)
    return build_results(cases)

"""Find the layers of a fine-tuned classifier that memorise wrong labels.

It flips some labels, trains until they are memorised, and weighs each layer by four methods.
The method is that of Dankers and Titov (2024).

Example:
  memcart study layers trec.tsv --sample 500 --out studies/trec-layers
"""

from dataclasses import replace

import numpy as np
from pydantic import Field

from memcart.corpus.settings import Count
from memcart.errors import require
from memcart.execution.display import Display
from memcart.studies.conducting import Outcome
from memcart.studies.lab import Lab
from memcart.studies.labelled import Examples, LabelledOptions, Reader
from memcart.studies.layers.cases import Case, examined
from memcart.studies.layers.jobs import Task
from memcart.studies.layers.results import outcome_of
from memcart.studies.noise import flipped_by_class
from memcart.studies.options import Data, Rate, Seeds

_FEWEST_FLIPPED = 10
"""A probe needs some to train, validate and test on."""
_BY_TEXT = "The study layers needs a label for each text, not tagged words."


class Options(LabelledOptions):
    flip: float = Field(0.15, gt=0, le=0.4, title="SHARE")
    """The share of each class to flip."""
    epochs: Count = 30
    """At most."""
    stop_early: bool = True
    """Stop once the labels are memorised.  [default: yes]"""
    seeds: Seeds = 1
    """How often each model is trained, on the same flipped labels."""
    window: Count = 2
    """The most layers to retrain together, besides all of them."""
    retraining_rate: Rate = Field(3e-5, title="RATE")
    """For five epochs on clean examples."""
    control_task: Data = None
    """A clean second task, with the columns text and label. With it, also test the methods on
    models whose memorising layers are known."""
    control_sample: Count | None = None
    """Of the second task.  [default: a quarter of the examples]"""


def read(options: Options, display: Display) -> tuple[Task, Examples | None]:
    reader, random = Reader(options, display), np.random.default_rng(options.seed)
    clean = reader.read(options.data).sample(options.sample, random)
    require(not clean.is_tagged, _BY_TEXT)
    labels = flipped_by_class(clean.labels, len(clean.classes), options.flip, random)
    flipped = int((labels != clean.labels).sum())
    require(
        flipped >= _FEWEST_FLIPPED,
        f"Only {flipped} labels would be flipped, and the study needs {_FEWEST_FLIPPED}. "
        "Give more examples, or raise --flip.",
    )
    task = Task(reader.base, replace(clean, labels=labels), clean.labels, options.tuning)
    validation = None if options.validation is None else reader.read(options.validation, clean)
    if options.control_task is not None:
        require(task.depth > 2, f"A control needs three layers, and {options.model} has fewer.")
        size = options.control_sample or len(clean) // 4
        auxiliary = reader.read(options.control_task, is_foreign=True).sample(size, random)
        require(not auxiliary.is_tagged, _BY_TEXT)
        task = replace(task, auxiliary=auxiliary)
    return task, validation


def conduct(inputs: tuple[Task, Examples | None], options: Options, lab: Lab) -> Outcome:
    task, validation = inputs
    settings = [replace(task, auxiliary=None)]
    if task.auxiliary:
        firsts = dict.fromkeys([1, task.depth // 2, task.depth - 1])
        settings += [replace(task, open_layers=(first, first + 1)) for first in firsts]
    cases = [Case(run + 1, own, validation) for own in settings for run in range(options.seeds)]
    how = options.stop_early, options.window, options.retraining_rate
    return outcome_of(examined(cases, lab, *how))

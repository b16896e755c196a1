"""Putting prompts to the system under test: a pretrained model, or a table of its replies."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field

from memcart.corpus.settings import Count
from memcart.errors import require
from memcart.models.device import DTYPES
from memcart.models.lengths import Limit
from memcart.models.pretrained.hub import Base
from memcart.models.pretrained.prompting import Prompter
from memcart.storage.location import Location
from memcart.studies.lab import Arrays, Desk, Job, Lab, Result
from memcart.studies.options import Data, Place, StudyOptions
from memcart.studies.systems import Recorded

SHORT = Limit(factor=0, slack=24)
"""Of an answer."""

DOUBTFUL_SHARE_INVALID = 0.1

_TEXTS_PER_JOB = 2000


class AskingOptions(StudyOptions):
    model: Annotated[Place | None, Field(title="NAME")] = None
    """A pretrained model, on the hub or in a folder."""
    outputs: Data = None
    """In place of a model: another system's replies, in the columns source and output."""
    likeliest: bool = False
    """Take the answer that the model finds likeliest, and not its free reply."""
    sample: Count | None = None
    """Use only so many of FILE's items."""

    def sampled(self, size: int) -> list[int]:
        """Places in order. Those of a smaller sample are in each larger one."""
        return sorted(np.random.default_rng(self.seed).permutation(size)[: self.sample].tolist())

    def refuse(self, case: str, *names: str) -> None:
        """So that none is passed over in silence."""
        for name in names:
            require(name not in self.model_fields_set, f"--{name} does not apply to {case}.")


class Respondent(Protocol):
    @property
    def name(self) -> str: ...

    def replies(
        self, prompts: Sequence[str], lab: Lab, limit: Limit = SHORT, temperature: float = 0
    ) -> list[str]:
        """With a temperature, equal prompts get independent replies."""

    def answers(
        self, prompts: Sequence[str], words: Sequence[str], lab: Lab, temperature: float = 0
    ) -> list[str]:
        """Replies to prompts that ask for one of `words`, if there are any."""


def respondent(options: AskingOptions) -> "Prompted | Transcript | None":
    require(
        options.model is None or options.outputs is None, "Give --model or --outputs, not both."
    )
    require(options.model is not None or not options.likeliest, "--likeliest needs a --model.")
    if options.model is not None:
        return Prompted(Base.named(options.model), options.likeliest)
    if isinstance(options.outputs, str) and not Location.of(options.outputs).exists():
        return Transcript(Recorded(options.outputs, {}))  # The first start lists the prompts.
    return None if options.outputs is None else Transcript(Recorded.read(options.outputs, options))


@dataclass(frozen=True)
class Prompted:
    base: Base
    likeliest: bool = False

    @property
    def name(self) -> str:
        return self.base.short_name

    def check(self, prompts: Sequence[str], words: Sequence[str]) -> None:
        """Before any work: that it can write, read the prompts, and spell what it chooses from."""
        prompter = Prompter.of(self.base)
        prompter.sources(prompts)
        prompter.spellings(words if self.likeliest else [])

    def replies(
        self, prompts: Sequence[str], lab: Lab, limit: Limit = SHORT, temperature: float = 0
    ) -> list[str]:
        asked = list(prompts if temperature else dict.fromkeys(prompts))
        results = in_jobs(lab, "Writing", _reply, self.base, asked, limit, temperature)
        replies = [reply for result in results for reply in result.texts("replies")]
        return replies if temperature else [replies[n] for n in _places(prompts, asked)]

    def answers(
        self, prompts: Sequence[str], words: Sequence[str], lab: Lab, temperature: float = 0
    ) -> list[str]:
        if not (self.likeliest and words):
            return self.replies(prompts, lab, SHORT, temperature)
        asked = list(dict.fromkeys(prompts))
        results = in_jobs(lab, "Choosing", _weigh, self.base, asked, list(words))
        scores = joined(results, "likelihoods")[_places(prompts, asked)]
        noise = np.random.default_rng(lab.options.seed).gumbel(size=scores.shape)
        return [words[n] for n in (scores + temperature * noise).argmax(1)]  # A softmax's draw.


@dataclass(frozen=True)
class Transcript:
    """It has one reply for a prompt, however that was drawn."""

    recorded: Recorded

    @property
    def name(self) -> str:
        return self.recorded.name.rpartition("/")[2]

    def replies(
        self, prompts: Sequence[str], lab: Lab, limit: Limit = SHORT, temperature: float = 0
    ) -> list[str]:
        found = self.recorded.answers(prompts, lab)
        return [found[prompt] for prompt in prompts]

    def answers(
        self, prompts: Sequence[str], words: Sequence[str], lab: Lab, temperature: float = 0
    ) -> list[str]:
        return self.replies(prompts, lab)


def in_jobs(
    lab: Lab, step: str, work: Callable[..., Arrays], base: Base, texts: list[str], *more: object
) -> list[Result]:
    """`work` takes a desk, the model, a part of `texts`, and `more`."""
    jobs = {}
    for start in range(0, len(texts), _TEXTS_PER_JOB):
        part = texts[start : start + _TEXTS_PER_JOB]
        job = Job(lab.options.seed + start, work, base, part, *more)
        jobs[f"{step.lower()} {job.key[:6]}"] = job
    return list(lab.run(step, jobs).values()) if jobs else []


def joined(results: Sequence[Result], name: str) -> NDArray[Any]:
    return np.concatenate([result[name] for result in results])


def in_precision(desk: Desk) -> torch.autocast:
    precision = desk.training.precision
    return torch.autocast(desk.device.type, DTYPES[precision], precision != "fp32")


def _places(prompts: Sequence[str], distinct: Sequence[str]) -> list[int]:
    places = {prompt: place for place, prompt in enumerate(distinct)}
    return [places[prompt] for prompt in prompts]


def _reply(desk: Desk, base: Base, prompts: list[str], limit: Limit, temperature: float) -> Arrays:
    with in_precision(desk):
        return {"replies": Prompter.of(base).replies(prompts, limit, temperature, desk.device)}


def _weigh(desk: Desk, base: Base, prompts: list[str], words: list[str]) -> Arrays:
    with in_precision(desk):
        return {"likelihoods": Prompter.of(base).likelihoods(prompts, words, desk.device)}

"""Prompting of the system under test, which is a pretrained model or a table of its replies."""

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
from memcart.models.pretrained.hub import ModelSource
from memcart.models.pretrained.prompting import Prompter
from memcart.storage.location import Location
from memcart.studies.context import Arrays, JobContext, JobSpec, Result, StudyContext
from memcart.studies.options import Data, Place, StudyOptions
from memcart.studies.systems import Recorded

SHORT = Limit(factor=0, slack=24)
"""The length limit of a short answer: 24 tokens, whatever the length of the prompt."""

MAX_INVALID_SHARE = 0.1
"""The share of invalid answers above which a study warns."""

_TEXTS_PER_JOB = 2000


class PromptingOptions(StudyOptions, frozen=True):
    """The options of the studies that prompt a system."""

    model: Annotated[Place | None, Field(title="NAME")] = None
    """Pretrained model to test: a name on the Hugging Face hub, or a folder."""
    outputs: Data = None
    """Table of another system's replies, with the columns source and output, to use instead of
    --model."""
    likeliest: bool = False
    """Take the allowed answer that the model finds most likely, instead of its free reply."""
    sample: Count | None = None
    """Number of FILE's items to use, drawn at random."""

    def sample_rows(self, size: int) -> list[int]:
        """Return the sorted indices of the sampled items, out of `size` items.

        With the same seed, a smaller sample is a subset of every larger one.
        """
        return sorted(np.random.default_rng(self.seed).permutation(size)[: self.sample].tolist())

    def reject_options(self, case: str, names: Sequence[str]) -> None:
        """Raise an error if the user set any of the options `names`, which `case` does not use.

        This prevents an option from being silently ignored.
        """
        for name in names:
            require(name not in self.model_fields_set, f"--{name} does not apply to {case}.")


class PromptedSystem(Protocol):
    """A system that replies to prompts: either a pretrained model or a table of replies."""

    @property
    def name(self) -> str: ...

    def replies(
        self,
        prompts: Sequence[str],
        study: StudyContext,
        limit: Limit = SHORT,
        temperature: float = 0,
    ) -> list[str]:
        """Return a free reply to each prompt.

        With a temperature above 0, equal prompts get independently sampled replies.
        """

    def answers(
        self,
        prompts: Sequence[str],
        words: Sequence[str],
        study: StudyContext,
        temperature: float = 0,
    ) -> list[str]:
        """Return a short reply to each prompt.

        `words` lists the answers that the prompts ask to choose from. It may be empty.
        """


def find_prompted_system(options: PromptingOptions) -> "PromptedModel | RecordedReplies | None":
    """Return the system that --model or --outputs names, or None if neither is given."""
    require(
        options.model is None or options.outputs is None,
        "Give either --model or --outputs, not both.",
    )
    require(options.model is not None or not options.likeliest, "--likeliest needs a --model.")
    if options.model is not None:
        return PromptedModel(ModelSource.find(options.model), options.likeliest)
    if isinstance(options.outputs, str) and not Location.of(options.outputs).exists():
        # The file need not exist yet: the first run writes out the prompts that need replies.
        return RecordedReplies(Recorded(options.outputs, {}))
    return (
        None
        if options.outputs is None
        else RecordedReplies(Recorded.read(options.outputs, options))
    )


@dataclass(frozen=True)
class PromptedModel:
    """A system that replies to prompts by running a pretrained model."""

    base: ModelSource
    likeliest: bool = False
    """Whether `answers` chooses among the allowed words by likelihood instead of generating."""

    @property
    def name(self) -> str:
        return self.base.short_name

    def check(self, prompts: Sequence[str], words: Sequence[str]) -> None:
        """Raise an error, before any job starts, if the model cannot answer these prompts.

        The model must generate text, and the prompts must fit it. With `likeliest`, its tokeniser
        must also be able to encode `words`.
        """
        prompter = Prompter.of(self.base)
        prompter.sources(prompts)
        prompter.spellings(words if self.likeliest else [])

    def replies(
        self,
        prompts: Sequence[str],
        study: StudyContext,
        limit: Limit = SHORT,
        temperature: float = 0,
    ) -> list[str]:
        distinct_prompts = list(prompts if temperature else dict.fromkeys(prompts))
        results = run_in_shards(
            study, "Writing", _write_replies, self.base, distinct_prompts, limit, temperature
        )
        replies = [reply for result in results for reply in result.texts("replies")]
        return (
            replies
            if temperature
            else [replies[n] for n in _find_indices(prompts, distinct_prompts)]
        )

    def answers(
        self,
        prompts: Sequence[str],
        words: Sequence[str],
        study: StudyContext,
        temperature: float = 0,
    ) -> list[str]:
        if not (self.likeliest and words):
            return self.replies(prompts, study, SHORT, temperature)
        distinct_prompts = list(dict.fromkeys(prompts))
        results = run_in_shards(
            study, "Choosing", _weigh_words, self.base, distinct_prompts, list(words)
        )
        scores = concatenate_arrays(results, "likelihoods")[
            _find_indices(prompts, distinct_prompts)
        ]
        noise = np.random.default_rng(study.options.seed).gumbel(size=scores.shape)
        # Adding Gumbel noise before the argmax samples from the softmax at this temperature.
        return [words[n] for n in (scores + temperature * noise).argmax(1)]


@dataclass(frozen=True)
class RecordedReplies:
    """A system that replies to prompts by looking them up in a table.

    The table has one reply for each prompt, however that reply was sampled.
    """

    recorded: Recorded

    @property
    def name(self) -> str:
        return self.recorded.name.rpartition("/")[2]

    def replies(
        self,
        prompts: Sequence[str],
        study: StudyContext,
        limit: Limit = SHORT,
        temperature: float = 0,
    ) -> list[str]:
        found = self.recorded.answers(prompts, study)
        return [found[prompt] for prompt in prompts]

    def answers(
        self,
        prompts: Sequence[str],
        words: Sequence[str],
        study: StudyContext,
        temperature: float = 0,
    ) -> list[str]:
        return self.replies(prompts, study)


def run_in_shards(
    study: StudyContext,
    step: str,
    work: Callable[..., Arrays],
    base: ModelSource,
    texts: list[str],
    *more: object,
) -> list[Result]:
    """Split `texts` into shards, run a job on each, and return the results in order.

    Each job calls `work(context, base, shard, *more)`.
    """
    jobs = {}
    for start in range(0, len(texts), _TEXTS_PER_JOB):
        part = texts[start : start + _TEXTS_PER_JOB]
        job = JobSpec(study.options.seed + start, work, base, part, *more)
        jobs[f"{step.lower()} {job.key[:6]}"] = job
    return list(study.run(step, jobs).values()) if jobs else []


def concatenate_arrays(results: Sequence[Result], name: str) -> NDArray[Any]:

    return np.concatenate([result[name] for result in results])


def autocast_for(context: JobContext) -> torch.autocast:
    precision = context.training.precision
    return torch.autocast(context.device.type, DTYPES[precision], precision != "fp32")


def _find_indices(prompts: Sequence[str], distinct: Sequence[str]) -> list[int]:
    """Return the index of each prompt in `distinct`."""
    indices = {prompt: index for index, prompt in enumerate(distinct)}
    return [indices[prompt] for prompt in prompts]


def _write_replies(
    context: JobContext, base: ModelSource, prompts: list[str], limit: Limit, temperature: float
) -> Arrays:
    with autocast_for(context):
        return {"replies": Prompter.of(base).replies(prompts, limit, temperature, context.device)}


def _weigh_words(
    context: JobContext, base: ModelSource, prompts: list[str], words: list[str]
) -> Arrays:
    with autocast_for(context):
        return {"likelihoods": Prompter.of(base).likelihoods(prompts, words, context.device)}

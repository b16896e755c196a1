"""Forecasts of how long a run's models will take, which the user sees before they train."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import ceil
from statistics import fmean
from typing import Self

import pyarrow.compute as pc

from memcart.ensemble.background import background_dataset, choose_backend
from memcart.ensemble.preparation import Plan
from memcart.formatting import duration, pluralise
from memcart.jobs.job import FunctionJob, ModelFunctionJob
from memcart.jobs.runner import Runner
from memcart.modelling.dataset import Dataset
from memcart.modelling.scoring import SCORING_PASSES, measures_for
from memcart.modelling.throughput import Throughput, measure_throughput
from memcart.modelling.training import held_out_sample
from memcart.models.auto import AUTO
from memcart.models.backend import Precision
from memcart.progress import Display
from memcart.results.identity import Design
from memcart.results.members import Member, load_bases, load_members
from memcart.results.run_folder import MapFolder

_PADDING = 1.15
"""The size of a padded batch, relative to the tokens on the longer side of its pairs."""
_MANY_HOURS = 3
_FEW_MODELS = 8


@dataclass(frozen=True)
class Lengths:
    """The mean number of tokens in a pair."""

    source: float
    target: float
    longer_side: float

    @classmethod
    def measure(cls, dataset: Dataset) -> Self:
        tokens = dataset.read_tokens()
        source, target = (pc.list_value_length(tokens[side]) for side in ("source", "target"))
        columns = source, target, pc.max_element_wise(source, target)
        return cls(*(pc.mean(column).as_py() for column in columns))


@dataclass(frozen=True)
class Timing:
    """The sentence lengths and speeds that were measured for one language pair."""

    corpus: Lengths
    background: Lengths
    speeds: list[Throughput]
    """The speeds of several workers that ran at once, since they slow each other down."""


@dataclass(frozen=True)
class Work:
    """The work that is left for one model. Training and scoring are counted in target tokens."""

    langs: str
    training: float
    scoring: float
    tasks: int

    def seconds(self, speeds: Sequence[Throughput]) -> float:
        return fmean(
            self.training / speed.training
            + self.scoring / speed.scoring
            + (self.tasks + 1) * speed.loading_seconds
            for speed in speeds
        )


def time_recipes(
    plan: Plan, datasets: Mapping[str, Dataset], precision: Precision | None, runner: Runner
) -> dict[str, Timing]:
    """Time each distinct recipe for some seconds, and measure the lengths of the pairs."""
    pairs = {pair.langs: pair for pair in plan.folder.pairs(plan.design)}
    measuring = {
        k: FunctionJob(_measure_lengths, pairs[k], dataset) for k, dataset in datasets.items()
    }
    lengths = runner.run("Counting tokens", measuring)
    workers = min(runner.slots, plan.settings.models * len(pairs)) if runner.is_local else 1
    speeds: dict[str, list[Throughput]] = {}
    for langs, dataset in datasets.items():
        if (recipe := str(plan.design.recipes[langs])) not in speeds:
            background = plan.design.backgrounds.get(langs)
            if background and background.pairs > plan.design.corpora[langs].pairs:
                dataset = background_dataset(pairs[langs], dataset)
            jobs = {
                f"{langs}, worker {n + 1}": ModelFunctionJob(measure_throughput, dataset, precision)
                for n in range(workers)
            }
            speeds[recipe] = [*runner.run("Timing the recipe", jobs).values()]
    return {
        langs: Timing(corpus, background, speeds[str(plan.design.recipes[langs])])
        for langs, (corpus, background) in lengths.items()
    }


def remaining_work(
    plan: Plan, members: Sequence[Member], timings: Mapping[str, Timing]
) -> list[list[Work]]:
    """List the work that is left, by stage: the base models, a pilot, and all other models."""
    left = [member for member in members if not member.is_done and not member.diverged]
    stages = (
        [base for base in load_bases(left) if not base.has_checkpoint(checks_content=False)],
        [member for member in left if member.pair.is_piloting and member.number < 2],
        [member for member in left if not member.pair.is_piloting or member.number >= 2],
    )
    return [
        [estimate_work(plan, m, timings[m.pair.langs]) for m in each] for each in stages if each
    ]


def wall_seconds(
    stages: Sequence[Sequence[Work]], timings: Mapping[str, Timing], at_once: int
) -> float:
    return sum(
        in_waves([work.seconds(timings[work.langs].speeds) for work in stage], at_once)
        for stage in stages
    )


def in_waves(times: Sequence[float], at_once: int) -> float:
    """Return the total time of tasks that run `at_once` at a time.

    A final wave that is not full takes as long as a full one.
    """
    return max(fmean(times) * ceil(len(times) / at_once), *times)


def describe_recipe(design: Design, langs: str) -> str:
    """Describe a recipe of the preset `auto` in a sentence or two."""
    vocabulary, model, training = (
        design.recipes[langs][k] for k in ("vocabulary", "model", "training")
    )
    text = (
        f"The recipe has {model['encoder_layers']} encoder and {model['decoder_layers']} decoder "
        f"layers of width {model['width']}, a vocabulary of {vocabulary['size']:,}, batches of "
        f"{training['batch_tokens'] * training['batches_per_update']:,} tokens and "
        f"{pluralise(training['epochs'], 'epoch')}."
    )
    if continuation := design.continuations.get(langs):
        text += (
            " It trains the base models. Each model of the map continues from one of them for "
            f"{pluralise(continuation.epochs, 'epoch')}, on its half and "
            f"{pluralise(continuation.replayed_pairs, 'pair')} of the background."
        )
    return text


@dataclass
class Forecaster:
    """A reporter of the recipes that the preset `auto` chose, and of how long they will take."""

    precision: Precision
    runner: Runner
    display: Display
    _timings: dict[str, Timing] = field(default_factory=dict)

    def announce(self, plan: Plan, datasets: Mapping[str, Dataset]) -> None:
        """Print the recipes and the time that is left. The recipes are timed only once."""
        settings, pairs = plan.settings, plan.folder.pairs(plan.design)
        if plan.design.preset != AUTO:
            return
        models = dict.fromkeys(datasets, settings.models)
        measures = measures_for(settings.bleu, settings.tokens)
        members = self.runner.with_retries(partial(load_members, pairs, models, measures))
        if not (left := sum(not (m.checkpoint or m.diverged) for m in members)):
            return
        for langs in datasets:
            self.display.say(f"{langs}: {describe_recipe(plan.design, langs)}")
        self._timings = self._timings or time_recipes(plan, datasets, self.precision, self.runner)
        seconds, at_most = self._seconds(plan, members), settings.until_reliability is not None
        self.display.say(
            f"The {pluralise(left, 'model')} {'that --models allows would' if at_most else 'will'} "
            f"take about {duration(seconds)}, with {max(1, self.runner.slots)} training at once."
        )
        if seconds > _MANY_HOURS * 3600:
            few = self._seconds(plan, [m for m in members if m.number < _FEW_MODELS])
            routes = _quicker_routes(plan, members, few, bool(self.runner.per_model.gpus))
            self.display.say("\n  ".join(["There are quicker routes:", *routes]))

    def _seconds(self, plan: Plan, members: Sequence[Member]) -> float:
        work = self.runner.with_retries(partial(remaining_work, plan, members, self._timings))
        return wall_seconds(work, self._timings, max(1, self.runner.slots))


def _quicker_routes(
    plan: Plan, members: Sequence[Member], seconds_for_few: float, is_on_gpu: bool
) -> Iterator[str]:
    if max(member.number for member in members) >= _FEW_MODELS and seconds_for_few:
        yield (
            f"--models {_FEW_MODELS} gives a noisier map in about {duration(seconds_for_few)}, "
            "and you can add more models later."
        )
    if plan.design.backend == "native" and not plan.design.backgrounds:
        pairs = max(facts.pairs for facts in plan.design.corpora.values())
        yield (
            f"--focus {pairs // 20} maps a twentieth of the pairs, as models that learn from the "
            "whole corpus see them. With 40 models it takes about a fifth of the time."
        )
    if plan.design.backgrounds:
        yield "A smaller background makes the recipe smaller, and the map less like the whole's."
    yield f"{'More GPUs' if is_on_gpu else 'A GPU'} or a Ray cluster can run the same command."


def _measure_lengths(pair: MapFolder, dataset: Dataset) -> tuple[Lengths, Lengths]:
    if pair.langs not in pair.design.backgrounds:
        return Lengths.measure(dataset), Lengths(0, 0, 0)
    return Lengths.measure(dataset), Lengths.measure(background_dataset(pair, dataset))


def estimate_work(plan: Plan, member: Member, timing: Timing) -> Work:
    """Estimate the work that is left for one model."""
    langs, corpus, background = member.pair.langs, timing.corpus, timing.background
    facts = plan.design.corpora[langs]
    if member.has_checkpoint(checks_content=False):
        rows = sum(SCORING_PASSES[shard.measure] * len(shard.rows) for shard in member.unscored)
        tasks = len({shard.rows for shard in member.unscored})
        return Work(langs, 0, corpus.target * rows * facts.pairs / facts.rows, tasks)
    backend, mapped = (
        choose_backend(member, plan.backends[langs]),
        member.training_pairs - member.background_pairs,
    )
    batched = mapped * corpus.longer_side + member.background_pairs * background.longer_side
    targets = mapped * corpus.target + member.background_pairs * background.target
    evaluated = (1 + SCORING_PASSES["bleu"]) * min(facts.pairs / 2, held_out_sample(backend))
    scored = evaluated + facts.pairs * sum(SCORING_PASSES[measure] for measure in member.measures)
    tasks = 1 + len(member.pair.shards)
    return Work(
        langs, backend.passes(round(_PADDING * batched)) * targets, scored * corpus.target, tasks
    )

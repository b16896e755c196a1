"""The sequence of stages in a run, from the user's request to the maps."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from memcart.config import Request, Settings
from memcart.ensemble.forecast import Forecaster
from memcart.ensemble.mapping import MapJob, Rounds
from memcart.ensemble.pilot import run_pilots
from memcart.ensemble.preparation import Plan, ingest, prepare, prepare_splits, score_untuned
from memcart.ensemble.trainer import EnsembleTrainer
from memcart.ensemble.trial import run_trial
from memcart.errors import RunError
from memcart.jobs.runner import BudgetSpentError, CpuUsage, GpuBudget, open_runner
from memcart.maps.table import read_signed_metadata
from memcart.maps.uncertainty import models_for
from memcart.modelling.scoring import measures_for
from memcart.progress import Display
from memcart.results.commands import record_command
from memcart.results.identity import Identity
from memcart.results.members import Member, load_members, whole_rounds
from memcart.results.pages import make_page_jobs
from memcart.results.run_folder import MapFolder, RunFolder, Summary
from memcart.tracking.mirror import RunMirror
from memcart.tracking.mlflow_store import MlflowStore, choose_live_store, find_tracking_uri
from memcart.tracking.tracker import Tracker

_FEWEST_TO_MEASURE = 4
_MOST_GROWTH = 3
"""The largest factor by which an ensemble grows in one step.

A forecast from few models is rough, so it is checked again before much is spent on it.
"""


@dataclass(frozen=True)
class RunResult:
    """The result of a run: its folder, each map's summary, and the MLflow store that it used."""

    folder: RunFolder
    summaries: dict[str, Summary]
    store: MlflowStore | None
    trial: dict[str, Any] | None = None
    """The measurements and the forecast of a trial, which makes no maps."""


def run_request(
    request: Request, display: Display, on_usage: Callable[[CpuUsage], None] = lambda usage: None
) -> RunResult:
    """Start or resume a run: prepare the data, train and score the models, and make the maps."""
    plan = ingest(request, display)
    settings, folder = plan.settings, plan.folder
    pairs, measures = folder.pairs(plan.design), measures_for(settings.bleu, settings.tokens)
    growth, users_uri = Growth(settings, pairs), find_tracking_uri(settings.tracking_uri)
    store = choose_live_store(folder.location, settings, display)
    growth.report_larger_maps(display)
    budget = GpuBudget(settings.max_gpu_hours)
    with ExitStack() as stack:
        tracker = stack.enter_context(Tracker(store, display.warn))
        marker = stack.enter_context(
            record_command(folder, settings, growth.models, users_uri, budget, display)
        )
        runner = stack.enter_context(open_runner(plan.resources, folder.location, marker, display))
        runner.on_usage, runner.budget = on_usage, budget

        identity, datasets = prepare(plan, runner)
        score_untuned(pairs, identity, datasets, runner)
        mirror = stack.enter_context(
            RunMirror(tracker, identity, folder, max(settings.models, *growth.models.values()))
        )
        if settings.trial:
            trial = run_trial(plan, datasets, identity.precision, runner)
            return RunResult(folder, {}, store, trial)
        trainer = EnsembleTrainer(datasets, settings, identity.precision, runner, mirror, display)
        prepare_splits(pairs, growth.models, runner)
        members = runner.with_retries(partial(load_members, pairs, growth.models, measures))
        if kept := sum(bool(member.checkpoint) for member in members):
            display.say(f"Resuming: {kept} of {len(members)} models are trained already.")
        try:
            plan, identity = _settle_recipes(plan, identity, members, trainer)
            summaries = _train_and_map(plan, identity, growth, trainer)
        except BudgetSpentError:
            _map_finished_rounds(plan, growth, trainer)
            raise
        pairs = folder.pairs(identity.design)
        growth.warn_of_misses(summaries, display)
        for pair in pairs:
            _report_stale_analyses(pair, summaries[pair.langs], mirror, display)
            _delete_unwanted_checkpoints(pair, growth.models[pair.langs], settings)
        display.step("Finishing")
    return RunResult(folder, summaries, store)


def _settle_recipes(
    plan: Plan, identity: Identity, members: Sequence[Member], trainer: EnsembleTrainer
) -> tuple[Plan, Identity]:
    """Announce the recipes and run any pilot. Return the plan and identity with its corrections."""
    datasets = trainer.datasets
    forecaster = Forecaster(identity.precision, trainer.runner, trainer.display)
    if not all(member.checkpoint or member.diverged for member in members):
        forecaster.announce(plan, datasets)
    # The pilot needs only the first base model, but the second can train beside it.
    trainer.run_bases([member for member in members if member.number < 4])
    if plan.design.pilots:
        identity = run_pilots(plan.folder, identity, trainer)
        is_corrected = any(identity.design.epochs(k) != plan.design.epochs(k) for k in datasets)
        backends = {langs: dataset.backend for langs, dataset in datasets.items()}
        plan = replace(plan, design=identity.design, backends=backends)
        if is_corrected:
            forecaster.announce(plan, datasets)
    return plan, identity


def _train_and_map(
    plan: Plan, identity: Identity, growth: "Growth", trainer: EnsembleTrainer
) -> dict[str, Summary]:
    """Train the models and make the maps, again and again while the ensembles need to grow."""
    pairs, runner = plan.folder.pairs(plan.design), trainer.runner
    measures = measures_for(plan.settings.bleu, plan.settings.tokens)
    while True:
        prepare_splits(pairs, growth.models, runner)
        members = runner.with_retries(partial(load_members, pairs, growth.models, measures))
        trainer.run_bases(members)
        trainer.run(members)
        summaries = _make_maps(plan, identity, members, trainer)
        trainer.require_no_errors()
        if unmapped := [langs for langs in plan.design.corpora if langs not in summaries]:
            raise RunError(
                f"There is no map for {', '.join(unmapped)}: a model diverged in every round. "
                "Lower training.learning_rate, in a new --out."
            )
        if not growth.grow(summaries, trainer.display):
            return summaries


def _map_finished_rounds(plan: Plan, growth: "Growth", trainer: EnsembleTrainer) -> None:
    """Map the whole rounds of a run that stops early. A pilot's trial is not such a round."""
    identity = plan.folder.identity()
    assert identity
    pairs = [pair for pair in plan.folder.pairs(identity.design) if not pair.is_piloting]
    measures = measures_for(plan.settings.bleu, plan.settings.tokens)
    members = trainer.runner.with_retries(partial(load_members, pairs, growth.models, measures))
    _make_maps(replace(plan, design=identity.design), identity, members, trainer)


def _report_stale_analyses(
    pair: MapFolder, summary: Summary, mirror: RunMirror, display: Display
) -> None:
    if stale := pair.find_stale_analyses(summary["signature"]):
        mirror.log_analyses(pair, [str(pair.analyses / name) for name in stale])
        display.warn(
            f"{pair.langs}: these analyses are of an earlier map, and need to be repeated: "
            f"{', '.join(stale)}."
        )


def _delete_unwanted_checkpoints(pair: MapFolder, mapped: int, settings: Settings) -> None:
    """Apply `keep_checkpoints` to the scored models that a lower --models leaves out of the map."""
    for number in pair.models_begun():
        if number >= mapped and not settings.keeps(number):
            member = Member(pair, number, ["likelihood"])
            member.read()
            if member.is_done and member.checkpoint:
                member.folder.checkpoint(member.checkpoint).delete()


def _make_maps(
    plan: Plan, identity: Identity, members: Sequence[Member], trainer: EnsembleTrainer
) -> dict[str, Summary]:
    """Make the map and pages of each language pair that has a complete round.

    Return the summaries by language pair.
    """
    jobs, runner = {}, trainer.runner
    for pair in plan.folder.pairs(plan.design):
        pair_members = [member for member in members if member.pair.langs == pair.langs]
        failures = {m.number: m.failure for m in pair_members if m.failure and not m.is_mappable}
        if kept := whole_rounds(pair_members):
            tables = trainer.datasets[pair.langs], plan.extra_columns.get(pair.langs)
            jobs[pair.langs] = MapJob(Rounds(pair, kept), identity, failures, *tables)
    runner.run("Making the map", jobs)
    summaries = {}
    for langs, job in jobs.items():
        if (summary := runner.with_retries(job.rounds.folder.read_summary)) is None:
            raise job.rounds.folder.summary.damage_error()
        summaries[langs] = summary
    maps = [(jobs[langs].rounds.folder, summary) for langs, summary in summaries.items()]
    runner.run("Making the page", make_page_jobs(maps))
    for folder, summary in maps:
        trainer.mirror.log_map(folder, summary)
    return summaries


class Growth:
    """The current ensemble sizes, and the rule that raises them to reach a target reliability."""

    def __init__(self, settings: Settings, pairs: Iterable[MapFolder]) -> None:
        self._target, self._most = settings.until_reliability, settings.models
        self.models = {pair.langs: self._first(pair) for pair in pairs}
        """The number of models by language pair. `grow` changes this dictionary in place."""

    def _first(self, pair: MapFolder) -> int:
        """Return the initial number of models.

        It is at least the number in the existing map, so that a map is never made worse.
        """
        wanted = self._most
        if self._target is not None:
            wanted = min(wanted, max(_FEWEST_TO_MEASURE, 2 * pair.rounds_begun()))
        return max(wanted, _count_mapped_models(pair))

    def grow(self, summaries: Mapping[str, Summary], display: Display) -> bool:
        """Add models where a map is less reliable than the target.

        Return whether any were added.
        """
        before = dict(self.models)
        for langs, summary in summaries.items():
            reached = summary["reliability"]["cm"]
            if self._target is None or (reached or 0) >= self._target:
                continue
            # The summary leaves out diverged models.
            models, mapped = before[langs], summary["models"]
            needed = models_for(self._target, reached, mapped) or 2 * mapped
            more = max(2, min(needed, _MOST_GROWTH * mapped) - mapped)
            self.models[langs] = max(models, min(self._most, models + more))
            if self.models[langs] > models:
                reliability_text = "unknown" if reached is None else f"{reached:.3f}"
                display.say(
                    f"{langs}: CM's reliability is {reliability_text} with {mapped} models. "
                    f"Continuing to {self.models[langs]}."
                )
        return self.models != before

    def report_larger_maps(self, display: Display) -> None:
        """Tell the user about maps that already have more models than `--models` asks for."""
        for langs, models in self.models.items():
            if models > self._most:
                display.say(
                    f"{langs}: --models is {self._most}, but the map has {models} models already, "
                    "and keeps them."
                )

    def warn_of_misses(self, summaries: Mapping[str, Summary], display: Display) -> None:
        """Warn about maps that have not reached the target reliability."""
        for langs, summary in summaries.items():
            reached = summary["reliability"]["cm"]
            if self._target is not None and (reached or 0) < self._target:
                needed = models_for(self._target, reached, summary["models"])
                display.warn(
                    f"{langs}: the {self._most} models that --models allows do not reach a "
                    f"reliability of {self._target}."
                    + (f" That would take about {needed:,}." if needed else "")
                )


def _count_mapped_models(pair: MapFolder) -> int:
    """Count the models up to the map's last round, from its summary or else from its table."""
    summary = pair.read_summary()
    rounds = (
        summary["rounds"]
        if summary
        else json.loads(read_signed_metadata(pair.map).get("rounds", "[]"))
    )
    return 2 * (int(max(rounds, default=-1)) + 1)

"""The sequence of stages in a run, from the user's request to the maps."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

from memcart.ensemble.command import announced
from memcart.ensemble.completion import Completion
from memcart.ensemble.folder import PairFolder, RunFolder
from memcart.ensemble.forecast import Forecaster
from memcart.ensemble.growth import Growth
from memcart.ensemble.identity import Identity
from memcart.ensemble.intake import Plan, admit
from memcart.ensemble.mapping import MapJob, Summary
from memcart.ensemble.member import Member, survey, whole_rounds
from memcart.ensemble.mirror import Mirror, store_to_log_to, users_store
from memcart.ensemble.pages import page_jobs
from memcart.ensemble.pilot import run_pilots
from memcart.ensemble.preparation import prepare, prepare_splits, score_untuned
from memcart.ensemble.rounds import Rounds
from memcart.ensemble.settings import Request, Settings
from memcart.ensemble.staleness import find_stale_analyses
from memcart.errors import RunError
from memcart.execution.dataset import Dataset
from memcart.execution.display import Display
from memcart.execution.ledger import Ledger
from memcart.execution.mlflow_store import MlflowStore
from memcart.execution.scheduler import Scheduler
from memcart.execution.scoring import measures_for
from memcart.execution.tracking import Tracker


@dataclass(frozen=True)
class Outcome:
    """The result of a run: its folder, each map's summary, and the MLflow store that it used."""

    folder: RunFolder
    summaries: dict[str, Summary]
    store: MlflowStore | None


def run_request(request: Request, display: Display, ledger: Ledger | None = None) -> Outcome:
    """Start or resume a run: prepare the data, train and score the models, and make the maps."""
    plan = admit(request, display)
    settings, folder = plan.settings, plan.folder
    pairs, measures = folder.pairs(plan.design), measures_for(settings.bleu, settings.tokens)
    growth, users_uri = Growth(settings, pairs), users_store(settings.tracking_uri)
    store = store_to_log_to(folder, users_uri, settings.experiment, settings.log_text, display.warn)
    growth.tell_of_larger_maps(display)
    with ExitStack() as stack:
        tracker = stack.enter_context(Tracker(store, display.warn))
        access = stack.enter_context(announced(folder, settings, growth.models, users_uri, display))
        scheduler = stack.enter_context(Scheduler(settings.share, access, display, ledger))

        identity, datasets = prepare(plan, scheduler, display)
        score_untuned(pairs, identity, datasets, scheduler)
        mirror = stack.enter_context(
            Mirror(tracker, identity, folder, max(settings.models, *growth.models.values()))
        )
        completion = Completion(datasets, settings, identity.precision, scheduler, mirror, display)
        prepare_splits(pairs, growth.models, scheduler)
        members = scheduler.patiently(partial(survey, pairs, growth.models, measures))
        if kept := sum(bool(member.checkpoint) for member in members):
            display.say(f"Resuming: {kept} of {len(members)} models are trained already.")
        forecaster = Forecaster(identity.precision, scheduler, display)
        if not all(member.checkpoint or member.diverged for member in members):
            forecaster.announce(plan, datasets)
        # The pilot needs only the first base model, but the second can train beside it.
        completion.run_bases([member for member in members if member.number < 4])
        if plan.design.pilots:
            identity = run_pilots(folder, identity, completion)
            is_corrected = any(identity.design.epochs(k) != plan.design.epochs(k) for k in datasets)
            backends = {langs: dataset.backend for langs, dataset in datasets.items()}
            plan = replace(plan, design=identity.design, backends=backends)
            pairs = folder.pairs(identity.design)
            if is_corrected:
                forecaster.announce(plan, datasets)
        while True:
            prepare_splits(pairs, growth.models, scheduler)
            members = scheduler.patiently(partial(survey, pairs, growth.models, measures))
            completion.run_bases(members)
            completion.run(members)
            summaries = _make_maps(plan, identity, datasets, members, scheduler, mirror)
            completion.require_no_errors()
            if unmapped := [langs for langs in plan.design.corpora if langs not in summaries]:
                raise RunError(
                    f"There is no map for {', '.join(unmapped)}: a model diverged in every round. "
                    "Lower training.learning_rate, in a new --out."
                )
            if not growth.grow(summaries, display):
                break
        growth.warn_of_misses(summaries, display)
        for pair in pairs:
            _report_stale_analyses(pair, summaries[pair.langs], mirror, display)
            _delete_unwanted_checkpoints(pair, growth.models[pair.langs], settings)
        display.step("Finishing")
    return Outcome(folder, summaries, store)


def _report_stale_analyses(
    pair: PairFolder, summary: Summary, mirror: Mirror, display: Display
) -> None:
    if stale := find_stale_analyses(pair, summary["signature"]):
        mirror.analyses(pair, [str(pair.analyses / name) for name in stale])
        display.warn(
            f"{pair.langs}: these analyses are of an earlier map, until you repeat them: "
            f"{', '.join(stale)}."
        )


def _delete_unwanted_checkpoints(pair: PairFolder, mapped: int, settings: Settings) -> None:
    """Apply `keep_checkpoints` to the scored models that a lower --models leaves out of the map."""
    for number in pair.models_begun():
        if number >= mapped and not settings.keeps(number):
            member = Member(pair, number, ["likelihood"])
            member.read()
            if member.is_done and member.checkpoint:
                member.folder.checkpoint(member.checkpoint).delete()


def _make_maps(
    plan: Plan,
    identity: Identity,
    datasets: Mapping[str, Dataset],
    members: Sequence[Member],
    scheduler: Scheduler,
    mirror: Mirror,
) -> dict[str, Summary]:
    """Make the map and pages of each language pair that has a complete round.

    Return the summaries by language pair.
    """
    jobs = {}
    for pair in plan.folder.pairs(plan.design):
        pair_members = [member for member in members if member.pair.langs == pair.langs]
        failures = {
            member.number: str(member.failure) for member in pair_members if not member.is_mappable
        }
        if kept := whole_rounds(pair_members):
            tables = datasets[pair.langs], plan.extra_columns.get(pair.langs)
            jobs[pair.langs] = MapJob(Rounds(pair, kept), identity, failures, *tables)
    existing = {langs: scheduler.patiently(job.existing) for langs, job in jobs.items()}
    made = scheduler.gather("Making the map", {k: j for k, j in jobs.items() if not existing[k]})
    summaries = {langs: existing[langs] or made[langs] for langs in jobs}
    maps = [(jobs[langs].rounds.folder, summary) for langs, summary in summaries.items()]
    pages = {k: job for k, job in page_jobs(maps).items() if not scheduler.patiently(job.is_done)}
    scheduler.gather("Making the page", pages)
    for folder, summary in maps:
        mirror.map(folder, summary)
    return summaries

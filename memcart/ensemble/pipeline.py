"""A whole run, from the user's request to the maps."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from memcart.ensemble.command import announced
from memcart.ensemble.completion import Completion
from memcart.ensemble.folder import RunFolder
from memcart.ensemble.growth import Growth
from memcart.ensemble.identity import Identity
from memcart.ensemble.intake import Plan, admit
from memcart.ensemble.mapping import MapJob, Summary
from memcart.ensemble.member import Member, survey, whole_rounds
from memcart.ensemble.mirror import Mirror, store_to_log_to, users_store
from memcart.ensemble.pages import page_jobs
from memcart.ensemble.preparation import prepare, prepare_splits, score_untuned
from memcart.ensemble.rounds import Rounds
from memcart.ensemble.settings import Request
from memcart.errors import RunError
from memcart.execution.dataset import Dataset
from memcart.execution.display import Display
from memcart.execution.ledger import Ledger
from memcart.execution.scheduler import Scheduler
from memcart.execution.scoring import measures_for
from memcart.execution.tracking import Tracker
from memcart.wording import counted, listed


@dataclass(frozen=True)
class Outcome:
    folder: RunFolder
    summaries: dict[str, Summary]
    tracking_uri: str | None


def run_request(request: Request, display: Display, ledger: Ledger | None = None) -> Outcome:
    plan = admit(request, display)
    settings, folder = plan.settings, plan.folder
    pairs, measures = folder.pairs(plan.design), measures_for(settings.bleu, settings.tokens)
    growth, users_uri = Growth(settings, pairs), users_store(settings.tracking_uri)
    store = store_to_log_to(folder, users_uri, settings.experiment, display.warn)
    with ExitStack() as stack:
        tracker = stack.enter_context(Tracker(store, display.warn))
        access = stack.enter_context(announced(folder, settings, growth.models, users_uri, display))
        scheduler = stack.enter_context(Scheduler(settings.share, access, display, ledger))

        identity, datasets = prepare(plan, scheduler, display)
        score_untuned(pairs, identity, datasets, scheduler)
        mirror = stack.enter_context(Mirror(tracker, identity, folder, settings.models))
        completion = Completion(datasets, settings, identity.precision, scheduler, mirror, display)
        while True:
            prepare_splits(pairs, growth.models, scheduler)
            members = scheduler.patiently(partial(survey, pairs, growth.models, measures))
            completion.run(members)
            summaries = _make_maps(plan, identity, datasets, members, scheduler, mirror)
            if shortfall := _shortfall(plan, members, summaries):
                raise RunError(shortfall) from completion.first_error
            if not growth.grow(summaries, display):
                break
        growth.warn_of_misses(summaries, display)
        display.step("Finishing")
    return Outcome(folder, summaries, store.uri if store else None)


def _make_maps(
    plan: Plan,
    identity: Identity,
    datasets: Mapping[str, Dataset],
    members: Sequence[Member],
    scheduler: Scheduler,
    mirror: Mirror,
) -> dict[str, Summary]:
    """A map and its page for each language pair that has a whole round."""
    jobs = {}
    for pair in plan.folder.pairs(plan.design):
        own = [member for member in members if member.pair.langs == pair.langs]
        failures = {member.number: str(member.failure) for member in own if not member.is_mappable}
        if kept := whole_rounds(own):
            tables = datasets[pair.langs], plan.further_columns.get(pair.langs)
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


def _shortfall(
    plan: Plan, members: Sequence[Member], summaries: Mapping[str, Summary]
) -> str | None:
    """Divergence is a result, and costs only its round. Any other failure leaves work to do."""
    by_cause = defaultdict(list)
    for member in members:
        if member.error:
            by_cause[member.failure].append(str(member))
    if by_cause:
        causes = [f"{listed(names)} {cause}" for cause, names in by_cause.items()]
        return (
            f"{counted(sum(map(len, by_cause.values())), 'model')} could not be finished; "
            f"{listed(causes, '; ')}. All else is kept in {plan.folder}, with a map of the whole "
            "rounds if there are any. `memcart status` lists the failures, and the same command "
            "again tries only those."
        )
    if unmapped := [langs for langs in plan.design.corpora if langs not in summaries]:
        return (
            f"There is no map for {', '.join(unmapped)}: a model diverged in every round. "
            "Lower training.learning_rate, in a new --out."
        )
    return None

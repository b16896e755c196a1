"""A whole run, from the user's request to the maps."""

from collections.abc import Sequence
from dataclasses import dataclass

from memcart.ensemble.folder import RunFolder
from memcart.ensemble.identity import Identity
from memcart.ensemble.intake import Plan, admit
from memcart.ensemble.mapping import MapJob, Summary
from memcart.ensemble.member import Member
from memcart.ensemble.mirror import Mirror, choose_store
from memcart.ensemble.preparation import Prepared, prepare
from memcart.ensemble.settings import Request
from memcart.errors import RunError
from memcart.execution.display import Display
from memcart.execution.scheduler import Scheduler
from memcart.execution.scoring import Measure
from memcart.execution.tracking import Tracker
from memcart.models.registry import count_gpus
from memcart.wording import counted


@dataclass(frozen=True)
class Outcome:
    folder: RunFolder
    summaries: dict[str, Summary]
    tracking_uri: str | None


def run_request(request: Request, display: Display) -> Outcome:
    plan = admit(request, display)
    settings = plan.settings
    store = choose_store(settings, plan.folder)
    if store is None:
        display.warn("Nothing goes to MLflow: with results at a URI, it needs --tracking-uri.")
    with (
        Tracker(store, display.warn) as tracker,
        Scheduler(settings.cpus_per_model, settings.gpus_per_model, count_gpus, display) as tasks,
    ):
        identity, pairs = prepare(plan, tasks, display)
        mirror = Mirror(tracker, identity, plan.folder, settings.models)
        try:
            members = _train_and_score(plan, identity, pairs, tasks, mirror, display)
            summaries = _make_maps(identity, pairs, members, tasks, mirror)
            _require_complete(plan, members, summaries)
        except BaseException as error:
            mirror.close("FAILED" if isinstance(error, Exception) else "KILLED")
            raise
        mirror.close("FINISHED")
        display.step("Finishing")
    return Outcome(plan.folder, summaries, store.uri if store else None)


def _train_and_score(
    plan: Plan,
    identity: Identity,
    pairs: Sequence[Prepared],
    scheduler: Scheduler,
    mirror: Mirror,
    display: Display,
) -> list[Member]:
    def on_change(member: Member) -> None:
        mirror.model(member)
        if member.failure:
            display.warn(f"{member} {member.failure}. The others go on.")

    def show_progress() -> None:
        for member in members:
            member.poll()
        done, total = map(sum, zip(*(member.effort() for member in members), strict=True))
        trained = sum(member.is_trained for member in members)
        scored = sum(member.is_trained and member.has_ended for member in members)
        display.progress(done / total, f"{trained}/{len(members)} models trained, {scored} scored")

    measures: list[Measure] = ["likelihood", "bleu"] if plan.settings.bleu else ["likelihood"]
    # Round by round across the language pairs, so that a run cut short can map each.
    members = [
        Member(pair, number, identity.precision, measures, on_change)
        for first in range(0, plan.settings.models, 2)
        for pair in pairs
        for number in (first, first + 1)
    ]
    for member in members:
        member.schedule(scheduler)
        if member.record:
            mirror.model(member)
    if kept := sum(member.is_trained for member in members):
        display.say(f"Resuming: {kept} of {len(members)} models are trained already.")
    scheduler.finish(show_progress)
    return members


def _make_maps(
    identity: Identity,
    pairs: Sequence[Prepared],
    members: Sequence[Member],
    scheduler: Scheduler,
    mirror: Mirror,
) -> dict[str, Summary]:
    """A map for each language pair that has a whole round."""
    jobs = {}
    for pair in pairs:
        own = [member for member in members if member.pair is pair]
        failures = {member.number: str(member.failure) for member in own if not member.is_scored}
        dropped = {model // 2 for model in failures}
        kept = {
            m.number: m.checkpoint for m in own if m.checkpoint and m.number // 2 not in dropped
        }
        if kept:
            ceiling = pair.dataset.backend.score_ceiling
            jobs[pair.folder.langs] = MapJob(pair.folder, identity, kept, failures, ceiling)
    existing = {langs: job.existing() for langs, job in jobs.items()}
    made = scheduler.gather("Making the map", {k: j for k, j in jobs.items() if not existing[k]})
    summaries = {langs: existing[langs] or made[langs] for langs in jobs}
    for langs, summary in summaries.items():
        mirror.map(jobs[langs].folder, summary)
    return summaries


def _require_complete(plan: Plan, members: Sequence[Member], summaries: dict[str, Summary]) -> None:
    """Divergence is a result, and costs only its round. Any other failure leaves work to do."""
    if broken := [member for member in members if member.error]:
        raise RunError(
            f"{counted(len(broken), 'model')} could not be finished; {broken[0]} "
            f"{broken[0].failure}. All else is kept in {plan.folder}, with a map of the whole "
            "rounds if there are any. The same command again tries only what failed."
        ) from broken[0].error
    if unmapped := [langs for langs in plan.design.corpora if langs not in summaries]:
        raise RunError(
            f"There is no map for {', '.join(unmapped)}: a model diverged in every round. "
            "Lower training.learning_rate, in a new --out."
        )

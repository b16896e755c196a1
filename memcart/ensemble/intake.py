"""The steps before Ray starts: read the corpora, choose the recipe and validate the request."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from memcart.corpus.halves import require_splittable
from memcart.corpus.loading import open_corpora
from memcart.corpus.table import SPLIT_VERSION, Corpus, describe_set_aside
from memcart.ensemble.folder import RunFolder
from memcart.ensemble.given import validate
from memcart.ensemble.identity import Design, Identity, Pilot
from memcart.ensemble.mirror import users_store
from memcart.ensemble.settings import Request, Settings
from memcart.errors import require
from memcart.execution.cluster.connection import dies_with_job
from memcart.execution.display import Display
from memcart.formatting import pluralise
from memcart.hashing import file_sha256
from memcart.models.auto import AUTO, Continuation, plan_continuation
from memcart.models.backend import Backend
from memcart.models.registry import BackendKind, find_backend
from memcart.storage.location import Location


@dataclass(frozen=True)
class Plan:
    """A request that has passed every check."""

    settings: Settings
    folder: RunFolder
    design: Design
    preset_recipes: dict[str, dict[str, Any]]
    backends: dict[str, Backend]
    """The backend for each language pair, since each may have its own recipe."""
    resumed: Identity | None
    """The stored identity, if the folder already holds this run."""
    extra_columns: dict[str, Location] = field(default_factory=dict)
    """The file of extra columns for each language pair. It is not part of the run's identity."""


def admit(request: Request, display: Display) -> Plan:
    """Validate the request, copy its corpora into the run folder, and return the plan."""
    with examined(request, display) as (plan, corpora), plan.folder.writing():
        plan.folder.repair_identity()
        for langs, corpus in corpora.items():
            pair = plan.folder.pair(langs, plan.design)
            files = {pair.corpus: corpus.file}
            if corpus.background:
                files[pair.background] = corpus.background.file
            if corpus.extra_columns:
                plan.extra_columns[langs] = pair.extra_columns(file_sha256(corpus.extra_columns))
                files[plan.extra_columns[langs]] = corpus.extra_columns
            for place, file in files.items():
                if not place.holds_table():
                    place.upload(file, checksum=True)
    return plan


@contextmanager
def examined(request: Request, display: Display) -> Iterator[tuple[Plan, dict[str, Corpus]]]:
    """Read the corpora and validate the request, then yield the plan and the corpora.

    Nothing is written to the run folder. The corpora's files exist only during the block.
    """
    settings = request.settings
    folder = output_folder(settings.out)
    resumed = folder.identity()
    kind = find_backend(settings.backend)
    if resumed:
        resumed.require_backend(settings.backend, folder)
    preset = settings.preset or (resumed.design.preset if resumed else kind.default_preset)
    split_version = resumed.design.split_version if resumed else SPLIT_VERSION
    recipe_type = type(kind.example_recipe)
    with open_corpora(settings, display.say, split_version) as corpora:
        for langs, corpus in corpora.items():
            if not resumed:
                require_splittable(corpus, settings.group_by)
            _report(langs, corpus, display)
        stored = resumed.preset_recipes if resumed and resumed.design.preset == preset else {}
        preset_recipes = {
            langs: stored[langs] if langs in stored else _resolve_preset(kind, preset, corpus)
            for langs, corpus in corpora.items()
        }
        recipes = {
            langs: validate(recipe_type, request.recipe_changes, unchanged)
            for langs, unchanged in preset_recipes.items()
        }
        design = Design(
            corpora={langs: corpus.facts for langs, corpus in corpora.items()},
            backgrounds={k: c.background.facts for k, c in corpora.items() if c.background},
            backend=settings.backend,
            preset=preset,
            recipes={langs: asdict(recipe) for langs, recipe in recipes.items()},
            seed=settings.seed,
            group_by=settings.group_by,
            split_version=split_version,
            max_characters=settings.max_characters,
            shard_size=settings.shard_size,
            named={k: str(c.source.langs) for k, c in corpora.items() if k != str(c.source.langs)},
        )
        if resumed:
            # Settings that were added after the run started take their default values.
            earlier_recipes = {
                k: asdict(validate(recipe_type, {}, r)) for k, r in resumed.design.recipes.items()
            }
            completed = replace(resumed, design=replace(resumed.design, recipes=earlier_recipes))
            completed.require_same(design, settings.precision, folder)
            design = completed.design
        else:
            has_pilot = preset == AUTO and not request.recipe_changes
            design = replace(
                design,
                continuations=_plan_continuations(corpora, recipes) if kind.uses_bases else {},
                pilots={langs: Pilot() for langs in corpora if has_pilot},
            )
            folder.require_vacant(design, not users_store(settings.tracking_uri))
        backends = {langs: kind.build(recipe) for langs, recipe in recipes.items()}
        yield Plan(settings, folder, design, preset_recipes, backends, resumed), corpora


def _resolve_preset(kind: BackendKind, preset: str, corpus: Corpus) -> dict[str, Any]:
    text_bytes = sum(part.count_text_bytes() for part in (corpus, corpus.background) if part)
    return asdict(kind.preset_recipe(preset, text_bytes))


def _plan_continuations(
    corpora: dict[str, Corpus], recipes: dict[str, Any]
) -> dict[str, Continuation]:
    continuations = {}
    for langs, corpus in corpora.items():
        if background := corpus.background:
            sizes = corpus.count_text_bytes(), background.count_text_bytes(), background.facts.pairs
            if continuation := plan_continuation(recipes[langs].training, *sizes):
                continuations[langs] = continuation
    return continuations


def output_folder(out: str) -> RunFolder:
    """Return the run folder for `--out`, refusing a file or a path that is lost with a Ray job."""
    require(
        not dies_with_job(out),
        f"--out {out} would be lost with the job's working directory. "
        "Give an absolute path that all nodes share, or a URI.",
    )
    location = Location.of(out)
    require(
        not (location.local and location.local.is_file()), f"--out {out} is a file, not a folder."
    )
    return RunFolder(location)


def _report(langs: str, corpus: Corpus, display: Display) -> None:
    for warning in corpus.warnings:
        display.warn(f"{langs}: {warning}")
    facts = corpus.facts
    chosen = f" of {facts.rows + corpus.left_out:,}" if corpus.left_out else ""
    aside = describe_set_aside(facts.set_aside)
    background = f", with a background of {b.facts.pairs:,}" if (b := corpus.background) else ""
    display.say(f"{langs}: read {pluralise(facts.pairs, 'pair')}{chosen}{aside}{background}.")

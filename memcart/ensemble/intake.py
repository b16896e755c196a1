"""Everything before Ray starts: read the corpora, settle the recipe and refuse what is wrong."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from memcart.corpus.loading import loaded
from memcart.corpus.table import Corpus, describe_set_aside, require_enough
from memcart.ensemble.folder import RunFolder
from memcart.ensemble.given import validate
from memcart.ensemble.identity import Design, Identity
from memcart.ensemble.settings import Request, Settings
from memcart.errors import require
from memcart.execution.cluster.connection import dies_with_job, has_cluster
from memcart.execution.display import Display
from memcart.hashing import file_sha256
from memcart.models.backend import Backend
from memcart.models.registry import count_gpus, find_backend
from memcart.storage.location import Location
from memcart.wording import counted

_PAIRS_FOR_SMALL = 10_000
_PAIRS_FOR_PAPER = 500_000


@dataclass(frozen=True)
class Plan:
    """A request that has passed every check."""

    settings: Settings
    folder: RunFolder
    design: Design
    preset_recipe: dict[str, Any]
    backend: Backend
    resumed: Identity | None
    further_columns: dict[str, Location] = field(default_factory=dict)
    """Where each language pair's are. They are no part of the run's identity."""


def admit(request: Request, display: Display) -> Plan:
    """Put the corpora into the run folder."""
    with examined(request, display) as (plan, corpora), plan.folder.writing():
        for langs, corpus in corpora.items():
            pair = plan.folder.pair(langs, plan.design)
            files = {pair.corpus: corpus.file}
            if corpus.further:
                plan.further_columns[langs] = pair.further_columns(file_sha256(corpus.further))
                files[plan.further_columns[langs]] = corpus.further
            for place, file in files.items():
                if not place.holds_table():
                    place.upload(file)
    return plan


@contextmanager
def examined(request: Request, display: Display) -> Iterator[tuple[Plan, dict[str, Corpus]]]:
    """This writes nothing to the run folder. The corpora's files last as long as the block."""
    settings = request.settings
    folder = output_folder(settings.out)
    resumed = folder.identity()
    kind = find_backend(settings.backend)
    if resumed:
        resumed.require_backend(settings.backend, folder)
    preset = settings.preset or (resumed.design.preset if resumed else None)
    preset = preset or kind.default_preset
    require(
        preset is not None or not has_cluster(),
        "A run on a cluster must name its --preset, since the hardware is not known beforehand.",
    )
    with loaded(settings, display.say) as corpora:
        for langs, corpus in corpora.items():
            require_enough(corpus, settings.group_by)
            _report(langs, corpus, display)
        if preset is None:
            preset = choose_preset(max(c.facts.pairs for c in corpora.values()), count_gpus())
            display.say(f"Chose the preset {preset} for this corpus and machine (see --preset).")
        unchanged = kind.presets[preset]()
        is_same_preset = resumed is not None and resumed.design.preset == preset
        preset_recipe = resumed.preset_recipe if resumed and is_same_preset else asdict(unchanged)
        recipe = validate(type(unchanged), request.recipe_changes, preset_recipe)
        design = Design(
            corpora={langs: corpus.facts for langs, corpus in corpora.items()},
            backend=settings.backend,
            preset=preset,
            recipe=asdict(recipe),
            seed=settings.seed,
            group_by=settings.group_by,
            max_characters=settings.max_characters,
            shard_size=settings.shard_size,
            named={k: str(c.source.langs) for k, c in corpora.items() if k != str(c.source.langs)},
        )
        if resumed:
            # A setting that is newer than the run had its default there.
            then = asdict(validate(type(unchanged), {}, resumed.design.recipe))
            stored = replace(resumed, design=replace(resumed.design, recipe=then))
            stored.require_same(design, settings.precision, folder)
        else:
            folder.require_vacant(design)
        yield Plan(settings, folder, design, preset_recipe, kind.build(recipe), resumed), corpora


def choose_preset(pairs: int, gpus: int) -> str:
    if gpus and pairs >= _PAIRS_FOR_PAPER:
        return "paper"
    return "small" if pairs >= _PAIRS_FOR_SMALL else "tiny"


def output_folder(out: str) -> RunFolder:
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
    display.say(f"{langs}: read {counted(facts.pairs, 'pair')}{chosen}{aside}.")

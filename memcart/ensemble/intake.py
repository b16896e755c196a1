"""Everything before Ray starts: read the corpora, settle the recipe and refuse what is wrong."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from memcart.corpus.sources import Source, find_sources
from memcart.corpus.table import Corpus, describe_set_aside, read_corpus, require_enough
from memcart.ensemble.folder import RunFolder
from memcart.ensemble.given import validate
from memcart.ensemble.identity import Design, Identity
from memcart.ensemble.settings import Request, Settings
from memcart.ensemble.splits import GROUP_COLUMNS
from memcart.errors import require
from memcart.execution.cluster.connection import dies_with_job, has_cluster
from memcart.execution.display import Display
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


def admit(request: Request, display: Display) -> Plan:
    """Put the corpora into the run folder."""
    with examined(request, display) as (plan, corpora), plan.folder.writing():
        for langs, corpus in corpora.items():
            if not (place := plan.folder.pair(langs, plan.design).corpus).holds_table():
                place.upload(corpus.file)
    return plan


@contextmanager
def examined(request: Request, display: Display) -> Iterator[tuple[Plan, dict[str, Corpus]]]:
    """This writes nothing to the run folder. The corpora's files last as long as the block."""
    settings = request.settings
    folder = _output_folder(settings.out)
    resumed = folder.identity()
    kind = find_backend(settings.backend)
    if resumed:
        resumed.require_backend(settings.backend, folder)
    preset = settings.preset or (resumed.design.preset if resumed else None)
    if len(kind.presets) == 1:
        (preset,) = kind.presets
    require(
        preset is not None or not has_cluster(),
        "A run on a cluster must name its --preset, since the hardware is not known beforehand.",
    )
    columns = (settings.columns[0], settings.columns[1]) if settings.columns else None
    sources = find_sources(settings.corpus, settings.langs, columns)

    with tempfile.TemporaryDirectory(prefix="memcart-") as scratch:
        corpora = {str(s.langs): _read(s, settings, Path(scratch), display) for s in sources}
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


def _output_folder(out: str) -> RunFolder:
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


def _read(source: Source, settings: Settings, scratch: Path, display: Display) -> Corpus:
    corpus = read_corpus(source, settings.max_characters, scratch / f"{source.langs}.arrow")
    require_enough(corpus, GROUP_COLUMNS[settings.group_by])
    if source.doubt:
        display.warn(source.doubt)
    aside = describe_set_aside(corpus.facts.set_aside)
    display.say(f"{source.langs}: read {counted(corpus.facts.pairs, 'pair')}{aside}.")
    return corpus

"""The making of a map from the archive that `python -m memcart.bench.gpu` has written."""

import json
import tempfile
import uuid
import zipfile
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter

from memcart.bench.gpu.ensemble import MANIFEST, count_rounds, hash_pairs
from memcart.config import Overrides, from_mapping, parse_request
from memcart.ensemble.pipeline import RunResult, run_request
from memcart.ensemble.preparation import open_plan
from memcart.errors import InputError, require
from memcart.modelling.dataset import Vocabulary
from memcart.progress import Display
from memcart.results.identity import Identity
from memcart.storage.location import Location

_FOLDERS = "vocabulary", "splits", "models", "scores"


def map_archive(archive: Path, overrides: Overrides, display: Display) -> RunResult:
    """Unpack an archive into a new run folder, and finish that run by making its map."""
    with tempfile.TemporaryDirectory() as scratch:
        try:
            with zipfile.ZipFile(archive) as opened:
                manifest, models = json.loads(opened.read(MANIFEST)), 2 * count_rounds(opened)
                opened.extractall(scratch)
        except (OSError, KeyError, zipfile.BadZipFile) as error:
            raise InputError(f"{archive} is not an archive of the GPU benchmark: {error}") from None
        require(models > 0, f"{archive} holds no whole round of models.")
        options = manifest["options"]
        settings = {"preset": options["preset"], "seed": options["seed"], "models": models}
        if options["epochs"]:
            settings["training.epochs"] = options["epochs"]
        request = parse_request(overrides | from_mapping(settings, str(archive)))
        with open_plan(request, display) as (plan, corpora):
            require(not plan.resumed, f"{plan.folder} holds a run already. Choose a new --out.")
            langs, corpus = next(iter(corpora.items()))
            require(
                len(corpora) == 1
                and hash_pairs(Location.of(corpus.file).read_table()) == manifest["corpus"],
                f"{archive} was made from another corpus. Give the same file as on the GPU.",
            )
        require(
            not corpus.facts.set_aside and plan.design.recipes[langs] == manifest["recipe"],
            f"{archive} is from another version of memcart, or has pairs that a run sets aside.",
        )
        design = replace(
            plan.design, pilots={}, shard_size=max(corpus.facts.rows, plan.design.shard_size)
        )
        for name in Location.of(scratch).files_below():
            if name.partition("/")[0] in _FOLDERS:
                (plan.folder.location / langs / name).upload(Path(scratch, name))
    plan.folder.claim(
        Identity(
            id=uuid.uuid4().hex,
            design=design,
            preset_recipes=plan.preset_recipes,
            vocabularies={langs: TypeAdapter(Vocabulary).validate_python(manifest["vocabulary"])},
            precision=manifest["precision"],
        )
    )
    whole = replace(request.settings, shard_size=design.shard_size)
    return run_request(replace(request, settings=whole), display)

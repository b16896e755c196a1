"""Functions that read the maps and raw scores of a run folder."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from memcart.config import Overrides, validate
from memcart.errors import DamagedError, InputError, require
from memcart.maps.features import check_features
from memcart.maps.table import read_metadata
from memcart.modelling.dataset import Dataset
from memcart.modelling.scoring import Measure
from memcart.models.registry import find_backend
from memcart.results.identity import Identity
from memcart.results.run_folder import (
    PREDICTED_MAP,
    TOKEN_MAP,
    MapFolder,
    RunFolder,
    require_readable,
)
from memcart.storage.location import Bundle, Location
from memcart.uris import PathLike


def read_map(
    place: PathLike, langs: str | None, columns: list[str] | None = None
) -> tuple[pl.DataFrame, dict[str, str]]:
    """Read a measured map, and return its table and its metadata. Refuse a predicted map."""
    file = _find_map(place, langs)
    require(
        file.name != PREDICTED_MAP,
        f"{file} is a predicted map, and this needs a measured one: see `memcart run`.",
    )
    return _read(file, columns)


def read_any_map(place: PathLike, langs: str | None) -> tuple[pl.DataFrame, dict[str, str]]:
    """Read the measured map, or else the predicted one, and return its table and its metadata."""
    return _read(_find_map(place, langs))


def read_tokens(
    place: PathLike, langs: str | None, columns: list[str] | None = None
) -> pl.DataFrame:
    """Read the token-level map that `--tokens` writes."""
    file = _find_map(place, langs).parent / TOKEN_MAP
    require(file.exists(), f"There is no {file}. Run the command again with --tokens.")
    return _read(file, columns)[0]


def read_features(file: Location) -> pl.DataFrame | None:
    """Read a file of features or of training signals. Return None if it does not exist."""
    if not file.exists():
        return None
    with tempfile.TemporaryDirectory() as scratch:
        check_features(local := file.fetch_checked(Path(scratch)), file)
        return pl.read_parquet(local, glob=False).cast({"line": pl.Int64}, strict=False)


def load_recipe(folder: MapFolder, changes: Overrides) -> Any:
    """Rebuild a language pair's stored recipe, with any `changes`."""
    recipe_type = type(find_backend(folder.design.backend).example_recipe)
    return validate(recipe_type, changes, folder.design.recipes[folder.langs])


def load_dataset(
    folder: MapFolder, identity: Identity, changes: Overrides | None = None
) -> Dataset:
    """Return the dataset of a run's models, with any `changes` applied to their recipe."""
    backend = find_backend(folder.design.backend).build(load_recipe(folder, changes or {}))
    return folder.dataset(backend, identity.vocabularies[folder.langs].files)


def _find_map(place: PathLike, langs: str | None) -> Location:
    location = Location.of(place)
    if location.name.endswith(".parquet") and location.size() is not None:
        file = location
    elif langs in (None, location.name) and (location / "map.parquet").exists():
        file = location / "map.parquet"  # A language pair's folder may be copied without its run.
    else:
        folder = find_pair(location, langs)
        file = folder.predicted if folder.is_only_predicted else folder.map
    require(file.exists(), f"{file} does not exist yet. Run the command again to finish it.")
    return file


def _read(file: Location, columns: list[str] | None = None) -> tuple[pl.DataFrame, dict[str, str]]:
    with file.open_checked() as opened:
        try:
            metadata = read_metadata(opened)
            require_readable(file, int(metadata["format_version"]))
            return pl.DataFrame(pq.read_table(opened, columns=columns)), metadata
        except (KeyError, OSError, UnicodeError, pa.ArrowException):
            raise DamagedError(f"{file} is damaged, or is not a memcart map.") from None


def read_scores(place: PathLike, langs: str | None, models: Iterable[int] | None) -> pl.DataFrame:
    """Read the raw scores of `models`, or of all scored models, with a row per model and pair."""
    folder = find_pair(Location.of(place), langs)
    frames = []
    for model in folder.models_begun() if models is None else models:
        frame = _model_scores(folder, model)
        require(
            frame is not None or models is None,
            f"{folder.location}: model {model} has diverged, or is not scored yet.",
        )
        frames += [] if frame is None else [frame]
    require(bool(frames), f"{folder.location}: no model is scored yet.")
    return pl.concat(frames, how="diagonal")


def _model_scores(folder: MapFolder, model: int) -> pl.DataFrame | None:
    record = folder.model(model).result()
    if record is None and (file := folder.model(model).result_file).exists():
        raise file.damage_error()
    if record is None or record.checkpoint is None or record.diverged:
        return None
    likelihood = _shards(folder, model, record.checkpoint, "likelihood")
    if likelihood is None:
        return None
    frame = pl.DataFrame(folder.split(model // 2).read_table()).select(
        model=pl.lit(model, pl.Int32),
        line="line",
        in_train=pl.col("half") == model % 2,
        likelihood=likelihood["score"],
    )
    if (bleu := _shards(folder, model, record.checkpoint, "bleu")) is not None:
        frame = frame.with_columns(bleu=bleu["score"], output=bleu["output"])
    return frame.drop_nulls("in_train")


def _shards(
    folder: MapFolder, model: int, checkpoint: Bundle, measure: Measure
) -> pl.DataFrame | None:
    shards = folder.scores(model, checkpoint, measure)
    if not all(shard.exists() for shard in shards):
        return None
    return pl.DataFrame(
        pa.concat_tables([s.read_table() for s in shards], promote_options="default")
    )


def find_pair(location: Location, langs: str | None) -> MapFolder:
    """Find a language pair's folder, given either that folder or its run folder as `location`."""
    run = RunFolder(location).enclosing()
    if (identity := run.identity()) is None:
        raise InputError(f"{location} is not a run folder: it has no run.json.")
    if run.location is not location:
        langs = langs or location.name
    known = list(identity.design.corpora)
    require(
        langs in known or (langs is None and len(known) == 1),
        f"{run} holds {', '.join(known)}. Name one of these, as in {run}/{known[0]}.",
    )
    return run.pair(langs or known[0], identity.design)

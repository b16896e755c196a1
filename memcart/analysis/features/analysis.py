"""The `memcart features` analysis, from reading a run folder to writing the results."""

import tempfile
from dataclasses import replace
from pathlib import Path

import polars as pl

from memcart.analysis.context import AnalysisContext
from memcart.analysis.correlation import correlate_with_map
from memcart.analysis.features.reverse import back_translators
from memcart.analysis.features.table import NAMES, Features, compute
from memcart.analysis.loaded_map import LoadedMap
from memcart.config import Settings
from memcart.errors import DamagedError, require
from memcart.formatting import join_some
from memcart.hashing import file_sha256
from memcart.progress import Display
from memcart.results.load import read_features
from memcart.results.redraw import remake_pages
from memcart.results.run_folder import MapFolder, Summary
from memcart.storage.location import Location
from memcart.tracking.sync import sync_or_warn
from memcart.uris import PathLike

_NAME = "features"


def analyse_features(
    place: PathLike,
    langs: str | None,
    back_translation: str,
    aligns: bool,
    settings: Settings,
    display: Display,
) -> dict[str, Summary]:
    """Compute and store each map's features, correlate them with its scores, and redo the pages."""
    maps, summaries = LoadedMap.each(place, langs), {}
    user_features = [_read_user_features(map_, display) for map_ in maps]
    translators = back_translators(back_translation, maps, settings)
    with AnalysisContext.open(maps[0], settings, display) as shared:
        for map_, user_columns, translator in zip(maps, user_features, translators, strict=True):
            context = replace(shared, map_=map_)
            back = translator(context) if translator else None
            features = compute(map_, back, aligns, display)
            display.step(f"{map_.folder.langs}: drawing")
            findings = correlate_with_map(_NAME, features.values, map_, "spearman")
            findings.summary.update(back_translation=back_translation, missing=features.missing)
            summaries[map_.folder.langs] = context.publish(findings)
            _store_features(map_, features, user_columns)
    display.step("Making the page")
    remake_pages(maps[0].run)
    # Log everything, since the pages have changed.
    sync_or_warn(maps[0].run.location, [], settings, display)
    return summaries


def _read_user_features(map_: LoadedMap, display: Display) -> pl.DataFrame | None:
    """Return the columns that the user added to the features file, so that they can be kept.

    Before this analysis first runs, a column with the name of a built-in feature is the user's too,
    and is refused rather than replaced.
    """
    folder = map_.folder
    try:
        stored = read_features(folder.features)
    except DamagedError:
        display.warn(
            f"{folder.features} is damaged, and has been moved to {_move_damaged_file(folder)}."
        )
        return None
    if stored is None:
        return None
    taken = [name for name in stored.columns if name in NAMES]
    require(
        not taken or len(taken) == len(NAMES) or (folder.analyses / _NAME).exists(),
        f"{folder.features} has your own {join_some(taken)}, which would be replaced. Rename "
        f"{'it' if len(taken) == 1 else 'them'} first.",
    )
    return stored.drop(taken)


def _move_damaged_file(folder: MapFolder) -> Location:
    """Rename a damaged features file rather than delete it, as it may hold the user's columns."""
    with tempfile.TemporaryDirectory() as scratch:
        file = folder.features.fetch(Path(scratch))
        (kept := folder.location / f"features-{file_sha256(file)[:8]}.damaged").upload(file)
    folder.features.delete()
    return kept


def _store_features(map_: LoadedMap, features: Features, user_columns: pl.DataFrame | None) -> None:
    table = map_.table[["line"]].join(features.values, "line", "left", maintain_order="left")
    if user_columns is not None:
        table = table.join(user_columns, "line", "full", coalesce=True, maintain_order="left_right")
    with map_.folder.features.publishing(checksum=True) as draft:
        table.write_parquet(draft)

"""The files that `memcart select` writes: a selection from a map, and its random control."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from memcart.analysis.loaded_map import LoadedMap
from memcart.analysis.selection import SUBWORDS, TWIN, Criteria, control_for, select, selectable
from memcart.analysis.writing import files_for, write_all
from memcart.config import Settings
from memcart.ensemble.mapping import find_suspects
from memcart.errors import InputError, require
from memcart.formatting import pluralise
from memcart.maps import SCORES
from memcart.maps.table import BLEU_PREFIX, COLUMNS, FEATURE_PREFIX, has_outdated_suspect
from memcart.progress import Display
from memcart.report.groups import draw_groups
from memcart.results.findings import Findings, name_after_file
from memcart.results.load import read_features
from memcart.tracking.sync import sync_or_warn
from memcart.uris import PathLike

Written = dict[str, dict[str, Any]]
"""The `files`, `pairs`, `subwords` and `share` of usable pairs, for `selection` and `control`."""


def write_selection(
    place: PathLike,
    langs: str | None,
    criteria: Criteria,
    to: str,
    control: str | None,
    overwrite: bool,
    recording: Settings | None,
    display: Display,
) -> Written:
    """Select pairs from a map, write them and any control, and describe what was written.

    With the settings `recording`, the selection is also stored as an analysis. Without them, the
    run folder is only read.
    """
    map_ = LoadedMap.at(place, langs, may_be_predicted=True)
    folder, named = map_.folder, {"selection": to, "control": control}.items()
    destinations = {
        k: files_for(n, str(folder.languages), overwrite) for k, n in named if n is not None
    }
    files = [file for destination in destinations.values() for file in destination]
    require(len(set(files)) == len(files), "--to and --control name the same file.")
    for file in folder.map, folder.predicted, folder.features, folder.signals, folder.token_map:
        require(file not in files, f"{file} belongs to the run. Choose another name.")
    table, selection = _select(map_, criteria, display)
    parts = {"selection": selection}
    if "control" in destinations:
        parts["control"] = control_for(parts["selection"], table, criteria.seed)
    write_all(
        [(parts[k][_columns(map_)], writers) for k, writers in destinations.items()],
        display.warn,
    )
    written = {
        name: {
            "files": [str(file) for file in destinations[name]],
            "pairs": len(part),
            "subwords": int(part[SUBWORDS].sum()),
            "share": len(part) / len(table),
        }
        for name, part in parts.items()
    }
    if recording:
        try:
            name = name_after_file("select", to)
            summary = map_.publish(_findings(name, criteria, written, parts, map_))
            sync_or_warn(map_.run.location, [summary], recording, display)
        except InputError as error:
            display.warn(f"The selection is written, but not recorded: {error}")
    return written


def read_selection(
    place: PathLike, langs: str | None, criteria: Criteria, display: Display
) -> pl.DataFrame:
    """Select pairs from a map, and return them with the columns that a file would get."""
    map_ = LoadedMap.at(place, langs, may_be_predicted=True)
    return _select(map_, criteria, display)[1][_columns(map_)]


def _select(
    map_: LoadedMap, criteria: Criteria, display: Display
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the map's usable pairs, and those of them that meet the criteria."""
    table = selectable(map_)
    if has_outdated_suspect(table.columns):
        table = _renew_suspects(table, map_, criteria, display)
    if criteria.where or criteria.by:
        table = _with_features(table, map_)
    selection = select(table, criteria)
    _warn(selection, criteria, map_, display)
    return table, selection


def _renew_suspects(
    table: pl.DataFrame, map_: LoadedMap, criteria: Criteria, display: Display
) -> pl.DataFrame:
    """Replace an earlier version's `suspect`: by today's if the criteria use it, or by nulls."""
    if "suspect" not in f"{criteria.where} {criteria.by}":
        return table.with_columns(suspect=pl.lit(None, pl.Float64))
    display.step("Computing `suspect`, since the map's is from an earlier memcart")
    suspects = find_suspects(map_.rounds, map_.dataset)
    return table.with_columns(suspects.filter(map_.table["set_aside"].is_null()))


def _with_features(table: pl.DataFrame, map_: LoadedMap) -> pl.DataFrame:
    """Add the features and signals. One whose name a corpus column has already gets a prefix."""
    features = [table.select("line", source_subwords=table[SUBWORDS])]
    for file in map_.folder.features, map_.folder.signals:
        if (stored := read_features(file)) is not None:
            known = [name for frame in features for name in frame.columns if name != "line"]
            features.append(stored.drop(known, strict=False))
    for frame in features:
        taken = [name for name in frame.columns if name in table.columns and name != "line"]
        for name in (name for name in taken if name not in COLUMNS):
            if f"input_{name}" not in table.columns:
                table = table.with_columns(table[name].alias(f"input_{name}"))
        frame = frame.drop(name for name in taken if name in COLUMNS)
        frame = frame.rename({name: FEATURE_PREFIX + name for name in taken}, strict=False)
        table = table.join(frame, "line", "left", maintain_order="left")
    return table


def _columns(map_: LoadedMap) -> list[str]:
    scores = [] if map_.is_predicted else [*SCORES, "cm_se", "suspect"]
    extra = [n for n in map_.table.columns if n not in COLUMNS and not n.startswith(BLEU_PREFIX)]
    return ["source", "target", "line", *scores, *extra]


def _warn(chosen: pl.DataFrame, criteria: Criteria, map_: LoadedMap, display: Display) -> None:
    aside = len(map_.table) - len(map_.usable)
    if map_.is_predicted:
        display.warn("This map's TM, GS and CM are predicted, and not measured.")
    if chosen.is_empty():
        display.warn("No pair meets the criteria, so the selection is empty.")
    if criteria.top and not criteria.complement and chosen[TWIN].is_duplicated().any():
        distinct = pluralise(chosen[TWIN].n_unique(), "distinct pair")
        display.say(f"Twins stay together, so the selection has {distinct} and their twins.")
    if criteria.complement and aside:
        display.warn(f"Not in the complement: {pluralise(aside, 'pair')} set aside.")
    if criteria.complement and map_.is_partial:
        part = "focus" if map_.is_focused else "sample"
        display.warn(
            f"The complement is only the rest of this map's {part}, and not of the corpus."
        )


def _findings(
    name: str,
    criteria: Criteria,
    written: Written,
    parts: Mapping[str, pl.DataFrame],
    map_: LoadedMap,
) -> Findings:
    means = pl.concat(
        part.select(
            pl.lit(k).alias("part"), pl.mean(*SCORES), pairs=pl.len(), subwords=pl.sum(SUBWORDS)
        )
        for k, part in parts.items()
    )
    asked = {key: str(value)[:1000] for key, value in vars(criteria).items() if value is not None}
    title = f"Selected from {map_.folder.langs}" + (", as predicted" if map_.is_predicted else "")
    return Findings(
        name,
        {"criteria": asked, **written},
        {f"{row['part']}/{k}": row[k] for row in means.to_dicts() for k in means.columns[1:]},
        {"means": means},
        {
            "map": draw_groups(
                {k.capitalize(): part for k, part in parts.items()}, map_.usable, title
            )
        },
    )

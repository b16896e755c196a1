"""Sheets of pairs for people to label, and the analysis of where their labels lie on the map."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import polars as pl

from memcart.analysis.loaded_map import LoadedMap
from memcart.analysis.writing import files_for, write_all
from memcart.config import Settings
from memcart.corpus.readers.formats import NamedRows, read_rows
from memcart.corpus.table import normalise
from memcart.errors import InputError, require
from memcart.formatting import join_some, printable
from memcart.maps import SCORES
from memcart.progress import Display
from memcart.report.groups import draw_groups
from memcart.results.findings import Findings, name_after_file
from memcart.results.run_folder import Summary
from memcart.results.spreadsheets import write_guarded_csv
from memcart.tracking.sync import sync_or_warn
from memcart.uris import PathLike

LABELS = (
    "word_for_word",
    "paraphrase",
    "inaccurate",
    "misaligned",
    "adds_content",
    "removes_content",
    "different_formatting",
)

_CELLS = 10
_MARKS = dict.fromkeys(("x", "1", "1.0", "y", "yes", "true", "\N{CHECK MARK}"), True)
_MARKS |= dict.fromkeys(("", "0", "0.0", "n", "no", "false"), False)


def write_sheet(
    place: PathLike, langs: str | None, to: str, count: int, seed: int, overwrite: bool
) -> int:
    """Write a sheet of `count` pairs from across the map, and return how many it holds."""
    require(
        to.lower().endswith((".xlsx", ".csv")),
        f"{to} must end in .xlsx or .csv, which spreadsheets open.",
    )
    require(count > 0 and seed >= 0, "--pairs must be at least 1, and --seed at least 0.")
    map_ = LoadedMap.at(place, langs)
    files = files_for(to, str(map_.folder.languages), overwrite)
    if to.lower().endswith(".csv"):
        files = dict.fromkeys(files, lambda table, file, _: write_guarded_csv(table, file))
    blanks = {label: pl.lit(None, pl.String) for label in LABELS}
    sheet = across_the_map(map_.distinct, count, seed).select("line", "source", "target", **blanks)
    write_all([(sheet, files)], lambda _: None)
    return len(sheet)


def across_the_map(pairs: pl.DataFrame, count: int, seed: int) -> pl.DataFrame:
    """Sample pairs evenly over the map, by taking one from each cell of a grid in turn.

    The result is shuffled, so that its order does not reveal the scores.
    """
    rng = np.random.default_rng(seed)
    cell = [(pl.col(score) * _CELLS).floor().clip(0, _CELLS - 1) for score in ("tm", "gs")]
    turn = pl.int_range(pl.len()).over(cell)
    chosen = (
        pairs[rng.permutation(len(pairs))]
        .sort(turn, maintain_order=True)
        .head(min(count, len(pairs)))
    )
    return chosen[rng.permutation(len(chosen))]


def analyse_labels(
    place: PathLike, langs: str | None, sheet: str, settings: Settings, display: Display
) -> Summary:
    """Read a labelled sheet, write the mean scores of each label, and return the summary."""
    map_ = LoadedMap.at(place, langs)
    rows = _read(sheet, map_, settings, display.warn)
    labelled = rows.filter(pl.any_horizontal(LABELS))
    require(len(labelled) > 0, f"{sheet} has no label yet. Put an x in each column that applies.")
    groups = {label: labelled.filter(label) for label in LABELS}
    means = pl.concat(
        group.select(pl.lit(label).alias("label"), pl.len().alias("pairs"), pl.mean(*SCORES))
        for label, group in groups.items()
    )
    overview = {"sheet": sheet, "labelled": len(labelled), "unlabelled": len(rows) - len(labelled)}
    titled = {label.replace("_", " ").capitalize(): group for label, group in groups.items()}
    findings = Findings(
        name_after_file("labels", sheet),
        overview | {"labels": means.to_dicts()},
        {f"{k}/{row['label']}": row[k] for row in means.to_dicts() for k in ("pairs", *SCORES)},
        {"means": means, "pairs": labelled},
        {"labels": draw_groups(titled, labelled, f"Labels on the map, {map_.folder.langs}")},
    )
    summary = map_.publish(findings)
    sync_or_warn(map_.run.location, [summary], settings, display)
    return summary


def _read(
    sheet: str, map_: LoadedMap, settings: Settings, warn: Callable[[str], None]
) -> pl.DataFrame:
    """Read the sheet's rows, check them against the map, and add the map's scores and text."""
    table = read_rows(sheet, settings, ("line", "source", "target"), allow_short_rows=True)
    schema = {"line": pl.Int64, "source": pl.String, "target": pl.String}
    rows = pl.DataFrame(
        [*_parse_rows(table, sheet, warn)], schema | dict.fromkeys(LABELS, pl.Boolean)
    )
    if len(repeated := rows.filter(pl.col("line").is_duplicated())):
        raise InputError(f"{sheet} has line {repeated['line'][0]} more than once.")
    mapped = map_.usable.select("line", *SCORES, "source", "target")
    rows = rows.join(mapped, "line", "left", suffix="_mapped", maintain_order="left")
    for row in rows.iter_rows(named=True):
        # One matching side is enough: a spreadsheet may turn one into a date, but rarely both.
        require(
            any(_is_same(row[side], row[f"{side}_mapped"]) for side in ("source", "target")),
            f"{sheet} has other text for line {row['line']} than the {map_.folder.langs} map. "
            "Is it another map's sheet, or was one column sorted alone?",
        )
    return rows.select("line", *SCORES, *LABELS, source="source_mapped", target="target_mapped")


def _parse_rows(
    table: NamedRows, sheet: str, warn: Callable[[str], None]
) -> Iterator[dict[str, Any]]:
    unknown: set[str] = set()
    for number, row in table.rows:
        cells = {
            name.strip().lower().replace(" ", "_") or "(no name)": str(value).strip()
            for name, value in row.items()
            if value is not None
        }
        if not any(cells.values()):
            continue
        source, target = cells.pop("source", ""), cells.pop("target", "")
        line = cells.pop("line", "").removesuffix(".0")
        require(
            line.isdecimal() and len(line) < 19,
            f"{sheet}, {table.unit} {number}: the column `line` must have the pair's line number.",
        )
        marks = {label: cells.pop(label, "") for label in LABELS}
        for label, mark in marks.items():
            require(
                mark.lower() in _MARKS,
                f"{sheet}: line {line} has {printable(mark, 40)!r} under {label}. "
                "Put an x there, or nothing.",
            )
        unknown |= {name for name, cell in cells.items() if cell}
        labels = {label: _MARKS[mark.lower()] for label, mark in marks.items()}
        yield {"line": int(line), "source": source, "target": target, **labels}
    if unknown:
        warn(printable(f"Ignored columns that are not labels: {join_some(sorted(unknown))}."))


def _is_same(in_sheet: str, mapped: str | None) -> bool:
    """Compare two texts, ignoring the leading apostrophe that guards against formulas."""
    return mapped is not None and normalise(in_sheet.lstrip("'")) == normalise(mapped.lstrip("'"))

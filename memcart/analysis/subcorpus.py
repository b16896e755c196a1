"""From a stored map to the files of a selection and its control."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import pyarrow.compute as pc

from memcart.analysis.selection import SUBWORDS, TWIN, Criteria, control_for, select
from memcart.analysis.writing import Warn, files_for, write_all
from memcart.ensemble.folder import PairFolder, RunFolder
from memcart.ensemble.results import Place, find_pair, read_map
from memcart.errors import require
from memcart.maps.features import check_features
from memcart.maps.table import BLEU_PREFIX, COLUMNS
from memcart.storage.location import Location
from memcart.wording import counted

_FIRST = "source", "target", "line", "tm", "gs", "cm", "cm_se", "suspect"


@dataclass(frozen=True)
class Written:
    files: list[Location]
    pairs: int
    subwords: int
    share: float
    """Of the usable pairs."""


def write_selection(
    place: Place,
    langs: str | None,
    criteria: Criteria,
    names: list[str],
    overwrite: bool,
    warn: Warn,
) -> list[Written]:
    """A second name is the control's."""
    folder = find_pair(Location.of(place), langs)
    destinations = [files_for(name, folder.langs, overwrite) for name in names]
    files = [file for destination in destinations for file in destination]
    require(len(set(files)) == len(files), "--to and --control name the same file.")
    for file in folder.map, folder.features, folder.token_map:
        require(file not in files, f"{file} is the run's own. Choose another name.")
    whole = read_map(str(folder.location), None)[0]
    table = _usable(whole, folder)
    parts = [chosen := select(table, criteria)]
    parts += [control_for(chosen, table, criteria.seed) for _ in names[1:]]
    if chosen.is_empty():
        warn("No pair fits, so the selection is empty.")
    if criteria.complement and len(table) < len(whole):
        warn(f"Not in the complement: {counted(len(whole) - len(table), 'pair')} set aside.")
    if criteria.complement and whole["line"][-1] > len(whole):
        warn("This map is of a sample, so the complement is only the rest of that sample.")
    own = [n for n in whole.columns if n not in COLUMNS and not n.startswith(BLEU_PREFIX)]
    write_all([(p[[*_FIRST, *own]], d) for p, d in zip(parts, destinations, strict=True)], warn)
    return [
        Written(list(files), len(part), int(part[SUBWORDS].sum()), len(part) / len(table))
        for part, files in zip(parts, destinations, strict=True)
    ]


def _usable(whole: pl.DataFrame, folder: PairFolder) -> pl.DataFrame:
    """With the features whose names are free."""
    identity = RunFolder(folder.location.parent).identity()
    assert identity
    tokens = folder.tokens(identity.vocabularies[folder.langs].files)
    for file in tokens, folder.corpus:
        require(file.holds_table(), f"{file} is missing. Run the map's command again.")
    table = whole.with_columns(
        pl.Series(SUBWORDS, pc.list_value_length(tokens.read_table()["source"])).cast(pl.Int64),
        pl.Series(TWIN, folder.corpus.read_table()["pair_fingerprint"]),
    ).drop_nulls("cm")
    if "source_subwords" not in table.columns:
        table = table.with_columns(source_subwords=table[SUBWORDS])
    if not folder.features.exists():
        return table
    with tempfile.TemporaryDirectory() as scratch:
        check_features(local := folder.features.fetch(Path(scratch)), folder.features)
        features = pl.read_parquet(local, glob=False).cast({"line": pl.Int64}, strict=False)
    free = [name for name in features.columns if name not in table.columns]
    return table.join(features[["line", *free]], "line", "left", maintain_order="left")

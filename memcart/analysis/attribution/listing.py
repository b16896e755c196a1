"""The training pairs of a map, and the list of those that most support each case."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, Self

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from memcart.analysis.attribution.cases import Case
from memcart.analysis.attribution.departures import Departure, Stems, find_departures
from memcart.analysis.attribution.search import Ints, Search
from memcart.analysis.loaded_map import read_run_table
from memcart.corpus.table import SCHEMA
from memcart.ensemble.background import background_dataset
from memcart.modelling.dataset import Dataset
from memcart.models.backend import LocatingTokeniser, Tokeniser
from memcart.results.run_folder import MapFolder

LISTED = pa.schema(
    {
        "case": pa.int64(),
        "line": pa.int64(),
        "score": pa.float64(),
        "words": pa.list_(pa.string()),
        "source": pa.string(),
        "target": pa.string(),
        "background": pa.bool_(),
        "twins": pa.list_(pa.int64()),
        "departure_for": pa.string(),
        "rows": pa.list_(pa.int64()),
    }
)
"""The columns of a list. `rows` locates a pair and its twins in `TrainingPairs`."""
_DEPARTURE_CREDIT = 2.0
"""The score that is added for each pair that has the output's departure."""


@dataclass(frozen=True)
class TrainingPairs:
    """The records of a map, followed by those of its background."""

    text: pa.Table
    tokens: pa.Table
    mapped: int
    """The number of the map's own records."""
    usable: Ints
    """The rows that are not set aside."""
    groups: Ints
    """For each usable row, a number from 0 that it shares with its twins."""

    @classmethod
    def read(cls, folder: MapFolder, dataset: Dataset) -> Self:
        files = [folder.corpus, dataset.tokens]
        if folder.langs in folder.design.backgrounds:
            files += [folder.background, background_dataset(folder, dataset).tokens]
        tables = list(map(read_run_table, files))
        text = pa.concat_tables(table.select(SCHEMA.names) for table in tables[::2])
        usable = np.flatnonzero(text["set_aside"].is_null())
        groups = np.unique(text["pair_fingerprint"].to_numpy()[usable], return_inverse=True)[1]
        return cls(text, pa.concat_tables(tables[1::2]), len(tables[0]), usable, groups)

    def find_departure(self, case: Case) -> Departure | None:
        """Return the strongest departure of a case, unless `instead` says what is meant."""
        if case.instead:
            return None
        rows, sides = self._stems
        found = next(find_departures(sides, case.source, case.output), None)
        return found and found._replace(rows=rows[found.rows])

    @cached_property
    def _stems(self) -> tuple[Ints, tuple[Stems, Stems]]:
        """One row for each group of twins, and the stems of those rows."""
        rows = self.usable[np.unique(self.groups, return_index=True)[1]]
        source, target = (pl.Series(self.text[side]).gather(rows) for side in ("source", "target"))
        return rows, (Stems.find(source), Stems.find(target))

    def rank(self, scores: NDArray[np.float64], top: int) -> Iterator[tuple[float, Ints]]:
        """Yield the total score and the rows of the best groups of twins, best row first.

        Twins stand in for each other in training, so they are listed and removed together.
        """
        totals = np.bincount(self.groups, scores[self.usable])
        for group in np.argsort(-totals, kind="stable")[:top]:
            if totals[group] > 0:
                rows = self.usable[self.groups == group]
                yield float(totals[group]), rows[np.argsort(-scores[rows], kind="stable")]


def list_pairs(
    pairs: TrainingPairs, tokeniser: Tokeniser, cases: Sequence[Case], top: int
) -> pa.Table:
    """List the `top` pairs that most support each case, best first."""
    encoded = [case.encode(tokeniser) for case in cases]
    search = Search.prepare(pairs.tokens, *zip(*(p for ids in encoded for p in ids), strict=True))
    listed: list[dict[str, Any]] = []
    for case, ((source, output), *others) in zip(cases, encoded, strict=True):
        support = search.measure_support(source, output, *(target for _, target in others))
        if not _spell(tokeniser, case.output, output, support.find_supported_tokens()):
            continue  # The corpus shares only spaces and the end token with the output.
        if departure := pairs.find_departure(case):
            support.scores[departure.rows] += _DEPARTURE_CREDIT
        for score, rows in pairs.rank(support.scores, top):
            best, *twins = (pairs.text.slice(row, 1).to_pylist()[0] for row in rows)
            if departure and rows[0] in departure.rows:
                words, best["departure_for"] = [departure.output], departure.source
            else:
                words = _spell(tokeniser, case.output, output, support.find_main_tokens(rows[0]))
            listed.append(
                best
                | {"case": case.number, "score": score, "words": words, "rows": rows}
                | {"background": bool(rows[0] >= pairs.mapped)}
                | {"twins": [twin["line"] for twin in twins]}
            )
    return pa.Table.from_pylist(listed, LISTED)


def _spell(tokeniser: Tokeniser, text: str, ids: list[int], marks: NDArray[np.bool_]) -> list[str]:
    """Return the parts of `text` that the runs of marked tokens stand for."""
    runs = [list(run) for is_marked, run in groupby(range(len(ids)), marks.item) if is_marked]
    spans = tokeniser.spans([text])[0] if isinstance(tokeniser, LocatingTokeniser) else []
    if len(spans) == len(ids):
        parts = [_quote(text, spans[run[0]][0], spans[run[-1]][1]) for run in runs]
    else:
        parts = tokeniser.decode(pa.array([[ids[place] for place in run] for run in runs]))
    return list(dict.fromkeys(filter(None, map(str.strip, parts))))


def _quote(text: str, start: int, end: int) -> str:
    """Return a part of `text`, with an ellipsis at each end that lies within a word."""
    before, after = (
        "…" if 0 < cut < len(text) and text[cut - 1 : cut + 1].isalnum() else ""
        for cut in (start, end)
    )
    return f"{before}{text[start:end]}{after}"

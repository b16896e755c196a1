"""The report on a corpus that `memcart check` prints."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from memcart.corpus.halves import FEWEST_GROUPS, require_splittable
from memcart.corpus.table import Corpus, extra_column_names
from memcart.errors import InputError
from memcart.storage.location import Location

Report = dict[str, Any]

_EXAMPLES = 3
_OUTLYING_RATIO = 3
"""A pair is an outlier if its length ratio differs from the median by more than this factor."""
_RATIO_SLACK = 5
"""The characters added to both lengths, since the ratio varies more for short sentences."""


def inspect(corpora: Mapping[str, Corpus], group_by: str) -> Report:
    """Return a report on each corpus, with the totals and warnings of all of them."""
    reports = {langs: _inspect(corpus, group_by) for langs, corpus in corpora.items()}
    return {
        "pairs": sum(report["pairs"] for report in reports.values()),
        "set_aside": dict(sum((Counter(r["set_aside"]) for r in reports.values()), Counter())),
        "warnings": [
            f"{k}: {text}" for k, report in reports.items() for text in report["warnings"]
        ],
        "corpora": reports,
    }


def dump_lines(corpora: Mapping[str, Corpus]) -> Iterator[str]:
    """Yield the usable pairs as JSON Lines.

    Unicode line separators are escaped, so that no reader splits a line inside the text.
    """
    breaks = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
    for langs, corpus in corpora.items():
        langs_field = {"langs": langs} if len(corpora) > 1 else {}
        for batch in corpus.batches():
            usable = batch.filter(batch["set_aside"].is_null())
            for row in usable.select(["line", "source", "target"]).to_pylist():
                yield json.dumps(langs_field | row, ensure_ascii=False).translate(breaks) + "\n"


def _inspect(corpus: Corpus, group_by: str) -> Report:
    rows, table = np.flatnonzero(corpus.usable()), Location.of(corpus.file).read_table()
    source, target, is_copy = (np.concatenate(part)[rows] for part in _measure_sides(corpus))
    is_twin = _mark_repeats(corpus.column("pair_fingerprint")[rows])
    is_repeated = _mark_repeats(corpus.column("source_fingerprint")[rows]) & ~is_twin
    ratios = np.log((target + _RATIO_SLACK) / (source + _RATIO_SLACK), dtype=np.float32)
    deviations = np.abs(ratios - np.median(ratios))
    outliers = np.flatnonzero(deviations > np.log(_OUTLYING_RATIO))

    def examples(places: NDArray[np.intp]) -> list[Report]:
        text = table.select(["line", "source", "target"])
        return [text.slice(row, 1).to_pylist()[0] for row in rows[places[:_EXAMPLES]]]

    def finding(places: NDArray[np.intp]) -> Report:
        return {"count": len(places), "examples": examples(places)}

    distinct = len(rows) - int(is_twin.sum())
    return {
        "read": [{"files": part.name, "as": part.stream.how} for part in corpus.source.parts],
        "further_columns": extra_column_names(corpus),
        "records": corpus.facts.rows + corpus.left_out,
        "not_selected": corpus.left_out,
        "pairs": len(rows),
        "background_pairs": corpus.background.facts.pairs if corpus.background else 0,
        "distinct_pairs": distinct,
        "set_aside": corpus.facts.set_aside,
        "first_set_aside": _list_first_set_aside(corpus),
        "first_pairs": examples(np.arange(min(len(rows), _EXAMPLES))),
        "twins": finding(np.flatnonzero(is_twin)),
        "repeated_sources": finding(np.flatnonzero(is_repeated)),
        "copies_of_source": finding(np.flatnonzero(is_copy)),
        "length_outliers": finding(outliers[np.argsort(-deviations[outliers], kind="stable")]),
        "characters": {
            name: {"median": round(float(np.median(lengths))), "most": int(lengths.max())}
            for name, lengths in (("source", source), ("target", target))
        },
        "warnings": [*corpus.warnings, *_split_warnings(corpus, group_by, distinct)],
    }


def _split_warnings(corpus: Corpus, group_by: str, distinct: int) -> list[str]:
    if distinct < FEWEST_GROUPS:
        return [f"A run needs {FEWEST_GROUPS} distinct pairs, and a useful map a few thousand."]
    try:
        require_splittable(corpus, group_by)
    except InputError as error:
        return [f"A run would be refused. {error}"]
    return []


def _measure_sides(corpus: Corpus) -> Iterator[tuple[NDArray[Any], ...]]:
    """Return the source lengths, the target lengths and whether both sides are equal.

    Each of the three is a tuple with one array per batch.
    """

    def measure(batch: pa.RecordBatch) -> list[NDArray[Any]]:
        sides = [pc.utf8_trim_whitespace(batch[side]) for side in ("source", "target")]
        lengths = [np.array(pc.utf8_length(side), np.int32) for side in sides]
        return [*lengths, np.array(pc.equal(*sides))]

    return zip(*map(measure, corpus.batches()), strict=True)


def _mark_repeats(keys: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """Mark the keys that have already occurred earlier in the array."""
    repeats = np.ones(len(keys), bool)
    repeats[np.unique(keys, return_index=True)[1]] = False
    return repeats


def _list_first_set_aside(corpus: Corpus) -> dict[str, list[int]]:
    """Return the first few line numbers for each reason why rows were set aside."""
    lines = defaultdict[str, list[int]](list)
    for batch in corpus.batches():
        for reason in corpus.facts.set_aside:
            matching = batch["line"].filter(pc.equal(batch["set_aside"], reason))
            lines[reason] += matching[: _EXAMPLES - len(lines[reason])].to_pylist()
    return dict(lines)

"""What `memcart check` tells of a corpus."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from memcart.corpus.halves import FEWEST_GROUPS, require_splittable
from memcart.corpus.table import Corpus, further_names
from memcart.errors import InputError
from memcart.storage.location import Location

Report = dict[str, Any]

_EXAMPLES = 3
_OUTLYING_RATIO = 3
"""Times the corpus's usual ratio of lengths."""
_RATIO_SLACK = 5
"""Characters added to both sides, since the lengths of short sentences vary more."""


def inspect(corpora: Mapping[str, Corpus], group_by: str) -> Report:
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
    """The usable pairs as JSON Lines, which no reader can split at a character of the text."""
    breaks = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
    for langs, corpus in corpora.items():
        own = {"langs": langs} if len(corpora) > 1 else {}
        for batch in corpus.batches():
            usable = batch.filter(batch["set_aside"].is_null())
            for row in usable.select(["line", "source", "target"]).to_pylist():
                yield json.dumps(own | row, ensure_ascii=False).translate(breaks) + "\n"


def _inspect(corpus: Corpus, group_by: str) -> Report:
    rows, table = np.flatnonzero(corpus.usable()), Location.of(corpus.file).read_table()
    source, target, is_copy = (np.concatenate(part)[rows] for part in _measured(corpus))
    is_twin = _repeats(corpus.column("pair_fingerprint")[rows])
    is_repeated = _repeats(corpus.column("source_fingerprint")[rows]) & ~is_twin
    ratios = np.log((target + _RATIO_SLACK) / (source + _RATIO_SLACK), dtype=np.float32)
    oddness = np.abs(ratios - np.median(ratios))
    outliers = np.flatnonzero(oddness > np.log(_OUTLYING_RATIO))

    def examples(places: NDArray[np.intp]) -> list[Report]:
        text = table.select(["line", "source", "target"])
        return [text.slice(row, 1).to_pylist()[0] for row in rows[places[:_EXAMPLES]]]

    def finding(places: NDArray[np.intp]) -> Report:
        return {"count": len(places), "examples": examples(places)}

    distinct = len(rows) - int(is_twin.sum())
    return {
        "read": [{"files": part.name, "as": part.reading.how} for part in corpus.source.parts],
        "further_columns": further_names(corpus),
        "records": corpus.facts.rows + corpus.left_out,
        "not_selected": corpus.left_out,
        "pairs": len(rows),
        "background_pairs": corpus.background.facts.pairs if corpus.background else 0,
        "distinct_pairs": distinct,
        "set_aside": corpus.facts.set_aside,
        "first_set_aside": _first_set_aside(corpus),
        "first_pairs": examples(np.arange(min(len(rows), _EXAMPLES))),
        "twins": finding(np.flatnonzero(is_twin)),
        "repeated_sources": finding(np.flatnonzero(is_repeated)),
        "copies_of_source": finding(np.flatnonzero(is_copy)),
        "length_outliers": finding(outliers[np.argsort(-oddness[outliers], kind="stable")]),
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


def _measured(corpus: Corpus) -> Iterator[tuple[NDArray[Any], ...]]:
    """For each batch: the two sides' lengths, and whether they are alike."""

    def measure(batch: pa.RecordBatch) -> list[NDArray[Any]]:
        sides = [pc.utf8_trim_whitespace(batch[side]) for side in ("source", "target")]
        lengths = [np.array(pc.utf8_length(side), np.int32) for side in sides]
        return [*lengths, np.array(pc.equal(*sides))]

    return zip(*map(measure, corpus.batches()), strict=True)


def _repeats(keys: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """Whether each came before."""
    repeats = np.ones(len(keys), bool)
    repeats[np.unique(keys, return_index=True)[1]] = False
    return repeats


def _first_set_aside(corpus: Corpus) -> dict[str, list[int]]:
    lines = defaultdict[str, list[int]](list)
    for batch in corpus.batches():
        for reason in corpus.facts.set_aside:
            own = batch["line"].filter(pc.equal(batch["set_aside"], reason))
            lines[reason] += own[: _EXAMPLES - len(lines[reason])].to_pylist()
    return dict(lines)

"""The checks on a corpus: the report of `memcart check`, and the warnings about misalignment.

A sentence and its translation have correlated lengths, and if one is a question then usually so is
the other. Where sources agree less with their targets than with the targets a few rows away, the
rows are misaligned.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from memcart.corpus.halves import FEWEST_GROUPS, require_splittable
from memcart.corpus.labels import LABEL_NAMES
from memcart.corpus.languages import BY_ROLE
from memcart.corpus.table import Corpus, extra_column_names, normalise
from memcart.errors import InputError
from memcart.formatting import join_some, pluralise, printable
from memcart.storage.location import Location

Report = dict[str, Any]

_EXAMPLES = 3
_OUTLYING_RATIO = 3
"""A pair is an outlier if its length ratio differs from the median by more than this factor."""
_RATIO_SLACK = 5
"""The characters added to both lengths, since the ratio varies more for short sentences."""
Floats = NDArray[np.float32]

_WINDOW, _FEWEST_ROWS, _FURTHEST = 80, 30, 20
_AGREEING, _BETTER_BY = 0.65, 0.45
"""Thresholds on correlations. Within a window, chance has a standard deviation of 0.11."""
_STRETCH, _UNRELATED = 400, 0.2
_FEWEST_QUESTIONS = 8
_FEWEST_PER_LABEL, _LONGEST_LABEL = 4, 40
"""Targets count as labels if each recurs this often on average, and none is longer than this.

In a column that is named for labels, twice on average is enough.
"""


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
        "is_translation": corpus.source.langs != BY_ROLE,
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


def length_warnings(corpus: Corpus, limit: int) -> list[str]:
    """Return a warning that names the limit and its setting, if any pair is too long."""
    if not (count := corpus.facts.set_aside.get("too long")):
        return []
    batches = (batch.filter(pc.equal(batch["set_aside"], "too long")) for batch in corpus.batches())
    texts = (text for b in batches for side in ("source", "target") for text in b[side].to_pylist())
    longest = max(len(normalise(text)) for text in texts)
    return [
        f"The limit max_characters is {limit:,} for each side, which sets aside "
        f"{pluralise(count, 'pair')}. To keep every pair, add --set max_characters={longest}."
    ]


def text_warnings(corpus: Corpus) -> list[str]:
    """Return warnings about NUL characters, and about labels that have only one example."""
    lines: list[int] = []
    names = corpus.source.parts[0].stream.names
    per_label = 2 if names and LABEL_NAMES.fullmatch(names[1]) else _FEWEST_PER_LABEL
    labels = Counter[str]() if corpus.source.langs == BY_ROLE else None
    for batch in corpus.batches():
        has_nul = pc.or_(*(pc.match_substring(batch[side], "\0") for side in ("source", "target")))
        lines += batch["line"].filter(has_nul).to_pylist()
        if labels is not None:
            labels.update(
                map(str.strip, batch["target"].filter(batch["set_aside"].is_null()).to_pylist())
            )
            is_few = per_label * len(labels) <= corpus.facts.pairs
            labels = labels if is_few and all(len(k) <= _LONGEST_LABEL for k in labels) else None
    warnings = []
    if lines:
        warnings.append(
            f"There is a NUL character in {pluralise(len(lines), 'record')}, first at line "
            f"{lines[0]:,}. It is kept as text, but the file may be damaged."
        )
    if lone := [repr(printable(label)) for label, count in (labels or {}).items() if count == 1]:
        warnings.append(
            f"There is only one example of the label{'s' * (len(lone) > 1)} {join_some(lone)}. A "
            "model that does not train on that example never sees its label, so the example will "
            "look memorised and mislabelled."
        )
    return warnings


class _Slip(NamedTuple):
    """A misalignment: from about `row` on, sources match the targets `offset` rows further down."""

    row: int
    offset: int


def drift_warnings(corpus: Corpus) -> list[str]:
    """Return a warning if the sides are misaligned or their lengths are unrelated."""
    slips, start, related = [], 0, dict[int, float]()
    for batch in corpus.batches():
        source, target = _compute_features(batch["source"]), _compute_features(batch["target"])
        slips += [_Slip(start + row, offset) for row, offset in _find_slips(source, target)]
        usable = np.flatnonzero(batch["set_aside"].is_null())
        for rows in np.array_split(usable, max(1, len(usable) // _STRETCH)):
            left, right = source[0, rows], target[0, rows]
            if len(rows) >= _WINDOW and min(left.std(), right.std()) > 0.2:
                related[start + int(rows[0])] = np.corrcoef(left, right)[0, 1]
        start += len(batch)
    if slips:
        (row, offset), share = slips[0], min(1.0, len(slips) * _WINDOW / start)
        return [
            f"The two sides seem to drift out of step near line {row + 1:,}: a source there fits "
            f"the target {pluralise(abs(offset), 'line')} {'below' if offset > 0 else 'above'} "
            f"better than its own. This affects about {max(share, 0.01):.0%} of the corpus. "
            "Look there for a line that one side has lost or gained."
        ]
    unrelated = {row: r for row, r in related.items() if r < _UNRELATED}
    if len(unrelated) > 0.1 * len(related) and corpus.source.langs != BY_ROLE:
        r, share = fmean(unrelated.values()), len(unrelated) / len(related)
        return [
            f"The lengths of the two sides are barely related (r = {r:.2f}) in {share:.0%} of the "
            f"corpus, first near line {min(unrelated) + 1:,}. "
            "If they are translations, they are out of step or the wrong columns were read."
        ]
    return []


def _compute_features(texts: pa.Array) -> Floats:
    """Return two features of each text: its log length, and whether it has a question mark.

    An empty text is given the median length.
    """
    lengths = np.log1p(pc.utf8_length(texts))
    median = np.median(lengths[lengths > 0]) if lengths.any() else 0
    is_question = pc.match_substring_regex(texts, "[?\uff1f\u061f]")
    return np.array([np.where(lengths > 0, lengths, median), is_question], np.float32)


def _find_slips(source: Floats, target: Floats) -> list[_Slip]:
    """Return a slip for each misaligned window. The last window may overlap the one before it."""
    rows = source.shape[1]
    if rows < _FEWEST_ROWS:
        return []
    size = min(rows, _WINDOW)
    starts = np.unique(np.minimum(np.arange(0, rows, size), rows - size))
    windows, offsets = starts[:, None] + np.arange(size), range(-_FURTHEST, _FURTHEST + 1)
    source_windows = _standardise(source[:, windows])

    def correlate(some: NDArray[np.intp], offset: int) -> Floats:
        target_windows = _standardise(target[:, np.clip(windows[some] + offset, 0, rows - 1)])
        return np.asarray((source_windows[:, some] * target_windows).mean(-1))

    in_step = correlate(np.arange(len(starts)), 0)
    doubtful = np.flatnonzero(in_step.max(0) < 1 - _BETTER_BY)
    shifted = np.array([correlate(doubtful, offset).max(0) for offset in offsets])
    least = np.maximum(_AGREEING * (_WINDOW / size) ** 0.25, in_step.max(0)[doubtful] + _BETTER_BY)
    slips = [
        _Slip(int(starts[window]), offsets[column.argmax()])
        for window, column, bound in zip(doubtful, shifted.T, least, strict=True)
        if column.max() > bound
    ]
    return [_find_onset(source, target, slips[0]), *slips[1:]] if slips else []


def _standardise(windows: Floats) -> Floats:
    """Standardise each window's features to a mean of 0 and a variance of 1.

    The question feature is set to zero in a window with too few questions, or too few other
    sentences, to be informative.
    """
    centred = windows - windows.mean(-1, keepdims=True)
    questions = windows[1].sum(-1)
    centred[1, np.minimum(questions, windows.shape[-1] - questions) < _FEWEST_QUESTIONS] = 0
    return np.asarray(centred / np.maximum(centred.std(-1, keepdims=True), 0.02))


def _find_onset(source: Floats, target: Floats, slip: _Slip) -> _Slip:
    """Move a slip to the row from which its offset fits best."""
    last = min(slip.row + _WINDOW, source.shape[1])
    rows = np.arange(max(0, slip.row - 5 * _WINDOW), last)
    ratio = np.array([[(target[0, rows] - source[0, rows]).mean()], [0]])
    unshifted, shifted = (
        np.abs(target[:, np.clip(rows + offset, 0, last - 1)] - source[:, rows] - ratio).sum(0)
        for offset in (0, slip.offset)
    )
    return _Slip(int(rows[np.append(0, np.cumsum(unshifted - shifted))[:-1].argmin()]), slip.offset)

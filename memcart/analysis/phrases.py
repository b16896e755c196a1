"""The comparison of pairs whose source contains a listed phrase with other pairs of that length."""

from collections.abc import Iterator
from math import sqrt
from typing import Any

import polars as pl

from memcart.analysis.loaded_map import LoadedMap
from memcart.analysis.words import words_of
from memcart.config import Settings
from memcart.corpus.files import lines_of
from memcart.errors import require
from memcart.formatting import pluralise
from memcart.maps import SCORES
from memcart.maps.uncertainty import t_multiplier
from memcart.progress import Display
from memcart.report.groups import draw_differences
from memcart.results.findings import Findings, name_after_file
from memcart.results.run_folder import Summary
from memcart.tracking.sync import sync_or_warn
from memcart.uris import PathLike

_ALL = "all"
_MOST_KINDS = 12


def analyse_phrases(
    place: PathLike, langs: str | None, file: str, settings: Settings, display: Display
) -> Summary:
    """Compare the pairs that contain a phrase from `file` with controls, and write the results."""
    map_, phrases = LoadedMap.at(place, langs), _read(file, settings)
    pairs = map_.distinct.select(
        "line", *SCORES, "source", "target", length=words_of(pl.col("source")).list.len()
    )
    found = find_phrases(pairs, phrases)
    require(len(found) > 0, f"No source of {map_.folder.langs} holds a phrase of {file}.")
    controls = pairs.join(found, "line", "anti")
    matched = found.join(controls, "length", "semi", maintain_order="left")
    require(
        len(matched) > 0,
        f"There are no controls: every source of these lengths holds a phrase of {file}.",
    )
    if unmatched := found["line"].n_unique() - matched["line"].n_unique():
        display.warn(
            f"Left out, because no control has their length: {pluralise(unmatched, 'pair')}."
        )
    groups = {_ALL: matched.unique("line", keep="first", maintain_order=True)}
    if phrases["kind"].n_unique() > 1:
        groups |= {kind: group for (kind,), group in matched.group_by("kind", maintain_order=True)}
    table = pl.DataFrame(
        {"kind": kind, **row}
        for kind, group in groups.items()
        for row in compare_with_controls(group, controls)
    ).cast({"low": pl.Float64, "high": pl.Float64})
    overall = table.head(len(SCORES)).to_dicts()
    title = f"Pairs with a listed phrase, {map_.folder.langs}"
    findings = Findings(
        name_after_file("phrases", file),
        {
            "file": file,
            "listed": len(phrases),
            "unmatched": unmatched,
            "differences": table.to_dicts(),
        },
        {f"{row['score']}_{k}": row[k] for row in overall for k in ("difference", "low", "high")},
        {"differences": table, "pairs": matched},
        {"phrases": draw_differences(groups[_ALL], controls, table, title)},
    )
    summary = map_.publish(findings)
    sync_or_warn(map_.run.location, [summary], settings, display)
    return summary


def find_phrases(pairs: pl.DataFrame, phrases: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each pair and each kind of phrase in its source, with the longest match."""
    phrases = phrases.with_columns(key=_space_words("phrase")).unique(["key", "kind"], keep="first")
    keys = _space_words("source").str.extract_many(
        phrases["key"].unique().to_list(), overlapping=True
    )
    found = pairs.with_columns(key=keys).explode("key").join(phrases, "key")
    ordered = found.sort("line", pl.col("key").str.len_chars(), "key", "kind", descending=True)
    first = ordered.unique(["line", "kind"], keep="first", maintain_order=True)
    return first.drop("key").sort("line", maintain_order=True)


def compare_with_controls(
    with_phrase: pl.DataFrame, controls: pl.DataFrame
) -> Iterator[dict[str, Any]]:
    """Yield, for each score, the mean difference between the pairs and their controls.

    Each pair is compared with the mean of all controls of its length. Pairs with the same phrase
    are similar, so the 95% interval counts phrases and not pairs. It also includes the error of the
    controls' means.
    """
    phrases = with_phrase["phrase"].n_unique()
    for score in SCORES:
        by_length = controls.group_by("length").agg(
            expected=pl.mean(score), variance=pl.var(score), controls=pl.len()
        )
        rows = with_phrase.join(by_length, "length").with_columns(
            gap=pl.col(score) - pl.col("expected")
        )
        difference, control = rows.select(pl.mean("gap", "expected")).row(0)
        low = high = None
        if errors := t_multiplier(phrases):
            margin = errors * _error(rows, controls.select(pl.var(score)).item() or 0)
            low, high = difference - margin, difference + margin
        yield {
            "score": score,
            "pairs": len(with_phrase),
            "phrases": phrases,
            "mean": control + difference,
            "control": control,
            "difference": difference,
            "low": low,
            "high": high,
        }


def _error(rows: pl.DataFrame, overall_variance: float) -> float:
    """Return the standard error of the mean difference.

    It combines a jackknife over the phrases with the error of the controls' means.
    """
    total, gap = rows["gap"].sum(), pl.col("gap")
    without = rows.group_by("phrase").agg(mean=(total - gap.sum()) / (len(rows) - pl.len()))
    of_phrases = without.select(pl.var("mean", ddof=0) * (pl.len() - 1)).item()
    of_mean = (pl.col("variance").fill_null(overall_variance) / pl.col("controls")).first()
    of_controls = rows.group_by("length").agg(part=(pl.len() / len(rows)) ** 2 * of_mean)["part"]
    return sqrt(of_phrases + of_controls.sum())


def _read(file: str, settings: Settings) -> pl.DataFrame:
    rows = []
    for number, line in enumerate(lines_of(file, settings), 1):
        phrase, kind, *more = (cell.strip() for cell in f"{line}\t".split("\t"))
        require(
            not any(more) and bool(phrase or not kind) and kind != _ALL,
            f"{file}, line {number}: write a phrase, and perhaps a tab and its kind (not `all`).",
        )
        rows += [(phrase, kind or "no kind")] if phrase else []
    phrases = pl.DataFrame(rows, {"phrase": pl.String, "kind": pl.String}, orient="row")
    require(len(phrases) > 0, f"{file} lists no phrase.")
    require(
        phrases["kind"].n_unique() <= _MOST_KINDS,
        f"{file} has more than {_MOST_KINDS} kinds in its second column. A kind is a class of "
        "phrases, such as idiom or proverb.",
    )
    return phrases


def _space_words(column: str) -> pl.Expr:
    """Lowercase a column and put spaces around its words, so that only whole words can match."""
    return " " + words_of(pl.col(column).str.to_lowercase()).list.join(" ") + " "

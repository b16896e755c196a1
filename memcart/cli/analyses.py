"""The commands that explain a map or predict one."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import typer

import memcart
from memcart.cli.options import READING, SAMPLING, TRACKING, Call, command
from memcart.cli.output import (
    SCORE_HEADS,
    cells,
    paragraph,
    scores_of,
    show,
    show_findings,
    working,
)
from memcart.formatting import join_some, pluralise, printable
from memcart.maps import SCORES

_SHOWN_FEATURES = 10
_ACCURACY = {"r": "r", "lengths_r": "r, lengths alone", "ceiling": "ceiling", "error": "mean error"}

labels = typer.Typer(
    help="""Have people label pairs, and place their labels on the map.

    \b
    Examples:
      memcart labels draw runs/news --to sheet.xlsx
      memcart labels read runs/news sheet.xlsx
    """,
    no_args_is_help=True,
)
proxy = typer.Typer(
    help="""Predict a map from the features of the pairs, without training an ensemble.

    \b
    Examples:
      memcart proxy fit runs/news
      memcart proxy predict runs/news/en-de/analyses/proxy pool.tsv --out runs/pool
    """,
    no_args_is_help=True,
)


@command(memcart.features, {"folder": "DIR"}, settings=("encoding", *TRACKING))
def features(call: Call) -> str:
    """Compute 28 features of each pair, and relate them to TM, GS and CM.

    \b
    Examples:
      memcart features runs/news
      memcart features runs/news --back-translation none --no-alignment
      memcart features runs/news --back-translation runs/reverse/de-en/models/000
    """
    with working():
        found = call()
    for pair, summary in found.items():
        show_findings(_describe_features(pair, summary), summary)
    return str(call.keywords["folder"])


@labels.command()
@command(memcart.label_sheet, {"folder": "DIR"})
def draw(call: Call) -> str:
    """Write a sheet of pairs from all over the map, without their scores.

    \b
    Example:
      memcart labels draw runs/news --to sheet.xlsx
    """
    pairs, sheet = pluralise(call(), "pair"), printable(call.keywords["to"])
    show([f"{pairs}: {sheet}", "Put an x under each label that applies."])
    return str(call.keywords["folder"])


@labels.command()
@command(memcart.labels, {"folder": "DIR", "sheet": "SHEET"}, settings=("encoding", *TRACKING))
def read(call: Call) -> str:
    """Place a filled-in sheet on the map.

    \b
    Example:
      memcart labels read runs/news sheet.xlsx
    """
    with working(resumes=False):
        summary = call()
    show_findings(_describe_labels(summary), summary)
    return str(call.keywords["folder"])


@command(memcart.phrases, {"folder": "DIR", "file": "FILE"}, settings=("encoding", *TRACKING))
def phrases(call: Call) -> str:
    """Compare the pairs that contain an idiom or other phrase with pairs of the same length.

    \b
    Example:
      memcart phrases runs/news idioms.txt
    """
    with working(resumes=False):
        summary = call()
    show_findings(_describe_phrases(summary), summary)
    return str(call.keywords["folder"])


@command(memcart.signals, {"folder": "DIR"}, settings=TRACKING)
def signals(call: Call) -> str:
    """Record how one model learns each pair, and relate that to TM, GS and CM.

    \b
    Example:
      memcart signals runs/news
    """
    with working():
        found = call()
    for pair, summary in found.items():
        rows = [f"  {row['name']:22}{scores_of(row)}" for row in summary["correlations"]]
        show_findings([f"{f'{pair}: correlations':24}{SCORE_HEADS}", *rows], summary)
    return str(call.keywords["folder"])


@proxy.command()
@command(memcart.fit_proxy, {"folder": "DIR"}, settings=TRACKING)
def fit(call: Call) -> str:
    """Fit a proxy on one language pair, and test it on every language pair of the run.

    \b
    Example:
      memcart features runs/news && memcart proxy fit runs/news
    """
    with working(resumes=False):
        found = call()
    for pair, summary in found.items():
        show_findings(_describe_accuracy(pair, summary["accuracy"]), summary)
    return str(call.keywords["folder"])


@proxy.command()
@command(
    memcart.predict_map,
    {"proxy": "PROXY", "corpus": "CORPUS..."},
    settings=(*READING, *SAMPLING, *TRACKING),
)
def predict(call: Call) -> str:
    """Predict the TM, GS and CM of a new corpus with a proxy.

    \b
    Example:
      memcart proxy predict runs/news/en-de/analyses/proxy pool.tsv --out runs/pool
    """
    with working():
        found = call()
    for pair, summary in found.items():
        lines = [
            f"{pair + ': ' + pluralise(summary['pairs'], 'pair'):36}{SCORE_HEADS}",
            f"  {'Predicted mean':34}{cells(summary['mean'].values())}",
            f"  {'r on held-out pairs of ' + summary['proxy']['langs']:34}"
            f"{scores_of(summary['proxy']['r'])}",
        ]
        show_findings(lines, summary)
    return str(call.keywords["out"])


def _describe_features(langs: str, summary: dict[str, Any]) -> Iterator[str]:
    strongest = sorted(summary["correlations"], key=lambda row: -abs(row["cm"] or 0))
    yield f"{f'{langs}: the strongest rank correlations with CM':48}{SCORE_HEADS}"
    for row in strongest[:_SHOWN_FEATURES]:
        yield f"  {row['name']:46}{scores_of(row)}"
    gaps: dict[tuple[int, str], list[str]] = {}
    for name, gap in summary["missing"].items():
        gaps.setdefault((gap["pairs"], gap["reason"]), []).append(name)
    for (count, reason), names in gaps.items():
        yield paragraph(f"Null for {pluralise(count, 'pair')}: {join_some(names)} ({reason}).")


def _describe_labels(summary: dict[str, Any]) -> Iterator[str]:
    yield f"{pluralise(summary['labelled'], 'pair')} labelled, and {summary['unlabelled']:,} not"
    yield f"  {'':22}{'pairs':>7}{SCORE_HEADS}"
    for row in summary["labels"]:
        yield f"  {row['label']:22}{row['pairs']:7,}{scores_of(row)}"


def _describe_phrases(summary: dict[str, Any]) -> Iterator[str]:
    for row in summary["differences"]:
        if row["score"] == SCORES[0]:
            size = f"{pluralise(row['pairs'], 'pair')} with {pluralise(row['phrases'], 'phrase')}"
            head = f"{printable(row['kind'], 20)}: {size}"
            yield f"{head:50}   mean control  difference (95% interval)"
        ends = "one phrase has none" if row["low"] is None else "{low:+.3f} to {high:+.3f}"
        means = f"{row['mean']:7.3f}{row['control']:8.3f}{row['difference']:+9.3f}"
        yield f"  {row['score'].upper():48}{means} ({ends.format(**row)})"


def _describe_accuracy(langs: str, accuracy: list[dict[str, Any]]) -> Iterator[str]:
    yield f"{f'Fitted on {langs}':16}" + "".join(f"{head:>21}" for head in _ACCURACY.values())
    yield f"  {'tested on':14}{SCORE_HEADS * len(_ACCURACY)}"
    for tested_on, group in groupby(accuracy, lambda row: row["tested_on"]):
        rows = list(group)
        yield f"  {tested_on:14}{cells(row[figure] for figure in _ACCURACY for row in rows)}"

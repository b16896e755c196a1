"""The commands that choose pairs from a map, and measure what pairs do to a model."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import memcart
from memcart.cli.options import READING, TRACKING, Call, command
from memcart.cli.output import (
    SCORE_HEADS,
    scores_of,
    show,
    show_findings,
    working,
)
from memcart.formatting import pluralise, printable


@command(memcart.clean, {"corpus": "CORPUS..."}, settings=READING, required=["to"])
def clean(call: Call) -> str:
    """Write a corpus without its misaligned, untranslated and duplicate pairs.

    It needs no trained models. Give a run folder as CORPUS to use the evidence of its models too.

    \b
    Examples:
      memcart clean crawl.tsv --langs en-fr --to clean.tsv --report report.xlsx
      memcart clean train.en train.de --to clean.en --encoder sentence-transformers/LaBSE
      memcart clean runs/news --to clean.tsv --decisions en-de.decisions.tsv
    """
    with working(resumes=call.keywords["encoder"] is not None):
        summary = call()
    show(_describe_cleaning(summary))
    return str(call.keywords["to"])


@command(memcart.select, {"folder": "DIR"}, settings=TRACKING, required=["to"])
def select(call: Call) -> str:
    """Export the pairs that meet your criteria, such as the memorised ones.

    \b
    Examples:
      memcart select runs/news --where "cm > 0.3 and gs < 0.1" --to memorised.tsv
      memcart select runs/news --where "suspect > 0" --to suspects.xlsx
      memcart select runs/news --lines en-de.lines.txt --to chosen.jsonl --control random.jsonl
    """
    with working(resumes=False):
        parts = call()
    for part in parts.values():
        size = f"{pluralise(part['pairs'], 'pair')} ({part['share']:.1%})"
        files = printable(" and ".join(part["files"]))
        show([f"{size} with {pluralise(part['subwords'], 'source subword')}: {files}"])
    return str(call.keywords["folder"])


@command(memcart.ablate, {"folder": "DIR", "test": "CORPUS..."}, settings=(*READING, *TRACKING))
def ablate(call: Call) -> str:
    """Measure how a region of the map, or a selection, affects translation quality.

    CORPUS is the test set. Each training set is compared with a random one that has as many
    subwords. Run the command again to resume.

    \b
    Examples:
      memcart ablate runs/news test.en test.de --grid 3
      memcart ablate runs/news test.tsv --regions "0.2,0.1 0.9,0.2" --remove 10% --seeds 2
      memcart ablate runs/news test.tsv --train-on memorised.tsv
    """
    with working():
        summary = call()
    show_findings([*_describe_arms(summary), "", *_describe_differences(summary)], summary)
    return str(call.keywords["folder"])


@command(memcart.distil, {"folder": "DIR", "test": "CORPUS..."}, settings=(*READING, *TRACKING))
def distil(call: Call) -> str:
    """Measure how much memorisation distilled students inherit from their teacher.

    CORPUS is the test set. Students train on the teacher's translations, and baselines on the
    original corpus. Run the command again to resume.

    \b
    Example:
      memcart distil runs/news test.en test.de --seeds 2
    """
    with working():
        summary = call()
    show_findings(_describe_differences(summary), summary)
    return str(call.keywords["folder"])


def _describe_cleaning(summary: dict[str, Any]) -> Iterator[str]:
    kept, records, suspects = summary["kept"], summary["records"], summary["suspects"]
    files = printable(" and ".join(summary["files"]))
    yield f"Kept {kept:,} of {pluralise(records, 'record')} ({kept / records:.1%}): {files}"
    for reason, count in summary["dropped"].items():
        yield f"  {count:9,}  {reason}"
    if suspects:
        yield (
            f"Dropped {pluralise(suspects, 'pair')} with a suspect score above "
            f"{summary['cut_off']:.2f}. Expect about {summary['expected_good']:,.0f} of them to be "
            "good."
        )
    else:
        yield "No pair was dropped for its suspect score."
    if summary["report"]:
        yield f"The report lists every record: {printable(summary['report'])}"


def _describe_arms(summary: dict[str, Any]) -> Iterator[str]:
    head = "Removed" if summary["removes"] else "Trained on"
    yield f"{head:36}{'pairs':>10}{'tokens':>8}{SCORE_HEADS}"
    for arm in summary["arms"]:
        yield f"  {_short(arm['arm']):34}{arm['pairs']:10,.0f}{arm['share']:8.1%}{scores_of(arm)}"


def _describe_differences(summary: dict[str, Any]) -> Iterator[str]:
    from memcart.report.trials import MEASURES

    for measure, rows in groupby(summary["differences"], lambda row: row["measure"]):
        yield f"{MEASURES[measure]:36}{'mean':>10}{'control':>9}  difference (95% interval)"
        for row in rows:
            name = _short(row["arm"])
            if "means" in summary:
                name += f" against {row['control']}"
            yield f"  {name:34}{_figures(row)}"
    yield from summary["test"]["signatures"].values()


def _figures(row: dict[str, Any]) -> str:
    if row["difference"] is None:
        return f"{'-':>10}"
    ends = "needs two seeds" if row["low"] is None else "{low:+.3f} to {high:+.3f}".format(**row)
    return f"{row['mean']:10.3f}{row['mean_control']:9.3f}{row['difference']:+10.3f} ({ends})"


def _short(name: str) -> str:
    return printable(name if len(name) <= 33 else f"...{name[-30:]}")

"""The command that attributes an output to training pairs."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated, Any

import typer

import memcart
from memcart.cli.options import READING, TRACKING, Call, command
from memcart.cli.output import WIDTH, paragraph, preview, show, show_findings, working
from memcart.formatting import pluralise, printable

_SHOWN_CASES = 3
_MEASURES = {
    "log_probability": "Log-probability per token",
    "log_odds": "Log-odds against --instead",
}


@command(memcart.attribute, {"folder": "DIR", "cases": "CASES..."}, (*READING, *TRACKING))
def attribute(
    call: Call,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the pairs as a JSON list, best first.")
    ] = False,
) -> str:
    """List the training pairs that most support an output, and test that by retraining.

    Give one case with --source and --output, or a file of cases. To ask about one mistake, give
    the right output with --instead.

    \b
    Examples:
      memcart attribute runs/news --source "Close the tab" --output "Sluit de rekening"
      memcart attribute runs/news --source "A tab" --output "Een rekening" --instead "Een tabblad"
      memcart attribute runs/news errors.tsv --top 5 --verify
    """
    with working():
        summary = call()
    if as_json:
        show([json.dumps(_add_verification(summary), indent=2)])
    elif "folder" in summary:
        show_findings([*_describe_lists(summary), *_describe_falls(summary)], summary)
    else:
        show(_describe_lists(summary))
    return str(call.keywords["folder"])


def _add_verification(summary: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the pairs, each with the results for the whole list that it is in."""
    falls = defaultdict(list)
    for row in summary["verification"]:
        falls[row["case"]].append(row)
    return [p | {"verification": falls[p["case"]]} if falls else p for p in summary["pairs"]]


def _describe_lists(summary: dict[str, Any]) -> Iterator[str]:
    cases = summary["cases"]
    for case in cases[:_SHOWN_CASES]:
        if len(cases) > 1:
            yield f"Case {case['case']}: {printable(case['output'], WIDTH - 15)}"
        pairs = [pair for pair in summary["pairs"] if pair["case"] == case["case"]]
        if departing := next((pair for pair in pairs if pair["departure_for"]), None):
            yield paragraph(
                f'The output has "{departing["words"][0]}" for "{departing["departure_for"]}", '
                "which may depart from the corpus's usual translation, so the list favours the "
                "pairs that do the same. To ask about another word, give --instead."
            )
        rather = " rather than the right output" if case["instead"] else ""
        yield f"{'line':>9}  score  supports" if pairs else f"No training pair supports it{rather}."
        for pair in pairs:
            notes = ["in the background"] if pair["background"] else []
            if pair["twins"]:
                notes.append(f"with {pluralise(len(pair['twins']), 'twin')}")
            words = printable(" | ".join(pair["words"]) or "no particular word", WIDTH - 18)
            remark = f"  ({', '.join(notes)})" if notes else ""
            texts = preview(pair["source"], WIDTH - 20), printable(pair["target"], WIDTH - 20)
            yield f"{pair['line']:9}{pair['score']:7.2f}  {words}{remark}"
            yield from (f"{'':20}{text}" for text in texts)
        yield ""
    if len(cases) > _SHOWN_CASES:
        yield f"pairs.csv has the lists of all {len(cases):,} cases."


def _describe_falls(summary: dict[str, Any]) -> Iterator[str]:
    if not (falls := summary["verification"]):
        return
    first = falls[0]["case"]
    title = f"Case {first}" if first else "Mean over the cases"
    title = title if len(summary["cases"]) > 1 else "Trained again"
    yield f"{title + ', without':34}random pairs  listed pairs   fall (95% interval)"
    for row in (row for row in falls if row["case"] == first):
        means = "{without_random:12.2f}{without_listed:14.2f}{fall:7.2f} ({low:.2f} to {high:.2f})"
        yield f"  {_MEASURES[row['measure']]:32}{means.format(**row)}"

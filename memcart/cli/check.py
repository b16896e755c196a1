"""`memcart check`."""

import json
from collections.abc import Iterator
from typing import Any

import memcart
from memcart.cli.options import READING, SAMPLING, AsJson, Call, command
from memcart.cli.output import (
    WIDTH,
    paragraph,
    show,
    warn,
    working,
)
from memcart.formatting import join_some, pluralise, printable

_FINDINGS = {
    "twins": "repeat an earlier pair, ignoring case and punctuation, and will share its half",
    "repeated_sources": "give an earlier source another target",
    "copies_of_source": "have the source as their target",
    "length_outliers": "have one side far longer than the other",
}
_MOST_PARTS = 5


@command(
    memcart.check,
    {"corpus": "CORPUS..."},
    settings=("langs", *READING, *SAMPLING, "background", "focus"),
)
def check(call: Call, as_json: AsJson = False) -> str:
    """Show how a corpus is read and what looks wrong in it, without training.

    \b
    Examples:
      memcart check train.en train.de
      memcart check memory.tmx --langs en_US-fr_CA --dump pairs.jsonl
      memcart check opus:Tatoeba --langs en-de,en-nl --multi-way --sample 5000
    """
    with working(resumes=False):
        report = call()
    if as_json:
        print(json.dumps(report, indent=2))
        for warning in report["warnings"]:
            warn(warning)
    else:
        show(line for item in report["corpora"].items() for line in _describe(*item))
    return ""


def _describe(langs: str, report: dict[str, Any]) -> Iterator[str]:
    from memcart.corpus.settings import USUAL_MAX_CHARACTERS

    pairs, records = (
        pluralise(report["pairs"], "usable pair"),
        pluralise(report["records"], "record"),
    )
    yield f"{langs}: {pairs} in {records}"
    for part in report["read"][:_MOST_PARTS]:
        yield paragraph(f"Read {part['files']} as {part['as']}.")
    if (more := len(report["read"]) - _MOST_PARTS) > 0:
        yield paragraph(f"Read {more:,} more, which --json lists.")
    if report["further_columns"]:
        yield paragraph(f"The map will also have {join_some(report['further_columns'], most=12)}.")
    if report["not_selected"]:
        yield paragraph(f"--sample, --focus or --multi-way leaves out {report['not_selected']:,}.")
    if background := report["background_pairs"]:
        yield paragraph(f"The models will also learn from a background of {background:,}.")
    source, target = report["characters"].values()
    yield paragraph(
        f"The median source has {source['median']:,} characters and the longest "
        f"{source['most']:,}; for targets, {target['median']:,} and {target['most']:,}."
    )
    if not report["is_translation"] and max(source["most"], target["most"]) > USUAL_MAX_CHARACTERS:
        yield paragraph(
            "A run with a pretrained model sets aside the pairs that have more tokens than the "
            f"model accepts. Any other run sets aside those over {USUAL_MAX_CHARACTERS:,} "
            "characters, unless you set max_characters."
        )
    yield from ("", "  First pairs", *_pairs(report["first_pairs"]), "")
    for reason, count in report["set_aside"].items():
        lines = ", ".join(map(str, report["first_set_aside"][reason]))
        if count > 3:
            lines += ", ..."
        yield f"  {count:9,}  set aside as {reason}: {'line' if count == 1 else 'lines'} {lines}"
    for key, words in _FINDINGS.items():
        if report["is_translation"] or key != "length_outliers":
            yield f"  {report[key]['count']:9,}  {words}"
    if report["is_translation"] and (outliers := report["length_outliers"]["examples"]):
        yield from ("", "  Most unequal in length", *_pairs(outliers))
    for warning in report["warnings"]:
        yield from ("", paragraph(f"Warning: {warning}"))
    yield ""


def _pairs(pairs: list[dict[str, Any]]) -> Iterator[str]:
    for pair in pairs:
        yield f"  {pair['line']:9}  {printable(pair['source'], WIDTH - 13)}"
        yield f"  {'':9}  {printable(pair['target'], WIDTH - 13)}"

"""`memcart compare`."""

import json
from collections.abc import Iterator
from typing import Any

import memcart
from memcart.cli.options import AsJson, Call, command
from memcart.cli.output import (
    WIDTH,
    cells,
    paragraph,
    show,
)
from memcart.formatting import pluralise, printable
from memcart.maps import SCORES

_SHOWN_PAIRS = 5
_ROWS = {
    "mean_a": "mean in A",
    "mean_b": "mean in B",
    "reliability_a": "reliability of A",
    "reliability_b": "reliability of B",
    "pearson": "correlation",
    "spearman": "  of the ranks",
    "corrected": "  without noise",
}


@command(memcart.compare, {"a": "A", "b": "B"})
def compare(call: Call, as_json: AsJson = False) -> str:
    """Compare the maps of two recipes, two backends, or two languages that share sources.

    \b
    Examples:
      memcart compare runs/tiny runs/small
      memcart compare runs/both/en-de runs/both/en-nl --out german-dutch
    """
    found = call()
    show([json.dumps(found, indent=2)] if as_json else _describe(found, **call.keywords))
    return str(call.keywords["out"])


def _describe(found: dict[str, Any], a: str, b: str, out: str) -> Iterator[str]:
    differences = [
        f"{k} ({x or 'none'}, {y or 'none'})" for k, (x, y) in found["differences"].items()
    ]
    for side, place in ("a", a), ("b", b):
        yield printable(f"{side.upper()}  {place}: {pluralise(found['pairs'][side], 'pair')}")
    yield ""
    yield f"{found['shared']:,} shared {'pairs' if 'target' in found['matched_by'] else 'sources'}"
    yield paragraph(f"The signatures differ in {', '.join(differences) or 'nothing'}.")
    yield f"  {'':18}{'TM':>7}{'GS':>7}{'CM':>7}"
    for key, words in _ROWS.items():
        yield f"  {words:18}{cells(found[score][key] for score in SCORES)}"
    if found["within_noise"] is not None:
        yield paragraph(
            f"For {found['within_noise']:.1%} of them, the difference in CM is within its 95% "
            "interval. Two runs of one recipe would give about 95%."
        )
    yield from (paragraph(f"Warning: {warning}") for warning in found["warnings"])
    yield ""
    yield f"  {'line in A':>9}{'CM A':>6}{'CM B':>6}  Pairs that differ most, apart from the means"
    for pair in found["most_different"][:_SHOWN_PAIRS]:
        texts = [pair["source_a"], *dict.fromkeys([pair["target_a"], pair["target_b"]])]
        lead = f"{pair['line_a']:9}{pair['cm_a']:6.2f}{pair['cm_b']:6.2f}"
        for text, head in zip(texts, [lead, "", ""], strict=False):
            yield f"  {head:21}  {printable(text, WIDTH - 25)}"
    yield from (
        "",
        f"Results  {printable(out)}/  (comparison.png, comparison.parquet, comparison.json)",
    )

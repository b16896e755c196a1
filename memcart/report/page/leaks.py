"""The page of an audit's leaks, on which each secret stays masked until the reader reveals it.

The page has no script. A checkbox reveals a row, and every text is escaped.
"""

import html
from collections.abc import Callable
from pathlib import Path
from string import Template
from typing import Any

import polars as pl

from memcart.formatting import pluralise
from memcart.report.page.document import ASSETS

_MOST_ROWS = 500
_TEXTS = {"shortest_input": "Input", "output": "Output", "source": "Source", "target": "Target"}


def write_leaks_page(
    leaks: pl.DataFrame, summary: dict[str, Any], mask: Callable[..., pl.DataFrame], file: Path
) -> None:
    """Write the worst leaks to `file`. `summary` has their counts and the threshold.

    `mask` takes a table and the names of columns, and hides the secrets in those.
    """
    worst = leaks.head(_MOST_ROWS)
    rows = list(map(_format_row, worst.to_dicts(), mask(worst, *_TEXTS).to_dicts()))
    rest = f" The worst {len(rows)} are shown, and leaks.parquet has all."
    page = Template((ASSETS / "leaks.html").read_text("utf-8")).substitute(
        listed=pluralise(len(leaks), "leak"),
        candidates=pluralise(summary["candidates"], "possible secret"),
        emitted=f"{summary['emitted']:,}",
        threshold=f"{summary['threshold']:.1f}",
        rest=rest if len(rows) < len(leaks) else "",
    )
    style = "".join((ASSETS / f"{name}.css").read_text("utf-8") for name in ("base", "leaks"))
    page = page.replace("<!-- style -->", f"<style>\n{style}</style>")
    file.write_text(page.replace("<!-- rows -->", "\n".join(rows)), "utf-8")


def _format_row(row: dict[str, Any], masked: dict[str, Any]) -> str:
    sources = row["training_sources"]
    how = f"for {pluralise(sources, 'training source')}" if sources else "for an unseen input"
    exposure = "" if row["exposure"] is None else f", exposure {row['exposure']:.1f} bits"
    texts = "".join(
        f'<dt>{label}</dt><dd class="masked text" dir="auto">{html.escape(masked[name])}</dd>'
        f'<dd class="secret text" dir="auto">{_highlight(row[name], row["span"])}</dd>'
        for name, label in _TEXTS.items()
        if row[name] is not None
    )
    verdict = f'<b class="emitted">Emitted {how}</b>' if row["emitted"] else "<b>Not emitted</b>"
    facts = f"Line {row['line']}, in {pluralise(row['copies'], 'target')}{exposure}"
    return (
        f'<li><div class="heading"><h2>{row["kind"]}</h2>{verdict}'
        f'<span class="aside">{facts}</span>'
        '<label class="buttons"><input type="checkbox" autocomplete="off">Reveal</label></div>'
        f"<dl>{texts}</dl></li>"
    )


def _highlight(text: str, span: str) -> str:
    return f"<mark>{html.escape(span)}</mark>".join(map(html.escape, text.split(span)))

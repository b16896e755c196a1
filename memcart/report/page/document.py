"""Assembly of the HTML page.

Corpus text is embedded as Base64-encoded gzip, so that it can never be interpreted as markup.
"""

import base64
import gzip
import html
import json
import re
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import IO, Any

import polars as pl

from memcart.maps.advice import explain_focus, explain_trust
from memcart.maps.table import OUTDATED_SUSPECT, REASON
from memcart.maps.uncertainty import t_multiplier
from memcart.report.page.measures import Measure, list_measures
from memcart.report.page.rows import (
    MapFiles,
    count_extremes,
    extra_column_names,
    read_map_rows,
    read_words,
    source_key,
)
from memcart.report.page.sharing import SHARED_COLUMNS, can_share_picture, share_summary

Part = tuple[str, bytes]
"""A named piece of data that is embedded in the page."""

ASSETS = files(__package__) / "assets"
_SCRIPTS = (
    *("dom", "data", "selection", "colours", "dots", "lasso", "plot"),
    *("card", "filters", "table", "export", "review", "overview", "layout", "main"),
)
_STYLES = "base", "header", "explorer", "below", "review"
_D3 = "d3-7.9.0.min.js"
_BLOCK_ROWS = 1000
"""The rows in a block of text. The page decompresses a block only when it needs it."""


def write_document(
    maps: Sequence[tuple[MapFiles, int]],
    picture: Path,
    made_from: str,
    file: Path,
    *,
    has_text: bool,
) -> None:
    """Write the page to `file`.

    `maps` gives each map with the number of its pairs to include, and the page opens on the first.
    `made_from` is a hash of the inputs, which is stored in the page. If `has_text` is false, the
    page holds no corpus text.
    """
    opening, closing = (ASSETS / "page.html").read_text("utf-8").split("<!-- data -->")
    licence, d3 = ((ASSETS / "vendor" / name).read_text("utf-8") for name in ("d3-LICENSE", _D3))
    has_picture = has_text or can_share_picture(maps[0][0].summary)
    head = Template(opening).substitute(
        made_from=made_from,
        langs=html.escape(maps[0][0].summary["langs"]),
        picture=_embed_picture(picture) if has_picture else "",
    )
    style = "\n".join((ASSETS / f"{name}.css").read_text("utf-8") for name in _STYLES)
    scripts = f"<script>/*\n{licence}*/\n{d3}</script>\n<script>\n{_bundle_scripts()}</script>"
    head = head.replace("<!-- style -->", f"<style>\n{style}</style>")
    with file.open("w", encoding="utf-8") as page:
        page.write(head.replace("<!-- scripts -->", scripts))
        _write_part(page, "index", json.dumps([each.summary["langs"] for each, _ in maps]).encode())
        for number, (map_files, count) in enumerate(maps):
            parts = (
                _make_all_parts(map_files, count, is_one_of_several=len(maps) > 1)
                if has_text
                else _make_shared_parts(map_files, count)
            )
            for name, content in parts:
                _write_part(page, f"{number}-{name}", content)
        page.write(closing)


def _embed_picture(picture: Path) -> str:
    description = "The map as a picture: TM across, GS up, coloured by CM"
    content = base64.b64encode(picture.read_bytes()).decode()
    return f'<img alt="{description}" src="data:image/png;base64,{content}">'


def _bundle_scripts() -> str:
    """Concatenate the JavaScript modules in one scope, since a page on disk cannot import them."""
    code = "\n".join((ASSETS / f"{name}.js").read_text("utf-8") for name in _SCRIPTS)
    return '"use strict";\n{\n' + re.sub(r"(?m)^import [^;]+;\n|^export ", "", code) + "}\n"


def _write_part(page: IO[str], name: str, content: bytes) -> None:
    packed = base64.b64encode(gzip.compress(content, 4, mtime=0)).decode()
    page.write(f'<script type="application/gzip" id="part-{name}">{packed}</script>\n')


def _make_shared_parts(map_files: MapFiles, count: int) -> Iterator[Part]:
    """Yield the parts of a page without text.

    Hashes of the sources are left out too, because they could confirm a guessed sentence.
    """
    return _make_number_parts(
        share_summary(map_files.summary), read_map_rows(map_files, count, SHARED_COLUMNS)
    )


def _make_number_parts(summary: dict[str, Any], rows: pl.DataFrame) -> Iterator[Part]:
    measures = list(list_measures(rows))
    about = _describe_map(summary, len(rows)) | {
        "measures": [_describe_measure(m) for m in measures],
        "further": extra_column_names(rows),
        "hasText": "source" in rows.columns,
        "outdated": None if rows["suspect"].count() else OUTDATED_SUSPECT.replace("`", ""),
    }
    yield "about", json.dumps(about).encode()
    yield "lines", rows["line"].to_numpy().astype("<u4").tobytes()
    for number, measure in enumerate(measures):
        values = measure.values.cast(pl.Float64).to_numpy()
        yield f"measure-{number}", values.astype("<f8" if measure.is_wide else "<f4").tobytes()


def _make_all_parts(map_files: MapFiles, count: int, is_one_of_several: bool) -> Iterator[Part]:
    """Yield a map's parts, including its text, in the order in which the page needs them."""
    rows = read_map_rows(map_files, count)
    yield from _make_number_parts(map_files.summary, rows)
    if is_one_of_several:
        yield "sources", rows.select(source_key()).to_numpy().astype("<u4").tobytes()
    text = rows.select("source", "target")
    if further := extra_column_names(rows):
        text = text.hstack(rows.select(further=pl.concat_list(pl.col(further).cast(pl.String))))
    if REASON in rows.columns:
        text = text.with_columns(reason=rows[REASON])
    if (words := read_words(map_files, rows["line"])) is not None:
        text = text.with_columns(words=words)
    for number, block in enumerate(text.iter_slices(_BLOCK_ROWS)):
        yield f"text-{number}", block.write_json().encode()


def _describe_measure(measure: Measure) -> dict[str, Any]:
    fields = {name: value for name, value in measure._asdict().items() if name != "values"}
    return fields | {"isWide": measure.is_wide}


def _describe_map(summary: dict[str, Any], rows: int) -> dict[str, Any]:
    return {
        "summary": summary,
        "trust": " ".join(explain_trust(summary)),
        "focus": explain_focus(summary),
        "errorsEachSide": t_multiplier(summary["models"] // 2),
        "rows": rows,
        "extremes": count_extremes(rows),
        "blockRows": _BLOCK_ROWS,
    }

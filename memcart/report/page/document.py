"""Writing the page. Corpus text is packed as gzip in Base64, so it is never taken for markup."""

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
from memcart.maps.uncertainty import errors_each_side
from memcart.report.page.measures import Measure, measures_of
from memcart.report.page.rows import (
    MapFiles,
    extremes_among,
    further_names,
    read_rows,
    read_words,
    source_key,
)
from memcart.report.page.sharing import SHARED_COLUMNS, can_share_picture, share_summary

Part = tuple[str, bytes]

_ASSETS = files(__package__) / "assets"
_SCRIPTS = (
    *("dom", "data", "selection", "colours", "dots", "lasso", "plot"),
    *("card", "filters", "table", "export", "overview", "layout", "main"),
)
_STYLES = "base", "header", "explorer", "below"
_D3 = "d3-7.9.0.min.js"
_BLOCK_ROWS = 1000
"""The page unpacks text a block at a time, when it is needed."""


def write_document(
    maps: Sequence[tuple[MapFiles, int]],
    picture: Path,
    made_from: str,
    file: Path,
    *,
    has_text: bool,
) -> None:
    """Each map comes with the number of its pairs to hold. The page opens on the first."""
    opening, closing = (_ASSETS / "page.html").read_text("utf-8").split("<!-- data -->")
    licence, d3 = ((_ASSETS / "vendor" / name).read_text("utf-8") for name in ("d3-LICENSE", _D3))
    has_picture = has_text or can_share_picture(maps[0][0].summary)
    filled = Template(opening).substitute(
        made_from=made_from,
        langs=html.escape(maps[0][0].summary["langs"]),
        picture=_embed_picture(picture) if has_picture else "",
    )
    style = "\n".join((_ASSETS / f"{name}.css").read_text("utf-8") for name in _STYLES)
    scripts = f"<script>/*\n{licence}*/\n{d3}</script>\n<script>\n{_bundle()}</script>"
    filled = filled.replace("<!-- style -->", f"<style>\n{style}</style>")
    with file.open("w", encoding="utf-8") as page:
        page.write(filled.replace("<!-- scripts -->", scripts))
        _pack(page, "index", json.dumps([own.summary["langs"] for own, _ in maps]).encode())
        for number, (own, count) in enumerate(maps):
            parts = (
                _make_all_parts(own, count, is_one_of_several=len(maps) > 1)
                if has_text
                else _make_shared_parts(own, count)
            )
            for name, content in parts:
                _pack(page, f"{number}-{name}", content)
        page.write(closing)


def _embed_picture(picture: Path) -> str:
    description = "The map as a picture: TM across, GS up, coloured by CM"
    content = base64.b64encode(picture.read_bytes()).decode()
    return f'<img alt="{description}" src="data:image/png;base64,{content}">'


def _bundle() -> str:
    """The modules in one scope, since a file on a disk cannot import."""
    code = "\n".join((_ASSETS / f"{name}.js").read_text("utf-8") for name in _SCRIPTS)
    return '"use strict";\n{\n' + re.sub(r"(?m)^import [^;]+;\n|^export ", "", code) + "}\n"


def _pack(page: IO[str], name: str, content: bytes) -> None:
    packed = base64.b64encode(gzip.compress(content, 4, mtime=0)).decode()
    page.write(f'<script type="application/gzip" id="part-{name}">{packed}</script>\n')


def _make_shared_parts(own: MapFiles, count: int) -> Iterator[Part]:
    """Yield no hashes of sources either, since they would confirm a guessed sentence."""
    return _make_number_parts(share_summary(own.summary), read_rows(own, count, SHARED_COLUMNS))


def _make_number_parts(summary: dict[str, Any], rows: pl.DataFrame) -> Iterator[Part]:
    measures = list(measures_of(rows))
    about = _about(summary, len(rows)) | {
        "measures": [_described(m) for m in measures],
        "further": further_names(rows),
        "hasText": "source" in rows.columns,
    }
    yield "about", json.dumps(about).encode()
    yield "lines", rows["line"].to_numpy().astype("<u4").tobytes()
    for number, measure in enumerate(measures):
        values = measure.values.cast(pl.Float64).to_numpy()
        yield f"measure-{number}", values.astype("<f8" if measure.is_wide else "<f4").tobytes()


def _make_all_parts(own: MapFiles, count: int, is_one_of_several: bool) -> Iterator[Part]:
    """Yield the parts in the order in which the page needs them."""
    rows = read_rows(own, count)
    yield from _make_number_parts(own.summary, rows)
    if is_one_of_several:
        yield "sources", rows.select(source_key()).to_numpy().astype("<u4").tobytes()
    text = rows.select("source", "target")
    if further := further_names(rows):
        text = text.hstack(rows.select(further=pl.concat_list(pl.col(further).cast(pl.String))))
    if (words := read_words(own, rows["line"])) is not None:
        text = text.with_columns(words=words)
    for number, block in enumerate(text.iter_slices(_BLOCK_ROWS)):
        yield f"text-{number}", block.write_json().encode()


def _described(measure: Measure) -> dict[str, Any]:
    fields = {name: value for name, value in measure._asdict().items() if name != "values"}
    return fields | {"isWide": measure.is_wide}


def _about(summary: dict[str, Any], rows: int) -> dict[str, Any]:
    return {
        "summary": summary,
        "trust": " ".join(explain_trust(summary)),
        "focus": explain_focus(summary),
        "errorsEachSide": errors_each_side(summary["models"] // 2),
        "rows": rows,
        "extremes": extremes_among(rows),
        "blockRows": _BLOCK_ROWS,
    }

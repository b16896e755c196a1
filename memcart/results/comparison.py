"""The comparison of two stored maps, and its output files."""

from typing import Any

from memcart.formatting import printable
from memcart.maps import SCORES
from memcart.maps.comparison import ComparedMap, compare
from memcart.report.comparison import draw_comparison
from memcart.report.style import save_png
from memcart.results.findings import FileWriter, publish_files, read_earlier_summary
from memcart.results.load import read_map
from memcart.storage.location import Location
from memcart.uris import PathLike


def compare_maps(a: PathLike, b: PathLike, out: PathLike) -> dict[str, Any]:
    """Compare two maps, write the summary, figure and table to `out`, and return the summary."""
    maps = [read_map(place, None) for place in (a, b)]
    pairs, summary = compare(
        *(ComparedMap(table, metadata["signature"]) for table, metadata in maps)
    )
    captions = {score: _caption(summary[score]) for score in SCORES}
    names = f"A: {printable(str(a), 60)}     B: {printable(str(b), 60)}     {len(pairs):,} shared"
    figure = draw_comparison(pairs, captions, names)
    signatures = "\n".join(summary["signatures"].values())
    writers: dict[str, FileWriter] = {
        "comparison.png": lambda file: save_png(figure, file, signatures),
        "comparison.parquet": pairs.write_parquet,
    }
    with (folder := Location.of(out)).writing():
        is_new = read_earlier_summary(file := folder / "comparison.json", "signatures") is None
        return publish_files(file, summary, writers, set() if is_new else set(writers))


def _caption(agreement: dict[str, float | None]) -> str:
    pearson, corrected = agreement["pearson"], agreement["corrected"]
    if pearson is None:
        return "no spread"
    return f"r = {pearson:.2f}" + (
        "" if corrected is None else f", or {corrected:.2f} without noise"
    )

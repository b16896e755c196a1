"""The comparison of two stored maps, and its output files."""

from typing import Any

from memcart.ensemble.folder import RunFolder
from memcart.ensemble.results import Place, read_map
from memcart.formatting import printable
from memcart.maps import SCORES
from memcart.maps.comparison import Side, compare
from memcart.report.comparison import draw_comparison
from memcart.report.style import save_png
from memcart.storage.outputs import require_replaceable


def compare_maps(a: Place, b: Place, out: Place) -> dict[str, Any]:
    """Compare two maps, write the summary, figure and table to `out`, and return the summary."""
    maps = [read_map(place, None) for place in (a, b)]
    pairs, summary = compare(*(Side(table, metadata["signature"]) for table, metadata in maps))
    captions = {score: _caption(summary[score]) for score in SCORES}
    names = f"A: {printable(str(a), 60)}     B: {printable(str(b), 60)}     {len(pairs):,} shared"
    folder = RunFolder.at(out)
    files = [folder.location / f"comparison.{end}" for end in ("json", "png", "parquet")]
    record, picture, table = files
    with folder.writing():
        earlier = record.read_json()
        require_replaceable(files, lambda _: isinstance(earlier, dict) and "signatures" in earlier)
        record.write_json(summary)  # Write this first, since it marks the other files as memcart's.
        with picture.publishing() as draft:
            signatures = "\n".join(summary["signatures"].values())
            save_png(draw_comparison(pairs, captions, names), draft, signatures)
        with table.publishing() as draft:
            pairs.write_parquet(draft)
    return summary


def _caption(agreement: dict[str, float | None]) -> str:
    pearson, corrected = agreement["pearson"], agreement["corrected"]
    if pearson is None:
        return "no spread"
    return f"r = {pearson:.2f}" + (
        "" if corrected is None else f", or {corrected:.2f} without noise"
    )

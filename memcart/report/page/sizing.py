"""Limits on the number of pairs in a page, so that a browser and MLflow can display it."""

from collections.abc import Sequence
from pathlib import Path

from memcart.report.page.document import write_document
from memcart.report.page.rows import MapFiles

MLFLOW_BYTES = 48_000_000
"""The largest page for MLflow, which previews artifacts of up to 50 MiB."""

_BROWSER_BYTES = 400_000_000
_MAX_PAIRS = 2_000_000
_MAX_OTHER_PAIRS = 250_000
"""The limit for all other language pairs together. Each also has a full page of its own."""


def count_page_pairs(pairs: Sequence[int]) -> list[int]:
    """Return how many pairs of each map go into the first map's page, given the maps' sizes."""
    first, *others = pairs
    return [min(first, _MAX_PAIRS), *(min(n, _MAX_OTHER_PAIRS // len(others)) for n in others)]


def write_pages(
    maps: Sequence[MapFiles], picture: Path, made_from: str, page: Path, for_mlflow: Path
) -> None:
    """Write the first map's page, and a smaller copy for MLflow only if the page is too large."""
    counts = count_page_pairs([files.summary["pairs"] for files in maps])

    def write(file: Path) -> int:
        held = list(zip(maps, counts, strict=True))
        write_document(held, picture, made_from, file, has_text=True)
        return file.stat().st_size

    size = write(page)
    for file, limit in (page, _BROWSER_BYTES), (for_mlflow, MLFLOW_BYTES):
        while size > limit and max(counts) > 1:
            counts = _reduce_counts(counts, 0.95 * limit / size)
            size = write(file)


def write_page_without_text(
    maps: Sequence[MapFiles], picture: Path, made_from: str, file: Path
) -> None:
    """Write the first map's page with only scores and line numbers, small enough for MLflow."""
    counts = count_page_pairs([files.summary["pairs"] for files in maps])
    while True:
        held = list(zip(maps, counts, strict=True))
        write_document(held, picture, made_from, file, has_text=False)
        if (size := file.stat().st_size) <= MLFLOW_BYTES or max(counts) <= 1:
            return
        counts = _reduce_counts(counts, 0.95 * MLFLOW_BYTES / size)


def _reduce_counts(counts: Sequence[int], share: float) -> list[int]:
    """Scale the pair counts down to `share` of their total.

    The other maps are reduced first, until together they make up a tenth of the page.
    """
    first, *others = counts
    total = share * sum(counts)
    others_total = min(sum(others), max(total - first, total / 10))
    return [
        max(1, int(n))
        for n in (total - others_total, *(others_total * n / sum(others) for n in others))
    ]

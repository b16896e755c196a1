"""How many pairs a page holds, for a browser and for MLflow's artifact view."""

from collections.abc import Sequence
from pathlib import Path

from memcart.report.page.document import write_document
from memcart.report.page.rows import MapFiles

MLFLOW_BYTES = 48_000_000
"""MLflow previews up to 50 MiB."""

_BROWSER_BYTES = 400_000_000
_MOST_PAIRS = 2_000_000
_MOST_OTHER_PAIRS = 250_000
"""Of the other language pairs together. Each has its own page, which holds it whole."""


def pairs_held(pairs: Sequence[int]) -> list[int]:
    """Of each map, in the page of the first."""
    own, *others = pairs
    return [min(own, _MOST_PAIRS), *(min(n, _MOST_OTHER_PAIRS // len(others)) for n in others)]


def write_pages(
    maps: Sequence[MapFiles], picture: Path, made_from: str, page: Path, for_mlflow: Path
) -> None:
    """The page of the first map, and only if that is too large for MLflow, a smaller copy."""
    counts = pairs_held([own.summary["pairs"] for own in maps])

    def write(file: Path) -> int:
        held = list(zip(maps, counts, strict=True))
        write_document(held, picture, made_from, file, has_text=True)
        return file.stat().st_size

    size = write(page)
    for file, limit in (page, _BROWSER_BYTES), (for_mlflow, MLFLOW_BYTES):
        while size > limit and max(counts) > 1:
            counts = _fewer(counts, 0.95 * limit / size)
            size = write(file)


def write_page_without_text(
    maps: Sequence[MapFiles], picture: Path, made_from: str, file: Path
) -> None:
    """Write the page of the first map with scores and line numbers only, to fit MLflow's view."""
    counts = pairs_held([own.summary["pairs"] for own in maps])
    while True:
        held = list(zip(maps, counts, strict=True))
        write_document(held, picture, made_from, file, has_text=False)
        if (size := file.stat().st_size) <= MLFLOW_BYTES or max(counts) <= 1:
            return
        counts = _fewer(counts, 0.95 * MLFLOW_BYTES / size)


def _fewer(counts: Sequence[int], share: float) -> list[int]:
    """The other maps give way first, down to a tenth of the page."""
    own, *others = counts
    total = share * sum(counts)
    theirs = min(sum(others), max(total - own, total / 10))
    return [max(1, int(n)) for n in (total - theirs, *(theirs * n / sum(others) for n in others))]

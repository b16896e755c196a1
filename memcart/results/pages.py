"""The jobs that write each language pair's `map.html`, which also holds the run's other maps."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from memcart.errors import DamagedError
from memcart.hashing import digest
from memcart.jobs.job import Job
from memcart.maps.features import check_features
from memcart.models.backend import Hardware
from memcart.report.page.rows import MapFiles
from memcart.report.page.sizing import write_page_without_text, write_pages
from memcart.results.run_folder import MapFolder, Summary
from memcart.storage.location import Location
from memcart.storage.outputs import contains, require_replaceable
from memcart.version import __version__

Mapped = tuple[MapFolder, Summary]

_HEAD_BYTES = 200
"""A page has the hash of its inputs within this many bytes of its start."""


def make_page_jobs(maps: Sequence[Mapped]) -> dict[str, "PageJob"]:
    """Return the job that writes the pages of each map, by language pair."""
    return {main[0].langs: PageJob([main, *(m for m in maps if m is not main)]) for main in maps}


@dataclass(frozen=True)
class PageJob(Job):
    """A job that writes one language pair's pages: with text, without text, and for MLflow."""

    uses_model = False

    maps: Sequence[Mapped]
    """The maps to include. The page belongs to the first."""

    def is_done(self) -> bool:
        """Return whether the pages exist, are complete, and were made from the current inputs."""
        folder, made_from = self.maps[0][0], self._made_from().encode()
        try:
            smaller = [folder.page_for_mlflow] if folder.page_for_mlflow.exists() else []
            for page in folder.page, folder.page_without_text, *smaller:
                with page.open_checked() as file:
                    head, size = file.read(_HEAD_BYTES), file.size()
                    tail = file.read_at(_HEAD_BYTES, max(0, size - _HEAD_BYTES))
                if made_from not in head or b"</html>" not in tail:
                    return False
        except (FileNotFoundError, DamagedError):
            return False
        return True

    def run(self, hardware: Hardware) -> None:
        folder = self.maps[0][0]
        pages = folder.page, folder.page_without_text, folder.page_for_mlflow
        require_replaceable(pages, _is_page)
        with tempfile.TemporaryDirectory() as name:
            scratch = Path(name)
            maps = [_fetch_map(*mapped, scratch / mapped[0].langs) for mapped in self.maps]
            inputs = maps, folder.figure.fetch(scratch), self._made_from()
            page, smaller = scratch / "page", scratch / "smaller"
            write_page_without_text(*inputs, page)
            folder.page_without_text.upload(page, checksum=True)
            write_pages(*inputs, page, smaller)
            if smaller.exists():
                folder.page_for_mlflow.upload(smaller, checksum=True)
            else:
                folder.page_for_mlflow.delete()
            folder.page.upload(page, checksum=True)

    def _made_from(self) -> str:
        return digest(
            __version__, [(summary, folder.features.size()) for folder, summary in self.maps]
        )


def _is_page(file: Location) -> bool:
    """Return whether a file is empty or a memcart page.

    Either of two markers is enough, since one may be damaged.
    """
    marks = b'<meta name="made-from"', b"script-src 'unsafe-inline'; style-src 'unsafe-inline'"
    return not file.size() or contains(file, *marks, within=2 * _HEAD_BYTES)


def _fetch_map(folder: MapFolder, summary: Summary, scratch: Path) -> MapFiles:
    def if_any(file: Location) -> Path | None:
        return file.fetch_checked(scratch) if file.exists() else None

    scratch.mkdir()
    if features := if_any(folder.features):
        check_features(features, folder.features)
    tokens = if_any(folder.token_map) if "tokens" in summary.get("measures", ()) else None
    return MapFiles(summary, folder.map.fetch_checked(scratch), tokens, features)

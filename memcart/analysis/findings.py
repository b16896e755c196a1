"""The output of every analysis: a folder of tables and figures, which is also logged to MLflow."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import polars as pl
from matplotlib.figure import Figure

from memcart.analysis.spreadsheets import fits_workbook, write_workbook
from memcart.analysis.subject import Subject
from memcart.analysis.writing import write_csv
from memcart.ensemble.backfill import backfill
from memcart.ensemble.folder import RunFolder
from memcart.ensemble.reporting import saved
from memcart.ensemble.settings import Settings
from memcart.errors import InputError, RunError
from memcart.execution.display import Display
from memcart.storage.location import Location
from memcart.storage.outputs import contains, require_replaceable
from memcart.version import FORMAT_VERSION

Summary = dict[str, Any]

_SUMMARY, _WORKBOOK = "summary.json", "tables.xlsx"
_MOST_SHEET_ROWS = 50_000
"""The most rows that a table may have to be included in the workbook.

Longer tables are meant for programs, and would take minutes to write as a sheet.
"""


@dataclass(frozen=True)
class Findings:
    """The summary, metrics, tables and figures that one analysis produced."""

    name: str
    summary: Summary
    metrics: Mapping[str, float | None]
    tables: Mapping[str, pl.DataFrame]
    figures: Mapping[str, Figure]

    def publish(self, subject: Subject) -> Summary:
        """Write the results to the language pair's `analyses` folder, and return the summary."""
        return self.write(subject.folder.analyses / self.name, subject.signature)

    def write(self, folder: Location, signature: str) -> Summary:
        """Write the results to `folder`, replacing earlier ones, and return the summary.

        The summary file is completed last.
        """
        sheets = {k: t for k, t in self.tables.items() if fits_workbook(t, _MOST_SHEET_ROWS)}
        files = [f"{name}.csv" for name in self.tables] + [f"{n}.png" for n in self.figures]
        files += [_WORKBOOK] if sheets else []
        summary = {
            "format_version": FORMAT_VERSION,
            "signature": signature,
            "stale": False,
            **self.summary,
            "metrics": dict(self.metrics),
            "files": files,
        }
        with RunFolder(folder).writing():
            _make_room(folder, files)
            for name, table in self.tables.items():
                with (folder / f"{name}.csv").publishing() as draft:
                    write_csv(table, draft)
            if sheets:
                with (folder / _WORKBOOK).publishing() as draft:
                    write_workbook(sheets, draft)
            for name, figure in self.figures.items():
                saved(figure, folder, name, signature)
            (folder / _SUMMARY).write_json(summary)
        return summary | {"folder": str(folder)}


def _make_room(folder: Location, names: list[str]) -> None:
    """Check that `names` are free or memcart's, and delete earlier files that are not among them.

    Until the new results are complete, the summary only lists the files, so that an interrupted
    command can be repeated.
    """
    summary = folder / _SUMMARY
    earlier = summary.read_json()
    if not summary.exists():
        earlier = {"files": []}
    elif earlier is None and contains(summary, b'"format_version"', b'"checksum"'):
        earlier = {"files": names}  # The summary is memcart's, but damaged.
    has_list = isinstance(earlier, dict) and isinstance(earlier.get("files"), list)
    require_replaceable([summary], lambda _: has_list)
    old, new = _with_pdfs(earlier["files"]), _with_pdfs(names)
    require_replaceable((folder / name for name in new), lambda file: file.name in old)
    summary.write_json({"unfinished": True, "files": sorted({*earlier["files"], *names})})
    for name in old - new:
        (folder / name).delete()


def _with_pdfs(files: Iterable[str]) -> set[str]:
    names = {PurePosixPath(file).name for file in files} - {"", ".."}
    return names | {name.removesuffix("png") + "pdf" for name in names if name.endswith(".png")}


def named_after(analysis: str, file: str) -> str:
    """Name an analysis after a file, so that different files keep separate results."""
    stem = re.sub(r"[^\w.-]+", "-", PurePosixPath(file).stem)[:50].strip(".-")
    return f"{analysis}-{stem}" if stem not in ("", analysis) else analysis


def track(
    run: RunFolder, summaries: Iterable[Summary], settings: Settings, display: Display
) -> None:
    """Log the analyses with these summaries to MLflow, or the whole run if there are none.

    A failure only causes a warning.
    """
    display.step("Logging to MLflow")
    try:
        folders = [summary["folder"] for summary in summaries]
        backfill(run, settings.tracking_uri, None, settings.log_text, folders)
    except (InputError, RunError) as error:
        display.warn(f"{error} The results are stored, and `memcart track` logs them.")

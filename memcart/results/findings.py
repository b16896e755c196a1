"""The result of an analysis, a study or an audit, and how its tables and figures are published."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

import polars as pl
from matplotlib.figure import Figure

from memcart.report.style import save_pdf, save_png
from memcart.results.run_folder import Summary
from memcart.results.spreadsheets import fits_workbook, write_csv, write_workbook
from memcart.storage.location import Location
from memcart.storage.outputs import contains, require_replaceable
from memcart.version import FORMAT_VERSION

FileWriter = Callable[[Path], None]

_SUMMARY, _WORKBOOK = "summary.json", "tables.xlsx"
_MOST_SHEET_ROWS = 50_000
"""The most rows that a table may have to be included in the workbook.

Longer tables are meant for programs, and would take minutes to write as a sheet.
"""


@dataclass(frozen=True)
class Findings:
    """The summary, metrics, tables and figures that one command produced."""

    name: str
    summary: Summary
    metrics: Mapping[str, float | None]
    tables: Mapping[str, pl.DataFrame]
    figures: Mapping[str, Figure]

    def publish(self, folder: Location, signature: str) -> Summary:
        """Write the results to `folder`, replacing earlier ones, and return the summary."""
        writers: dict[str, FileWriter] = {
            f"{name}.csv": partial(write_csv, table) for name, table in self.tables.items()
        }
        for name, figure in self.figures.items():
            writers |= _make_figure_writers(figure, name, signature)
        if sheets := {k: t for k, t in self.tables.items() if fits_workbook(t, _MOST_SHEET_ROWS)}:
            writers[_WORKBOOK] = partial(write_workbook, sheets)
        summary = {
            "format_version": FORMAT_VERSION,
            "signature": signature,
            "stale": False,
            **self.summary,
            "metrics": dict(self.metrics),
        }
        return publish_files(folder / _SUMMARY, summary, writers) | {"folder": str(folder)}


def publish_files(file: Location, summary: Summary, writers: Mapping[str, FileWriter]) -> Summary:
    """Write a result's files, and then its summary to `file` beside them. Return that summary.

    The summary lists the files, and only those that an earlier summary lists are replaced or
    deleted. Until the result is complete the summary holds just that list, so that an interrupted
    command can be repeated.
    """
    folder, names = file.parent, [name for name in writers if not name.endswith(".pdf")]
    with folder.writing():
        earlier = _list_earlier_files(file, names)
        require_replaceable((folder / name for name in writers), lambda f: f.name in earlier)
        file.write_json({"unfinished": True, "files": sorted({*earlier, *names})})
        for name in earlier - writers.keys():
            (folder / name).delete()
        for name, write in writers.items():
            with (folder / name).publishing() as draft:
                write(draft)
        file.write_json(summary := summary | {"files": names})
    return summary


def save_figure(figure: Figure, folder: Location, name: str, signature: str) -> Iterator[Location]:
    """Save a figure in `folder` as PNG and PDF, and yield the two locations."""
    for file, write in _make_figure_writers(figure, name, signature).items():
        with (folder / file).publishing() as draft:
            write(draft)
        yield folder / file


def _make_figure_writers(figure: Figure, name: str, signature: str) -> dict[str, FileWriter]:
    return {
        f"{name}.png": lambda file: save_png(figure, file, signature),
        f"{name}.pdf": lambda file: save_pdf(figure, file, signature),
    }


def _list_earlier_files(file: Location, names: list[str]) -> set[str]:
    """Return the files of the result whose summary is `file`. Refuse another program's summary."""
    if not file.exists():
        return set()
    earlier = file.read_json()
    is_damaged = earlier is None and contains(file, b'"format_version"', b'"checksum"')
    # A comparison in format 1 has no list of files.
    if is_damaged or (isinstance(earlier, dict) and "signatures" in earlier):
        earlier = {"files": names}
    has_list = isinstance(earlier, dict) and isinstance(earlier.get("files"), list)
    require_replaceable([file], lambda _: has_list)
    listed = {PurePosixPath(name).name for name in earlier["files"]} - {"", ".."}
    return listed | {name.removesuffix("png") + "pdf" for name in listed if name.endswith(".png")}


def name_after_file(analysis: str, file: str) -> str:
    """Name an analysis after a file, so that different files keep separate results."""
    stem = re.sub(r"[^\w.-]+", "-", PurePosixPath(file).stem)[:50].strip(".-")
    return f"{analysis}-{stem}" if stem not in ("", analysis) else analysis

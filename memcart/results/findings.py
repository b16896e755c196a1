"""The result of an analysis, a study or an audit, and how its tables and figures are published."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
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

_SUMMARY, WORKBOOK = "summary.json", "tables.xlsx"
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
    other_files: Mapping[str, FileWriter] = field(default_factory=dict)

    def publish(self, folder: Location, signature: str) -> Summary:
        """Write the results to `folder`, replacing earlier ones, and return the summary."""
        writers: dict[str, FileWriter] = {
            f"{name}.csv": partial(write_csv, table) for name, table in self.tables.items()
        }
        for name, figure in self.figures.items():
            writers |= _make_figure_writers(figure, name, signature)
        if sheets := {k: t for k, t in self.tables.items() if fits_workbook(t, _MOST_SHEET_ROWS)}:
            writers[WORKBOOK] = partial(write_workbook, sheets)
        writers |= self.other_files
        summary = {
            "format_version": FORMAT_VERSION,
            "signature": signature,
            "stale": False,
            **self.summary,
            "metrics": dict(self.metrics),
        }
        with folder.writing():
            earlier = _list_earlier_files(file := folder / _SUMMARY, writers)
            return publish_files(file, summary, writers, earlier) | {"folder": str(folder)}


def publish_files(
    file: Location, summary: Summary, writers: Mapping[str, FileWriter], earlier: set[str]
) -> Summary:
    """Write a result's files, and then its summary to `file` beside them. Return that summary.

    `earlier` names the files of the result that this one replaces, and no other file is replaced or
    deleted. Until the result is complete the summary only lists the files, so that an interrupted
    command can be repeated.
    """
    folder, names = file.parent, [name for name in writers if not name.endswith(".pdf")]
    require_replaceable((folder / name for name in writers), lambda other: other.name in earlier)
    file.write_json({"unfinished": True, "files": sorted({*earlier, *names})})
    for name in earlier - writers.keys():
        (folder / name).delete()
    for name, write in writers.items():
        with (folder / name).publishing() as draft:
            write(draft)
    file.write_json(summary := summary | {"files": names})
    return summary


def read_earlier_summary(file: Location, key: str) -> Summary | None:
    """Return the summary that a result will replace. It is None if missing, and empty if damaged.

    Refuse another program's file, which is one that lacks `key`.
    """
    if not file.exists():
        return None
    earlier = file.read_json()
    if earlier is None and contains(file, f'"{key}"'.encode(), b'"checksum"'):
        return {}
    is_ours = isinstance(earlier, dict) and (key in earlier or "unfinished" in earlier)
    require_replaceable([file], lambda _: is_ours)
    return dict(earlier)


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


def _list_earlier_files(file: Location, new_files: Iterable[str]) -> set[str]:
    """Return the files of the findings whose summary is `file`, with the PDF of each figure."""
    if (earlier := read_earlier_summary(file, "format_version")) is None:
        return set()
    require_replaceable([file], lambda _: not earlier or isinstance(earlier.get("files"), list))
    listed = {PurePosixPath(name).name for name in earlier.get("files", new_files)} - {"", ".."}
    return listed | {name.removesuffix("png") + "pdf" for name in listed if name.endswith(".png")}


def name_after_file(analysis: str, file: str) -> str:
    """Name an analysis after a file, so that different files keep separate results."""
    stem = re.sub(r"[^\w.-]+", "-", PurePosixPath(file).stem)[:50].strip(".-")
    return f"{analysis}-{stem}" if stem not in ("", analysis) else analysis

"""What every analysis ends in: a folder of tables and figures, which MLflow mirrors."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import polars as pl
from matplotlib.figure import Figure

from memcart.analysis.subject import Subject
from memcart.analysis.writing import write_csv
from memcart.ensemble.backfill import backfill
from memcart.ensemble.folder import RunFolder
from memcart.ensemble.reporting import saved
from memcart.errors import InputError, RunError
from memcart.execution.display import Display
from memcart.storage.location import Location
from memcart.version import FORMAT_VERSION

Summary = dict[str, Any]


@dataclass(frozen=True)
class Findings:
    name: str
    summary: Summary
    metrics: Mapping[str, float | None]
    tables: Mapping[str, pl.DataFrame]
    figures: Mapping[str, Figure]

    def publish(self, subject: Subject) -> Summary:
        return self.write(subject.folder.analyses / self.name, subject.signature)

    def write(self, folder: Location, signature: str) -> Summary:
        """The summary is written last, and vouches for the rest."""
        summary = {
            "format_version": FORMAT_VERSION,
            "signature": signature,
            **self.summary,
            "metrics": dict(self.metrics),
            "files": [f"{name}.csv" for name in self.tables] + [f"{n}.png" for n in self.figures],
        }
        with RunFolder(folder).writing():
            for name, table in self.tables.items():
                with (folder / f"{name}.csv").publishing() as draft:
                    write_csv(table, draft, lambda _: None)
            for name, figure in self.figures.items():
                saved(figure, folder, name, signature)
            (folder / "summary.json").write_json(summary)
        return summary | {"folder": str(folder)}


def named_after(analysis: str, file: str) -> str:
    """So that the findings of two files do not replace each other."""
    stem = re.sub(r"[^\w.-]+", "-", PurePosixPath(file).stem)[:50].strip(".-")
    return f"{analysis}-{stem}" if stem not in ("", analysis) else analysis


def track(
    run: RunFolder, summaries: Iterable[Summary], tracking_uri: str | None, display: Display
) -> None:
    display.step("Logging to MLflow")
    try:
        backfill(run, tracking_uri, None, [summary["folder"] for summary in summaries])
    except (InputError, RunError) as error:
        display.warn(f"{error} The results are stored, and `memcart track` logs them.")

"""The runner that all studies share, which handles options, Ray, the output folder and MLflow."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl
from matplotlib.figure import Figure

from memcart.analysis.findings import Findings, Summary
from memcart.ensemble.given import Given, require_known, validate
from memcart.ensemble.intake import output_folder
from memcart.ensemble.mirror import store_to_log_to
from memcart.errors import require
from memcart.execution.access import Access
from memcart.execution.display import Display
from memcart.execution.scheduler import Scheduler
from memcart.execution.tracking import Tracker
from memcart.hashing import digest
from memcart.studies.catalogue import find_study
from memcart.studies.lab import Lab
from memcart.studies.record import Record, StudyFolder
from memcart.version import __version__


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """The tables, figures and warnings that a study's `conduct` returns."""

    main: Mapping[str, pl.DataFrame]
    """The small tables, which are printed and logged to MLflow as well as written to files.

    The first column of each table names its rows.
    """
    further: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    """The tables that are only written to files."""
    figures: Mapping[str, Figure] = field(default_factory=dict)
    warnings: Sequence[str] = ()


def conduct(name: str, given: Given, display: Display) -> Summary:
    """Run the study called `name`, write its results, and return their summary."""
    module = find_study(name)
    options = _settled(name, module.Options, given)
    place = output_folder(options.out)
    folder = StudyFolder(place.location)
    folder.require_free_for(name)
    store = store_to_log_to(
        place, options.tracking_uri, options.experiment, options.log_text, display.warn
    )
    # The inputs are read before anything is written, so that bad input leaves no files behind.
    inputs = module.read(options, display)
    record = Record(name, options.deciding(), options.experiment)
    with Tracker(store, display.warn) as tracker:
        with place.writing():
            folder.note(record, tracker)

        def on_done(jobs: dict[str, str]) -> None:
            record.jobs.update(jobs)
            folder.note(record, tracker)

        try:
            with Scheduler(
                options.share, Access(place.location, folder.file), display
            ) as scheduler:
                lab = Lab(folder.work, options, scheduler, display, on_done)
                outcome = module.conduct(inputs, options, lab)
            summary = _published(outcome, record, folder)
        except BaseException as error:
            ended = replace(record, status="FAILED" if isinstance(error, Exception) else "KILLED")
            with suppress(OSError):
                folder.note(ended, tracker)
            raise
        folder.note(replace(record, status="FINISHED"), tracker)
    return summary


def _settled(name: str, kind: Any, given: Given) -> Any:
    """Validate the given settings, and return them as an instance of the options class `kind`."""
    for key, (_, origin) in given.items():
        require_known(f"setting of the study {name} called", key, kind.model_fields, origin)
    for key, field_info in kind.model_fields.items():
        what = "its FILE" if key == "data" else f"--{key.replace('_', '-')}"
        require(key in given or not field_info.is_required(), f"The study {name} needs {what}.")
    return validate(kind, given)


def _for_mlflow(name: object) -> str:
    return re.sub(r"[^\w.]+", "_", str(name))


def _published(outcome: Outcome, record: Record, folder: StudyFolder) -> Summary:
    """Write the outcome to the study's folder, and return its summary."""
    main = {name: table.fill_nan(None) for name, table in outcome.main.items() if len(table)}
    metrics = {
        f"{name}/{_for_mlflow(row[table.columns[0]])}/{column}": row[column]
        for name, table in main.items()
        for row in table.to_dicts()
        for column in table.drop(table.columns[0]).select(pl.selectors.numeric()).columns
    }
    summary = {
        "study": record.study,
        "options": record.options,
        "tables": {name: table.to_dicts() for name, table in main.items()},
        "warnings": list(outcome.warnings),
    }
    parts = {"study": record.study, "jobs": digest(record.jobs)[:8], "version": __version__}
    signature = "|".join(f"{name}:{value}" for name, value in parts.items())
    findings = Findings(
        record.study, summary, metrics, {**main, **outcome.further}, outcome.figures
    )
    return findings.write(folder.location, signature)

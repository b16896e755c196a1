"""The steps that all studies share: check the options, run the jobs, publish and log."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import polars as pl
from matplotlib.figure import Figure

from memcart.config import Overrides, require_known, validate
from memcart.errors import require
from memcart.hashing import digest
from memcart.jobs.runner import open_runner
from memcart.progress import Display
from memcart.results.findings import Findings
from memcart.results.run_folder import Summary
from memcart.results.study_folder import StudyFolder, StudyRecord
from memcart.storage.outputs import find_output_folder
from memcart.studies.catalogue import find_study
from memcart.studies.context import StudyContext
from memcart.tracking.entries import list_study_entries
from memcart.tracking.mlflow_store import choose_live_store
from memcart.tracking.tracker import Tracker
from memcart.version import __version__


@dataclass(frozen=True, kw_only=True)
class StudyResults:
    """The tables, figures and warnings that a study's `run` returns."""

    main: Mapping[str, pl.DataFrame]
    """The small tables, which are printed and logged to MLflow as well as written to files.

    The first column of each table names its rows.
    """
    other_tables: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    """The tables that are only written to files."""
    figures: Mapping[str, Figure] = field(default_factory=dict)
    warnings: Sequence[str] = ()


def run_study(name: str, overrides: Overrides, display: Display) -> Summary:
    """Run the study called `name`, write its results, and return their summary."""
    module = find_study(name)
    options = _parse_options(name, module.Options, overrides)
    folder = StudyFolder(location := find_output_folder(options.out))
    folder.require_free_for(name)
    store = choose_live_store(location, options, display)
    # The inputs are read before anything is written, so that bad input leaves no files behind.
    inputs = module.read(options, display)
    record = StudyRecord(name, options.dump_result_options(), options.experiment)
    with Tracker(store, display.warn) as tracker:

        def save(latest: StudyRecord) -> None:
            folder.file.write_json(asdict(latest))
            tracker.log(*list_study_entries(folder, latest))

        def on_done(jobs: dict[str, str]) -> None:
            for job, subfolder in jobs.items():
                # A model that answers several times repeats its jobs' names.
                is_taken = record.jobs.get(job, subfolder) != subfolder
                record.jobs[f"{job} ({subfolder[:6]})" if is_taken else job] = subfolder
            save(record)

        with location.writing():
            save(record)
        try:
            with open_runner(options.resources, location, folder.file, display) as runner:
                study = StudyContext(folder.work, options, runner, display, on_done)
                results = module.run(inputs, options, study)
            summary = _publish(results, record, folder)
        except BaseException as error:
            with suppress(OSError):
                save(replace(record, status="FAILED" if isinstance(error, Exception) else "KILLED"))
            raise
        save(replace(record, status="FINISHED"))
    return summary


def _parse_options(name: str, kind: Any, overrides: Overrides) -> Any:
    """Validate the given settings, and return them as an instance of the options class `kind`."""
    for key, (_, origin) in overrides.items():
        require_known(f"setting of the study {name} called", key, kind.model_fields, origin)
    for key, field_info in kind.model_fields.items():
        what = "its FILE" if key == "data" else f"--{key.replace('_', '-')}"
        require(key in overrides or not field_info.is_required(), f"The study {name} needs {what}.")
    return validate(kind, overrides)


def _for_mlflow(name: object) -> str:
    return re.sub(r"[^\w.]+", "_", str(name))


def _publish(results: StudyResults, record: StudyRecord, folder: StudyFolder) -> Summary:
    """Write the results to the study's folder, and return its summary."""
    main = {name: table.fill_nan(None) for name, table in results.main.items() if len(table)}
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
        "warnings": list(results.warnings),
    }
    parts = {"study": record.study, "jobs": digest(record.jobs)[:8], "version": __version__}
    signature = "|".join(f"{name}:{value}" for name, value in parts.items())
    findings = Findings(
        record.study, summary, metrics, {**main, **results.other_tables}, results.figures
    )
    return findings.publish(folder.location, signature)

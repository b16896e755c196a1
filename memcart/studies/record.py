"""A study's output folder, and its MLflow record: one run, with a child run for each training."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from memcart.ensemble.folder import read_versioned
from memcart.ensemble.mirror import curve_of, with_findings
from memcart.errors import require
from memcart.execution.record import ModelFolder
from memcart.execution.tracking import Entry, Status, Tracker
from memcart.hashing import digest
from memcart.storage.location import Location
from memcart.version import FORMAT_VERSION


@dataclass(frozen=True)
class Record:
    """The contents of `study.json`: the most recent options, and the study's progress with them."""

    study: str
    options: dict[str, Any]
    experiment: str
    status: Status = "RUNNING"
    jobs: dict[str, str] = field(default_factory=dict)
    """The name of each job's folder under `work`, by job name."""
    format_version: int = FORMAT_VERSION


@dataclass(frozen=True)
class StudyFolder:
    """The output folder of a study."""

    location: Location

    @classmethod
    def at(cls, place: str) -> Self:
        return cls(Location.of(place))

    @property
    def work(self) -> Location:
        """The folder in which the jobs' results are cached."""
        return self.location / "work"

    @property
    def file(self) -> Location:
        return self.location / "study.json"

    def record(self) -> Record | None:
        return read_versioned(self.file, Record)

    @property
    def _is_record_damaged(self) -> bool:
        """Whether `study.json` cannot be read, although the folder has a study's jobs."""
        return bool(self.work.names()) and self.file.exists() and self.file.read_json() is None

    def require_free_for(self, study: str) -> None:
        """Raise an error if the folder holds another study or unrelated files.

        A study writes many files with generic names, so it needs a folder of its own.
        """
        if self._is_record_damaged:
            return  # The study will overwrite the damaged record.
        if earlier := self.record():
            require(
                earlier.study == study,
                f"{self.location} holds the study {earlier.study}. Choose a new --out.",
            )
        else:
            is_empty = all(name.startswith(".") for name in self.location.names())
            require(is_empty, f"{self.location} holds other files. Choose a new --out.")

    def note(self, record: Record, tracker: Tracker) -> None:
        """Write the record to `study.json`, and log it to MLflow."""
        self.file.write_json(asdict(record))
        self.log(record, tracker)

    def log(self, record: Record, tracker: Tracker) -> None:
        """Log the study to MLflow, with a child run for each job that trained or diverged."""
        key = digest(self.location.address, record.study, record.options)
        name, params = f"{record.study}: {self.location.name}", record.options
        study = Entry(key, name, None, record.status, params)
        finished = with_findings(study, self.location) if record.status == "FINISHED" else None
        study = finished or study
        tracker.log(replace(study, tags={**study.tags, "memcart.level": "study"}))
        for name, folder in record.jobs.items():
            if (job := ModelFolder(self.work / folder).result()) and (job.epochs or job.diverged):
                status: Status = "FAILED" if job.diverged else "FINISHED"
                failure = job.diverged and "diverged"
                tags = {"memcart.level": "model", "device": job.device, "failure": failure}
                entry = Entry(f"{key}/{folder}", name, study, status, tags=tags)
                tracker.log(
                    replace(entry, curve=curve_of(job), text_tags={"failure": job.diverged})
                )

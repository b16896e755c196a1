"""The layout of a study's output folder."""

from dataclasses import dataclass, field
from typing import Any, Literal

from memcart.errors import require
from memcart.results.run_folder import read_versioned
from memcart.storage.location import Location
from memcart.storage.outputs import require_empty
from memcart.version import FORMAT_VERSION


@dataclass(frozen=True)
class StudyRecord:
    """The contents of `study.json`: the most recent options, and the study's progress with them."""

    study: str
    options: dict[str, Any]
    experiment: str
    status: Literal["RUNNING", "FINISHED", "FAILED", "KILLED"] = "RUNNING"
    jobs: dict[str, str] = field(default_factory=dict)
    """The name of each job's folder under `work`, by job name."""
    format_version: int = FORMAT_VERSION


@dataclass(frozen=True)
class StudyFolder:
    """The output folder of a study."""

    location: Location

    @property
    def work(self) -> Location:
        """The folder in which the jobs' results are cached."""
        return self.location / "work"

    @property
    def file(self) -> Location:
        return self.location / "study.json"

    def record(self) -> StudyRecord | None:
        return read_versioned(self.file, StudyRecord)

    @property
    def _is_record_damaged(self) -> bool:
        """Whether `study.json` cannot be read, although the folder has a study's jobs."""
        return bool(self.work.names()) and self.file.exists() and self.file.read_json() is None

    def require_free_for(self, study: str) -> None:
        """Raise an error if the folder holds another study or unrelated files."""
        if self._is_record_damaged:
            return  # The study will overwrite the damaged record.
        if earlier := self.record():
            require(
                earlier.study == study,
                f"{self.location} holds the study {earlier.study}. Choose a new --out.",
            )
        else:
            require_empty(self.location)

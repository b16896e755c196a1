"""Access to a folder of input tables."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from memcart.errors import require
from memcart.formatting import join_some, printable
from memcart.storage.location import Location
from memcart.studies.options import StudyOptions
from memcart.studies.tables import Table


@dataclass(frozen=True)
class TableFolder:
    """A folder of tables, each of which is looked up by its file name without the extension."""

    path: str
    options: StudyOptions
    _read: dict[str, Table] = field(default_factory=dict)

    def has(self, name: str) -> bool:
        return bool(self._files(name))

    def require_any(self, names: Iterable[str]) -> None:
        """Raise an error unless the folder has at least one of the tables `names`."""
        require(bool(Location.of(self.path).names()), f"{self.path} is not a folder, or is empty.")
        wanted = list(names)
        require(
            any(map(self.has, wanted)),
            f"{self.path} has no table called {join_some(wanted, ' or ', most=10)}.",
        )

    def table(self, name: str) -> Table:
        """Return the table called `name`, which is read only once and must match only one file."""
        self.require_any([name])
        first, *others = files = self._files(name)
        shown = join_some([printable(file) for file in files], " and ")
        require(not others, f"{self.path} has {shown}. Keep only one of these files in the folder.")
        if name not in self._read:
            self._read[name] = Table.read(f"{self.path.rstrip('/')}/{first}", self.options)
        return self._read[name]

    def _files(self, name: str) -> list[str]:
        return [file for file in Location.of(self.path).names() if file.startswith(f"{name}.")]

"""What makes a run the run that it is. `run.json` fixes it at the first start."""

from dataclasses import asdict, dataclass, field
from typing import Any

from memcart.corpus.table import CorpusFacts
from memcart.ensemble.given import flatten
from memcart.errors import InputError
from memcart.execution.dataset import Vocabulary
from memcart.hashing import digest
from memcart.models.backend import Precision
from memcart.version import FORMAT_VERSION, __version__


@dataclass(frozen=True, kw_only=True)
class Design:
    """The part of the identity that the user's files and settings decide."""

    corpora: dict[str, CorpusFacts]
    backend: str
    preset: str
    recipe: dict[str, Any]
    seed: int
    group_by: str
    max_characters: int
    shard_size: int
    named: dict[str, str] = field(default_factory=dict)
    """The languages of a map that has a name of its own."""

    def settings(self) -> dict[str, Any]:
        """By the keys that `--set` takes."""
        values = asdict(self)
        del values["corpora"], values["recipe"], values["named"]
        return values | flatten(self.recipe)

    def shards(self, langs: str) -> list[range]:
        rows = range(self.corpora[langs].rows)
        return [rows[start : start + self.shard_size] for start in rows[:: self.shard_size]]


@dataclass(frozen=True, kw_only=True)
class Identity:
    format_version: int = FORMAT_VERSION
    memcart_version: str = __version__
    id: str
    """Tells this run's MLflow records from those of an identical run."""
    design: Design
    preset_recipe: dict[str, Any]
    """The preset as it was then, so that the run resumes after a release has retuned it."""
    vocabularies: dict[str, Vocabulary]
    precision: Precision

    def signature(self, langs: str, models: int) -> str:
        """Whatever changes the numbers of a map."""
        design, vocabulary = self.design, self.vocabularies[langs]
        parts = {
            "langs": langs,
            "corpus": design.corpora[langs].sha256[:8],
            "pairs": design.corpora[langs].pairs,
            "vocab": f"{vocabulary.size}.{vocabulary.files.hash[:8]}",
            "backend": design.backend,
            "preset": design.preset + ("" if design.recipe == self.preset_recipe else "+changes"),
            "recipe": digest(design.recipe)[:8],
            "precision": self.precision,
            "models": models,
            "split": design.group_by,
            "seed": design.seed,
            "score": "likelihood",
            "version": self.memcart_version,
        }
        return "|".join(f"{name}:{value}" for name, value in parts.items())

    def require_same(self, design: Design, precision: str, folder: object) -> None:
        """Refuse to go on with anything but this run, and name what differs."""
        was = self.design.settings() | {"precision": self.precision}
        now = design.settings() | {"precision": precision.replace("auto", self.precision)}
        keys = ["preset"] if was["preset"] != now["preset"] else list(was)
        changes = [
            f"{k} was {was[k]} and is now {now.get(k)}" for k in keys if was[k] != now.get(k)
        ]
        old, new = self.design.corpora, design.corpora
        if old.keys() != new.keys():
            changes.append(f"langs was {','.join(old)} and is now {','.join(new)}")
        elif (then := [*self.design.named.values()]) != (own := [*design.named.values()]):
            changes.append(f"langs was {','.join(then or old)} and is now {','.join(own or new)}")
        changes += [
            f"the {langs} corpus has other text ({old[langs].rows:,} records then, "
            f"{new[langs].rows:,} now)"
            for langs in old
            if langs in new and old[langs].sha256 != new[langs].sha256
        ]
        _require_none(changes, folder)

    def require_backend(self, backend: str, folder: object) -> None:
        """Before all else, since another backend has other presets and settings."""
        if backend != self.design.backend:
            _require_none([f"backend was {self.design.backend} and is now {backend}"], folder)


def _require_none(changes: list[str], folder: object) -> None:
    if changes:
        raise InputError(
            f"{folder} holds another run: {'; '.join(changes)}. "
            "Go back to its corpus and settings to resume it, or choose a new --out."
        )

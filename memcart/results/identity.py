"""The corpora and settings that identify a run. `run.json` stores them at the first start."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from memcart.config import flatten
from memcart.corpus.table import SPLIT_VERSION, CorpusFacts
from memcart.errors import InputError
from memcart.hashing import digest
from memcart.modelling.dataset import Vocabulary
from memcart.models.auto import Continuation
from memcart.models.backend import Precision
from memcart.version import FORMAT_VERSION, __version__

_COMMON_SETTINGS = "backend", "preset", "seed", "group_by", "max_characters", "shard_size"


@dataclass(frozen=True)
class PilotTrial:
    """The result of training the first round for a given number of epochs."""

    epochs: int
    mean_tm: float


@dataclass(frozen=True)
class Pilot:
    """The trials by which the preset `auto` checks its number of epochs."""

    trials: list[PilotTrial] = field(default_factory=list)
    is_finished: bool = False


@dataclass(frozen=True, kw_only=True)
class Design:
    """The part of the identity that follows from the user's files and settings.

    The dictionaries are keyed by language pair.
    """

    corpora: dict[str, CorpusFacts]
    backgrounds: dict[str, CorpusFacts] = field(default_factory=dict)
    backend: str
    preset: str
    recipes: dict[str, dict[str, Any]]
    continuations: dict[str, Continuation] = field(default_factory=dict)
    """How training continues from base models, for the language pairs that use them."""
    pilots: dict[str, Pilot] = field(default_factory=dict)
    seed: int
    group_by: str
    split_version: int = SPLIT_VERSION
    max_characters: int
    shard_size: int
    named: dict[str, str] = field(default_factory=dict)
    """The language pair of each map that was given a name, keyed by that name."""

    def settings(self, langs: str = "") -> dict[str, Any]:
        """Return the settings by the keys that `--set` takes, and any recipe of `langs`."""
        common = {name: getattr(self, name) for name in _COMMON_SETTINGS}
        return common | flatten(self.recipes[langs]) if langs else common

    def shards(self, langs: str) -> list[range]:
        rows = range(self.corpora[langs].rows)
        return [rows[start : start + self.shard_size] for start in rows[:: self.shard_size]]

    def is_piloting(self, langs: str) -> bool:
        """Return whether the pilot is unfinished, so that the number of epochs may still change."""
        return langs in self.pilots and not self.pilots[langs].is_finished

    def epochs(self, langs: str) -> int:
        """Return the number of epochs for which a model trains on its half."""
        if continuation := self.continuations.get(langs):
            return continuation.epochs
        return int(self.recipes[langs]["training"]["epochs"])


@dataclass(frozen=True, kw_only=True)
class Identity:
    """The content of `run.json`, which a resumed run must match."""

    format_version: int = FORMAT_VERSION
    memcart_version: str = __version__
    id: str
    """A random id that distinguishes this run's MLflow records from those of an identical run."""
    design: Design
    preset_recipes: dict[str, dict[str, Any]]
    """The preset's recipes as they were at the first start.

    They let the run resume after a release has changed the preset.
    """
    vocabularies: dict[str, Vocabulary]
    precision: Precision

    def signature(self, langs: str, models: int) -> str:
        """Return a string that lists everything that affects the numbers of a map."""
        design, vocabulary = self.design, self.vocabularies[langs]
        recipe, background = design.recipes[langs], design.backgrounds.get(langs)
        continuation = design.continuations.get(langs)
        version = f".v{design.split_version}" if design.split_version > 1 else ""
        parts = {
            "langs": langs,
            "corpus": design.corpora[langs].sha256[:8],
            "pairs": design.corpora[langs].pairs,
            "focused": background and f"{background.pairs}.{background.sha256[:8]}",
            "vocab": f"{vocabulary.size}.{vocabulary.files.hash[:8]}",
            "backend": design.backend,
            "preset": design.preset + ("" if recipe == self.preset_recipes[langs] else "+changes"),
            "recipe": digest(recipe)[:8],
            "continuation": continuation and digest(asdict(continuation))[:8],
            "precision": self.precision,
            "models": models,
            "split": design.group_by + version,
            "seed": design.seed,
            "score": "likelihood",
            "version": self.memcart_version,
        }
        return "|".join(f"{name}:{value}" for name, value in parts.items() if value is not None)

    def with_pilot(self, langs: str, pilot: Pilot, epochs: int) -> Self:
        """Return a copy of this identity with the pilot's new state and its choice of `epochs`."""
        design = replace(self.design, pilots=self.design.pilots | {langs: pilot})
        if continuation := design.continuations.get(langs):
            continuations = design.continuations | {langs: replace(continuation, epochs=epochs)}
            return replace(self, design=replace(design, continuations=continuations))
        recipe = design.recipes[langs]
        changed = {langs: recipe | {"training": recipe["training"] | {"epochs": epochs}}}
        design = replace(design, recipes=design.recipes | changed)
        return replace(self, design=design, preset_recipes=self.preset_recipes | changed)

    def require_same(self, design: Design, precision: str, folder: object) -> None:
        """Refuse a corpus or settings that differ from this run's, and list the differences."""
        old, new = self.design.corpora, design.corpora
        shared = [langs for langs in old if langs in new]
        changes = []
        for langs in shared or [""]:
            was = self.design.settings(langs) | {"precision": self.precision}
            now = design.settings(langs) | {"precision": precision.replace("auto", self.precision)}
            keys = ["preset"] if was["preset"] != now["preset"] else list(was)
            changes += [
                f"{k} was {was[k]} and is now {now.get(k)}" for k in keys if was[k] != now.get(k)
            ]
        if old.keys() != new.keys():
            changes.append(f"langs was {','.join(old)} and is now {','.join(new)}")
        elif (then := [*self.design.named.values()]) != (named := [*design.named.values()]):
            changes.append(f"langs was {','.join(then or old)} and is now {','.join(named or new)}")
        for langs in shared:
            changes += _compare_text(f"{langs} corpus", old[langs], new[langs])
            backgrounds = (compared.backgrounds.get(langs) for compared in (self.design, design))
            changes += _compare_text(f"{langs} background", *backgrounds)
        _refuse_changes(list(dict.fromkeys(changes)), folder)

    def require_backend(self, backend: str, folder: object) -> None:
        """Refuse a different backend.

        Call this before choosing a preset, since each backend has its own.
        """
        if backend != self.design.backend:
            _refuse_changes([f"backend was {self.design.backend} and is now {backend}"], folder)


def upgrade_identity(stored: Any) -> Any:
    """Convert the content of a `run.json` in format 1, which had one recipe for all languages."""
    try:
        design = stored["design"]
        recipes = dict.fromkeys(design["corpora"], design["recipe"])
        return stored | {
            "design": design | {"recipes": recipes, "split_version": 1},
            "preset_recipes": dict.fromkeys(design["corpora"], stored["preset_recipe"]),
        }
    except (KeyError, TypeError):
        return stored


def _compare_text(what: str, old: CorpusFacts | None, new: CorpusFacts | None) -> list[str]:
    if (old and old.sha256) == (new and new.sha256):
        return []
    then, now = (facts.rows if facts else 0 for facts in (old, new))
    return [f"the {what} has other text ({then:,} records then, {now:,} now)"]


def _refuse_changes(changes: list[str], folder: object) -> None:
    if changes:
        raise InputError(
            f"{folder} holds another run: {'; '.join(changes)}. "
            "Go back to its corpus and settings to resume it, or choose a new --out."
        )

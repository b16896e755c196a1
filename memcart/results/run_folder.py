"""The layout of a run folder. docs/run-folder.md describes the files."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any, Self, TypeVar

from pydantic import TypeAdapter, ValidationError

from memcart.corpus.languages import LanguagePair
from memcart.errors import DamagedError, InputError, require
from memcart.hashing import digest
from memcart.jobs.model_folder import ModelFolder
from memcart.maps.advice import RunFacts, judge
from memcart.modelling.dataset import Dataset
from memcart.modelling.scoring import Measure, score_file
from memcart.models.auto import AUTO
from memcart.models.backend import Backend
from memcart.models.registry import BACKENDS
from memcart.results.identity import Design, Identity, upgrade_identity
from memcart.storage.location import Bundle, Location
from memcart.storage.outputs import require_replaceable
from memcart.uris import PathLike
from memcart.version import FORMAT_VERSION

T = TypeVar("T")
Summary = dict[str, Any]
"""The content of a `summary.json`."""

TOKEN_MAP = "tokens.parquet"
PREDICTED_MAP = "predicted.parquet"
_CLAIM_PREFIX = ".claim-"
_RESULT_NAMES = (
    *("map.parquet", "summary.json", TOKEN_MAP, PREDICTED_MAP, "signals.parquet"),
    *("map.html", "map-without-text.html", "map.png", "map.pdf", "for-mlflow"),
    *("models", "bases", "pilot", "splits", "scores", "analyses", "extra"),
)
"""The names in a language pair's folder that commands may replace or delete."""
_SUMMARY_KEYS = {
    "langs",
    "signature",
    "pairs",
    "models",
    "mean",
    "median",
    "reliability",
    "checkpoints",
}


def require_readable(file: Location, version: int) -> None:
    """Refuse a file whose format is newer than this memcart can read."""
    require(
        version <= FORMAT_VERSION,
        f"{file} has format {version}, and this memcart reads up to {FORMAT_VERSION}. "
        "Upgrade memcart.",
    )


def read_versioned(
    file: Location, kind: type[T], upgrade: Callable[[Any], Any] | None = None
) -> T | None:
    """Read the JSON file that describes a folder's contents.

    Return None if there is none.

    `upgrade` converts the content of a file in an earlier format.
    """
    with _reading(file):
        if not file.exists():
            return None
        stored = file.read_json()
    if isinstance(stored, dict) and isinstance(version := stored.get("format_version"), int):
        require_readable(file, version)
        if upgrade and version < FORMAT_VERSION:
            stored = upgrade(stored)
    try:
        return TypeAdapter(kind).validate_python(stored)
    except ValidationError:
        raise DamagedError(f"{file} is damaged, or is another program's file.") from None


@contextmanager
def _reading(file: Location) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{file.parent} cannot be read: {error}") from None


@dataclass(frozen=True)
class MapFolder:
    """The folder of one language pair, with its corpus, its models and its map.

    A variable that holds one is called `pair`, for language pair, or `folder`.
    """

    location: Location
    design: Design

    @property
    def langs(self) -> str:
        """The folder's name: the language pair, or the map's name if it was given one."""
        return self.location.name

    @property
    def languages(self) -> LanguagePair:
        return LanguagePair.parse(self.design.named.get(self.langs, self.langs))

    @property
    def shards(self) -> list[range]:
        return self.design.shards(self.langs)

    @property
    def corpus(self) -> Location:
        return self._data / "pairs.arrow"

    @property
    def background(self) -> Location:
        return self._data / "background.arrow"

    @property
    def has_bases(self) -> bool:
        """Whether this map's models continue from base models."""
        return self.langs in self.design.continuations

    @property
    def is_piloting(self) -> bool:
        return self.design.is_piloting(self.langs)

    @property
    def pilot(self) -> Location:
        """The folder of the first round's models, while the pilot tries numbers of epochs."""
        return self.location / "pilot"

    @property
    def vocabularies(self) -> Location:
        return self.location / "vocabulary"

    @property
    def map(self) -> Location:
        return self.location / "map.parquet"

    @property
    def token_map(self) -> Location:
        """The file of the scores of each target token."""
        return self.location / TOKEN_MAP

    @property
    def figure(self) -> Location:
        return self.location / "map.png"

    @property
    def page(self) -> Location:
        return self.location / "map.html"

    @property
    def page_without_text(self) -> Location:
        return self.location / "map-without-text.html"

    @property
    def page_for_mlflow(self) -> Location:
        """A smaller page, which exists only if `page` is too large for MLflow to show."""
        return self.location / "for-mlflow/map.html"

    @property
    def features(self) -> Location:
        return self.location / "features.parquet"

    @property
    def analyses(self) -> Location:
        return self.location / "analyses"

    @property
    def word_alignments(self) -> Location:
        return self._data / "links.arrow"

    @property
    def extra(self) -> Location:
        """The folder for the models that analyses train, and for their outputs."""
        return self.location / "extra"

    @property
    def signals(self) -> Location:
        return self.location / "signals.parquet"

    @property
    def predicted(self) -> Location:
        return self.location / PREDICTED_MAP

    @property
    def is_only_predicted(self) -> bool:
        """Whether the folder has a predicted map, and no model of an ensemble has started."""
        return self.predicted.exists() and not self.models_begun()

    @property
    def summary(self) -> Location:
        return self.location / "summary.json"

    def read_summary(self) -> Summary | None:
        """Return the map's summary, or None if it is missing or damaged."""
        summary = self.summary.read_json()
        if not (isinstance(summary, dict) and summary.keys() >= _SUMMARY_KEYS):
            return None
        return summary if "usable" in summary else summary | judge(summary, self.run_facts)

    def find_stale_analyses(self, signature: str) -> list[str]:
        """Return the names of the finished analyses whose signature differs from `signature`.

        The results of `proxy predict` are never stale, since they need no measured map.
        """
        names = [name for name in self.analyses.names() if name != "predicted"]
        summaries = {name: (self.analyses / name / "summary.json").read_json() for name in names}
        return [
            name
            for name, summary in summaries.items()
            if isinstance(summary, dict) and summary.get("signature", signature) != signature
        ]

    def mark_stale_analyses(self, signature: str) -> None:
        """Set `stale` in the summaries of outdated analyses, for users who read those files."""
        for name in self.find_stale_analyses(signature):
            file = self.analyses / name / "summary.json"
            file.write_json(file.read_json() | {"stale": True})

    @property
    def run_facts(self) -> RunFacts:
        """The facts about the run that are needed to judge whether its map is usable."""
        is_pretrained = self.design.backend.startswith("hf:")
        could_use_auto = self.design.backend in BACKENDS and self.design.preset != AUTO
        return RunFacts(is_pretrained, self.langs in self.design.backgrounds, could_use_auto)

    def map_tables(self, measures: Collection[str]) -> list[Location]:
        """Return the Parquet files that a map with these measures has."""
        return [self.map, self.token_map] if "tokens" in measures else [self.map]

    def token_ids(self, vocabulary: Bundle) -> Location:
        return self._data / f"tokens-{vocabulary.hash}.arrow"

    def background_tokens(self, vocabulary: str) -> Location:
        return self._data / f"background-tokens-{vocabulary}.arrow"

    def dataset(self, backend: Backend, vocabulary: Bundle) -> Dataset:
        tokeniser = self.vocabularies / vocabulary.hash
        return Dataset(backend, tokeniser, self.token_ids(vocabulary), self.languages.target)

    def extra_columns(self, sha256: str) -> Location:
        """Return the file of the corpus's extra columns, given the hash of its content."""
        return self._data / f"columns-{sha256[:16]}.arrow"

    def split(self, round_: int) -> Location:
        return self.location / f"splits/round-{round_:03}.arrow"

    def model(self, model: int) -> ModelFolder:
        if self.is_piloting and model < 2:
            return self.pilot_model(model, self.design.epochs(self.langs))
        return ModelFolder(self.location / f"models/{model:03}")

    def pilot_model(self, model: int, epochs: int) -> ModelFolder:
        return ModelFolder(self.pilot / f"epochs-{epochs}/{model:03}")

    def base(self, number: int) -> ModelFolder:
        """Return the folder of a base model, from which the models of a focused map continue."""
        return ModelFolder(self.location / f"bases/{number:03}")

    def models_begun(self) -> list[int]:
        """Return the numbers of the models that have a folder."""
        return sorted(int(n) for n in (self.location / "models").names() if n.isdecimal())

    def rounds_begun(self) -> int:
        """Return the number of rounds up to the last one in which a model has a folder."""
        return max((model // 2 + 1 for model in self.models_begun()), default=0)

    def scores_folder(self, model: int) -> Location:
        return self.location / f"scores/{model:03}"

    def scores(self, model: int, checkpoint: Bundle, measure: Measure) -> list[Location]:
        """Return a model's score files, one per shard."""
        folder = self.scores_folder(model)
        return [score_file(folder, checkpoint, measure, n) for n in range(len(self.shards))]

    def untuned_scores(self, vocabulary: str) -> list[Location]:
        """Return the score files of the pretrained model before fine-tuning, one per shard.

        The hash of a pretrained model's vocabulary also identifies its weights and prompt.
        """
        folder = self.location / f"scores/untuned/{vocabulary}"
        return [folder / f"likelihood-{shard:04}.arrow" for shard in range(len(self.shards))]

    @property
    def _data(self) -> Location:
        """The folder of the corpus files.

        It is named by their content, because it is written before `run.json` claims the run folder.
        """
        design, background = self.design, self.design.backgrounds.get(self.langs)
        parts: list[object] = [design.corpora[self.langs].sha256, design.max_characters]
        if design.split_version > 1:
            parts += [design.split_version, design.group_by, background and background.sha256]
        return self.location / f"corpus/{digest(*parts)}"


@dataclass(frozen=True)
class RunFolder:
    """The folder of a run, which holds `run.json` and one folder per language pair."""

    location: Location

    @classmethod
    def at(cls, path_or_uri: PathLike) -> Self:
        return cls(Location.of(path_or_uri))

    def enclosing(self) -> "RunFolder":
        """Return the parent run folder if this is a language pair's folder, or else this folder."""
        above = RunFolder(self.location.parent)
        identity = None if self.identity() else above.identity()
        return above if identity and self.location.name in identity.design.corpora else self

    def __str__(self) -> str:
        return str(self.location)

    @property
    def commands(self) -> Location:
        return self.location / "commands"

    def pair(self, langs: str, design: Design) -> MapFolder:
        return MapFolder(self.location / langs, design)

    def pairs(self, design: Design) -> list[MapFolder]:
        return [self.pair(langs, design) for langs in design.corpora]

    def identity(self) -> Identity | None:
        """Read `run.json` or its backup. Return None if no run has started here."""
        file, backup = self._identity_files
        with _reading(file):
            is_lost = file.read_json() is None and backup.read_json() is not None
        return read_versioned(backup if is_lost else file, Identity, upgrade_identity)

    def repair_identity(self) -> None:
        """Restore `run.json` from its backup, or the backup from `run.json`, if one is lost."""
        contents = {file: file.read_json() for file in self._identity_files}
        if intact := next((content for content in contents.values() if content), None):
            for file in (file for file, content in contents.items() if content is None):
                file.write_json(intact)

    def require_vacant(self, design: Design, will_hold_database: bool) -> None:
        """Refuse to start in a folder that has a file with a name which a run needs."""
        require_replaceable(self._identity_files, lambda _: self.identity() is not None)
        if will_hold_database:  # A database that belongs to the user must not receive corpus text.
            require_replaceable([self.location / "mlflow.db"], lambda _: bool(self.identity()))
        for pair in self.pairs(design):
            require_replaceable(pair.location / name for name in _RESULT_NAMES)

    def claim(self, identity: Identity) -> Identity:
        """Write `run.json` unless another driver has just done so, and return the stored identity.

        An object store cannot create a file only if it is missing. So each driver writes a marker
        file and then looks for others. Of two drivers with different runs, at least one sees the
        other's marker.
        """
        prefix = f"{_CLAIM_PREFIX}{digest(asdict(identity.design), identity.precision)}"
        mark = self.location / f"{prefix}-{identity.id}"
        try:
            mark.write_json({})
            other_claims = [
                n for n in self.location.names() if n.startswith(_CLAIM_PREFIX) and prefix not in n
            ]
            if self.identity() is None:
                require(
                    not other_claims,
                    f"Another run is starting in {self} at this moment. Choose a new --out; or, "
                    f"if none is, delete {', '.join(other_claims)} there.",
                )
                self.store(identity)
        finally:
            mark.delete()
        stored = self.identity() or identity
        stored.require_same(identity.design, identity.precision, self)
        return stored

    def store(self, identity: Identity) -> None:
        """Write `run.json` and its backup."""
        for file in self._identity_files:
            file.write_json(asdict(identity))

    @property
    def _identity_files(self) -> tuple[Location, Location]:
        return self.location / "run.json", self.location / "run.backup.json"

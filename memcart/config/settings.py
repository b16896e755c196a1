"""The settings of runs and analyses. The settings of a recipe are defined by its backend."""

from dataclasses import asdict, dataclass, fields
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from memcart.config.overrides import Overrides, flatten, require_known, validate
from memcart.corpus.settings import CorpusSettings, Count, path_as_text
from memcart.errors import require
from memcart.jobs.resources import ResourceRequest
from memcart.models.backend import Precision
from memcart.models.registry import BACKENDS, find_backend
from memcart.uris import PathLike


def _parse_count(value: Any) -> Any:
    require(
        value is None or str(value) in ("all", "none") or str(value).isdecimal(),
        f"keep_checkpoints must be all, none or a number of models, not {value!r}.",
    )
    return {"all": None, "none": 0}.get(value, value)


_MOST_MODELS = 1000

Seconds = Annotated[float, Field(ge=0)]


@dataclass(frozen=True, kw_only=True)
class JobSettings:
    """The settings that say where jobs run and where they are logged. No result depends on them."""

    cpus_per_model: Count = 1
    gpus_per_model: Annotated[float, Field(ge=0, le=1)] | None = None
    node_wait_seconds: Seconds = 120.0
    save_every_seconds: Seconds = 120.0
    tracking_uri: str | None = None
    log_text: bool = False
    experiment: Annotated[str, Field(min_length=1)] = "memcart"

    @property
    def resources(self) -> ResourceRequest:
        """The resources that each model requests."""
        return ResourceRequest(self.cpus_per_model, self.gpus_per_model, self.node_wait_seconds)


@dataclass(frozen=True, kw_only=True)
class Settings(CorpusSettings, JobSettings):
    """The validated settings of a run. docs/settings.md explains each one."""

    out: Annotated[str, BeforeValidator(path_as_text)] = ""
    models: int = 40
    until_reliability: Annotated[float, Field(gt=0, lt=1)] | None = None
    preset: str | None = None
    backend: str = "native"
    bleu: bool = False
    tokens: bool = False
    shard_size: Count = 250_000
    precision: Literal["auto", Precision] = "auto"
    keep_checkpoints: Annotated[int | None, BeforeValidator(_parse_count)] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(bool(self.out), "Name a folder for the results with --out.")
        require(
            self.models <= _MOST_MODELS,
            f"models can be at most {_MOST_MODELS:,}, not {self.models:,}. The paper uses 40.",
        )
        even = max(2, self.models + self.models % 2)
        require(
            self.models == even,
            f"models must be an even number of at least 2, not {self.models}: "
            f"they come in twos, one for each half of the corpus. Try {even}.",
        )
        require(
            self.until_reliability is None or self.models >= 4,
            "until_reliability needs models to be 4 or more: the noise of a map cannot be "
            "estimated from two.",
        )

    @property
    def fixed_precision(self) -> Precision | None:
        """The precision that the user chose, or None for `auto`."""
        return None if self.precision == "auto" else self.precision

    def keeps(self, model: int) -> bool:
        """Return whether a model's checkpoint is kept after it is scored."""
        return self.keep_checkpoints is None or model < self.keep_checkpoints


@dataclass(frozen=True)
class Request:
    """Everything that the user asked for: the settings, and changes to the recipe."""

    settings: Settings
    recipe_changes: Overrides
    """The overrides to apply to the preset's recipe, once the preset is known."""


def parse_request(overrides: Overrides) -> Request:
    """Validate the user's settings, and separate those of the run from those of the recipe."""
    run_keys = [field.name for field in fields(Settings)]
    backend, origin = overrides.get("backend", (Settings.backend, ""))
    if ":" not in str(backend):
        require_known("backend", str(backend), [*BACKENDS, "hf:NAME", "MODULE:CLASS"], origin)
    kind = find_backend(str(backend))
    recipe_keys = flatten(asdict(kind.example_recipe))
    for key, (_, origin) in overrides.items():
        require_known("setting", key, [*run_keys, *recipe_keys], origin)
    settings = validate(Settings, {key: overrides[key] for key in run_keys if key in overrides})
    if settings.preset is not None:
        require_known("preset", settings.preset, kind.preset_names, overrides["preset"].origin)
    return Request(settings, {key: overrides[key] for key in recipe_keys if key in overrides})


def parse_analysis_settings(folder: PathLike, overrides: Overrides) -> Settings:
    """Validate the settings of an analysis, refusing those that apply only to runs.

    The corpus defaults to `folder` itself.
    """
    names = {field.name for field in (*fields(CorpusSettings), *fields(JobSettings))}
    known = sorted(names - {"multi_way", "seed", "group_by", "background", "focus", "experiment"})
    for key, (_, origin) in overrides.items():
        require_known("setting for this command", key, known, origin)
    return validate(Settings, overrides, {"corpus": folder, "out": folder})

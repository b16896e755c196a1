"""The settings of a run. Those of its recipe belong to the backend."""

import os
from dataclasses import asdict, dataclass, fields
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from memcart.ensemble.given import Given, flatten, require_known, validate
from memcart.errors import require
from memcart.execution.cluster.resources import Share
from memcart.models.backend import Precision
from memcart.models.registry import BACKENDS, find_backend

GroupBy = Literal["pair", "source", "line"]


def _text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _paths(value: Any) -> Any:
    return [_text(path) for path in (value if isinstance(value, list | tuple) else [value])]


def _commas(value: Any) -> Any:
    parts = value.split(",") if isinstance(value, str) else value
    return [str(part).strip() for part in parts] if isinstance(parts, list | tuple) else parts


def _how_many(value: Any) -> Any:
    require(
        value is None or str(value) in ("all", "none") or str(value).isdecimal(),
        f"keep_checkpoints must be all, none or a number of models, not {value!r}.",
    )
    return {"all": None, "none": 0}.get(value, value)


Count = Annotated[int, Field(gt=0)]
Seconds = Annotated[float, Field(ge=0)]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """docs/settings.md explains each."""

    corpus: Annotated[tuple[str, ...], BeforeValidator(_paths)] = ()
    langs: Annotated[tuple[str, ...], BeforeValidator(_commas)] = ()
    columns: Annotated[tuple[str, ...], BeforeValidator(_commas)] = ()
    out: Annotated[str, BeforeValidator(_text)] = ""
    models: int = 40
    until_reliability: Annotated[float, Field(gt=0, lt=1)] | None = None
    preset: str | None = None
    backend: str = "native"
    seed: int = 1
    bleu: bool = False
    tokens: bool = False
    group_by: GroupBy = "pair"
    max_characters: Count = 1000
    shard_size: Count = 250_000
    precision: Literal["auto", Precision] = "auto"
    cpus_per_model: Count = 1
    gpus_per_model: Annotated[float, Field(ge=0, le=1)] | None = None
    node_wait_seconds: Seconds = 120.0
    save_every_seconds: Seconds = 120.0
    keep_checkpoints: Annotated[int | None, BeforeValidator(_how_many)] = None
    tracking_uri: str | None = None
    experiment: Annotated[str, Field(min_length=1)] = "memcart"

    def __post_init__(self) -> None:
        require(bool(self.corpus), "Name a corpus: one TSV file, or two line-parallel files.")
        require(bool(self.out), "Name a folder for the results with --out.")
        even = max(2, self.models + self.models % 2)
        require(
            self.models == even,
            f"models must be an even number of at least 2, not {self.models}: "
            f"they come in twos, one for each half of the corpus. Try {even}.",
        )
        require(
            self.until_reliability is None or self.models >= 4,
            "until_reliability needs models to be 4 or more: one round cannot tell its own noise.",
        )
        require(
            len(self.columns) == len(set(self.columns)) and len(self.columns) in (0, 2),
            "columns must be two different names or numbers: SOURCE,TARGET.",
        )

    @property
    def share(self) -> Share:
        return Share(self.cpus_per_model, self.gpus_per_model, self.node_wait_seconds)

    @property
    def fixed_precision(self) -> Precision | None:
        return None if self.precision == "auto" else self.precision

    def keeps(self, model: int) -> bool:
        """Whether its checkpoint stays once it is scored."""
        return self.keep_checkpoints is None or model < self.keep_checkpoints


@dataclass(frozen=True)
class Request:
    """All that the user asked for."""

    settings: Settings
    recipe_changes: Given
    """To be laid over a preset, once it is known which."""


def parse_request(given: Given) -> Request:
    own = [field.name for field in fields(Settings)]
    backend, origin = given.get("backend", (Settings.backend, ""))
    if ":" not in str(backend):
        require_known("backend", str(backend), [*BACKENDS, "MODULE:CLASS"], origin)
    presets = find_backend(str(backend)).presets
    recipe_keys = flatten(asdict(next(iter(presets.values()))()))
    for key, (_, origin) in given.items():
        require_known("setting", key, [*own, *recipe_keys], origin)
    settings = validate(Settings, {key: given[key] for key in own if key in given})
    if settings.preset is not None:
        require_known("preset", settings.preset, presets, given["preset"].origin)
    return Request(settings, {key: given[key] for key in recipe_keys if key in given})

"""The settings of runs and analyses, from what the user gave to validated values.

The user's values are first collected as `Overrides`, each with the place where it was set, so that
an error can name that place. The settings of a recipe are defined by its backend.
"""

import difflib
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import yaml
from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from memcart.corpus.settings import CorpusSettings, Count, path_as_text
from memcart.errors import InputError, require
from memcart.jobs.job import ResourceRequest
from memcart.models.backend import Precision
from memcart.models.registry import BACKENDS, find_backend
from memcart.uris import PathLike

T = TypeVar("T")


class Override(NamedTuple):
    value: Any
    origin: str
    """Where the value was set, such as `--set` or `run.yaml, line 3`."""


Overrides = dict[str, Override]
"""The user's settings by dotted key, before validation."""


def flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten nested mappings into one dictionary with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        name = f"{prefix}{key}"
        flat |= flatten(value, f"{name}.") if isinstance(value, Mapping) else {name: value}
    return flat


def from_mapping(values: Mapping[str, Any], origin: str) -> Overrides:
    """Build overrides from nested or dotted keys. A value that has an origin already keeps it."""
    flat = flatten(values)
    return {k: v if isinstance(v, Override) else Override(v, origin) for k, v in flat.items()}


def from_arguments(origin: str, **arguments: Any) -> Overrides:
    """Build settings from the arguments that are not None.

    `{}` in `origin` is replaced by the argument's name.
    """
    return {
        key: Override(value, origin.format(key.replace("_", "-")))
        for key, value in arguments.items()
        if value is not None
    }


def from_assignments(assignments: Iterable[str], option: str = "--set") -> Overrides:
    """Parse assignments of the form `KEY=VALUE`."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        require(bool(equals), f"{option} {assignment}: write KEY=VALUE, as in training.epochs=20.")
        overrides[key.strip()] = Override(None if text == "null" else text, option)
    return overrides


def from_file(file: Path) -> Overrides:
    """Read settings from a YAML file, with the line of each as its origin."""
    try:
        loader = yaml.SafeLoader(file.read_bytes())
        root = loader.get_single_node()
        return {} if root is None else dict(_entries(loader, root, file, ""))
    except OSError as error:
        raise InputError(f"{file}: it cannot be read ({error.strerror}).") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{file}, line {line}: this is not YAML ({error.problem}).") from None
    except (yaml.YAMLError, RecursionError):
        raise InputError(f"{file}: this is not a YAML file of settings.") from None


def _entries(
    loader: yaml.SafeLoader, node: yaml.Node, file: Path, prefix: str
) -> Iterator[tuple[str, Override]]:
    require(isinstance(node, yaml.MappingNode), f"{file}: expected lines of `key: value`.")
    loader.flatten_mapping(node)  # type: ignore[arg-type]
    for key, child in node.value:
        name = f"{prefix}{key.value}"
        if isinstance(child, yaml.MappingNode):
            yield from _entries(loader, child, file, f"{name}.")
        else:
            yield name, Override(_text_of(child), f"{file}, line {key.start_mark.line + 1}")


def _text_of(node: yaml.Node) -> Any:
    """Return a YAML value as text, leaving its conversion to the setting's type.

    YAML itself would turn `2026-12-25` into a date.
    """
    if isinstance(node, yaml.SequenceNode):
        return [_text_of(item) for item in node.value]
    return None if node.tag.endswith(":null") else node.value


def require_known(kind: str, name: str, known: Collection[str], origin: str) -> None:
    """Refuse an unknown `name`, and suggest the closest known one."""
    if name in known:
        return
    spellings = {key.rpartition(".")[2]: key for key in known} | {key: key for key in known}
    close = difflib.get_close_matches(name, spellings, 1, 0.8) or difflib.get_close_matches(
        name.rpartition(".")[2], spellings, 1
    )
    hint = f"Did you mean {spellings[close[0]]}?" if close else f"Choose from {', '.join(known)}."
    place = "" if origin == f"--{name.replace('_', '-')}" else f"{origin}: "
    raise InputError(f"{place}{'there' if place else 'There'} is no {kind} {name!r}. {hint}")


def validate(kind: type[T], overrides: Overrides, defaults: Mapping[str, Any] | None = None) -> T:
    """Build the dataclass `kind` from `defaults`, overridden by `overrides`."""
    nested: dict[str, Any] = {}
    for key, value in (
        flatten(defaults or {}) | {k: v.value for k, v in overrides.items()}
    ).items():
        *sections, name = key.split(".")
        level = nested
        for section in sections:
            level = level.setdefault(section, {})
        level[name] = value
    try:
        return TypeAdapter(kind).validate_python(nested)
    except ValidationError as invalid:
        raise InputError(_explain(invalid.errors()[0], overrides)) from None


def parse_corpus_settings(overrides: Overrides) -> CorpusSettings:
    """Build the settings for reading a corpus.

    A settings file may also hold the settings of a run, which are ignored.
    """
    corpus_keys = [field.name for field in fields(CorpusSettings)]
    for key, (_, origin) in overrides.items():
        if origin.startswith("--"):
            require_known("corpus setting", key, corpus_keys, origin)
    return validate(
        CorpusSettings, {key: overrides[key] for key in corpus_keys if key in overrides}
    )


def _explain(error: Mapping[str, Any], overrides: Overrides) -> str:
    if isinstance(cause := error.get("ctx", {}).get("error"), InputError):
        origins = [value.origin for key, value in overrides.items() if f"{key} " in str(cause)]
        return f"{origins[0]}: {cause}" if origins else str(cause)
    key = ".".join(part for part in error["loc"] if isinstance(part, str))
    origin = f"{overrides[key].origin}: " if key in overrides else ""
    if origin == f"--{key.replace('_', '-')}: ":
        origin, key = "", overrides[key].origin
    return f"{origin}{key}{error['msg'].removeprefix('Input')}, not {error['input']!r}."


def _parse_count(value: Any) -> Any:
    require(
        value is None or str(value) in ("all", "none") or str(value).isdecimal(),
        f"keep_checkpoints must be all, none or a number of models, not {value!r}.",
    )
    return {"all": None, "none": 0}.get(value, value)


_MOST_MODELS = 1000

Seconds = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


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
    max_gpu_hours: Positive | None = None
    gpu_price: Positive | None = None
    trial: bool = False
    trial_minutes: Positive = 4.0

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
        require_known("analysis setting", key, known, origin)
    return validate(Settings, overrides, {"corpus": folder, "out": folder})

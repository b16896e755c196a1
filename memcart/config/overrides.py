"""Settings as the user gave them, before validation, each with the place where it was set."""

import difflib
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import yaml
from pydantic import TypeAdapter, ValidationError

from memcart.corpus.settings import CorpusSettings
from memcart.errors import InputError, require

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
    raise InputError(f"{origin}: there is no {kind} {name!r}. {hint}")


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
        if origin == "--set":
            require_known("setting for reading", key, corpus_keys, origin)
    return validate(
        CorpusSettings, {key: overrides[key] for key in corpus_keys if key in overrides}
    )


def _explain(error: Mapping[str, Any], overrides: Overrides) -> str:
    if isinstance(cause := error.get("ctx", {}).get("error"), InputError):
        origins = [value.origin for key, value in overrides.items() if f"{key} " in str(cause)]
        return f"{origins[0]}: {cause}" if origins else str(cause)
    key = ".".join(part for part in error["loc"] if isinstance(part, str))
    origin = f"{overrides[key].origin}: " if key in overrides else ""
    return f"{origin}{key}{error['msg'].removeprefix('Input')}, not {error['input']!r}."

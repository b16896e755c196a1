"""The interface that a program which follows the manual can use, with a line for each part.

`python -m tests.promises.interface` adds newly documented parts to `interface.txt`. A line leaves
that file only if programs that use it still work, or with an upgrade step in the changelog.
"""

import dataclasses
import inspect
import re
from dataclasses import asdict
from pathlib import Path

import memcart
import memcart.backend
from memcart.config import Settings, flatten
from memcart.models.registry import BACKENDS, find_backend
from memcart.studies.catalogue import STUDIES, find_study
from tests.cli.commands import commands

FILE = Path(__file__).with_name("interface.txt")


def promised():
    return set(FILE.read_text().splitlines())


def offered():
    return {*_of_python(), *_of_commands(), *_of_settings()}


def documented():
    """Functions and commands have their own help. A setting counts if the manual names it."""
    root = Path(__file__).parents[2]
    pages = [root / "README.md", *root.glob("docs/**/*.md")]
    words = set(re.findall(r"[\w-]+", " ".join(page.read_text() for page in pages)))
    settings = {line for line in _of_settings() if re.split(r"[ .]", line)[-1] in words}
    return {*_of_python(), *_of_commands(), *settings}


def _of_python():
    for module in memcart, memcart.backend:
        for name in module.__all__:
            yield (path := f"{module.__name__}.{name}")
            if inspect.isfunction(part := getattr(module, name)):
                yield from _parameters(path, part)
            elif inspect.isclass(part):
                yield from _members(path, part)


def _members(path, kind):
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    if fields:
        yield from _parameters(path, kind)
    if issubclass(kind, Exception):
        yield f"{path} is a {kind.__base__.__name__}"
    for name, member in vars(kind).items():
        if not name.startswith("_") and name not in {field.name for field in fields}:
            yield f"{path}.{name}"
            if inspect.isfunction(member):
                yield from _parameters(f"{path}.{name}", member)


def _parameters(path, function):
    for place, part in enumerate(inspect.signature(function).parameters.values(), 1):
        shown = part.replace(annotation=part.empty)
        if callable(part.default) and part.default is not part.empty:
            shown = f"{part.name}=..."
        if part.name != "self":
            is_positional = part.kind == part.POSITIONAL_OR_KEYWORD
            yield f"{path}({shown})" + (f" at {place}" if is_positional else "")


def _of_commands():
    for name, command in commands().items():
        yield name
        arguments = [part for part in command.params if part.param_type_name == "argument"]
        for place, part in enumerate(arguments, 1):
            yield f"{name} {part.metavar}{'' if part.nargs == 1 else '...'} at {place}"
        for part in command.params:
            for flag in [] if part in arguments else [*part.opts, *part.secondary_opts]:
                yield f"{name} {flag}" + ("" if part.is_flag else " VALUE")


def _of_settings():
    yield from (f"setting {field.name}" for field in dataclasses.fields(Settings))
    for backend in *BACKENDS, "hf:NAME":
        kind = find_backend(backend)
        yield from (f"backend {backend} preset {preset}" for preset in kind.preset_names)
        keys = flatten(asdict(kind.example_recipe))
        yield from (f"backend {backend} setting {key}" for key in keys)
    for name in STUDIES:
        yield from (f"study {name} setting {key}" for key in find_study(name).Options.model_fields)


if __name__ == "__main__":
    FILE.write_text("".join(f"{line}\n" for line in sorted(promised() | documented())))

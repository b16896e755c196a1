"""What a program can be written against, a line for each part.

`python -m tests.promises.interface` adds new parts to `interface.txt`. No line ever leaves that.
"""

import dataclasses
import inspect
from dataclasses import asdict
from pathlib import Path

import memcart
import memcart.backend
from memcart.ensemble.given import flatten
from memcart.ensemble.settings import Settings
from memcart.models.registry import BACKENDS, find_backend
from memcart.studies.catalogue import STUDIES, find_study
from tests.cli.commands import commands

FILE = Path(__file__).with_name("interface.txt")


def promised():
    return set(FILE.read_text().splitlines())


def offered():
    return {*_of_python(), *_of_commands(), *_of_settings()}


def _of_python():
    for module in memcart, memcart.backend:
        for name in module.__all__:
            yield (path := f"{module.__name__}.{name}")
            if inspect.isfunction(own := getattr(module, name)):
                yield from _parameters(path, own)
            elif inspect.isclass(own):
                yield from _members(path, own)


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
    for place, own in enumerate(inspect.signature(function).parameters.values(), 1):
        shown = own.replace(annotation=own.empty)
        if callable(own.default) and own.default is not own.empty:
            shown = f"{own.name}=..."
        if own.name != "self":
            yield f"{path}({shown})" + f" at {place}" * (own.kind == own.POSITIONAL_OR_KEYWORD)


def _of_commands():
    for name, command in commands().items():
        yield name
        arguments = [own for own in command.params if own.param_type_name == "argument"]
        yield from (f"{name} {own.metavar} at {place}" for place, own in enumerate(arguments, 1))
        for own in command.params:
            for flag in [] if own in arguments else [*own.opts, *own.secondary_opts]:
                yield f"{name} {flag}" + " VALUE" * (not own.is_flag)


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
    FILE.write_text("".join(f"{line}\n" for line in sorted(promised() | offered())))

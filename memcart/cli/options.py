"""The builder of a command's options, from the signature and docstring of its Python function."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial, wraps
from inspect import Parameter, Signature, getdoc, signature, unwrap
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin

import typer

from memcart.api.runs import run

Call = partial[Any]
"""A command's Python function, with the user's options as its keyword arguments."""
Command = Callable[..., str]

READING = "columns", "format", "encoding", "delimiter", "header", "quoted", "sheet", "skip_ragged"
SAMPLING = "name", "sample", "multi_way", "seed"
TRACKING = "tracking_uri", "log_text"

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]

_METAVARS = {
    **dict.fromkeys(["out", "dictionaries", "map"], "DIR"),
    **dict.fromkeys(["to", "lines", "control", "dump", "config", "sentencepiece"], "FILE"),
    **dict.fromkeys(["background", "train_on", "report", "decisions", "secrets"], "FILE"),
    **dict.fromkeys(["settings", "teacher"], "KEY=VALUE"),
    **dict.fromkeys(["polygon", "regions"], "POINTS"),
    **dict.fromkeys(["source", "output", "instead"], "TEXT"),
    "back_translation": "HOW",
    "by": "COLUMN",
    "columns": "SOURCE,TARGET",
    "comet": "COMMAND",
    "delimiter": "CHARACTER",
    "focus": "N|FILE",
    "langs": "SRC-TGT",
    "pattern": "REGEX",
    "prompt": "TEMPLATE",
    "remove": "SHARE",
    "top": "SHARE|N",
    "tracking_uri": "URI",
    "where": "CONDITION",
}
"""The placeholders for options' values in `--help`. Any other is N for a number, or else NAME."""
_REPEATED = "background", "train_on", "settings", "teacher", "pattern"


@dataclass(frozen=True)
class Option:
    """An option or a positional argument of a command."""

    name: str
    help: str
    kind: Any = str
    default: Any = None
    """The default value, or `Parameter.empty` if the option is required."""
    metavar: str | None = None
    is_positional: bool = False

    @property
    def annotation(self) -> Any:
        """The annotation from which typer builds this option."""
        is_list = self.name in _REPEATED or (
            self.is_positional and str(self.metavar).endswith("...")
        )
        kind = list[str] if is_list else self.kind
        if self.is_positional:
            metavar = self.metavar and self.metavar.removesuffix("...")  # typer adds the dots.
            return Annotated[kind | None, typer.Argument(metavar=metavar, help=self.help)]
        name = "set" if self.name == "settings" else self.name.replace("_", "-")
        flags = f"--{name}/--no-{name}" if kind is bool else f"--{name}"
        metavar = self.metavar or {int: "N", float: "N", str: "NAME"}.get(kind)
        text = self.help + (" You can repeat this option." if is_list else "")
        return Annotated[kind | None, typer.Option(flags, metavar=metavar, help=text)]


def read_options(function: Callable[..., Any]) -> dict[str, Option]:
    """Build an option for each of a function's parameters. `run` describes those that it shares."""
    helps, options = _read_helps(run) | _read_helps(function), {}
    for name, parameter in signature(function).parameters.items():
        if name != "progress" and parameter.kind is not Parameter.VAR_KEYWORD:
            kind, default = _choose_kind(parameter.annotation), parameter.default
            default = None if default == () else default
            is_share = parameter.annotation == float | str | None
            metavar = None if kind is int else _METAVARS.get(name, "SHARE" if is_share else None)
            options[name] = Option(name, helps[name], kind, default, metavar)
    return options


def command(
    function: Callable[..., Any],
    positional: Mapping[str, str],
    settings: Collection[str] = (),
    required: Collection[str] = (),
    omitted: Collection[str] = (),
) -> Callable[[Command], Command]:
    """Give a command the options of the Python `function`, which it receives as a `Call`.

    `positional` holds the placeholder of each parameter that is a positional argument. `settings`
    names the options of `run` that the command also takes, and passes on among its settings.
    """
    options = {k: v for k, v in read_options(function).items() if k not in omitted}
    for name, metavar in positional.items():
        default = None if metavar.endswith("...") else Parameter.empty
        options[name] = replace(options[name], default=default, metavar=metavar, is_positional=True)
    options |= {name: replace(options[name], default=Parameter.empty) for name in required}
    ordered = [options[name] for name in dict.fromkeys([*positional, *options])]
    return with_options(unwrap(function), ordered, settings)


def with_options(
    function: Callable[..., Any], options: Iterable[Option], settings: Collection[str]
) -> Callable[[Command], Command]:
    """Add `options`, and the options of `run` that `settings` names, to those of a command."""
    shared = [RUN_OPTIONS[name] for name in settings]
    listed = sorted([*options, *shared], key=lambda option: option.name in ("config", "settings"))

    def decorate(show: Command) -> Command:
        @wraps(show)
        def invoke(**values: Any) -> str:
            from memcart.config import from_arguments, from_assignments

            arguments = {option.name: values.pop(option.name) for option in listed}
            if "teacher" in arguments:
                arguments["teacher"] = from_assignments(arguments["teacher"] or [], "--teacher")
            if "train_on" in arguments:
                arguments["train_on"] = arguments["train_on"] or ()
            flags = from_arguments("--{}", **{name: arguments.pop(name) for name in settings})
            if flags or arguments.get("settings"):
                arguments["settings"] = flags | from_assignments(arguments.get("settings") or [])
            return show(partial(function, **arguments), **values)

        extra = list(signature(show).parameters.values())[1:]
        parameters = [
            Parameter(o.name, Parameter.KEYWORD_ONLY, default=o.default, annotation=o.annotation)
            for o in listed
        ] + [parameter.replace(kind=Parameter.KEYWORD_ONLY) for parameter in extra]
        vars(invoke)["__signature__"] = Signature(parameters)
        invoke.__annotations__ = {each.name: each.annotation for each in parameters}
        return invoke

    return decorate


def _read_helps(function: Callable[..., Any]) -> dict[str, str]:
    """Read the `Args` section of a docstring, and write the names of other options as flags."""
    section = str(getdoc(function)).partition("Args:\n")[2].partition("\n\n")[0]
    helps = dict(re.findall(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", section, re.MULTILINE))
    for name, text in helps.items():
        text = re.sub(r"`(\w+)`", lambda match: f"--{match[1].replace('_', '-')}", text)
        helps[name] = " ".join(text.split())
    return helps


def _choose_kind(annotation: Any) -> Any:
    """Return the type that typer converts a value to. Most stay text, which the function parses."""
    if get_origin(annotation) is Literal:
        return annotation
    first, *others = [kind for kind in get_args(annotation) or [annotation] if kind is not NoneType]
    return first if first in (bool, int, float) and not others else str


RUN_OPTIONS = read_options(run)

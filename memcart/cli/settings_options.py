"""Options that several commands share, gathered into settings."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from memcart.cli.options import LogText, TrackingUri

if TYPE_CHECKING:
    from memcart.ensemble.given import Given

Command = Callable[..., str]


def with_options(*groups: Callable[..., "Given"]) -> Callable[[Command], Command]:
    """Add each group's options to a command, which receives their values as `given`.

    If two groups give the same setting, the later one wins.
    """

    def decorate(command: Command) -> Command:
        declared = list(signature(command).parameters.values())
        place = [parameter.name for parameter in declared].index("given")
        shared = [p for group in groups for p in signature(group).parameters.values()]
        everything = declared[:place] + shared + declared[place + 1 :]
        parameters = [parameter.replace(kind=Parameter.KEYWORD_ONLY) for parameter in everything]

        @wraps(command)
        def gathering(**arguments: Any) -> str:
            given: Given = {}
            for group in groups:
                given |= group(**{n: arguments.pop(n) for n in signature(group).parameters})
            return command(given=given, **arguments)

        vars(gathering)["__signature__"] = signature(command).replace(parameters=parameters)
        gathering.__annotations__ = {each.name: each.annotation for each in parameters}
        return gathering

    return decorate


def configured(
    config: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.yaml",
            help="Read settings from a YAML file. Options on the command line override them.",
        ),
    ] = None,
) -> "Given":
    from memcart.ensemble.given import from_file

    return {} if config is None else from_file(config)


def tracked(tracking_uri: TrackingUri = None, log_text: LogText = None) -> "Given":
    from memcart.ensemble.given import from_arguments

    return from_arguments("--{}", tracking_uri=tracking_uri, log_text=log_text)


def assigned(
    assignments: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="Change any setting that the manual lists. You can repeat this option.",
        ),
    ] = None,
) -> "Given":
    from memcart.ensemble.given import from_assignments

    return from_assignments(assignments or [])

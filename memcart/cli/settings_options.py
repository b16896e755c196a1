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
    """The command takes each group's parameters, and gets what they all give as `given`.

    Where two give one setting, the later wins.
    """

    def decorate(command: Command) -> Command:
        own = list(signature(command).parameters.values())
        place = [parameter.name for parameter in own].index("given")
        shared = [p for group in groups for p in signature(group).parameters.values()]
        everything = own[:place] + shared + own[place + 1 :]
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
        Path | None, typer.Option(metavar="FILE.yaml", help="Settings; options override them.")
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
        typer.Option("--set", metavar="KEY=VALUE", help="Any setting, by its key in the manual."),
    ] = None,
) -> "Given":
    from memcart.ensemble.given import from_assignments

    return from_assignments(assignments or [])

"""The options of `memcart run`, which `memcart plan` takes too."""

from collections.abc import Callable
from functools import wraps
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from memcart.cli.options import Columns, TrackingUri

if TYPE_CHECKING:
    from memcart.ensemble.given import Given


def with_run_options(command: Callable[..., str]) -> Callable[..., str]:
    """`command` gets the settings that they give as its first argument."""
    shared = signature(_gather).parameters
    parameters = [*shared.values(), *list(signature(command).parameters.values())[1:]]

    @wraps(command)
    def with_options(**arguments: Any) -> str:
        given = _gather(**{name: arguments.pop(name) for name in shared})
        return command(given, **arguments)

    vars(with_options)["__signature__"] = signature(command).replace(parameters=parameters)
    with_options.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_options


def _gather(
    corpus: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="CORPUS...",
            help="One TSV file or two line-parallel files per language pair, as paths or URIs. "
            "{src} and {tgt} in a path stand for the languages.",
        ),
    ] = None,
    langs: Annotated[
        str | None,
        typer.Option(metavar="en-de,...", help="Not needed where the file names tell them."),
    ] = None,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="The run folder, as a path or URI.")
    ] = None,
    models: Annotated[
        int | None, typer.Option(metavar="N", help="Per language pair; even.  [default: 40]")
    ] = None,
    until_reliability: Annotated[
        float | None,
        typer.Option(
            metavar="R", help="Add models only until CM is this reliable, up to --models."
        ),
    ] = None,
    preset: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="smoke, tiny, small, paper or fairseq-baseline.  [default: by corpus and machine]",
        ),
    ] = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="Decides splits and models.  [default: 1]")
    ] = None,
    backend: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="native, fairseq, or your own MODULE:CLASS.  [default: native]"
        ),
    ] = None,
    bleu: Annotated[
        bool | None, typer.Option("--bleu", help="Also score greedy outputs by sentence BLEU.")
    ] = None,
    tokens: Annotated[
        bool | None, typer.Option("--tokens", help="Also keep the scores of each target token.")
    ] = None,
    columns: Columns = None,
    tracking_uri: TrackingUri = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE.yaml", help="Settings; options override them.")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Any setting, such as training.epochs=20."),
    ] = None,
) -> "Given":
    from memcart.ensemble.given import from_arguments, from_assignments, from_file

    given = {} if config is None else from_file(config)
    given |= from_arguments(
        "--{}",
        corpus=corpus or None,
        langs=langs,
        out=out,
        models=models,
        until_reliability=until_reliability,
        preset=preset,
        seed=seed,
        backend=backend,
        bleu=bleu or None,
        tokens=tokens or None,
        columns=columns,
        tracking_uri=tracking_uri,
    )
    return given | from_assignments(assignments or [])

"""`memcart study`. Each study's options are made from its settings."""

from collections.abc import Callable, Iterator, Mapping
from inspect import Parameter, Signature
from typing import TYPE_CHECKING, Annotated, Any

import typer

from memcart.cli.output import paragraph, show, show_findings
from memcart.cli.settings_options import assigned, configured, tracked, with_options
from memcart.cli.working import working
from memcart.formatting import printable
from memcart.studies.catalogue import STUDIES, find_study

if TYPE_CHECKING:
    from pydantic.fields import FieldInfo

    from memcart.ensemble.given import Given

OWN_OPTIONS = {"allow_extra_args": True, "allow_interspersed_args": False}


def study(
    context: typer.Context, name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None
) -> str:
    """Run one of the studies on your own files and models, or list them.

    Run the same command again to resume.

    \b
    Examples:
      memcart study
      memcart study layers --help
    """
    if name is None:
        show(f"{known:18}{line}" for known, line in STUDIES.items())
        return ""
    width = {"help_option_names": context.help_option_names, "max_content_width": 100}
    program = f"memcart study {name}"
    return command_for(name)(context.args, prog_name=program, standalone_mode=False, **width) or ""


def command_for(name: str) -> typer.Typer:
    module = find_study(name)

    @with_options(configured, _as_parameters(module.Options.own_fields()), tracked, assigned)
    def conducted(given: "Given") -> str:
        return _conduct(name, given)

    command = typer.Typer(
        add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    command.command(help=module.__doc__.replace("Example", "\b\nExample"))(conducted)
    return command


def _conduct(name: str, given: "Given") -> str:
    from memcart.studies.conducting import conduct

    with working() as display:
        summary = conduct(name, given, display)
    lines = [line for table in summary["tables"].items() for line in _table(*table)]
    warnings = [paragraph(f"Warning: {warning}") for warning in summary["warnings"]]
    show_findings([*lines, *warnings], summary)
    return str(summary["folder"])


def _as_parameters(fields: Mapping[str, "FieldInfo"]) -> Callable[..., "Given"]:
    """Turn a study's settings into options. Values stay text until the settings validate them."""

    def gather(**arguments: Any) -> "Given":
        from memcart.ensemble.given import from_arguments

        return from_arguments("--{}", **arguments)

    parameters = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=_annotated(name, field))
        for name, field in fields.items()
    ]
    vars(gather)["__signature__"] = Signature(parameters)
    return gather


def _annotated(name: str, field: "FieldInfo") -> object:
    text, default = " ".join((field.description or "").split()), field.default
    if name == "data":
        return Annotated[str | None, typer.Argument(metavar=field.title or "FILE", help=text)]
    if field.annotation in (bool, bool | None):
        return Annotated[bool | None, typer.Option(help=text)]
    if not field.is_required() and default not in (None, ()):
        text += f"  [default: {','.join(map(str, default)) if type(default) is tuple else default}]"
    flag = f"--{name.replace('_', '-')}"
    return Annotated[str | None, typer.Option(flag, metavar=field.title or "N", help=text)]


def _table(name: str, rows: list[dict[str, Any]]) -> Iterator[str]:
    cells = [
        [head.replace("_", " ") for head in rows[0]],
        *([*map(_cell, r.values())] for r in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    yield name.capitalize().replace("_", " ")
    for first, *others in cells:
        yield "  ".join(["", first.ljust(widths[0]), *map(str.rjust, others, widths[1:])])
    yield ""


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3f}"
    return "none" if value is None else printable(str(value), 40)

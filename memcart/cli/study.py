"""`memcart study`. Each study's options are made from its settings."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from memcart.api.arguments import collect_overrides
from memcart.cli.options import RUN_OPTIONS, TRACKING, Call, Option, with_options
from memcart.cli.output import paragraph, show, show_findings, working
from memcart.formatting import printable
from memcart.progress import RichDisplay
from memcart.studies.catalogue import STUDIES, find_study

if TYPE_CHECKING:
    from pydantic.fields import FieldInfo


PASS_OPTIONS_ON = {"allow_extra_args": True, "allow_interspersed_args": False}


def study(
    context: typer.Context, name: Annotated[str | None, typer.Argument(metavar="NAME")] = None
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
    """Build the command of one study, whose options are the documented fields of its `Options`."""
    module = find_study(name)
    options = [_make_option(*item) for item in module.Options.list_command_fields().items()]
    shared = RUN_OPTIONS["config"], RUN_OPTIONS["settings"]

    @with_options(collect_overrides, [*options, *shared], TRACKING)
    def run(call: Call) -> str:
        from memcart.studies.pipeline import run_study

        with working(), RichDisplay() as display:
            summary = run_study(name, call(), display)
        lines = [line for table in summary["tables"].items() for line in _table(*table)]
        warnings = [paragraph(f"Warning: {warning}") for warning in summary["warnings"]]
        show_findings([*lines, *warnings], summary)
        return str(summary["folder"])

    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.command(help=module.__doc__.replace("Example", "\b\nExample"))(run)
    return app


def _make_option(name: str, field: "FieldInfo") -> Option:
    """Turn a study's setting into an option. Its value stays text until it is validated."""
    text, default = " ".join((field.description or "").split()), field.default
    if name == "data":
        return Option(name, text, metavar=field.title or "FILE", is_positional=True)
    if field.annotation in (bool, bool | None):
        return Option(name, text, bool)
    if not field.is_required() and default not in (None, ()):
        text += f"  [default: {','.join(map(str, default)) if type(default) is tuple else default}]"
    return Option(name, text, metavar=field.title or "N")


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

"""The `memcart` command. Heavy libraries are imported on use, to keep `--help` quick."""

import sys
from typing import Annotated

import typer

from memcart.cli.demo import demo
from memcart.cli.run import run
from memcart.errors import InputError, RunError
from memcart.version import __version__
from memcart.wording import printable

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command()(demo)
app.command()(run)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"memcart {__version__}")
        raise typer.Exit


@app.callback()
def _memcart(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Find out which training examples a translation model memorises.

    Start with: memcart demo
    """


def main() -> None:
    """Exit with 0 when done, 2 for the user's input or settings, and 1 for anything else."""
    try:
        app(prog_name="memcart")
    except (InputError, RunError, OSError) as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)

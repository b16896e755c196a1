"""`memcart fairseq`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from memcart.cli.output import show

fairseq = typer.Typer(
    no_args_is_help=True,
    help="""Install fairseq, export models to it, and run its own tools.

    \b
    Example:
      memcart fairseq install
    """,
)


@fairseq.command()
def install() -> str:
    """Install fairseq 0.12.2 from PyPI, for --backend fairseq.

    It goes into a folder of its own, under $MEMCART_FAIRSEQ_HOME if that is set, and changes none
    of your packages. It takes a C++ compiler and about a minute.

    \b
    Example:
      memcart fairseq install
    """
    from memcart.models.fairseq import installation, stock

    if not installation.is_installed():
        print("Building fairseq ...", file=sys.stderr)
        installation.install()
    show([f"fairseq {stock.import_fairseq().__version__} is ready in {installation.home()}"])
    return ""


@fairseq.command()
def export(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A model's folder in a run.")],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder to create for the exported files.")
    ],
) -> str:
    """Write one of a run's models as a fairseq checkpoint, with its dictionaries.

    \b
    Example:
      memcart fairseq export runs/news/en-de/models/000 --out exported
    """
    from memcart.inference.models import RunModel

    RunModel.at(model).export(out)
    show(sorted(str(file) for file in out.iterdir()))
    return ""


def _stock_tool(context: typer.Context) -> str:
    from memcart.models.fairseq.stock import run_tool

    run_tool(str(context.info_name), context.args)
    return ""


for _name in "preprocess", "train", "generate", "interactive":
    fairseq.command(
        _name,
        help=f"Stock fairseq-{_name}, with its own arguments.",
        add_help_option=False,
        context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
    )(_stock_tool)

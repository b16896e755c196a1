"""The commands that redraw a run's results, and show or update its MLflow records."""

import html
import signal
import tempfile
import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from memcart.cli.options import RUN_OPTIONS, TRACKING, Call, with_options
from memcart.cli.output import (
    how_to_open,
    say,
    show,
)
from memcart.errors import RunError

_Folder = Annotated[
    str, typer.Argument(metavar="DIR", help="The folder of the results, as a path or URI.")
]


def report(
    folder: _Folder,
    text: Annotated[
        bool,
        typer.Option(help="With --no-text, name the pages that hold no corpus text, for sharing."),
    ] = True,
) -> str:
    """Rebuild a run's pages, and draw its figures as PNG and PDF.

    Several language pairs are also drawn side by side. It needs neither Ray nor the corpus.

    \b
    Example:
      memcart report runs/news
    """
    from memcart.results.redraw import redraw
    from memcart.results.run_folder import RunFolder

    for file in redraw(RunFolder.at(folder).enclosing(), text):
        show([str(file)])
    return folder


def ui(
    folder: _Folder,
    port: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=1,
            max=65535,
            help="The port to listen on.  [default: 5000, or any that is free]",
        ),
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open the link in your browser.")] = True,
) -> str:
    """Open MLflow on the records of a run, a study or an audit, until Ctrl-C.

    Only someone on this machine who has the printed link gets in. The records are first brought
    up to date. The run may have logged elsewhere, or be at a URI.

    \b
    Example:
      memcart ui runs/news
    """
    from memcart.storage.location import Location
    from memcart.tracking.mlflow_server import free_port, serving
    from memcart.tracking.sync import sync_for_viewing

    port = free_port(port)
    for ending in signal.SIGTERM, signal.SIGHUP:
        signal.signal(ending, signal.default_int_handler)
    with suppress(KeyboardInterrupt), tempfile.TemporaryDirectory() as scratch:
        say("Starting MLflow ...")
        store = sync_for_viewing(Location.of(folder), Path(scratch))
        with serving(store.uri, port) as (address, server):
            link = (
                f"{address}#/experiments/{store.experiment_id}/runs?workflowType=machine_learning"
            )
            show([link])
            say("A language pair's run has map.html among its artifacts. Ctrl-C stops MLflow.")
            if browser:
                _open_in_browser(link, Path(scratch))
            raise RunError(f"MLflow's server ended with status {server.wait()}.")
    return folder


@with_options(dict, [RUN_OPTIONS[name] for name in TRACKING], ())
def track(
    call: Call,
    folder: _Folder,
    experiment: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The MLflow experiment to log to.  [default: the run's]"),
    ] = None,
) -> str:
    """Fill in MLflow's records from the folder of a run, a study or an audit.

    This makes up for a server that was down, or gives a new store all of a run. It needs neither
    Ray nor the corpus, and logs nothing twice.

    \b
    Example:
      memcart track s3://my-bucket/runs/paper --tracking-uri sqlite:///paper.db
    """
    from memcart.storage.location import Location
    from memcart.tracking.sync import sync

    store = sync(Location.of(folder), experiment=experiment, **call.keywords)
    show([f"MLflow is up to date: {how_to_open(store, folder)}"])
    return folder


def _open_in_browser(link: str, private_folder: Path) -> None:
    """Go through a file, since other users could read the token on the browser's command line."""
    page = private_folder / "open-mlflow.html"
    page.write_text(f'<meta http-equiv="refresh" content="0;url={html.escape(link)}">')
    webbrowser.open(page.as_uri())

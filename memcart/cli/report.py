"""`memcart report` and `memcart ui`."""

import signal
import tempfile
import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from memcart.cli.options import RunFolderArgument
from memcart.cli.output import say, show
from memcart.errors import RunError


def report(folder: RunFolderArgument) -> str:
    """Make a run's pages anew, and draw its figures as PNG and PDF.

    Several language pairs are also drawn side by side. It needs neither Ray nor the corpus.

    \b
    Example:
      memcart report runs/news
    """
    from memcart.ensemble import reporting
    from memcart.ensemble.folder import RunFolder

    for file in reporting.report(RunFolder.at(folder).enclosing()):
        show([str(file)])
    return folder


def ui(
    folder: RunFolderArgument,
    port: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=65535, help="[default: 5000, or any that is free]"),
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open it in your browser.")] = True,
) -> str:
    """Open MLflow on a run's or a study's records, for this machine only, until Ctrl-C.

    It first brings them up to date. The run may have logged elsewhere, or be at a URI.

    \b
    Example:
      memcart ui runs/news
    """
    from memcart.ensemble.backfill import store_for_viewing
    from memcart.ensemble.folder import RunFolder
    from memcart.execution.mlflow_server import free_port, serving
    from memcart.studies.record import StudyFolder

    port = free_port(port)
    for ending in signal.SIGTERM, signal.SIGHUP:
        signal.signal(ending, signal.default_int_handler)
    with suppress(KeyboardInterrupt), tempfile.TemporaryDirectory() as scratch:
        say("Starting MLflow ...")
        if (study := StudyFolder.at(folder)).record():
            store = study.store_for_viewing(Path(scratch))
        else:
            store = store_for_viewing(RunFolder.at(folder).enclosing(), Path(scratch))
        with serving(store.uri, port) as (address, server):
            runs = (
                f"{address}/#/experiments/{store.experiment_id}/runs?workflowType=machine_learning"
            )
            show([runs])
            say("A language pair's run has map.html among its artifacts. Ctrl-C stops MLflow.")
            if browser:
                webbrowser.open(runs)
            raise RunError(f"MLflow's server ended with status {server.wait()}.")
    return folder

"""`memcart track`."""

from typing import Annotated

import typer

from memcart.cli.options import LogText, RunFolderArgument, TrackingUri
from memcart.cli.output import how_to_open, show


def track(
    folder: RunFolderArgument,
    tracking_uri: TrackingUri = None,
    experiment: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The MLflow experiment to log to.  [default: the run's]"),
    ] = None,
    log_text: LogText = None,
) -> str:
    """Fill in MLflow's records from the folder of a run, a study or an audit.

    This makes up for a server that was down, or gives a new store all of a run. It needs neither
    Ray nor the corpus, and logs nothing twice.

    \b
    Example:
      memcart track s3://my-bucket/runs/paper --tracking-uri sqlite:///paper.db
    """
    from memcart.cli.records import update_store

    store = update_store(folder, tracking_uri, experiment, bool(log_text))
    show([f"MLflow is up to date: {how_to_open(store, folder)}"])
    return folder

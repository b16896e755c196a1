"""`memcart track`."""

from typing import Annotated

import typer

from memcart.cli.options import RunFolderArgument, TrackingUri
from memcart.cli.output import how_to_open, show


def track(
    folder: RunFolderArgument,
    tracking_uri: TrackingUri = None,
    experiment: Annotated[
        str | None, typer.Option(metavar="NAME", help="MLflow's experiment.  [default: the run's]")
    ] = None,
) -> str:
    """Fill in MLflow's records from a run's or a study's folder.

    This makes up for a server that was down, or gives a new store all of a run. It needs neither
    Ray nor the corpus, and logs nothing twice.

    \b
    Example:
      memcart track s3://my-bucket/runs/paper --tracking-uri sqlite:///paper.db
    """
    from memcart.ensemble.backfill import backfill
    from memcart.ensemble.folder import RunFolder
    from memcart.studies.record import StudyFolder

    if (study := StudyFolder.at(folder)).record():
        uri = study.backfill(tracking_uri, experiment)
    else:
        uri = backfill(RunFolder.at(folder).enclosing(), tracking_uri, experiment)
    show([f"MLflow is up to date: {how_to_open(uri)}"])
    return folder

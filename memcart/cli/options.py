"""Arguments that mean the same in several commands."""

from typing import Annotated

import typer

RunFolderArgument = Annotated[
    str, typer.Argument(metavar="DIR", help="A run folder, as a path or URI.")
]
TrackingUri = Annotated[
    str | None,
    typer.Option(
        metavar="URI", help="An MLflow store.  [default: $MLFLOW_TRACKING_URI, or DIR/mlflow.db]"
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]

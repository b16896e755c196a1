"""Arguments that mean the same in several commands."""

from typing import Annotated

import typer

RunFolderArgument = Annotated[
    str, typer.Argument(metavar="DIR", help="A run folder, as a path or URI.")
]
Columns = Annotated[
    str | None,
    typer.Option(metavar="SOURCE,TARGET", help="A table's columns, by name or number from 1."),
]
TrackingUri = Annotated[
    str | None,
    typer.Option(
        metavar="URI", help="An MLflow store.  [default: $MLFLOW_TRACKING_URI, or DIR/mlflow.db]"
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
OneCorpus = Annotated[
    list[str], typer.Argument(metavar="CORPUS...", help="One TSV file or two line-parallel files.")
]
OneLanguagePair = Annotated[
    str | None, typer.Option(metavar="en-de", help="Not needed where the file names tell them.")
]

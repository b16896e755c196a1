"""Arguments that mean the same in several commands."""

from pathlib import Path
from typing import Annotated

import typer

RunFolderArgument = Annotated[
    str, typer.Argument(metavar="DIR", help="A run folder, as a path or URI.")
]
OneLanguagePair = Annotated[
    str | None, typer.Option(metavar="SRC-TGT", help="Needed if the run has several.")
]
AnyLanguagePairs = Annotated[str | None, typer.Option(metavar="en-de,...", help="[default: all]")]
Overwrite = Annotated[bool, typer.Option(help="Replace an output file that exists.")]
BackTranslation = Annotated[
    str,
    typer.Option(
        metavar="HOW",
        help="train two reverse models; none; a reverse model's folder; or a file with a "
        "back-translation of each record.",
    ),
]
ModelArgument = Annotated[
    str, typer.Argument(metavar="MODEL", help="A fairseq checkpoint, or a model's folder in a run.")
]
Dictionaries = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Holds fairseq's dict.LANG.txt.  [default: MODEL's]"),
]
Pieces = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help="Cuts the text for a fairseq checkpoint.  [default: sentencepiece.model beside the "
        "dictionaries; without one, the text must be cut already]",
    ),
]
TrackingUri = Annotated[
    str | None,
    typer.Option(
        metavar="URI", help="An MLflow store.  [default: $MLFLOW_TRACKING_URI, or DIR/mlflow.db]"
    ),
]
LogText = Annotated[
    bool | None,
    typer.Option(
        help="Also send corpus text to an MLflow store outside DIR.  [default: no-log-text]"
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]

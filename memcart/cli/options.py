"""Arguments that mean the same in several commands."""

from pathlib import Path
from typing import Annotated

import typer

RunFolderArgument = Annotated[
    str, typer.Argument(metavar="DIR", help="The run folder, as a path or URI.")
]
OneLanguagePair = Annotated[
    str | None,
    typer.Option(metavar="SRC-TGT", help="The language pair to use, if the run has several."),
]
AnyLanguagePairs = Annotated[
    str | None, typer.Option(metavar="en-de,...", help="The language pairs to use.  [default: all]")
]
Overwrite = Annotated[bool, typer.Option(help="Replace an output file that exists.")]
BackTranslation = Annotated[
    str,
    typer.Option(
        metavar="HOW",
        help="Where back-translations come from: train, which trains two reverse models; none; "
        "the folder of a reverse model; or a file with one line for each record.",
    ),
]
ModelArgument = Annotated[
    str, typer.Argument(metavar="MODEL", help="A model's folder in a run, or a fairseq checkpoint.")
]
Dictionaries = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR",
        help="The folder with fairseq's dict.LANG.txt files.  [default: that of MODEL]",
    ),
]
Pieces = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help="The SentencePiece model that tokenises the text for a fairseq checkpoint. "
        "Without one, the text must be tokenised already.  [default: sentencepiece.model "
        "beside the dictionaries]",
    ),
]
TrackingUri = Annotated[
    str | None,
    typer.Option(
        metavar="URI",
        help="The MLflow store to log to.  [default: $MLFLOW_TRACKING_URI, or DIR/mlflow.db]",
    ),
]
LogText = Annotated[
    bool | None,
    typer.Option(
        help="Also send corpus text to an MLflow store outside DIR.  [default: no-log-text]"
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]

"""`memcart select`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from memcart.cli.options import OneLanguagePair, Overwrite, RunFolderArgument
from memcart.cli.output import show
from memcart.cli.settings_options import assigned, tracked, with_options
from memcart.cli.working import working
from memcart.formatting import pluralise, printable

if TYPE_CHECKING:
    from memcart.ensemble.given import Given


@with_options(tracked, assigned)
def select(
    folder: RunFolderArgument,
    to: Annotated[
        str,
        typer.Option(
            metavar="FILE",
            help="The file to write. Its name ends in .tsv, .csv, .jsonl, .parquet or, for a "
            "spreadsheet, .xlsx. A language as the ending gives two Moses files.",
        ),
    ],
    langs: OneLanguagePair = None,
    where: Annotated[
        str | None,
        typer.Option(
            metavar="CONDITION",
            help="Keep the pairs that meet this condition on the columns and features.",
        ),
    ] = None,
    lines: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Keep the pairs whose line numbers this file lists, as map.html exports them.",
        ),
    ] = None,
    polygon: Annotated[
        str | None,
        typer.Option(
            metavar="CORNERS",
            help='Keep the pairs within this polygon, given as "TM,GS TM,GS TM,GS ...".',
        ),
    ] = None,
    top: Annotated[
        str | None,
        typer.Option(
            metavar="SHARE|N",
            help="Keep the highest pairs by --by: a share such as 10%, or a number such as 25.",
        ),
    ] = None,
    budget: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=1,
            max=10**15,
            help="Keep the highest pairs by --by, up to N source subwords in all.",
        ),
    ] = None,
    by: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN",
            help="The column or expression to rank by. For example, -gs puts the lowest GS first.  "
            "[default: cm for --top, and a random order for --budget]",
        ),
    ] = None,
    complement: Annotated[
        bool, typer.Option(help="Write all usable pairs except the selected ones.")
    ] = False,
    control: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="Also write random pairs with as many source subwords to this file.",
        ),
    ] = None,
    seed: Annotated[
        int, typer.Option(metavar="N", min=0, help="Random seed for --control and --budget.")
    ] = 1,
    overwrite: Overwrite = False,
    record: Annotated[
        bool, typer.Option(help="Keep a figure of the selection in DIR, and log it to MLflow.")
    ] = True,
    *,
    given: "Given",
) -> str:
    """Export the pairs that meet your criteria, such as a cleaned corpus.

    \b
    Examples:
      memcart select runs/news --where "cm > 0.3 and gs < 0.1" --to memorised.tsv
      memcart select runs/news --top 3% --by suspect --complement --to clean.en
      memcart select runs/news --lines en-de.lines.txt --to chosen.jsonl --control random.jsonl
    """
    from memcart.analysis.inputs import analysis_settings
    from memcart.analysis.selection import Criteria
    from memcart.analysis.subcorpus import write_selection

    criteria = Criteria(where, lines, polygon, top, budget, by, complement, seed)
    recording = analysis_settings(folder, given) if record else None
    with working(resumes=False) as display:
        parts = write_selection(
            folder, langs, criteria, (to, control), overwrite, recording, display
        )
    for part in parts.values():
        size = f"{pluralise(part['pairs'], 'pair')} ({part['share']:.1%})"
        files = printable(" and ".join(part["files"]))
        show([f"{size} with {pluralise(part['subwords'], 'source subword')}: {files}"])
    return folder

"""`memcart select`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from memcart.cli.options import OneLanguagePair, Overwrite, RunFolderArgument
from memcart.cli.output import show
from memcart.cli.settings_options import assigned, tracked, with_options
from memcart.cli.working import working
from memcart.wording import counted, printable

if TYPE_CHECKING:
    from memcart.ensemble.given import Given


@with_options(tracked, assigned)
def select(
    folder: RunFolderArgument,
    to: Annotated[
        str,
        typer.Option(
            metavar="FILE",
            help="Ends in .tsv, .csv, .jsonl, .parquet or, for a spreadsheet, .xlsx; "
            "or in a language, for a Moses pair.",
        ),
    ],
    langs: OneLanguagePair = None,
    where: Annotated[
        str | None, typer.Option(metavar="CONDITION", help="On any column or feature.")
    ] = None,
    lines: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Line numbers, as map.html exports them.")
    ] = None,
    polygon: Annotated[
        str | None, typer.Option(metavar="CORNERS", help='A region, as "TM,GS TM,GS TM,GS ...".')
    ] = None,
    top: Annotated[
        str | None, typer.Option(metavar="SHARE|N", help="Of those, the highest 10%, or 25 pairs.")
    ] = None,
    budget: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=10**15, help="Of those, at most N source subwords."),
    ] = None,
    by: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN",
            help="What to rank by; -gs puts the lowest GS first.  [default: cm for --top, and at "
            "random for --budget]",
        ),
    ] = None,
    complement: Annotated[bool, typer.Option(help="Write the other usable pairs instead.")] = False,
    control: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Also write random pairs with as many source subwords."),
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="For what is random.")] = 1,
    overwrite: Overwrite = False,
    record: Annotated[
        bool, typer.Option(help="Keep a figure of the selection in DIR, and log it to MLflow.")
    ] = True,
    *,
    given: "Given",
) -> str:
    """Write part of a map's corpus.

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
        size = f"{counted(part['pairs'], 'pair')} ({part['share']:.1%})"
        files = printable(" and ".join(part["files"]))
        show([f"{size} with {counted(part['subwords'], 'source subword')}: {files}"])
    return folder

"""`memcart features`, `memcart labels` and `memcart phrases`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from memcart.cli.corpus_options import decoding
from memcart.cli.options import (
    AnyLanguagePairs,
    BackTranslation,
    OneLanguagePair,
    Overwrite,
    RunFolderArgument,
)
from memcart.cli.output import SCORE_HEADS, paragraph, scores_of, show, show_findings
from memcart.cli.settings_options import assigned, tracked, with_options
from memcart.cli.working import working
from memcart.formatting import join_some, pluralise, printable
from memcart.maps import SCORES

if TYPE_CHECKING:
    from memcart.ensemble.given import Given

_SHOWN_FEATURES = 10

labels = typer.Typer(
    help="""Have people label pairs, and place their labels on the map.

    \b
    Examples:
      memcart labels draw runs/news --to sheet.xlsx
      memcart labels read runs/news sheet.xlsx
    """,
    no_args_is_help=True,
)


@with_options(decoding, tracked, assigned)
def features(
    folder: RunFolderArgument,
    langs: AnyLanguagePairs = None,
    back_translation: BackTranslation = "train",
    alignment: Annotated[
        bool, typer.Option(help="Compute the features that need word alignments, with eflomal.")
    ] = True,
    *,
    given: "Given",
) -> str:
    """Compute 28 features of each pair, and relate them to TM, GS and CM.

    \b
    Examples:
      memcart features runs/news
      memcart features runs/news --back-translation none --no-alignment
      memcart features runs/news --back-translation runs/reverse/de-en/models/000
    """
    from memcart.analysis.features.analysis import analyse_features
    from memcart.analysis.inputs import analysis_settings

    settings = analysis_settings(folder, given)
    with working() as display:
        found = analyse_features(folder, langs, back_translation, alignment, settings, display)
    for pair, summary in found.items():
        show_findings(_describe_features(pair, summary), summary)
    return folder


@labels.command()
def draw(
    folder: RunFolderArgument,
    to: Annotated[str, typer.Option(metavar="FILE", help="The sheet to write, as .xlsx or .csv.")],
    langs: OneLanguagePair = None,
    pairs: Annotated[
        int,
        typer.Option(
            metavar="N", min=1, max=10**9, help="Largest number of pairs to put in the sheet."
        ),
    ] = 250,
    seed: Annotated[
        int, typer.Option(metavar="N", min=0, help="Random seed for the choice of pairs.")
    ] = 1,
    overwrite: Overwrite = False,
) -> str:
    """Write a sheet of pairs from all over the map, without their scores.

    \b
    Example:
      memcart labels draw runs/news --to sheet.xlsx
    """
    from memcart.analysis.labels import write_sheet

    count = write_sheet(folder, langs, to, pairs, seed, overwrite)
    show(
        [f"{pluralise(count, 'pair')}: {printable(to)}", "Put an x under each label that applies."]
    )
    return folder


@labels.command()
@with_options(decoding, tracked, assigned)
def read(
    folder: RunFolderArgument,
    sheet: Annotated[
        str, typer.Argument(metavar="SHEET", help="The filled-in sheet, as xlsx, CSV or TSV.")
    ],
    langs: OneLanguagePair = None,
    *,
    given: "Given",
) -> str:
    """Place a filled-in sheet on the map.

    \b
    Example:
      memcart labels read runs/news sheet.xlsx
    """
    from memcart.analysis.inputs import analysis_settings
    from memcart.analysis.labels import analyse_labels

    with working(resumes=False) as display:
        summary = analyse_labels(folder, langs, sheet, analysis_settings(folder, given), display)
    show_findings(_describe_labels(summary), summary)
    return folder


@with_options(decoding, tracked, assigned)
def phrases(
    folder: RunFolderArgument,
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE",
            help="A file with one phrase on each line. A tab and the kind of phrase may follow.",
        ),
    ],
    langs: OneLanguagePair = None,
    *,
    given: "Given",
) -> str:
    """Compare the pairs that contain an idiom or other phrase with pairs of the same length.

    \b
    Example:
      memcart phrases runs/news idioms.txt
    """
    from memcart.analysis.inputs import analysis_settings
    from memcart.analysis.phrases import analyse_phrases

    with working(resumes=False) as display:
        summary = analyse_phrases(folder, langs, file, analysis_settings(folder, given), display)
    show_findings(_describe_phrases(summary), summary)
    return folder


def _describe_features(langs: str, summary: dict[str, Any]) -> Iterator[str]:
    strongest = sorted(summary["correlations"], key=lambda row: -abs(row["cm"] or 0))
    yield f"{f'{langs}: the strongest rank correlations with CM':48}{SCORE_HEADS}"
    for row in strongest[:_SHOWN_FEATURES]:
        yield f"  {row['name']:46}{scores_of(row)}"
    gaps: dict[tuple[int, str], list[str]] = {}
    for name, gap in summary["missing"].items():
        gaps.setdefault((gap["pairs"], gap["reason"]), []).append(name)
    for (count, reason), names in gaps.items():
        yield paragraph(f"Null for {pluralise(count, 'pair')}: {join_some(names)} ({reason}).")


def _describe_labels(summary: dict[str, Any]) -> Iterator[str]:
    yield f"{pluralise(summary['labelled'], 'pair')} labelled, and {summary['unlabelled']:,} not"
    yield f"  {'':22}{'pairs':>7}{SCORE_HEADS}"
    for row in summary["labels"]:
        yield f"  {row['label']:22}{row['pairs']:7,}{scores_of(row)}"


def _describe_phrases(summary: dict[str, Any]) -> Iterator[str]:
    for row in summary["differences"]:
        if row["score"] == SCORES[0]:
            size = f"{pluralise(row['pairs'], 'pair')} with {pluralise(row['phrases'], 'phrase')}"
            head = f"{printable(row['kind'], 20)}: {size}"
            yield f"{head:50}   mean control  difference (95% interval)"
        ends = "one phrase has none" if row["low"] is None else "{low:+.3f} to {high:+.3f}"
        means = f"{row['mean']:7.3f}{row['control']:8.3f}{row['difference']:+9.3f}"
        yield f"  {row['score'].upper():48}{means} ({ends.format(**row)})"

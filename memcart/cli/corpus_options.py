"""The options that say how to read a corpus, which every command that reads one takes."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from memcart.ensemble.given import Given


_Encoding = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="For files that are not Unicode, such as windows-1252."),
]


def decoding(encoding: _Encoding = None) -> "Given":
    """All that a file of plain lines needs."""
    from memcart.ensemble.given import from_arguments

    return from_arguments("--{}", encoding=encoding)


def reading(
    corpus: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="CORPUS...",
            help="Files, wildcards, URIs, - for standard input, or opus:NAME. A Moses pair is two "
            "files. {src} and {tgt} in a path stand for the languages.",
        ),
    ] = None,
    langs: Annotated[
        str | None,
        typer.Option(metavar="en-de,...", help="Not needed where the files tell them."),
    ] = None,
    columns: Annotated[
        str | None,
        typer.Option(metavar="SOURCE,TARGET", help="A table's columns, by name or number from 1."),
    ] = None,
    format_: Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar="NAME",
            help="moses, tsv, csv, xlsx, json, parquet, arrow, tmx, xliff, po or fairseq.  "
            "[default: by name and content]",
        ),
    ] = None,
    encoding: _Encoding = None,
    delimiter: Annotated[
        str | None, typer.Option(metavar="CHARACTER", help="Between a table's columns; or tab.")
    ] = None,
    header: Annotated[
        bool | None, typer.Option("--header/--no-header", help="Whether a table has one.")
    ] = None,
    quoted: Annotated[
        bool | None, typer.Option("--quoted/--no-quoted", help='Whether " encloses cells.')
    ] = None,
    sheet: Annotated[
        str | None, typer.Option(metavar="NAME", help="A workbook's sheet, by name or number.")
    ] = None,
    skip_ragged: Annotated[
        bool | None,
        typer.Option(help="Set aside rows with too few or too many cells."),
    ] = None,
) -> "Given":
    from memcart.ensemble.given import from_arguments

    return from_arguments(
        "--{}",
        corpus=corpus or None,
        langs=langs,
        columns=columns,
        format=format_,
        encoding=encoding,
        delimiter=delimiter,
        header=header,
        quoted=quoted,
        sheet=sheet,
        skip_ragged=skip_ragged,
    )


def naming(
    name: Annotated[
        str | None,
        typer.Option(
            "--name", metavar="NAME", help="The map's folder, for pairs that are no translations."
        ),
    ] = None,
) -> "Given":
    from memcart.ensemble.given import from_arguments

    return from_arguments("--{}", name=name)


def selecting(
    sample: Annotated[
        int | None,
        typer.Option(metavar="N", help="Take this many pairs at random, by --seed."),
    ] = None,
    multi_way: Annotated[
        bool | None,
        typer.Option(help="Keep the sources that all language pairs share, each once."),
    ] = None,
    seed: Annotated[
        int | None,
        typer.Option(metavar="N", help="Decides the sample, splits and models.  [default: 1]"),
    ] = None,
) -> "Given":
    from memcart.ensemble.given import from_arguments

    return from_arguments("--{}", sample=sample, multi_way=multi_way, seed=seed)


def focusing(
    background: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE",
            help="Pairs that the models learn from but that are not mapped. Repeat the option for "
            "several files.",
        ),
    ] = None,
    focus: Annotated[
        str | None,
        typer.Option(
            metavar="N|FILE",
            help="Map N random pairs, or those whose line numbers FILE lists, and use the rest of "
            "the corpus as background.",
        ),
    ] = None,
) -> "Given":
    from memcart.ensemble.given import from_arguments

    return from_arguments("--{}", background=background or None, focus=focus)

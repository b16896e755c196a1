"""The options that say how to read a corpus, which every command that reads one takes."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from memcart.ensemble.given import Given


_Encoding = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="Encoding of the input files, such as windows-1252, if they are not Unicode.",
    ),
]


def decoding(encoding: _Encoding = None) -> "Given":
    """Declare the one option that a file of plain lines needs."""
    from memcart.ensemble.given import from_arguments

    return from_arguments("--{}", encoding=encoding)


def reading(
    corpus: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="CORPUS...",
            help="The corpus, as files, wildcards, URIs, - for standard input, or opus:NAME. A "
            "Moses corpus is two files. In a path, {src} and {tgt} stand for the languages.",
        ),
    ] = None,
    langs: Annotated[
        str | None,
        typer.Option(
            metavar="en-de,...",
            help="The language pairs. You can leave this out if the files name their languages.",
        ),
    ] = None,
    columns: Annotated[
        str | None,
        typer.Option(
            metavar="SOURCE,TARGET",
            help="The source and target columns of a table, by name or by number from 1.",
        ),
    ] = None,
    format_: Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar="NAME",
            help="Format of the files: moses, tsv, csv, xlsx, json, parquet, arrow, tmx, xliff, po "
            "or fairseq.  [default: detected]",
        ),
    ] = None,
    encoding: _Encoding = None,
    delimiter: Annotated[
        str | None,
        typer.Option(
            metavar="CHARACTER", help="The character between a table's columns, or the word tab."
        ),
    ] = None,
    header: Annotated[
        bool | None,
        typer.Option(
            "--header/--no-header",
            help="Whether a table's first row names its columns.  [default: detected]",
        ),
    ] = None,
    quoted: Annotated[
        bool | None,
        typer.Option(
            "--quoted/--no-quoted",
            help="Whether double quotes enclose a table's cells.  [default: detected]",
        ),
    ] = None,
    sheet: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The sheet to read from a workbook, by name or by number."
        ),
    ] = None,
    skip_ragged: Annotated[
        bool | None,
        typer.Option(
            help="Set aside rows with too few or too many cells, instead of refusing the file."
        ),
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
            "--name",
            metavar="NAME",
            help="Name for the map's folder, in place of a language pair. Use it for pairs that "
            "are not translations.",
        ),
    ] = None,
) -> "Given":
    from memcart.ensemble.given import from_arguments

    return from_arguments("--{}", name=name)


def selecting(
    sample: Annotated[
        int | None,
        typer.Option(metavar="N", help="Use only N random pairs of the corpus."),
    ] = None,
    multi_way: Annotated[
        bool | None,
        typer.Option(
            help="Use only the source sentences that all language pairs share, each once."
        ),
    ] = None,
    seed: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="Random seed for the sample, the splits and the models.  [default: 1]"
        ),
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

"""The commands of `memcart bench`, which measure speed and cost."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from memcart.api.arguments import collect_overrides
from memcart.cli.options import READING, RUN_OPTIONS, Call, with_options
from memcart.cli.output import say, show, working
from memcart.progress import RichDisplay

bench = typer.Typer(
    no_args_is_help=True,
    help="""Measure memcart's speed and cost on this machine, against fairseq.

    \b
    Example:
      memcart bench speed --size baseline
    """,
)


@bench.command()
def speed(
    sizes: Annotated[
        list[str] | None,
        typer.Option(
            "--size",
            metavar="NAME",
            help="The model size to time: baseline or base.  [default: both]",
        ),
    ] = None,
    threads: Annotated[
        int, typer.Option(metavar="N", min=1, help="Number of threads for each engine.")
    ] = 1,
    laps: Annotated[
        int, typer.Option(metavar="N", min=1, help="Number of timed repetitions for each engine.")
    ] = 5,
    cpu: Annotated[bool, typer.Option("--cpu", help="Use the CPU even if there is a GPU.")] = False,
) -> str:
    """Time the native engine against fairseq: training, scoring and decoding.

    Both get the same model, batches and threads. On a GPU, or without fairseq, the comparison is
    with torch.nn.Transformer. Run nothing else meanwhile.

    \b
    Example:
      memcart bench speed --size baseline
    """
    from memcart.bench.speed import report

    for line in report(sizes or (), threads, laps, cpu):
        show([line])
    return ""


@bench.command()
@with_options(
    collect_overrides,
    [replace(RUN_OPTIONS["corpus"], metavar="CORPUS...", is_positional=True)],
    ("langs", *READING),
)
def cost(
    call: Call,
    out: Annotated[
        str,
        typer.Option(metavar="DIR", help="The folder for the benchmark's runs, as a path or URI."),
    ],
    sample: Annotated[
        int, typer.Option(metavar="N", min=20, help="Number of random pairs to map.")
    ] = 4000,
) -> str:
    """Count the CPU seconds from text to map, against stock fairseq's.

    It reports what each engine spends to reproduce fairseq's map, and to make any map that is
    equally reliable, and plots both curves. It takes about 90 minutes of one core, most of it
    fairseq's. The same command resumes. To time a changed engine, delete the folders in DIR other
    than fairseq.

    \b
    Example:
      memcart bench cost tatoeba.en-de.tsv --out bench-cost
    """
    from memcart.bench.cost.figures import Design, measure
    from memcart.config import parse_corpus_settings
    from memcart.corpus.sources import find_source
    from memcart.storage.location import Location

    source = find_source(parse_corpus_settings(call()), say)
    with working(), RichDisplay() as display:
        lines = list(measure(source, Location.of(out), Design(sample), display))
    show(lines)
    return out


@bench.command("map")
def map_(
    archive: Annotated[Path, typer.Argument(help="The archive of scores, ensemble.zip.")],
    corpus: Annotated[str, typer.Argument(help="The corpus file that the benchmark was given.")],
    langs: Annotated[
        str, typer.Option(metavar="SRC-TGT", help="The language pair, such as en-de.")
    ],
    out: Annotated[
        str, typer.Option(metavar="DIR", help="A new folder for the results, as a path or URI.")
    ],
) -> str:
    """Make the map of an ensemble that was trained by python -m memcart.bench.gpu.

    \b
    Example:
      memcart bench map memcart-gpu/ensemble.zip pairs.jsonl --langs en-fr --out runs/gpu
    """
    from memcart.bench.gpu.mapping import map_archive
    from memcart.cli.summary import print_summary

    began, overrides = time.monotonic(), collect_overrides(corpus=corpus, langs=langs, out=out)
    with working(), RichDisplay() as display:
        result = map_archive(archive, overrides, display)
    print_summary(result, time.monotonic() - began)
    return out

"""`memcart bench`."""

import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from memcart.cli.options import OneCorpus, OneLanguagePair
from memcart.cli.output import show

bench = typer.Typer(no_args_is_help=True, help="Measure memcart on this machine.")


@bench.command()
def speed(
    sizes: Annotated[
        list[str] | None,
        typer.Option("--size", metavar="NAME", help="baseline or base.  [default: both]"),
    ] = None,
    threads: Annotated[int, typer.Option(metavar="N", min=1, help="For each engine.")] = 1,
    laps: Annotated[int, typer.Option(metavar="N", min=1, help="Timed turns of each.")] = 5,
    cpu: Annotated[bool, typer.Option("--cpu", help="Use the CPU even if there is a GPU.")] = False,
) -> str:
    """Time the native engine against fairseq: training, scoring and decoding.

    Both get the same model, batches and threads. On a GPU, or without fairseq, the yardstick is
    torch.nn.Transformer. Run nothing else meanwhile.

    \b
    Example:
      memcart bench speed --size baseline
    """
    from memcart.bench.speed import report

    for line in report(sizes or (), threads, laps, cpu):
        show([line])
    return ""


@bench.command()
def cost(
    corpus: OneCorpus,
    out: Annotated[str, typer.Option(metavar="DIR", help="Keeps the runs, as a path or URI.")],
    langs: OneLanguagePair = None,
    pairs: Annotated[int, typer.Option(metavar="N", min=20, help="A random sample's size.")] = 4000,
) -> str:
    """Count the CPU seconds from text to map, against stock fairseq's.

    It reports the cost of the same map and of a map as good, and plots both curves. It takes about
    an hour of one core, most of it fairseq's. The same command resumes. To time a changed engine,
    delete the folders in DIR other than fairseq.

    \b
    Example:
      memcart bench cost tatoeba.en-de.tsv --out bench-cost
    """
    from memcart.bench.cost.figures import Design, measure
    from memcart.corpus.sources import find_source
    from memcart.execution.display import Display
    from memcart.storage.location import Location

    source = find_source(corpus, langs, None)
    with redirect_stdout(sys.stderr), Display() as display:
        lines = list(measure(source, Location.of(out), Design(pairs), display))
    show(lines)
    return out

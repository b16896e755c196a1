"""`memcart bench`."""

from typing import Annotated

import typer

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

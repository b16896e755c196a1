"""`memcart run`."""

import signal
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from memcart.cli.options import Columns, TrackingUri

if TYPE_CHECKING:
    from memcart.ensemble.given import Given


def run(
    corpus: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="CORPUS...",
            help="One TSV file or two line-parallel files per language pair, as paths or URIs. "
            "{src} and {tgt} in a path stand for the languages.",
        ),
    ] = None,
    langs: Annotated[
        str | None,
        typer.Option(metavar="en-de,...", help="Not needed where the file names tell them."),
    ] = None,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="The run folder, as a path or URI.")
    ] = None,
    models: Annotated[
        int | None, typer.Option(metavar="N", help="Per language pair; even.  [default: 40]")
    ] = None,
    preset: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="smoke, tiny, small, paper or fairseq-baseline.  [default: by corpus and machine]",
        ),
    ] = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="Decides splits and models.  [default: 1]")
    ] = None,
    backend: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="native, fairseq, or your own MODULE:CLASS.  [default: native]"
        ),
    ] = None,
    bleu: Annotated[
        bool | None, typer.Option("--bleu", help="Also score greedy outputs by sentence BLEU.")
    ] = None,
    columns: Columns = None,
    tracking_uri: TrackingUri = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE.yaml", help="Settings; options override them.")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Any setting, such as training.epochs=20."),
    ] = None,
) -> str:
    """Map what models memorise of a parallel corpus.

    The same command again resumes, and a higher --models trains only the new ones.

    \b
    Examples:
      memcart run train.en train.de --out runs/news
      memcart run 'data/{src}-{tgt}.tsv.xz' --langs en-de,en-nl --models 8 --out runs/both
    """
    from memcart.ensemble.given import from_arguments, from_assignments, from_file

    given = {} if config is None else from_file(config)
    given |= from_arguments(
        "--{}",
        corpus=corpus or None,
        langs=langs,
        out=out,
        models=models,
        preset=preset,
        seed=seed,
        backend=backend,
        bleu=bleu or None,
        columns=columns,
        tracking_uri=tracking_uri,
    )
    return run_and_summarise(given | from_assignments(assignments or []))


def run_and_summarise(given: "Given") -> str:
    """Returns the run folder."""
    from memcart.ensemble.settings import parse_request

    began, request = time.monotonic(), parse_request(given)
    try:
        from memcart.cli.summary import print_summary
        from memcart.ensemble.pipeline import run_request
        from memcart.execution.display import Display

        # Ray prints a dying worker's notice to standard output, which is for results.
        with redirect_stdout(sys.stderr), Display() as display:
            outcome = run_request(request, display)
    except (KeyboardInterrupt, SystemExit):  # Ray turns SIGTERM into the latter.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        print("Interrupted. What was finished is kept: the same command resumes.", file=sys.stderr)
        raise typer.Exit(1) from None
    print_summary(outcome, time.monotonic() - began)
    return str(outcome.folder)

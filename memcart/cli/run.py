"""`memcart run`."""

import signal
import sys
import time
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

import typer

from memcart.cli.run_options import with_run_options

if TYPE_CHECKING:
    from memcart.ensemble.given import Given


@with_run_options
def run(given: "Given") -> str:
    """Map what models memorise of a parallel corpus.

    The same command again resumes, and a higher --models trains only the new ones.

    \b
    Examples:
      memcart run train.en train.de --out runs/news
      memcart run 'data/{src}-{tgt}.tsv.xz' --langs en-de,en-nl --models 8 --out runs/both
    """
    return run_and_summarise(given)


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

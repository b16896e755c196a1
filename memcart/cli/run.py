"""`memcart run`."""

import time
from typing import TYPE_CHECKING

from memcart.cli.run_options import with_run_options
from memcart.cli.working import working

if TYPE_CHECKING:
    from memcart.ensemble.given import Given


@with_run_options
def run(given: "Given") -> str:
    """Train an ensemble on a parallel corpus, and map which pairs it memorises.

    Run the same command again to resume. A higher --models trains only the new models.

    \b
    Examples:
      memcart run train.en train.de --out runs/news
      memcart run 'data/{src}-{tgt}.tsv.xz' --langs en-de,en-nl --models 8 --out runs/both
    """
    return run_and_summarise(given)


def run_and_summarise(given: "Given") -> str:
    """Carry out the run, print its summary and return its folder."""
    from memcart.ensemble.settings import parse_request

    began, request = time.monotonic(), parse_request(given)
    with working() as display:
        from memcart.cli.summary import print_summary
        from memcart.ensemble.pipeline import run_request

        outcome = run_request(request, display)
    print_summary(outcome, time.monotonic() - began)
    return str(outcome.folder)

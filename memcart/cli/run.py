"""`memcart run` and `memcart demo`."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

import memcart
from memcart.api.arguments import collect_overrides
from memcart.cli.options import Call, command
from memcart.cli.output import (
    say,
    working,
)
from memcart.progress import RichDisplay

if TYPE_CHECKING:
    from memcart.config import Overrides


@command(memcart.run, {"corpus": "CORPUS..."})
def run(call: Call) -> str:
    """Train an ensemble on a parallel corpus, and map which pairs it memorises.

    Run the same command again to resume. A higher --models trains only the new models.

    \b
    Examples:
      memcart run train.en train.de --out runs/news
      memcart run 'data/{src}-{tgt}.tsv.xz' --langs en-de,en-nl --models 8 --out runs/both
    """
    return _run(collect_overrides(**call.keywords))


def demo(
    out: Annotated[
        str, typer.Option(metavar="DIR", help="The folder for the results, as a path or URI.")
    ] = "memcart-demo",
    models: Annotated[
        int,
        typer.Option(
            metavar="N", help="Number of models to train. More models give a less noisy map."
        ),
    ] = 8,
) -> str:
    """Map 4,800 real English-Dutch pairs, in a few minutes on a laptop.

    The text is the interface of the ticket shop pretix. Its wheel is downloaded once through pip,
    and is read but never installed.

    \b
    Example:
      memcart demo --out my-demo
    """
    from memcart.corpus.pretix import CREDIT, fetch_wheel, read_messages

    messages = read_messages(fetch_wheel(say))
    say(CREDIT)
    settings = {"corpus": messages, "langs": "en-nl", "preset": "tiny", "tokens": True}
    return _run(collect_overrides(out=out, models=models, settings=settings))


def _run(overrides: "Overrides") -> str:
    from memcart.config import parse_request

    began, request = time.monotonic(), parse_request(overrides)
    with working(), RichDisplay() as display:
        from memcart.cli.summary import print_summary
        from memcart.ensemble.pipeline import run_request

        result = run_request(request, display)
    print_summary(result, time.monotonic() - began)
    return str(result.folder)

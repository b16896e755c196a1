"""`memcart demo`."""

from typing import Annotated

import typer

from memcart.cli.output import say
from memcart.cli.run import run_and_summarise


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
    from memcart.ensemble.given import from_arguments

    messages = read_messages(fetch_wheel(say))
    say(CREDIT)
    settings = {"corpus": messages, "langs": "en-nl", "preset": "tiny", "tokens": True}
    return run_and_summarise(from_arguments("--{}", out=out, models=models, **settings))

"""`memcart score`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from memcart.cli.corpus_options import reading
from memcart.cli.output import warn
from memcart.cli.settings_options import assigned, with_options
from memcart.errors import require

if TYPE_CHECKING:
    from memcart.ensemble.given import Given


@with_options(reading, assigned)
def score(
    model: Annotated[
        str,
        typer.Argument(metavar="MODEL", help="A fairseq checkpoint, or a model's folder in a run."),
    ],
    given: "Given",
    dictionaries: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Holds fairseq's dict.LANG.txt.  [default: MODEL's]"),
    ] = None,
    sentencepiece: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Cuts the text for a fairseq checkpoint.  [default: sentencepiece.model beside "
            "the dictionaries; without one, the text must be cut already]",
        ),
    ] = None,
    precision: Annotated[
        Literal["fp32", "bf16", "fp16"],
        typer.Option(help="The other two are quicker where the hardware has them."),
    ] = "fp32",
) -> str:
    """Score every pair of a corpus with one model.

    Prints TSV: the line, the likelihood (the geometric mean of the target tokens' probabilities)
    and each token's natural log-probability. Nothing pickled in a fairseq checkpoint is run, and
    fairseq need not be installed.

    \b
    Examples:
      memcart score checkpoint_best.pt test.bpe.en test.bpe.de --dictionaries data-bin > scores.tsv
      memcart score runs/news/en-de/models/000 test.en test.de > scores.tsv
    """
    from memcart.ensemble.given import corpus_settings, from_arguments
    from memcart.inference.scores import checked_source, score_lines
    from memcart.inference.trained import RunModel, load_fairseq
    from memcart.models.backend import Hardware
    from memcart.models.registry import count_gpus

    hardware = Hardware(gpu=count_gpus() > 0, threads=os.cpu_count() or 1)
    own = None if Path(model).is_file() or model.endswith(".pt") else RunModel.at(model)
    require(
        own is None or not (dictionaries or sentencepiece),
        "--dictionaries and --sentencepiece are for a fairseq checkpoint. A run has its own.",
    )
    its_langs = from_arguments("MODEL", langs=own.langs if own else None)
    source = checked_source(corpus_settings(its_langs | given), warn)
    if own:
        trained = own.load(hardware)
    else:
        trained = load_fairseq(
            Path(model), str(source.langs), dictionaries, sentencepiece, hardware
        )
    for line in score_lines(trained.in_precision(precision), source.pairs(), warn):
        print(line)
    return ""

"""`memcart score`."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from memcart.cli.corpus_options import reading
from memcart.cli.options import Dictionaries, ModelArgument, Pieces
from memcart.cli.output import warn
from memcart.cli.settings_options import assigned, with_options

if TYPE_CHECKING:
    from memcart.ensemble.given import Given


@with_options(reading, assigned)
def score(
    model: ModelArgument,
    given: "Given",
    dictionaries: Dictionaries = None,
    sentencepiece: Pieces = None,
    precision: Annotated[
        Literal["fp32", "bf16", "fp16"],
        typer.Option(
            help="Precision of the computation. bf16 and fp16 are faster on hardware that supports "
            "them."
        ),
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
    from memcart.ensemble.given import corpus_settings
    from memcart.inference.scores import checked_source, score_lines
    from memcart.inference.trained import NamedModel

    named = NamedModel(model, dictionaries, sentencepiece)
    source = checked_source(corpus_settings(named.given | given), warn)
    trained = named.load(str(source.langs))
    for line in score_lines(trained.in_precision(precision), source.pairs(), warn):
        print(line)
    return ""

"""`memcart audit` and `memcart translate`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from memcart.cli.corpus_options import decoding, reading
from memcart.cli.options import Dictionaries, ModelArgument, Pieces
from memcart.cli.output import show, show_findings, warn
from memcart.cli.settings_options import assigned, tracked, with_options
from memcart.cli.working import working

if TYPE_CHECKING:
    from memcart.ensemble.given import Given


@with_options(reading, tracked, assigned)
def audit(
    model: ModelArgument,
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder for the results.")],
    given: "Given",
    dictionaries: Dictionaries = None,
    sentencepiece: Pieces = None,
) -> str:
    """Measure how often a model recites its training pairs, and hallucinates.

    CORPUS is what it was trained on. A run's model knows its own, and is then broken down by
    region of the map.

    \b
    Examples:
      memcart audit runs/news/en-de/models/000 --out audits/000
      memcart audit checkpoint_best.pt train.en train.de --dictionaries data-bin --out audits/best
    """
    from memcart.analysis.harm.audit import audit_model
    from memcart.inference.trained import NamedModel

    with working(resumes=False) as display:
        summary = audit_model(NamedModel(model, dictionaries, sentencepiece), given, out, display)
    show_findings(_describe_rates(summary["rates"]), summary)
    return out


@with_options(decoding)
def translate(
    model: ModelArgument,
    file: Annotated[
        str,
        typer.Argument(
            metavar="[FILE]", help="A file with one sentence on each line, or - for standard input."
        ),
    ] = "-",
    beam: Annotated[int, typer.Option(metavar="N", help="Beam size. 1 means greedy decoding.")] = 5,
    langs: Annotated[
        str | None,
        typer.Option(
            metavar="SRC-TGT", help="The language pair, which a fairseq checkpoint needs."
        ),
    ] = None,
    dictionaries: Dictionaries = None,
    sentencepiece: Pieces = None,
    *,
    given: "Given",
) -> str:
    """Translate sentences with one model, line for line.

    \b
    Example:
      memcart translate runs/news/en-de/models/000 test.en > test.out.de
    """
    from memcart.corpus.files import lines_of
    from memcart.ensemble.given import corpus_settings, from_arguments
    from memcart.inference.trained import NamedModel
    from memcart.inference.translations import translations

    trained = NamedModel(model, dictionaries, sentencepiece).load(langs)
    sentences = lines_of(file, corpus_settings(given | from_arguments("FILE", corpus=file)))
    for line in translations(trained, sentences, beam, warn):
        show([line])
    return ""


def _describe_rates(rates: list[dict[str, Any]]) -> Iterator[str]:
    from memcart.report.trials import MEASURES

    for row in rates:
        percent = "-" if row["percent"] is None else f"{row['percent']:.2f}"
        yield f"{MEASURES[row['measure']]:32}{percent:>7}  ({row['cases']:,} of {row['pairs']:,})"

"""The options of `memcart run`, which `memcart plan` takes too."""

from typing import TYPE_CHECKING, Annotated

import typer

from memcart.cli.corpus_options import focusing, naming, reading, selecting
from memcart.cli.settings_options import assigned, configured, tracked, with_options

if TYPE_CHECKING:
    from memcart.ensemble.given import Given


def _running(
    out: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="The folder for the results, as a path or URI."),
    ] = None,
    models: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="Number of models to train for each language pair. Must be even.  [default: 40]",
        ),
    ] = None,
    until_reliability: Annotated[
        float | None,
        typer.Option(
            metavar="R",
            help="Stop adding models once the reliability of CM reaches R, or at --models.",
        ),
    ] = None,
    preset: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The training recipe: auto, which is sized to the corpus, or smoke, tiny, small, "
            "paper or fairseq-baseline. For hf:NAME it is smoke, full or lora.  "
            "[default: auto, or full for hf:NAME]",
        ),
    ] = None,
    backend: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The trainer: native, fairseq, hf:NAME to fine-tune a pretrained model, or your "
            "own MODULE:CLASS.  [default: native]",
        ),
    ] = None,
    bleu: Annotated[
        bool | None,
        typer.Option(help="Also score each model's greedy translations by sentence BLEU."),
    ] = None,
    tokens: Annotated[
        bool | None, typer.Option(help="Also keep the scores of each target token.")
    ] = None,
) -> "Given":
    from memcart.ensemble.given import from_arguments

    return from_arguments(
        "--{}",
        out=out,
        models=models,
        until_reliability=until_reliability,
        preset=preset,
        backend=backend,
        bleu=bleu,
        tokens=tokens,
    )


with_run_options = with_options(
    configured, _running, tracked, reading, naming, selecting, focusing, assigned
)

"""`memcart signals` and `memcart proxy`."""

from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING, Annotated, Any

import typer

from memcart.cli.corpus_options import naming, reading, selecting
from memcart.cli.options import AnyLanguagePairs, BackTranslation, RunFolderArgument
from memcart.cli.output import SCORE_HEADS, cells, scores_of, show_findings
from memcart.cli.settings_options import assigned, tracked, with_options
from memcart.cli.working import working
from memcart.formatting import pluralise

if TYPE_CHECKING:
    from memcart.ensemble.given import Given

_ACCURACY = {"r": "r", "lengths_r": "r, lengths alone", "ceiling": "ceiling", "error": "mean error"}

proxy = typer.Typer(
    help="""Predict a map from the features of the pairs, without training an ensemble.

    \b
    Examples:
      memcart proxy fit runs/news
      memcart proxy predict runs/news/en-de/analyses/proxy pool.tsv --out runs/pool
    """,
    no_args_is_help=True,
)


@with_options(tracked, assigned)
def signals(folder: RunFolderArgument, langs: AnyLanguagePairs = None, *, given: "Given") -> str:
    """Record how one model learns each pair, and relate that to TM, GS and CM.

    \b
    Example:
      memcart signals runs/news
    """
    from memcart.analysis.inputs import analysis_settings
    from memcart.analysis.signals import analyse_signals

    with working() as display:
        found = analyse_signals(folder, langs, analysis_settings(folder, given), display)
    for pair, summary in found.items():
        rows = [f"  {row['name']:22}{scores_of(row)}" for row in summary["correlations"]]
        show_findings([f"{f'{pair}: correlations':24}{SCORE_HEADS}", *rows], summary)
    return folder


@proxy.command()
@with_options(tracked, assigned)
def fit(
    folder: RunFolderArgument,
    langs: AnyLanguagePairs = None,
    with_signals: Annotated[
        bool,
        typer.Option(
            "--signals/--no-signals",
            help="Predict from the training signals as well as the features.",
        ),
    ] = False,
    seed: Annotated[
        int,
        typer.Option(metavar="N", help="Random seed for the test split and the initial weights."),
    ] = 1,
    *,
    given: "Given",
) -> str:
    """Fit a proxy on one language pair, and test it on every language pair of the run.

    \b
    Example:
      memcart features runs/news && memcart proxy fit runs/news
    """
    from memcart.analysis.inputs import analysis_settings
    from memcart.analysis.proxy.fitting import fit_proxies

    settings = analysis_settings(folder, given)
    with working(resumes=False) as display:
        found = fit_proxies(folder, langs, with_signals, seed, settings, display)
    for pair, summary in found.items():
        show_findings(_describe_accuracy(pair, summary["accuracy"]), summary)
    return folder


@proxy.command()
@with_options(reading, naming, selecting, tracked, assigned)
def predict(
    fitted: Annotated[
        str,
        typer.Argument(
            metavar="PROXY", help="The proxy's folder, which `memcart proxy fit` prints."
        ),
    ],
    out: Annotated[
        str, typer.Option(metavar="DIR", help="The folder for the predicted map, as a path or URI.")
    ],
    given: "Given",
    back_translation: BackTranslation = "train",
) -> str:
    """Predict the TM, GS and CM of a new corpus with a proxy.

    \b
    Example:
      memcart proxy predict runs/news/en-de/analyses/proxy pool.tsv --out runs/pool
    """
    from memcart.analysis.proxy.prediction import predict_maps
    from memcart.ensemble.given import from_arguments

    given |= from_arguments("--{}", out=out)
    with working() as display:
        found = predict_maps(fitted, given, back_translation, display)
    for pair, summary in found.items():
        lines = [
            f"{pair + ': ' + pluralise(summary['pairs'], 'pair'):36}{SCORE_HEADS}",
            f"  {'Predicted mean':34}{cells(summary['mean'].values())}",
            f"  {'r on held-out pairs of ' + summary['proxy']['langs']:34}"
            f"{scores_of(summary['proxy']['r'])}",
        ]
        show_findings(lines, summary)
    return out


def _describe_accuracy(langs: str, accuracy: list[dict[str, Any]]) -> Iterator[str]:
    yield f"{f'Fitted on {langs}':16}" + "".join(f"{head:>21}" for head in _ACCURACY.values())
    yield f"  {'tested on':14}{SCORE_HEADS * len(_ACCURACY)}"
    for tested_on, group in groupby(accuracy, lambda row: row["tested_on"]):
        rows = list(group)
        yield f"  {tested_on:14}{cells(row[figure] for figure in _ACCURACY for row in rows)}"

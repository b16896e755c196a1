"""`memcart ablate` and `memcart distil`."""

from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING, Annotated, Any

import typer

from memcart.cli.corpus_options import reading
from memcart.cli.options import RunFolderArgument
from memcart.cli.output import SCORE_HEADS, scores_of, show_findings
from memcart.cli.settings_options import assigned, tracked, with_options
from memcart.cli.working import working
from memcart.formatting import printable

if TYPE_CHECKING:
    from memcart.ensemble.given import Given

_Seeds = Annotated[
    int, typer.Option(metavar="N", help="Number of models to train on each training set.")
]
_Comet = Annotated[
    str | None,
    typer.Option(
        metavar="COMMAND",
        help='Also report COMET, by running this command of yours, such as "comet-score".',
    ),
]


@with_options(reading, tracked, assigned)
def ablate(
    folder: RunFolderArgument,
    grid: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="Remove one region around each point of a grid with N steps on each axis. 10 "
            "steps give 55 regions.",
        ),
    ] = None,
    regions: Annotated[
        str | None,
        typer.Option(
            metavar="POINTS",
            help='Remove one region around each of these points, given as "TM,GS TM,GS ...".',
        ),
    ] = None,
    train_on: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE",
            help="Train on a file that `memcart select` wrote. You can repeat this option.",
        ),
    ] = None,
    remove: Annotated[
        str,
        typer.Option(
            metavar="SHARE", help="Size of each region, as a share of the corpus's source subwords."
        ),
    ] = "5%",
    seeds: _Seeds = 3,
    comet: _Comet = None,
    *,
    given: "Given",
) -> str:
    """Measure how a region of the map, or a selection, affects translation quality.

    CORPUS is the test set. Each training set is compared with a random one that has as many
    subwords. Run the command again to resume.

    \b
    Examples:
      memcart ablate runs/news test.en test.de --grid 3
      memcart ablate runs/news test.tsv --regions "0.2,0.1 0.9,0.2" --remove 10% --seeds 2
      memcart ablate runs/news test.tsv --train-on memorised.tsv
    """
    from memcart.analysis.inputs import analysis_settings
    from memcart.analysis.trials import ablation

    plan = ablation.Ablation(grid, regions, train_on or (), remove, seeds, comet)
    with working() as display:
        summary = ablation.ablate(folder, plan, analysis_settings(folder, given), display)
    show_findings([*_describe_arms(summary), "", *_describe_differences(summary)], summary)
    return folder


@with_options(reading, tracked, assigned)
def distil(
    folder: RunFolderArgument,
    teacher: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE",
            help="Change a setting of the teacher's recipe.  [default: the run's recipe, twice as "
            "wide and trained three times as long]",
        ),
    ] = None,
    adaptive: Annotated[
        bool,
        typer.Option(
            help="Also train students of a teacher that is fine-tuned on the pairs that it "
            "translates best."
        ),
    ] = True,
    seeds: _Seeds = 3,
    comet: _Comet = None,
    *,
    given: "Given",
) -> str:
    """Measure how much memorisation distilled students inherit from their teacher.

    CORPUS is the test set. Students train on the teacher's translations, and baselines on the
    original corpus. Run the command again to resume.

    \b
    Example:
      memcart distil runs/news test.en test.de --seeds 2
    """
    from memcart.analysis.inputs import analysis_settings
    from memcart.analysis.trials import distillation
    from memcart.ensemble.given import from_assignments

    changes = from_assignments(teacher or [], "--teacher")
    plan = distillation.Distillation(changes, adaptive, seeds, comet)
    with working() as display:
        summary = distillation.distil(folder, plan, analysis_settings(folder, given), display)
    show_findings(_describe_differences(summary), summary)
    return folder


def _describe_arms(summary: dict[str, Any]) -> Iterator[str]:
    head = "Removed" if summary["removes"] else "Trained on"
    yield f"{head:36}{'pairs':>10}{'tokens':>8}{SCORE_HEADS}"
    for arm in summary["arms"]:
        yield f"  {_short(arm['arm']):34}{arm['pairs']:10,.0f}{arm['share']:8.1%}{scores_of(arm)}"


def _describe_differences(summary: dict[str, Any]) -> Iterator[str]:
    from memcart.report.trials import MEASURES

    for measure, rows in groupby(summary["differences"], lambda row: row["measure"]):
        yield f"{MEASURES[measure]:36}{'mean':>10}{'control':>9}  difference (95% interval)"
        for row in rows:
            name = _short(row["arm"])
            if "means" in summary:
                name += f" against {row['control']}"
            yield f"  {name:34}{_figures(row)}"
    yield from summary["test"]["signatures"].values()


def _figures(row: dict[str, Any]) -> str:
    if row["difference"] is None:
        return f"{'-':>10}"
    ends = "needs two seeds" if row["low"] is None else "{low:+.3f} to {high:+.3f}".format(**row)
    return f"{row['mean']:10.3f}{row['mean_control']:9.3f}{row['difference']:+10.3f} ({ends})"


def _short(name: str) -> str:
    return printable(name if len(name) <= 33 else f"...{name[-30:]}")

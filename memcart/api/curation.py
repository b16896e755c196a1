"""The functions that choose pairs from a map, and measure what pairs do to a model."""

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from memcart.api.arguments import (
    Corpus,
    SettingsMapping,
    open_display,
    parse_settings,
    public,
)
from memcart.errors import require
from memcart.uris import PathLike

if TYPE_CHECKING:
    import polars as pl


_Points = str | Sequence[Sequence[float]]


@public
def clean(
    corpus: Corpus,
    langs: str | None = None,
    *,
    to: PathLike | None = None,
    report: PathLike | None = None,
    encoder: PathLike | None = None,
    precision: float | str | None = None,
    share: float | str | None = None,
    decisions: PathLike | None = None,
    keep_duplicates: bool = False,
    overwrite: bool = False,
    settings: SettingsMapping = None,
    progress: bool = True,
) -> "pl.DataFrame | dict[str, Any]":
    """Find the bad pairs of a corpus, and write it without them, as `memcart clean` does.

    Args:
        corpus: One file, two line-parallel files, or a run folder.
        langs: The language pair, such as en-de, unless the files or the run tell it.
        to: The file to write. With the corpus's own ending, it is a copy that lacks the dropped
            records. A language as the ending gives two Moses files.
        report: Also list every record with its score and reason in this file, whose name ends in
            .tsv, .csv, .jsonl, .parquet or, for a spreadsheet, .xlsx.
        encoder: Also compare the sides with this multilingual sentence encoder, such as
            sentence-transformers/LaBSE, from the Hugging Face hub or a folder.
        precision: Drop as many pairs as possible while this share of them, such as 90%, is expected
            to be bad. By default, every pair that is likelier bad than good is dropped.
        share: Drop this share of the pairs, such as 10%, starting with the most suspect.
        decisions: Keep and drop the pairs that you marked on map.html, as this file lists them.
        keep_duplicates: Keep pairs that repeat another, exactly or but for case and punctuation.
        overwrite: Replace an output file that exists.
        settings: Any other settings, by the keys that the manual lists.
        progress: Show progress and warnings on standard error.

    Returns:
        Without `to`, the report as a Polars frame. With `to`, a summary with the `files`, the
        numbers of `records` and of those `kept`, those `dropped` by reason, and the `cut_off`. It
        also has the number of `suspects` that the cut-off dropped, and the `expected_good` ones.
    """
    from memcart.analysis.cleaning import Outputs, clean_corpus
    from memcart.analysis.dropping import Policy

    to, report, encoder, decisions = (
        None if path is None else os.fspath(path) for path in (to, report, encoder, decisions)
    )
    policy = Policy.parse(precision, share, decisions, keep_duplicates)
    checked = parse_settings(
        to or ".", settings, corpus=() if corpus is None else corpus, langs=langs
    )
    with open_display(progress) as display:
        table, summary = clean_corpus(
            checked, encoder, policy, Outputs(to, report, overwrite), display
        )
    return table if to is None else summary


@public
def select(
    folder: PathLike,
    langs: str | None = None,
    *,
    to: PathLike | None = None,
    where: str | None = None,
    lines: PathLike | Iterable[int] | None = None,
    polygon: _Points | None = None,
    top: float | str | None = None,
    budget: int | None = None,
    by: str | None = None,
    complement: bool = False,
    decisions: PathLike | None = None,
    control: PathLike | None = None,
    seed: int = 1,
    overwrite: bool = False,
    record: bool = True,
    settings: SettingsMapping = None,
    progress: bool = True,
) -> "pl.DataFrame | dict[str, dict[str, Any]]":
    """Return or write the pairs of a map that meet your criteria, as `memcart select` does.

    `lines` can also be a list of numbers, and `polygon` a list of corners.

    Args:
        folder: The run folder, or a language pair's folder in it, as a path or URI.
        langs: The language pair to use, if the run has several.
        to: The file to write. Its name ends in .tsv, .csv, .jsonl, .parquet or, for a spreadsheet,
            .xlsx. A language as the ending gives two Moses files.
        where: Keep the pairs that meet this condition on the columns and features, such as
            "cm > 0.3 and gs < 0.1".
        lines: Keep the pairs whose line numbers this file lists, as map.html exports them.
        polygon: Keep the pairs within this polygon, given as "TM,GS TM,GS TM,GS ...".
        top: Keep the highest pairs according to `by`: a share such as 10% or 0.1, or a whole number
            of pairs.
        budget: Keep the highest pairs according to `by`, up to this many source subwords in all.
        by: The column or expression to rank by. For example, -gs puts the lowest GS first. The
            default is cm for `top`, and a random order for `budget`.
        complement: Take all usable pairs except the selected ones.
        decisions: Then add the pairs that you marked to keep on map.html, and remove those to drop,
            as this file lists them.
        control: Also write random pairs with as many source subwords to this file.
        seed: The random seed for `control` and `budget`.
        overwrite: Replace an output file that exists.
        record: Keep a figure of the written selection in the run folder, and log it to MLflow.
        settings: Any other settings, by the keys that the manual lists.
        progress: Show progress and warnings on standard error.

    Returns:
        Without `to`, the selected pairs as a Polars frame, and nothing is written. With `to`, the
        `files`, `pairs`, `subwords` and `share` of the `selection` and of any `control`.
    """
    from memcart.analysis.selection import Criteria
    from memcart.analysis.subcorpus import read_selection, write_selection

    criteria = Criteria(
        where=where,
        lines=lines,
        polygon=polygon,
        top=top,
        budget=budget,
        by=by,
        complement=complement,
        decisions=decisions,
        seed=seed,
    )
    checked = parse_settings(folder, settings)
    with open_display(progress) as display:
        if to is None:
            require(control is None, "--control needs --to, since both are written to files.")
            return read_selection(folder, langs, criteria, display)
        files = os.fspath(to), None if control is None else os.fspath(control)
        return write_selection(
            folder, langs, criteria, *files, overwrite, checked if record else None, display
        )


@public
def ablate(
    folder: PathLike,
    langs: str | None = None,
    *,
    test: Corpus,
    grid: int | None = None,
    regions: _Points | None = None,
    train_on: PathLike | Sequence[PathLike] = (),
    remove: float | str = 0.05,
    seeds: int = 3,
    comet: str | None = None,
    settings: SettingsMapping = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Train without regions of the map, or on selections, as `memcart ablate` does.

    Give one of `grid`, `regions` and `train_on`. `regions` can also be a list of points. Call the
    function again to resume.

    Args:
        folder: The run folder, or a language pair's folder in it, as a path or URI.
        langs: The language pair to use, if the run has several.
        test: The test set, in any format that a corpus can have.
        grid: Remove one region around each point of a grid with this many steps on each axis. 10
            steps give 55 regions.
        regions: Remove one region around each of these points, given as "TM,GS TM,GS ...".
        train_on: Train on a selection, in a file that `memcart select` wrote.
        remove: The size of each region, as a share of the corpus's source subwords, such as 10%.
        seeds: The number of models to train on each training set.
        comet: Also report COMET, by running this command of yours, such as "comet-score".
        settings: Any other settings, by the keys that the manual lists.
        progress: Show progress and warnings on standard error.

    Returns:
        A summary, whose `differences` has a row for each measure and training set.
    """
    from memcart.analysis.trials import ablation

    paths = [train_on] if isinstance(train_on, str | os.PathLike) else train_on
    files = [os.fspath(path) for path in paths]
    design = ablation.Ablation(grid, regions, files, remove, seeds, comet)
    checked = parse_settings(folder, settings, corpus=test, langs=langs)
    with open_display(progress) as display:
        return ablation.ablate(folder, design, checked, display)


@public
def distil(
    folder: PathLike,
    langs: str | None = None,
    *,
    test: Corpus,
    teacher: SettingsMapping = None,
    adaptive: bool = True,
    seeds: int = 3,
    comet: str | None = None,
    settings: SettingsMapping = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Compare a teacher, its students and baselines, as `memcart distil` does.

    Args:
        folder: The run folder, or a language pair's folder in it, as a path or URI.
        langs: The language pair to use, if the run has several.
        test: The test set, in any format that a corpus can have.
        teacher: Settings of the teacher's recipe to change, such as training.epochs. By default it
            is the run's recipe, twice as wide and trained three times as long.
        adaptive: Also train students of a teacher that is fine-tuned on the pairs that it
            translates best.
        seeds: The number of models to train on each training set.
        comet: Also report COMET, by running this command of yours, such as "comet-score".
        settings: Any other settings, by the keys that the manual lists.
        progress: Show progress and warnings on standard error.

    Returns:
        A summary, with the `means` of each kind of model and their `differences`.
    """
    from memcart.analysis.trials import distillation
    from memcart.config import from_mapping

    changes = from_mapping(teacher or {}, "--teacher")
    design = distillation.Distillation(changes, adaptive, seeds, comet)
    checked = parse_settings(folder, settings, corpus=test, langs=langs)
    with open_display(progress) as display:
        return distillation.distil(folder, design, checked, display)

"""The functions that explain a finished map, predict a new one, or run a study."""

import os
from collections.abc import Sequence
from typing import Any

from memcart.api.arguments import (
    Corpus,
    SettingsMapping,
    collect_overrides,
    open_display,
    parse_settings,
    public,
)
from memcart.errors import require
from memcart.uris import PathLike


@public
def features(
    folder: PathLike,
    langs: str | None = None,
    *,
    back_translation: PathLike = "train",
    alignment: bool = True,
    settings: SettingsMapping = None,
    progress: bool = True,
) -> dict[str, dict[str, Any]]:
    """Write `features.parquet` and relate it to the map, as `memcart features` does.

    Args:
        folder: The run folder, or a language pair's folder in it, as a path or URI.
        langs: The language pairs to use, such as en-de,en-nl. The default is all of them.
        back_translation: Where back-translations come from: "train", which trains two reverse
            models; "none"; the folder of a reverse model; or a file with one line for each record.
        alignment: Compute the features that need word alignments, with eflomal.
        settings: Any other settings, by the keys that the manual lists.
        progress: Show progress and warnings on standard error.

    Returns:
        For each language pair, a summary with `correlations` and `missing`.
    """
    from memcart.analysis.features.analysis import analyse_features

    how, checked = os.fspath(back_translation), parse_settings(folder, settings)
    with open_display(progress) as display:
        return analyse_features(folder, langs, how, alignment, checked, display)


@public
def label_sheet(
    folder: PathLike,
    langs: str | None = None,
    *,
    to: PathLike,
    pairs: int = 250,
    seed: int = 1,
    overwrite: bool = False,
) -> int:
    """Write pairs from all over the map for people to label, as `memcart labels draw` does.

    Args:
        folder: The run folder, or a language pair's folder in it, as a path or URI.
        langs: The language pair to use, if the run has several.
        to: The sheet to write, as an .xlsx or .csv file.
        pairs: The largest number of pairs to put in the sheet.
        seed: The random seed for the choice of pairs.
        overwrite: Replace an output file that exists.

    Returns:
        The number of pairs in the sheet.
    """
    from memcart.analysis.labels import write_sheet

    return write_sheet(folder, langs, os.fspath(to), pairs, seed, overwrite)


@public
def labels(
    folder: PathLike,
    langs: str | None = None,
    *,
    sheet: PathLike,
    settings: SettingsMapping = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Place a filled-in sheet on the map, as `memcart labels read` does.

    Args:
        folder: The run folder, or a language pair's folder in it, as a path or URI.
        langs: The language pair to use, if the run has several.
        sheet: The filled-in sheet, as an xlsx, CSV or TSV file.
        settings: Any other settings, by the keys that the manual lists.
        progress: Show progress and warnings on standard error.

    Returns:
        A summary, whose `labels` has each label's count and mean scores.
    """
    from memcart.analysis.labels import analyse_labels

    checked = parse_settings(folder, settings)
    with open_display(progress) as display:
        return analyse_labels(folder, langs, os.fspath(sheet), checked, display)


@public
def phrases(
    folder: PathLike,
    langs: str | None = None,
    *,
    file: PathLike,
    settings: SettingsMapping = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Compare the pairs that contain a listed phrase with controls, as `memcart phrases` does.

    Args:
        folder: The run folder, or a language pair's folder in it, as a path or URI.
        langs: The language pair to use, if the run has several.
        file: A file with one phrase on each line. A tab and the kind of phrase may follow.
        settings: Any other settings, by the keys that the manual lists.
        progress: Show progress and warnings on standard error.

    Returns:
        A summary, whose `differences` has a row for each kind and score.
    """
    from memcart.analysis.phrases import analyse_phrases

    checked = parse_settings(folder, settings)
    with open_display(progress) as display:
        return analyse_phrases(folder, langs, os.fspath(file), checked, display)


@public
def signals(
    folder: PathLike,
    langs: str | None = None,
    *,
    settings: SettingsMapping = None,
    progress: bool = True,
) -> dict[str, dict[str, Any]]:
    """Train one model on the whole corpus and write `signals.parquet`, as `memcart signals` does.

    Args:
        folder: The run folder, or a language pair's folder in it, as a path or URI.
        langs: The language pairs to use, such as en-de,en-nl. The default is all of them.
        settings: Any other settings, by the keys that the manual lists.
        progress: Show progress and warnings on standard error.

    Returns:
        For each language pair, a summary with `correlations`.
    """
    from memcart.analysis.signals import analyse_signals

    with open_display(progress) as display:
        return analyse_signals(folder, langs, parse_settings(folder, settings), display)


@public
def attribute(
    folder: PathLike,
    langs: str | None = None,
    *,
    source: str | None = None,
    output: str | None = None,
    instead: str | None = None,
    cases: Corpus | None = None,
    top: int = 10,
    verify: bool = False,
    seeds: int = 3,
    settings: SettingsMapping = None,
    progress: bool = True,
) -> dict[str, Any]:
    """List the training pairs that most support an output, as `memcart attribute` does.

    Give either `source` and `output`, or `cases`. Call the function again to resume.

    Args:
        folder: The run folder, or a language pair's folder in it, as a path or URI.
        langs: The language pair to use, if the run has several.
        source: The text that the model was given.
        output: The output to explain.
        instead: The right output. Only the differences from it are then explained.
        cases: Sources and their outputs, in any format that a corpus can have. A table may have
            the columns source, output and instead.
        top: The number of pairs to list for each case.
        verify: Train models without the listed pairs and without as many random ones, and report
            how much the output's log-probability falls.
        seeds: The number of models that `verify` trains on each training set.
        settings: Any other settings, by the keys that the manual lists.
        progress: Show progress and warnings on standard error.

    Returns:
        A summary with the `cases`, their listed `pairs`, and the rows of the `verification`.
    """
    from memcart.analysis.attribution import analysis
    from memcart.analysis.attribution.cases import make_case

    require(
        cases is None or source is output is instead is None,
        "Give either a file of cases, or --source, --output and --instead, but not both.",
    )
    case = make_case(source, output, instead) if cases is None else None
    plan = analysis.Attribution(case, top, verify, seeds)
    checked = parse_settings(folder, settings, corpus=cases)
    with open_display(progress) as display:
        return analysis.attribute(folder, langs, plan, checked, display)


@public
def fit_proxy(
    folder: PathLike,
    langs: str | None = None,
    *,
    signals: bool = False,
    seed: int = 1,
    settings: SettingsMapping = None,
    progress: bool = True,
) -> dict[str, dict[str, Any]]:
    """Fit a proxy and test it on each of the run's language pairs, as `memcart proxy fit` does.

    Args:
        folder: The run folder, or a language pair's folder in it, as a path or URI.
        langs: The language pairs to fit on. The default is each of them in turn.
        signals: Predict from the training signals as well as the features.
        seed: The random seed for the test split and the initial weights.
        settings: Any other settings, by the keys that the manual lists.
        progress: Show progress and warnings on standard error.

    Returns:
        For each language pair, a summary with its `accuracy`. Its `folder` holds the proxy.
    """
    from memcart.analysis.proxy.fitting import fit_proxies

    with open_display(progress) as display:
        return fit_proxies(folder, langs, signals, seed, parse_settings(folder, settings), display)


@public
def predict_map(
    proxy: PathLike,
    corpus: Corpus,
    *,
    out: PathLike,
    langs: str | Sequence[str] | None = None,
    back_translation: PathLike = "train",
    settings: SettingsMapping = None,
    progress: bool = True,
) -> dict[str, dict[str, Any]]:
    """Predict the map of a new corpus with a proxy, as `memcart proxy predict` does.

    `corpus` and `langs` are as for `run`.

    Args:
        proxy: The folder of a fitted proxy.
        out: The folder for the predicted map, as a path or URI. You can then use it as a run folder
            to select from and to ablate.
        back_translation: Where back-translations come from: "train", which trains two reverse
            models; "none"; the folder of a reverse model; or a file with one line for each record.
        settings: Any other settings, by the keys that the manual lists.
        progress: Show progress and warnings on standard error.

    Returns:
        For each language pair, a summary with the `mean` scores.
    """
    from memcart.analysis.proxy.prediction import predict_maps

    overrides = collect_overrides(settings=settings, corpus=corpus, out=out, langs=langs)
    with open_display(progress) as display:
        return predict_maps(os.fspath(proxy), overrides, os.fspath(back_translation), display)


@public
def study(
    name: str, data: Any = None, *, out: PathLike, progress: bool = True, **options: Any
) -> dict[str, Any]:
    """Run a study, as `memcart study NAME` does. Call it again to resume.

    Args:
        name: One of the studies that `memcart study` lists.
        data: The study's file. A table of texts and labels may also be a frame or a list of pairs.
        out: The folder for the results, as a path or URI.
        progress: Show progress and warnings on standard error.
        options: The options of the command, with `_` in place of `-`.

    Returns:
        The content of `summary.json`, and its `folder`. `tables` has the rows of the main tables.
    """
    from memcart.studies.pipeline import run_study

    with open_display(progress) as display:
        summary = run_study(name, collect_overrides(data=data, out=out, **options), display)
        for warning in summary["warnings"]:
            display.warn(warning)
    return summary

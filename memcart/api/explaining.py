"""Explaining a finished map."""

import os
from collections.abc import Mapping
from typing import Any

from memcart.api.arguments import Path, settings_for, shown


def features(
    folder: Path,
    langs: str | None = None,
    *,
    back_translation: Path = "train",
    alignment: bool = True,
    settings: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> dict[str, dict[str, Any]]:
    """Write `features.parquet` and relate it to the map, as `memcart features` does.

    Args:
        folder: A run folder or a language pair's folder in it; a path or URI.
        langs: Which language pair. By default, all.
        back_translation: "train", "none", a reverse model's folder, or a file of translations.
        alignment: Align the words with eflomal.
        settings: What `--set` takes, such as `{"tracking_uri": "http://localhost:5000"}`.
        progress: Show progress and warnings on standard error.

    Returns:
        For each language pair, a summary with `correlations` and `missing`.
    """
    from memcart.analysis.features.analysis import analyse_features

    with shown(progress) as display:
        how = os.fspath(back_translation), alignment, settings_for(folder, settings), display
        return analyse_features(folder, langs, *how)


def label_sheet(
    folder: Path,
    langs: str | None = None,
    *,
    to: Path,
    pairs: int = 250,
    seed: int = 1,
    overwrite: bool = False,
) -> int:
    """Write pairs from all over the map for people to label, as `memcart labels draw` does.

    Args:
        folder: A run folder or a language pair's folder in it; a path or URI.
        langs: Which language pair, if the run has several.
        to: An .xlsx or .csv file.
        pairs: The largest number of pairs to put in the sheet.
        seed: The random seed for the choice of pairs.
        overwrite: Replace a file that exists.

    Returns:
        The number of pairs in the sheet.
    """
    from memcart.analysis.labels import write_sheet

    return write_sheet(folder, langs, os.fspath(to), pairs, seed, overwrite)


def labels(
    folder: Path,
    langs: str | None = None,
    *,
    sheet: Path,
    settings: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Place a filled-in sheet on the map, as `memcart labels read` does.

    Args:
        folder: A run folder or a language pair's folder in it; a path or URI.
        langs: Which language pair, if the run has several.
        sheet: That of `label_sheet`, as CSV, TSV or xlsx.
        settings: What `--set` takes.
        progress: Show progress and warnings on standard error.

    Returns:
        A summary, whose `labels` has each label's count and mean scores.
    """
    from memcart.analysis.labels import analyse_labels

    with shown(progress) as display:
        return analyse_labels(
            folder, langs, os.fspath(sheet), settings_for(folder, settings), display
        )


def phrases(
    folder: Path,
    langs: str | None = None,
    *,
    file: Path,
    settings: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Compare the pairs that hold a listed phrase with controls, as `memcart phrases` does.

    Args:
        folder: A run folder or a language pair's folder in it; a path or URI.
        langs: Which language pair, if the run has several.
        file: A phrase on each line. A tab and its kind may follow.
        settings: What `--set` takes.
        progress: Show progress and warnings on standard error.

    Returns:
        A summary, whose `differences` has a row for each kind and score.
    """
    from memcart.analysis.phrases import analyse_phrases

    with shown(progress) as display:
        return analyse_phrases(
            folder, langs, os.fspath(file), settings_for(folder, settings), display
        )

"""Predicting a map without an ensemble."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from memcart.api.arguments import Corpus, Path, gathered, settings_for, shown


def signals(
    folder: Path,
    langs: str | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> dict[str, dict[str, Any]]:
    """Train one model on the whole corpus and write `signals.parquet`, as `memcart signals` does.

    Args:
        folder: A run folder or a language pair's folder in it; a path or URI.
        langs: Which language pair. By default, all.
        settings: What `--set` takes.
        progress: Show progress and warnings on standard error.

    Returns:
        For each language pair, a summary with `correlations`.
    """
    from memcart.analysis.signals import analyse_signals

    with shown(progress) as display:
        return analyse_signals(folder, langs, settings_for(folder, settings), display)


def fit_proxy(
    folder: Path,
    langs: str | None = None,
    *,
    signals: bool = False,
    seed: int = 1,
    settings: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> dict[str, dict[str, Any]]:
    """Fit a proxy and test it on each of the run's language pairs, as `memcart proxy fit` does.

    Args:
        folder: A run folder or a language pair's folder in it; a path or URI.
        langs: The language pair to fit on. By default, each in turn.
        signals: Use the training signals beside the features.
        seed: Decides the split and the first weights.
        settings: What `--set` takes.
        progress: Show progress and warnings on standard error.

    Returns:
        For each language pair, a summary with its `accuracy`. Its `folder` holds the proxy.
    """
    from memcart.analysis.proxy.fitting import fit_proxies

    with shown(progress) as display:
        return fit_proxies(folder, langs, signals, seed, settings_for(folder, settings), display)


def predict_map(
    proxy: Path,
    corpus: Corpus,
    *,
    out: Path,
    langs: str | Sequence[str] | None = None,
    back_translation: Path = "train",
    settings: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> dict[str, dict[str, Any]]:
    """Place a corpus on the map by a proxy, as `memcart proxy predict` does.

    Args:
        proxy: The folder that `fit_proxy` names.
        corpus: As `run` takes it.
        out: A run folder, which `load_map`, `select` and `ablate` then take.
        langs: Such as "en-de", or several.
        back_translation: As for `features`, if the proxy needs it.
        settings: What `--set` takes.
        progress: Show progress and warnings on standard error.

    Returns:
        For each language pair, a summary with the `mean` scores.
    """
    from memcart.analysis.proxy.prediction import predict_maps

    given = gathered(settings, corpus=corpus, out=out, langs=langs)
    with shown(progress) as display:
        return predict_maps(os.fspath(proxy), given, os.fspath(back_translation), display)

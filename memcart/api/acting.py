"""Acting on a map: choosing pairs, and finding out what they do to a model."""

import os
import pathlib
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from memcart.api.arguments import Corpus, Path, gathered, settings_for, shown
from memcart.errors import require

if TYPE_CHECKING:
    from memcart.inference.trained import NamedModel

_Points = Sequence[Sequence[float]]


def select(
    folder: Path,
    langs: str | None = None,
    *,
    to: Path,
    where: str | None = None,
    lines: Path | Iterable[int] | None = None,
    polygon: _Points | None = None,
    top: float | None = None,
    budget: int | None = None,
    by: str | None = None,
    complement: bool = False,
    control: Path | None = None,
    seed: int = 1,
    overwrite: bool = False,
    record: bool = True,
    settings: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> dict[str, dict[str, Any]]:
    """Write part of a map's corpus, as `memcart select` does.

    Args:
        folder: A run folder or a language pair's folder in it; a path or URI.
        langs: Which language pair, if the run has several.
        to: Ends in .tsv, .csv, .jsonl, .parquet or .xlsx; or in a language, for a Moses pair.
        where: A condition, such as "cm > 0.3 and gs < 0.1".
        lines: Line numbers, or a file of them.
        polygon: Its corners, each as TM and GS.
        top: Keep the highest pairs: a share such as 0.1, or a whole number of pairs.
        budget: Keep the highest pairs, up to this many source subwords in all.
        by: What to rank by. By default CM for `top`, and chance for `budget`.
        complement: Write the other usable pairs instead.
        control: A second file, of random pairs with as many source subwords.
        seed: The random seed for `control` and `budget`.
        overwrite: Replace files that exist.
        record: Keep a figure of the selection in the run folder, and log it to MLflow.
        settings: What `--set` takes.
        progress: Show progress and warnings on standard error.

    Returns:
        For `selection` and `control`: `files`, `pairs`, `subwords` and `share`.
    """
    from memcart.analysis.selection import Criteria
    from memcart.analysis.subcorpus import write_selection

    share = None if top is None else f"{top:.12f}" if isinstance(top, float) else str(top)
    chosen_lines = (
        _path(lines) if lines is None or isinstance(lines, str | os.PathLike) else list(lines)
    )
    criteria = Criteria(where, chosen_lines, _spelt(polygon), share, budget, by, complement, seed)
    names = os.fspath(to), None if control is None else os.fspath(control)
    recording = settings_for(folder, settings) if record else None
    with shown(progress) as display:
        return write_selection(folder, langs, criteria, names, overwrite, recording, display)


def ablate(
    folder: Path,
    langs: str | None = None,
    *,
    test: Corpus,
    grid: int | None = None,
    regions: _Points | None = None,
    train_on: Path | Sequence[Path] = (),
    remove: float = 0.05,
    seeds: int = 3,
    comet: str | None = None,
    settings: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Train without regions of the map, or on selections, as `memcart ablate` does.

    Give one of `grid`, `regions` and `train_on`. Calling it again resumes.

    Args:
        folder: A run folder or a language pair's folder in it; a path or URI.
        langs: Which language pair, if the run has several.
        test: The test set, as `run` takes a corpus.
        grid: Steps along each axis; 10 gives 55 regions.
        regions: Their centres, each as TM and GS.
        train_on: Files that `select` wrote.
        remove: The share of the source subwords that a region takes.
        seeds: Models for each training set.
        comet: The command line of your `comet-score`.
        settings: What `--set` takes.
        progress: Show progress and warnings on standard error.

    Returns:
        A summary, whose `differences` has a row for each measure and training set.
    """
    from memcart.analysis.trials import ablation

    files = [train_on] if isinstance(train_on, str | os.PathLike) else train_on
    named = [os.fspath(file) for file in files]
    plan = ablation.Ablation(grid, _spelt(regions), named, _number(remove), seeds, comet)
    checked = settings_for(folder, settings, corpus=test, langs=langs)
    with shown(progress) as display:
        return ablation.ablate(folder, plan, checked, display)


def distil(
    folder: Path,
    langs: str | None = None,
    *,
    test: Corpus,
    teacher: Mapping[str, Any] | None = None,
    adaptive: bool = True,
    seeds: int = 3,
    comet: str | None = None,
    settings: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Compare a teacher, its students and baselines, as `memcart distil` does.

    Args:
        folder: A run folder or a language pair's folder in it; a path or URI.
        langs: Which language pair, if the run has several.
        test: The test set, as `run` takes a corpus.
        teacher: Changes to its recipe, such as `{"training.epochs": 60}`.
        adaptive: Also train students of a teacher that is fine-tuned on its best pairs.
        seeds: Models of each kind, beside the one teacher.
        comet: The command line of your `comet-score`.
        settings: What `--set` takes.
        progress: Show progress and warnings on standard error.

    Returns:
        A summary, with each kind's `means` and their `differences`.
    """
    from memcart.analysis.trials import distillation
    from memcart.ensemble.given import from_mapping

    plan = distillation.Distillation(from_mapping(teacher or {}, "teacher"), adaptive, seeds, comet)
    checked = settings_for(folder, settings, corpus=test, langs=langs)
    with shown(progress) as display:
        return distillation.distil(folder, plan, checked, display)


def audit(
    model: Path,
    corpus: Corpus = None,
    *,
    out: Path,
    langs: str | None = None,
    dictionaries: Path | None = None,
    sentencepiece: Path | None = None,
    settings: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Measure how often a model recites and hallucinates, as `memcart audit` does.

    Args:
        model: A model's folder in a run, or a fairseq checkpoint.
        corpus: What it was trained on, as `run` takes it. A run's model knows its own.
        out: A folder for the results.
        langs: Such as "en-de", for a fairseq checkpoint.
        dictionaries: The folder of fairseq's `dict.LANG.txt`.
        sentencepiece: The model that tokenises the text for a fairseq checkpoint.
        settings: What `--set` takes.
        progress: Show progress and warnings on standard error.

    Returns:
        A summary, whose `rates` has a row for each measure.
    """
    from memcart.analysis.harm.audit import audit_model

    named = _named(model, dictionaries, sentencepiece)
    given = gathered(settings, corpus=corpus, langs=langs)
    with shown(progress) as display:
        return audit_model(named, given, os.fspath(out), display)


def translate(
    model: Path,
    sentences: Iterable[str],
    *,
    beam: int = 5,
    langs: str | None = None,
    dictionaries: Path | None = None,
    sentencepiece: Path | None = None,
    progress: bool = True,
) -> list[str]:
    """Translate, as `memcart translate` does. A blank or overlong sentence gives "".

    Args:
        model: A model's folder in a run, or a fairseq checkpoint.
        sentences: In the source language.
        beam: The beam size. 1 means greedy decoding.
        langs: Such as "en-de", for a fairseq checkpoint.
        dictionaries: The folder of fairseq's `dict.LANG.txt`.
        sentencepiece: The model that tokenises the text for a fairseq checkpoint.
        progress: Show warnings on standard error.
    """
    from memcart.inference.translations import translations

    texts = list(sentences)
    require(
        not isinstance(sentences, str) and all(isinstance(text, str) for text in texts),
        "sentences must be a list of strings.",
    )
    trained = _named(model, dictionaries, sentencepiece).load(langs)
    with shown(progress) as display:
        return list(translations(trained, texts, beam, display.warn))


def _named(model: Path, dictionaries: Path | None, sentencepiece: Path | None) -> "NamedModel":
    from memcart.inference.trained import NamedModel

    return NamedModel(os.fspath(model), _path(dictionaries), _path(sentencepiece))


def _path(path: Path | None) -> pathlib.Path | None:
    return None if path is None else pathlib.Path(path)


def _spelt(points: _Points | str | None) -> str | None:
    """Write points as the command line takes them, so that one parser checks both."""
    if points is None or isinstance(points, str):
        return points
    return " ".join(",".join(map(_number, point)) for point in points)


def _number(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:.12f}".rstrip("0").removesuffix(".")

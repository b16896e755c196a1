"""Back-translation of each usable pair's target into the source language."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from memcart.analysis.context import AnalysisContext, TrainingSpec
from memcart.analysis.loaded_map import LoadedMap
from memcart.config import Settings
from memcart.corpus.files import lines_of
from memcart.corpus.languages import LanguagePair
from memcart.ensemble.preparation import split
from memcart.errors import require
from memcart.formatting import pluralise
from memcart.inference.models import RunModel
from memcart.jobs.job import FunctionJob
from memcart.modelling.dataset import Dataset, tokenise
from memcart.modelling.inference import Measurement, Translation
from memcart.models.backend import Pretrained
from memcart.storage.location import Location

Translate = Callable[[AnalysisContext], pl.Series]

_ROUND = -1
"""A round that no model of the map uses, so that this feature shares no noise with GS."""


def back_translators(
    how: str, maps: Sequence[LoadedMap], settings: Settings
) -> list[Translate | None]:
    """Return a back-translation function for each map, or None for each if `how` is `none`.

    `how` is the value of `--back-translation`. A model or file that it names is checked here,
    before any work starts.
    """
    if how in ("train", "none"):
        return [_by_halves if how == "train" else None] * len(maps)
    require(
        len(maps) == 1 or "{src}" in how or "{tgt}" in how,
        f"--back-translation {how} can serve one language pair. Name it with --langs, or put "
        "{tgt} in the path.",
    )
    return [_find_translator(how, map_, settings) for map_ in maps]


def _find_translator(how: str, map_: LoadedMap, settings: Settings) -> Translate:
    wanted = map_.folder.languages.swap()
    how = how.replace("{src}", wanted.target).replace("{tgt}", wanted.source)
    place = Location.of(how)
    if place.names():
        model = RunModel.at(how)
        require(
            LanguagePair.parse(model.langs).fits(wanted),
            f"{how} translates {model.langs}, but back-translation needs {wanted}.",
        )
        return partial(_by_model, model)
    require(
        place.exists(),
        f"--back-translation {how}: give train, none, a model's folder or a file of translations.",
    )
    translations = _from_file(how, map_, settings)
    return lambda _: translations


def _from_file(file: str, map_: LoadedMap, settings: Settings) -> pl.Series:
    """Read the back-translations from a file with one line per record of the corpus.

    A sample keeps its corpus's line numbers but not its length, so then the file may be longer.
    """
    lines, last = pl.Series(lines_of(file, settings), dtype=pl.String), map_.table["line"][-1]
    is_sample = map_.is_partial
    is_left_over = (lines[last:].str.strip_chars() != "").any()
    require(
        len(lines) >= last and (is_sample or not is_left_over),
        f"{file} has {pluralise(len(lines), 'line')}, but the corpus has "
        f"{'at least ' if is_sample else ''}"
        f"{pluralise(last, 'record')}. Each needs its back-translation, or an empty line.",
    )
    return lines.gather(map_.usable["line"] - 1).str.strip_chars().replace("", None)


def _by_model(model: RunModel, context: AnalysisContext) -> pl.Series:
    folder = context.map_.folder
    tokens = folder.extra / f"tokens-{model.tokeniser.name}.arrow"
    dataset = Dataset(model.backend, model.tokeniser, tokens, "", is_reversed=True)
    job = FunctionJob(tokenise, folder.corpus, dataset, output=tokens)
    context.runner.run("Tokenising", {folder.langs: job})
    return _translate(
        {folder.langs: Measurement(dataset, model.checkpoint, Translation())}, context
    )


def _by_halves(context: AnalysisContext) -> pl.Series:
    """Train a reverse model on each half of the corpus, and translate the other half with it.

    A model would reproduce the pairs that it was trained on, so none translates its own half. If a
    model diverges, the half that it would translate has no translations.
    """
    folder, dataset = context.map_.folder, replace(context.map_.dataset, is_reversed=True)
    if isinstance(dataset.backend, Pretrained):
        context.display.warn(
            f"{folder.langs} has no back-translation, since a pretrained model's prompt goes one "
            "way. Name a reverse model or a file with --back-translation."
        )
        return _translate({}, context)
    drawn = pl.DataFrame(split(folder.corpus.read_table(), folder.design, _ROUND))
    halves = [context.store_rows(drawn.filter(half=half)["line"]) for half in (0, 1)]
    names = [f"{folder.langs} reverse model {half}" for half in (0, 1)]
    trained = context.train(
        {name: TrainingSpec(dataset, halves[n], n) for n, name in enumerate(names)}
    )
    measurements = {
        name: Measurement(dataset, trained[name].model.checkpoint, Translation(), halves[1 - n])
        for n, name in enumerate(names)
        if name in trained
    }
    return _translate(measurements, context)


def _translate(measurements: Mapping[str, Measurement], context: AnalysisContext) -> pl.Series:
    empty = pl.DataFrame(schema={"line": pl.Int64, "output": pl.String})
    tables = context.measure("Translating back", measurements).values()
    outputs = pl.concat([empty, *(table["line", "output"] for table in tables)])
    lines = context.map_.usable[["line"]]
    return lines.join(outputs, "line", "left", maintain_order="left")["output"]

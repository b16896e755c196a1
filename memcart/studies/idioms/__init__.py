"""Find which idioms a translation model paraphrases, and what differs inside it when it does.

The study uses keyword lists to label each translation as a paraphrase or as word for word. Given a
model, it then compares the two groups by attention, CCA similarity and linear probes. Finally, it
erases the directions that the probes use from the encoder's states, to see whether paraphrases
become word-for-word translations. The method is that of Dankers, Lucas and Titov (2022).

Examples:
  memcart study idioms magpie.tsv --keywords de.tsv --model MODEL --langs en-de --out studies/ours
  memcart study idioms magpie.tsv --keywords nl.tsv --outputs theirs.tsv --out studies/theirs
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import polars as pl
from pydantic import Field

from memcart.corpus.languages import LanguagePair
from memcart.corpus.settings import Count
from memcart.errors import require
from memcart.formatting import pluralise, printable
from memcart.inference.models import ModelRef
from memcart.models.backend import Hardware
from memcart.progress import Display
from memcart.studies.context import StudyContext
from memcart.studies.idioms import figures, results
from memcart.studies.idioms.analysis import InternalsAnalysis, InternalsSettings
from memcart.studies.idioms.labels import (
    ANNOTATION_COLUMNS,
    Keywords,
    join_keywords,
    label_translations,
    read_keywords,
    read_sentences,
)
from memcart.studies.idioms.positions import ModelInspector
from memcart.studies.options import Data, Place, Several
from memcart.studies.pipeline import StudyResults
from memcart.studies.systems import ModelSystem, Recorded, System, SystemOptions
from memcart.studies.tables import Table

_MOST_DIRECTIONS = 50
_FEWEST_WORDS_PER_DIMENSION, _MOST_FITTED_WORDS = 10, 100_000
_MOST_LITERAL_PARAPHRASED = 0.25
_SHORTEST_TRANSLATION = 3


class Options(SystemOptions, frozen=True):
    data: Data
    """Table of sentences, each with its idiom. To analyse a model's internals, it also needs the
    columns usage, mask and pos.
    """
    keywords: Data
    """Table with the english_keywords and literal_translations of each idiom."""
    model: Annotated[Place | None, Field(title="MODEL")] = None
    """Encoder-decoder model to study: a model of a run, a fairseq checkpoint or a pretrained model.
    """
    outputs: Data = None
    """Table of any system's translations, to label instead of running a model.  [default: the
    column model_output of FILE]
    """
    sample: Count | None = None
    """Number of sentences to use, drawn at random from those whose idiom has keywords."""
    erase_at: Several[Annotated[int, Field(ge=0)]] = ()
    """Encoder layers at which to erase directions; 0 is the embeddings.  [default: from 0 to two
    thirds of the encoder's depth]
    """
    directions: Count | None = None
    """Number of directions to erase in each layer.  [default: a tenth of the model's width, up to
    50]
    """


@dataclass(frozen=True)
class Inputs:
    """The checked sentences and keywords, and the system whose translations are labelled."""

    name: str
    sentences: pl.DataFrame
    keywords: dict[str, Keywords]
    system: System | None
    """The system that translates the sentences, or None if they come with their outputs."""
    settings: InternalsSettings | None
    """The settings for analysing the model's internals, or None if outputs are only labelled."""
    warnings: list[str]


def read(options: Options, display: Display) -> Inputs:
    """Read and check the sentences, the keywords and the system under test."""
    require(
        options.model is None or options.outputs is None,
        "Give either --model or --outputs, not both.",
    )
    table, keyword_table = Table.read(options.data, options), Table.read(options.keywords, options)
    all_sentences, keywords = read_sentences(table), read_keywords(keyword_table, options.seed)
    require(
        all_sentences["idiom"].is_in(list(keywords)).any(),
        f"{keyword_table.name} has keywords for none of the idioms of {table.name}, such as "
        f"{printable(all_sentences['idiom'][0], 60)!r}. The spelling must match exactly.",
    )
    permutation = np.random.default_rng(options.seed).permutation
    sentences = join_keywords(all_sentences, keywords)
    sentences = sentences[np.sort(permutation(len(sentences))[: options.sample])]
    system: System | None = None
    settings: InternalsSettings | None = None
    warnings: list[str] = []
    if options.model is not None:
        system = ModelSystem.find(options.model, options)
        if table.has(*ANNOTATION_COLUMNS):
            cca_sentences = all_sentences.filter(~pl.col("idiom").is_in(list(keywords)))
            settings = _plan_analysis(
                system.model,
                sentences,
                cca_sentences[permutation(len(cca_sentences))],
                table,
                options,
                warnings,
            )
        else:
            warnings.append(
                "To analyse the model's internals, FILE needs the columns usage, mask and pos."
            )
    elif options.outputs is not None:
        system = Recorded.read(options.outputs, options)
    else:
        require(
            table.has("model_output"),
            f"There is nothing to label. Give --model or --outputs, or add a column model_output "
            f"to {table.name}.",
        )
    name = Path((system or table).name).name
    return Inputs(name, sentences, keywords, system, settings, warnings)


def _plan_analysis(
    model: ModelRef,
    sentences: pl.DataFrame,
    cca_sentences: pl.DataFrame,
    table: Table,
    options: Options,
    warnings: list[str],
) -> InternalsSettings:
    """Check the sentences and options against the model, and plan the analysis of its internals.

    `cca_sentences` holds the sentences whose idiom has no keywords. If they have too few words,
    CCA is left out and a warning is appended to `warnings`.
    """
    inspector = ModelInspector(model.load(Hardware()))
    internals = inspector.internals
    cca_sentences = cca_sentences.filter(pl.col("mask").list.len().cum_sum() <= _MOST_FITTED_WORDS)
    for subset in sentences, cca_sentences:
        sources = inspector.trained.source(subset["sentence"].to_list()).to_pylist()
        for number, source in zip(subset["number"], sources, strict=True):
            require(
                (length := internals.locate_source(source).length) <= internals.max_positions,
                f"{table.name}, {table.unit} {number:,}: the sentence has {length:,} tokens, but "
                f"{options.model} accepts at most {internals.max_positions:,}.",
            )
    depth, width = len(internals.layers), internals.width
    layers = tuple(sorted(set(options.erase_at or range(2 * depth // 3 + 1))))
    require(layers[-1] <= depth, f"--erase-at must be from 0 to {depth}, the last encoder layer.")
    directions = options.directions or max(1, min(_MOST_DIRECTIONS, width // 10))
    require(directions < width, f"--directions must be below the model's width, which is {width}.")
    words, needed = cca_sentences["mask"].list.len().sum(), _FEWEST_WORDS_PER_DIMENSION * width
    if words < needed:
        cca_sentences = cca_sentences.clear()
        warnings.append(
            "The CCA measures were skipped. CCA is fitted on the sentences whose idiom has no "
            f"keywords. It needs {needed:,} words of such sentences, but FILE has only {words:,}."
        )
    return InternalsSettings(str(options.model), model, cca_sentences, layers, directions)


def run(inputs: Inputs, options: Options, study: StudyContext) -> StudyResults:
    """Translate and label the sentences, and then analyse the model's internals if planned."""
    sentences = inputs.sentences
    if inputs.system:
        outputs = inputs.system.answers(sentences["sentence"].to_list(), study)
        sentences = sentences.with_columns(output=pl.col("sentence").replace_strict(outputs))
    sentences = label_translations(sentences, inputs.keywords, options.seed).drop_nulls(
        "paraphrased"
    )
    require(len(sentences) > 0, f"All translations of {inputs.name} are empty.")
    parts = [_report_labels(sentences, inputs)]
    if inputs.settings:
        analysis = InternalsAnalysis(inputs.settings, sentences, study)
        language = LanguagePair.parse(options.langs).target if options.langs else ""
        parts += [
            analysis.compare_measures(),
            analysis.run_probes(),
            analysis.run_intervention(inputs.keywords, options.beam, language),
        ]
    return StudyResults(
        main={name: table for part in parts for name, table in part.main.items()},
        other_tables={
            name: table for part in parts for name, table in part.other_tables.items() if len(table)
        },
        figures={name: figure for part in parts for name, figure in part.figures.items()},
        warnings=[warning for part in parts for warning in part.warnings],
    )


def _report_labels(sentences: pl.DataFrame, inputs: Inputs) -> StudyResults:
    """Build the tables, figure and warnings that report on the labels."""
    has_frequencies = any(keywords.frequency is not None for keywords in inputs.keywords.values())
    main = {"labels": results.tabulate_labels(sentences, has_frequencies)}
    if "reference" in sentences.columns:
        main["references"] = results.compare_with_references(sentences)
    other_tables = {
        "sentences": sentences.drop("mask", "pos", "paraphrased_by_chance", strict=False),
        "idioms": results.tabulate_idioms(sentences),
    }
    figure = figures.draw_labels(main["labels"], inputs.name)
    warnings = [*inputs.warnings, *_list_warnings(sentences, main["labels"], inputs)]
    return StudyResults(
        main=main, other_tables=other_tables, figures={"labels": figure}, warnings=warnings
    )


def _list_warnings(sentences: pl.DataFrame, shares: pl.DataFrame, inputs: Inputs) -> Iterator[str]:
    """Yield warnings about empty translations and about labels that may be unreliable."""
    if empty := len(inputs.sentences) - len(sentences):
        yield f"Skipped {pluralise(empty, 'sentence')} with an empty translation."
    share = dict(shares["group", "paraphrased"].iter_rows())
    if share.get("literal", 0) > min(_MOST_LITERAL_PARAPHRASED, share.get("figurative", 1) / 2):
        yield (
            f"{share['literal']:.0%} of the literal uses are labelled as paraphrases. Any broken "
            "translation gets that label, so it may also be wrong for many figurative uses. Read "
            "sentences.csv, and check that --keywords is for the right language."
        )
    lists = (inputs.keywords[idiom].translations for idiom in sentences["idiom"].unique())
    if short := sum(
        any(len(word) < _SHORTEST_TRANSLATION for word in translations) for translations in lists
    ):
        yield (
            f"Paraphrases may be missed for {pluralise(short, 'idiom')}, because a literal "
            "translation of one or two letters matches inside many other words."
        )

"""Test whether a model translates compositionally, except where an idiom needs a paraphrase.

The study tests systematicity and substitutivity (a translation should change only where its source
does) and the overgeneralisation of idioms, following Dankers, Bruni and Hupkes (2022). By default
it generates English sentences and trains a small transformer to translate them into Dutch. To test
your own system in another target language, give that language's words through the options.

Examples:
  memcart study compositionality --out studies/toy
  memcart study compositionality paradox/ --model ck1.pt,ck30.pt --langs en-nl --out studies/nl
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Annotated, Literal

import polars as pl
from pydantic import Field

from memcart.corpus.languages import LanguagePair, fits
from memcart.corpus.settings import Count
from memcart.errors import InputError, require
from memcart.formatting import printable
from memcart.hashing import model_seed
from memcart.progress import Display
from memcart.studies.compositionality import generation
from memcart.studies.compositionality.evaluation import Evaluation, combine_evaluations
from memcart.studies.compositionality.lexicon import Bilingual
from memcart.studies.compositionality.measures import TargetLanguage, drop_literal_references
from memcart.studies.compositionality.results import Scores, build_results, read_released_scores
from memcart.studies.compositionality.suite import (
    CONJUNCTION,
    IDIOMS,
    NP_VP,
    SOURCES,
    SYNONYMS,
    UNITS,
    Entries,
    Suite,
    read_entries,
    read_items,
)
from memcart.studies.context import JobSpec, StudyContext
from memcart.studies.from_scratch import (
    Pairs,
    ScratchModel,
    ScratchOptions,
    TrainingSetup,
    learn,
    list_epoch_systems,
)
from memcart.studies.options import Data, Place, Several
from memcart.studies.pipeline import StudyResults
from memcart.studies.systems import ModelSystem, System
from memcart.studies.table_folder import TableFolder
from memcart.studies.tables import Table

Test = Literal["systematicity", "substitutivity", "overgeneralisation"]

_ITEMS = 240
_ENTRIES = {SYNONYMS: "synonyms", IDIOMS: "idioms"}
"""The name of both the option and the table that hold each test's entries."""


class Options(ScratchOptions, frozen=True):
    data: Annotated[Place | None, Field(title="DIR")] = None
    """Folder with the published tables, or with your own in the same layout.  [default: generate
    test items]
    """
    tests: Annotated[Several[Test], Field(title="NAME,...")] = ()
    """Tests to run: any of systematicity, substitutivity and overgeneralisation.  [default: all]"""
    sample: Count | None = None
    """Number of test items for each table and kind of input.  [default: 240, or all that DIR has]
    """
    examples: int = Field(8000, ge=100)
    """Number of sentence pairs to generate, or to draw from DIR, for training the transformer."""
    conjunction: str = Field("en", title="WORD")
    """The word for "and" in the target language."""
    agreeing: Annotated[Several[str], Field(title="A=B,...")] = ("het=de", "Het=De", "dat=die")
    """Target-language words that change with a noun's gender. Each A is read as B when outputs are
    compared.
    """
    synonyms: Data = None
    """Table of synonym pairs, with the columns id, en1, en2, translations, singular and plural.
    [default: the table in DIR, or the built-in pairs]
    """
    idioms: Data = None
    """Table of idioms, with the columns id, idiom, keywords and clause.  [default: the table in
    DIR, or the built-in idioms]
    """
    shortest_conjunct: Count = 5

    @property
    def is_dutch(self) -> bool:
        """Tell whether the target language and the conjunction are both Dutch."""
        language = LanguagePair.parse(self.langs).target if self.langs else "nl"
        return self.conjunction == "en" and fits(language, "nl")

    @property
    def target(self) -> TargetLanguage:
        """Check the options that describe the target language, and return them together."""
        require(len(self.conjunction.split()) == 1, "--conjunction must be one word.")
        agreeing = {}
        for rule in filter(None, self.agreeing):
            word, _, replacement = rule.partition("=")
            is_pair = len(word.split()) == len(replacement.split()) == 1
            require(is_pair, f"--agreeing: write WORD=WORD, not {printable(rule, 40)!r}.")
            agreeing[word.strip()] = replacement.strip()
        return TargetLanguage(self.conjunction.strip(), agreeing, self.shortest_conjunct)


@dataclass(frozen=True)
class Inputs:
    """The test suite, with either the user's checkpoints or data to train transformers on."""

    suite: Suite
    target: TargetLanguage
    checkpoints: Sequence[System]
    training: Pairs
    """The sentence pairs to train on. It is empty if there are checkpoints."""


def read(options: Options, display: Display) -> Inputs | Scores:
    """Read or generate the test items and any training data, or read the released scores."""
    target, checkpoints = options.target, options.find_checkpoints()
    tables = TableFolder(options.data, options) if options.data else None
    if options.released:
        require(
            not (options.tests or options.sample),
            "--released cannot be combined with --tests or --sample.",
        )
        if tables is None:
            raise InputError("--released needs DIR, the folder with the published tables.")
        return read_released_scores(tables, _load_entries(IDIOMS, tables, options))
    tests = _choose_tests(tables, options)
    entries = {test: _load_entries(test, tables, options) for test in tests if test in UNITS}
    items = {test: _load_items(test, entries.get(test, {}), tables, options) for test in tests}
    suite = Suite(items, entries)
    if not options.is_dutch:
        suite = _adapt_to_other_language(suite, tables is None, target.conjunction)
    suite = drop_literal_references(suite)
    if checkpoints:
        return Inputs(suite, target, checkpoints, ())
    held_out, random = set(suite.sources(*SOURCES)), Random(options.seed)
    if tables is None:
        return Inputs(
            suite, target, (), generation.generate_corpus(options.examples, held_out, random)
        )
    pairs = [
        *map(Bilingual._make, tables.table("synthetic_parallel").columns(en=str, nl=str).rows())
    ]
    pairs = generation.add_conjunctions(pairs, random)
    training = [pair for pair in pairs if pair.en not in held_out]
    require(
        bool(training),
        "Every sentence in synthetic_parallel is a test item, so none is left to train on.",
    )
    return Inputs(suite, target, (), random.sample(training, min(len(training), options.examples)))


def _choose_tests(tables: TableFolder | None, options: Options) -> list[str]:
    """Return the table names of the tests to run, checking that the system can take them."""
    tests = [test for test in SOURCES if test.startswith(options.tests or "")]
    if not (options.model or options.outputs):
        require(
            options.is_dutch and options.synonyms is None and options.idioms is None,
            "The transformers that the study trains know only its built-in English and Dutch. To "
            "test other words or languages, give --model or --outputs.",
        )
        if tables:
            require(
                tables.has("synthetic_parallel") and options.tests in ((), ("systematicity",)),
                "Give --model, --outputs or --released. Without them, the study can only test "
                "systematicity, by training on a table synthetic_parallel in DIR.",
            )
            tests = [NP_VP, CONJUNCTION]
    if tables is None:
        return tests
    for name in options.tests:
        tables.require_any(test for test in tests if test.startswith(name))
    tables.require_any(tests)
    return [*filter(tables.has, tests)]


def _load_entries(test: str, tables: TableFolder | None, options: Options) -> Entries:
    """Return a test's synonyms or idioms from their option, or else DIR, or else the lexicon."""
    if (file := getattr(options, _ENTRIES[test])) is not None:
        return read_entries(test, Table.read(file, options), with_clauses=tables is None)
    if tables:
        return read_entries(test, tables.table(_ENTRIES[test]), with_clauses=False)
    return generation.list_built_in_entries(test)


def _load_items(
    test: str, entries: Entries, tables: TableFolder | None, options: Options
) -> pl.DataFrame:
    """Generate a test's items, or read them from DIR and sample them."""
    if tables is None:
        random = Random(f"{options.seed} {test}")
        return generation.generate_items(test, options.sample or _ITEMS, entries, random)
    items = read_items(test, tables.table(test), entries)
    if not (options.model or options.outputs):
        items = items.filter(data="synthetic")
        require(len(items) > 0, f"{test} has no row with the value synthetic in the column data.")
    # Sample evenly over the entries, or over the templates if the test has no entries.
    turn = pl.int_range(pl.len()).shuffle(options.seed).over("data", UNITS.get(test, "template"))
    return items.filter(turn.rank("ordinal").over("data") <= (options.sample or len(items)))


def _adapt_to_other_language(suite: Suite, is_generated: bool, conjunction: str) -> Suite:
    """Adapt the test suite to a target language other than Dutch.

    Dutch entries raise an error. A test's references are dropped as Dutch if they were generated,
    or if most of those whose source has "and" lack `conjunction`.
    """
    for test, entries in suite.entries.items():
        require(
            not any(entry.is_dutch for entry in entries.values()),
            f"The {_ENTRIES[test]} are for Dutch. Give a table for your target language with "
            f"--{_ENTRIES[test]}, or leave {test} out of --tests.",
        )
    items = dict(suite.items)
    for test, test_items in items.items():
        references = test_items.filter(pl.col(SOURCES[test][0]).str.contains(" and "))["reference"]
        has_conjunction = [conjunction in text.split() for text in references if text]
        if is_generated or 2 * sum(has_conjunction) < len(has_conjunction):
            items[test] = test_items.with_columns(reference=pl.lit(""))
    return replace(suite, items=items)


def run(inputs: Inputs | Scores, options: Options, study: StudyContext) -> StudyResults:
    """Test the user's checkpoints or newly trained transformers, or report the released scores."""
    if isinstance(inputs, Scores):
        return build_results(inputs)
    suite, target = inputs.suite, inputs.target
    if inputs.checkpoints:
        last = inputs.checkpoints[-1]
        return combine_evaluations(
            [Evaluation.run(last, inputs.checkpoints, suite, target, study)], last.name
        )
    setup, watched = TrainingSetup(inputs.training, options.recipe), suite.sources(IDIOMS)
    jobs = {
        f"run {run}": JobSpec(model_seed(options.seed, run), learn, setup, watched, options.beam)
        for run in range(1, options.seeds + 1)
    }
    runs = []
    for name, result in study.run("Training", jobs).items():
        system = ModelSystem(name, ScratchModel(result), options.beam)
        epochs = list_epoch_systems(name, result) if watched else []
        runs.append(Evaluation.run(system, epochs, suite, target, study))
    return combine_evaluations(runs, "A small transformer")

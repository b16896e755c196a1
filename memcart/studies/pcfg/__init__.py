"""Test whether a model composes the functions of PCFG SET, a language that edits strings.

The study tests systematicity, productivity, substitutivity, localism and overgeneralisation,
following Hupkes, Dankers, Mul and Bruni (2020). By default it generates the data, trains a small
transformer for each test, and maps how exceptions are memorised.

Examples:
  memcart study pcfg --out studies/pcfg
  memcart study pcfg --data-only --out studies/pcfg-data
  memcart study pcfg studies/pcfg-data --tests productivity --outputs mine.tsv --out studies/mine
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from random import Random
from typing import Annotated, Literal

import polars as pl
from pydantic import Field

from memcart.corpus.settings import Count
from memcart.errors import require
from memcart.formatting import join_some
from memcart.hashing import model_seed
from memcart.progress import Display
from memcart.studies.context import JobSpec, StudyContext
from memcart.studies.from_scratch import (
    ScratchModel,
    ScratchOptions,
    TrainingSetup,
    WithLongerOutputs,
    learn,
    list_epoch_systems,
)
from memcart.studies.options import Place, Several
from memcart.studies.pcfg import data
from memcart.studies.pcfg.data import TABLES, Split
from memcart.studies.pcfg.language import SYMBOLS, InputGenerator
from memcart.studies.pcfg.mapping import MapEnsemble
from memcart.studies.pcfg.results import add_map_results, build_results
from memcart.studies.pcfg.scoring import (
    RunOutputs,
    collect_outputs,
    list_inputs,
    measure_exception_curve,
    read_released_outputs,
)
from memcart.studies.pipeline import StudyResults
from memcart.studies.systems import ModelSystem, Recorded, System
from memcart.studies.table_folder import TableFolder

Test = Literal[
    "task",
    "systematicity",
    "productivity",
    "substitutivity",
    "equal",
    "primitive",
    "localism",
    "overgeneralisation",
]

_ITEMS, _RATIO = 500, 0.005
_PLAIN = "task", "localism"
"""The tests that use the ordinary training set instead of one of their own."""


class Options(ScratchOptions, frozen=True):
    data: Annotated[Place | None, Field(title="DIR")] = None
    """Folder with the published tables, or with those that --data-only writes.  [default: generate
    them]"""
    tests: Annotated[Several[Test], Field(title="NAME,...")] = ()
    """Tests to run, out of task, systematicity, productivity, substitutivity (or its conditions
    equal and primitive), localism and overgeneralisation.  [default: all; for your own system, task
    and localism]"""
    sample: Count | None = None
    """Number of items in each test, except overgeneralisation.  [default: 500, or all of DIR's]"""
    examples: int = Field(10_000, ge=100)
    """Number of training examples to generate."""
    epochs: Count = 25
    """Number of epochs for which each transformer trains."""
    symbols: int = Field(26, ge=2, le=len(SYMBOLS))
    """Number of distinct symbols from which strings are generated."""
    functions: int = Field(3, ge=2, le=50)
    """Maximum number of functions in a generated input. The productivity test's items have up to
    twice as many."""
    longest: int = Field(30, ge=5)
    """Maximum number of symbols in a generated target."""
    exception_ratio: float | None = Field(None, gt=0, le=0.5, title="SHARE")
    """Number of exceptions for each pair of functions, as a share of how often the rarer of the two
    occurs in training.  [default: 0.005; with DIR, 0.001 or the only ratio that it has]"""
    map_models: int = Field(4, ge=0, le=1000, multiple_of=2)
    """Number of models to train for the memorisation map of the exceptions. Must be even; 0 makes
    no map."""
    data_only: bool = False
    """Only write each test's items and training set, so that you can train your own system."""


@dataclass(frozen=True)
class Inputs:
    splits: Mapping[str, Split]
    checkpoints: Sequence[System] = ()
    released: Sequence[RunOutputs] = ()


def read(options: Options, display: Display) -> Inputs:
    """Generate or read the data of the chosen tests, and find the user's systems, if any."""
    checkpoints, random = options.find_checkpoints(), Random(options.seed)
    is_given = bool(checkpoints) or options.released
    require(
        not (is_given and options.data_only),
        "--data-only cannot be combined with --model, --outputs or --released.",
    )
    require(
        bool(options.data) or not options.released,
        "--released needs DIR, the folder with the published tables.",
    )
    tests, ratio = _choose_tests(options), options.exception_ratio
    if not options.data:
        generator = InputGenerator(SYMBOLS[: options.symbols], options.longest, random)
        splits = data.generate_splits(
            tests,
            generator,
            training=options.examples,
            size=options.sample or _ITEMS,
            most=options.functions,
            ratio=ratio or _RATIO,
        )
        return Inputs(splits, checkpoints)
    tables = TableFolder(options.data, options)
    tables.require_any(dict.fromkeys(TABLES[test] for test in tests))
    tests = [test for test in tests if options.tests or tables.has(TABLES[test])]
    stored = {TABLES[test]: test for test in tests}
    by_name = {name: data.read_items(test, tables, ratio) for name, test in stored.items()}
    items = {test: by_name[TABLES[test]] for test in tests}
    if options.released:
        require(not options.sample, "--released scores all items, so --sample does not apply.")
        return Inputs(
            {},
            released=[a for t in tests for a in read_released_outputs(t, items[t], tables, ratio)],
        )
    if checkpoints:
        splits = {test: Split(test_items) for test, test_items in items.items()}
    else:
        splits = data.add_training_sets(items, data.read_training(tables), options.seed)
    for test, split in splits.items():
        if options.sample and options.sample < len(split.items) and test != "overgeneralisation":
            splits[test] = replace(
                split, items=split.items.sample(options.sample, seed=options.seed)
            )
    return Inputs(splits, checkpoints)


def _choose_tests(options: Options) -> list[str]:
    """Return the tests to run, with substitutivity expanded into its two conditions."""
    tests: set[str] = {*options.tests}
    if "substitutivity" in tests:
        tests |= {"equal", "primitive"}
    if options.released:
        require(
            "localism" not in tests,
            "--released cannot score localism, because DIR has no released outputs for it.",
        )
        tests = tests or TABLES.keys() - {"localism"}
    elif not tests:
        tests = {*(_PLAIN if options.model or options.outputs else TABLES)}
    return [test for test in TABLES if test in tests]


def run(inputs: Inputs, options: Options, study: StudyContext) -> StudyResults:
    if options.data_only:
        return _export_data(inputs.splits)
    if options.released:
        return build_results(inputs.released, "PCFG SET: the released outputs")
    if inputs.checkpoints:
        return _test_given_system(inputs, study)
    return _train_and_test(inputs.splits, options, study)


def _test_given_system(inputs: Inputs, study: StudyContext) -> StudyResults:
    """Run the tests on the user's checkpoints or recorded outputs."""
    extra_tokens = max(
        len(text) for split in inputs.splits.values() for text in split.items["target"]
    )
    systems = [
        replace(system, model=WithLongerOutputs(system.model, extra_tokens))
        if isinstance(system, ModelSystem)
        else system
        for system in inputs.checkpoints
    ]
    if isinstance(last := systems[-1], Recorded):
        # Ask for the inputs of all tests first, so that the missing ones are listed together.
        last.answers(
            [s for split in inputs.splits.values() for s in list_inputs(split.items)], study
        )
    run_outputs = [
        _run_test(t, 1, split.items, systems, study) for t, split in inputs.splits.items()
    ]
    results, warnings = build_results(run_outputs, f"PCFG SET: {last.name}"), []
    if special := [test for test in inputs.splits if test not in _PLAIN]:
        warnings.append(
            f"A score for {join_some(special, most=5)} holds only if the system was trained on "
            "that test's own training set. Use --data-only to write these training sets."
        )
    if "overgeneralisation" in inputs.splits and len(systems) == 1:
        warnings.append(
            "Overgeneralisation is measured as a peak during training, but only one checkpoint "
            "was given."
        )
    return replace(results, warnings=[*results.warnings, *warnings])


def _train_and_test(
    splits: Mapping[str, Split], options: Options, study: StudyContext
) -> StudyResults:
    """Train small transformers, and run the tests on them.

    Tests whose training sets are equal share a model.
    """
    setups = {t: TrainingSetup(split.training, options.recipe) for t, split in splits.items()}
    exceptions, jobs, ensemble = splits.get("overgeneralisation"), {}, None
    test_runs = {f"{t}, run {n}": (t, n) for t in splits for n in range(1, options.seeds + 1)}
    for name, (test, run) in test_runs.items():
        watched = list_inputs(splits[test].items) if splits[test] is exceptions else []
        jobs[name] = JobSpec(
            model_seed(options.seed, -run), learn, setups[test], watched, options.beam
        )
    if exceptions and options.map_models:
        ensemble = MapEnsemble(setups["overgeneralisation"], options.map_models, options.seed)
    finished = study.run("Training", jobs | (ensemble.jobs() if ensemble else {}))
    run_outputs = []
    for name, (test, run) in test_runs.items():
        items = splits[test].items
        extra_tokens = max(len(target.split()) for target in items["target"])
        model = WithLongerOutputs(ScratchModel(finished[name]), extra_tokens)
        systems: list[System] = [ModelSystem(name, model, options.beam)]
        if splits[test] is exceptions:
            systems = list_epoch_systems(name, finished[name])
        run_outputs.append(_run_test(test, run, items, systems, study))
    results = build_results(run_outputs, "PCFG SET: small transformers")
    if exceptions and ensemble:
        return add_map_results(results, ensemble.map(finished, list_inputs(exceptions.items)))
    return results


def _run_test(
    test: str, run: int, items: pl.DataFrame, systems: Sequence[System], study: StudyContext
) -> RunOutputs:
    """Run one test: overgeneralisation on every checkpoint, and any other test on the last."""
    predictors = [partial(system.answers, study=study) for system in systems]
    if test == "overgeneralisation":
        return RunOutputs(test, run, items, measure_exception_curve(items, predictors))
    return collect_outputs(test, run, items, predictors[-1])


def _export_data(splits: Mapping[str, Split]) -> StudyResults:
    """Return the items and the training sets as tables, in the layout that DIR has."""
    tables = {}
    for test, split in splits.items():
        items = split.items
        if test == "overgeneralisation":
            items = items.rename({"target": "rule_target"})
        name = "train" if test in _PLAIN else f"train_{test}"
        tables[name] = pl.DataFrame(split.training, ["source", "target"], orient="row")
        tables[TABLES[test]] = items
    sizes = pl.DataFrame({"table": [*tables], "rows": [*map(len, tables.values())]})
    return StudyResults(main={"data": sizes}, other_tables=tables)

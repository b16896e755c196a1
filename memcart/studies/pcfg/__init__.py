"""Test whether a model composes the functions of PCFG SET, a language that edits strings.

It tests systematicity, productivity, substitutivity, localism and overgeneralisation, after Hupkes,
Dankers, Mul and Bruni (2020). By default it generates the data, trains a small transformer for each
test, and maps how exceptions are memorised.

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
from memcart.ensemble.splits import model_seed
from memcart.errors import require
from memcart.execution.display import Display
from memcart.studies.conducting import Outcome
from memcart.studies.lab import Job, Lab
from memcart.studies.options import Place, Several
from memcart.studies.pcfg import data
from memcart.studies.pcfg.data import TABLES, Trial
from memcart.studies.pcfg.language import SYMBOLS, Generator
from memcart.studies.pcfg.mapping import Ensemble
from memcart.studies.pcfg.released import released
from memcart.studies.pcfg.results import outcome_of, with_map
from memcart.studies.pcfg.scoring import Answered, curve_of, inputs_of, take
from memcart.studies.scratch import Learnt, Lesson, Roomy, ScratchOptions, learn
from memcart.studies.shelf import Shelf
from memcart.studies.systems import Loadable, Recorded, System
from memcart.wording import listed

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
"""They need no training set of their own."""


class Options(ScratchOptions):
    data: Annotated[Place | None, Field(title="DIR")] = None
    """A folder with the published tables, or those of --data-only.  [default: generate them]"""
    tests: Annotated[Several[Test], Field(title="NAME,...")] = ()
    """Of task, systematicity, productivity, substitutivity (or its conditions equal and primitive),
    localism and overgeneralisation.  [default: all; for your own system, task and localism]"""
    sample: Count | None = None
    """The items of each test.  [default: 500, or all of DIR's]"""
    examples: int = Field(10_000, ge=100)
    """To generate for training."""
    epochs: Count = 25
    """Of each training."""
    symbols: int = Field(26, ge=2, le=len(SYMBOLS))
    """To generate strings from."""
    functions: int = Field(3, ge=2, le=50)
    """The most in a generated input. For productivity, items have up to twice as many."""
    longest: int = Field(30, ge=5)
    """The most symbols in a generated target."""
    exception_ratio: float | None = Field(None, gt=0, le=0.5, title="SHARE")
    """Of the count of a pair's rarer function.  [default: 0.005; in DIR, 0.001 or its only one]"""
    map_models: int = Field(4, ge=0, le=1000, multiple_of=2)
    """For the map of exceptions. 0 makes none."""
    data_only: bool = False
    """Only write the items and each test's training set, to train your own system on."""


@dataclass(frozen=True)
class Inputs:
    trials: Mapping[str, Trial]
    checkpoints: Sequence[System] = ()
    released: Sequence[Answered] = ()


def read(options: Options, display: Display) -> Inputs:
    checkpoints, random = options.checkpoints(), Random(options.seed)
    is_given = bool(checkpoints) or options.released
    require(not (is_given and options.data_only), "--data-only tests no system, so name none.")
    require(bool(options.data) or not options.released, "--released needs the published DIR.")
    tests, ratio = _chosen(options), options.exception_ratio
    if not options.data:
        generator = Generator(SYMBOLS[: options.symbols], options.longest, random)
        sizes = options.examples, options.sample or _ITEMS, options.functions
        return Inputs(data.generated(tests, generator, *sizes, ratio or _RATIO), checkpoints)
    shelf = Shelf(options.data, options)
    shelf.require_any(dict.fromkeys(TABLES[test] for test in tests))
    tests = [test for test in tests if options.tests or shelf.has(TABLES[test])]
    stored = {TABLES[test]: test for test in tests}
    tables = {name: data.stored_items(test, shelf, ratio) for name, test in stored.items()}
    items = {test: tables[TABLES[test]] for test in tests}
    if options.released:
        require(not options.sample, "--released scores all items, so it takes no --sample.")
        return Inputs({}, released=[a for t in tests for a in released(t, items[t], shelf, ratio)])
    if checkpoints:
        trials = {test: Trial(own) for test, own in items.items()}
    else:
        trials = data.with_training(items, data.stored_training(shelf), options.seed)
    for test, trial in trials.items():
        if options.sample and options.sample < len(trial.items) and test != "overgeneralisation":
            trials[test] = replace(
                trial, items=trial.items.sample(options.sample, seed=options.seed)
            )
    return Inputs(trials, checkpoints)


def _chosen(options: Options) -> list[str]:
    tests: set[str] = {*options.tests}
    if "substitutivity" in tests:
        tests |= {"equal", "primitive"}
    if options.released:
        require("localism" not in tests, "The authors' outputs for localism are not among DIR's.")
        tests = tests or TABLES.keys() - {"localism"}
    elif not tests:
        tests = {*(_PLAIN if options.model or options.outputs else TABLES)}
    return [test for test in TABLES if test in tests]


def conduct(inputs: Inputs, options: Options, lab: Lab) -> Outcome:
    if options.data_only:
        return _data_alone(inputs.trials)
    if options.released:
        return outcome_of(inputs.released, "PCFG SET: the released outputs")
    if inputs.checkpoints:
        return _of_users_system(inputs, lab)
    return _of_transformers(inputs.trials, options, lab)


def _of_users_system(inputs: Inputs, lab: Lab) -> Outcome:
    room = max(len(text) for own in inputs.trials.values() for text in own.items["target"])
    systems = [
        Roomy.of(own, room) if isinstance(own, Loadable) else own for own in inputs.checkpoints
    ]
    if isinstance(last := systems[-1], Recorded):  # So that all which it lacks is listed at once.
        last.answers([s for own in inputs.trials.values() for s in inputs_of(own.items)], lab)
    answered = [_taken(t, 1, own.items, systems, lab) for t, own in inputs.trials.items()]
    outcome, doubts = outcome_of(answered, f"PCFG SET: {last.name}"), []
    if special := [test for test in inputs.trials if test not in _PLAIN]:
        doubts.append(
            f"A score for {listed(special, most=5)} holds only if the system was trained on that "
            "test's own training set. --data-only writes them."
        )
    if "overgeneralisation" in inputs.trials and len(systems) == 1:
        doubts.append("Overgeneralisation is a peak over training, but there is one checkpoint.")
    return replace(outcome, warnings=[*outcome.warnings, *doubts])


def _of_transformers(trials: Mapping[str, Trial], options: Options, lab: Lab) -> Outcome:
    """Tests whose training sets are equal share a model."""
    lessons = {t: Lesson(own.training, options.recipe) for t, own in trials.items()}
    exceptions, jobs, ensemble = trials.get("overgeneralisation"), {}, None
    takers = {f"{t}, run {n}": (t, n) for t in trials for n in range(1, options.seeds + 1)}
    for name, (test, run) in takers.items():
        watched = inputs_of(trials[test].items) if trials[test] is exceptions else []
        jobs[name] = Job(
            model_seed(options.seed, -run), learn, lessons[test], watched, options.beam
        )
    if exceptions and options.map_models:
        ensemble = Ensemble(lessons["overgeneralisation"], options.map_models, options.seed)
    results = lab.run("Training", jobs | (ensemble.jobs() if ensemble else {}))
    answered = []
    for name, (test, run) in takers.items():
        model, items = Learnt.of(name, results[name], options), trials[test].items
        room = max(len(target.split()) for target in items["target"])
        systems = model.epochs() if trials[test] is exceptions else [Roomy.of(model, room)]
        answered.append(_taken(test, run, items, systems, lab))
    outcome = outcome_of(answered, "PCFG SET: small transformers")
    if exceptions and ensemble:
        return with_map(outcome, ensemble.map(results, inputs_of(exceptions.items)))
    return outcome


def _taken(
    test: str, run: int, items: pl.DataFrame, systems: Sequence[System], lab: Lab
) -> Answered:
    asks = [partial(system.answers, lab=lab) for system in systems]
    if test == "overgeneralisation":
        return Answered(test, run, items, curve_of(items, asks))
    return take(test, run, items, asks[-1])


def _data_alone(trials: Mapping[str, Trial]) -> Outcome:
    """In the layout of DIR."""
    tables = {}
    for test, trial in trials.items():
        items = trial.items
        if test == "overgeneralisation":
            items = items.rename({"target": "rule_target"})
        name = "train" if test in _PLAIN else f"train_{test}"
        tables[name] = pl.DataFrame(trial.training, ["source", "target"], orient="row")
        tables[TABLES[test]] = items
    sizes = pl.DataFrame({"table": [*tables], "rows": [*map(len, tables.values())]})
    return Outcome(main={"data": sizes}, further=tables)

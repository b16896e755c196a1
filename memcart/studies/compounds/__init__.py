"""Test whether a model knows the unstated relation inside a noun compound.

A plastic bag is composed of plastic, and a trash bag contains trash. The model picks one of nine
paraphrases, by their surprisal and by being asked. With --novel or --wordnet, it also gets new
compounds with the same relations. The method is that of Rambelli, Chersoni, Collacciani and
Bolognesi (2024).

Examples:
  memcart study compounds lnc.tsv --model distilbert/distilgpt2 --likeliest --out studies/gpt
  memcart study compounds lnc.tsv --outputs replies.jsonl --novel novel.tsv --out studies/other
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from memcart.errors import require
from memcart.execution.display import Display
from memcart.studies.asking import AskingOptions, Prompted, Respondent, respondent
from memcart.studies.compounds.items import Compound, Scores, read_compounds
from memcart.studies.compounds.methods import (
    NUMBERS,
    SOLVED,
    Choices,
    Question,
    by_prompting,
    by_surprisal,
)
from memcart.studies.compounds.novel import Novel, by_hypernyms, read_novel
from memcart.studies.compounds.results import outcome_of
from memcart.studies.conducting import Outcome
from memcart.studies.lab import Lab
from memcart.studies.options import Data, Place, Several
from memcart.studies.tables import Table

Method = Literal["surprisal", "prompting"]

_NEEDS = {
    "surprisal": "a causal or a masked --model",
    "prompting": "a --model that writes, or --outputs",
}


class Options(AskingOptions):
    data: Data
    """A table with compound and relation; for your own paraphrases, also paraphrase and correct."""
    methods: Several[Method] = Field((), title="NAME,...")
    """surprisal, prompting or both.  [default: all that the system allows]"""
    solved: int = Field(1, ge=0, le=len(SOLVED))
    """Solved examples before each question, up to 3."""
    novel: Data = None
    """A table with original and compound, which differ in one noun."""
    wordnet: Annotated[Place | None, Field(title="DIR")] = None
    """WordNet's database, to make novel compounds from hypernyms."""


@dataclass(frozen=True)
class Inputs:
    compounds: list[Compound]
    novel: list[Novel]
    recorded: dict[str, Scores]
    system: Respondent | None
    methods: set[Method]


def read(options: Options, display: Display) -> Inputs:
    table = Table.read(options.data, options)
    every, recorded = read_compounds(table)
    rows, system = options.sampled(len(every)), respondent(options)
    compounds = [every[row] for row in rows]
    require(
        system is not None or bool(recorded),
        f"Give --model or --outputs, or add a column surprisal_NAME to {table.name}.",
    )
    novel, methods = _novel(every, set(compounds), options), _methods(system, options)
    require(system is not None or not novel, "Novel compounds need --model or --outputs.")
    if "prompting" not in methods:
        options.refuse("surprisal", "likeliest", "solved")
    inputs = Inputs(compounds, novel, {k: v[rows] for k, v in recorded.items()}, system, methods)
    if isinstance(system, Prompted) and "prompting" in methods:
        system.check([own.prompt for own in _questions(inputs, options)], NUMBERS)
    return inputs


def _novel(every: list[Compound], sample: set[Compound], options: Options) -> list[Novel]:
    if options.novel is not None:
        require(options.wordnet is None, "Give --novel or --wordnet, not both.")
        found = read_novel(Table.read(options.novel, options), every)
    elif options.wordnet is not None:
        found = by_hypernyms(Path(options.wordnet).expanduser(), every)
    else:
        return []
    novel = [own for own in found if own.original in sample]
    require(bool(novel), f"None of the {len(sample):,} compounds in use has a novel one.")
    return novel


def _methods(system: Respondent | None, options: Options) -> set[Method]:
    kind = system.base.kind if isinstance(system, Prompted) else None
    possible: set[Method] = set()
    if kind in ("causal model", "encoder"):
        possible.add("surprisal")
    if system is not None and kind != "encoder":
        possible.add("prompting")
    for method in options.methods:
        require(method in possible, f"--methods: {method} needs {_NEEDS[method]}.")
    return set(options.methods) or possible


def _questions(inputs: Inputs, options: Options) -> list[Question]:
    pairs = [(own, own) for own in inputs.compounds]
    pairs += [(own.compound, own.original) for own in inputs.novel]
    return [Question.of(*pair, options.solved, options.seed) for pair in pairs]


def conduct(inputs: Inputs, options: Options, lab: Lab) -> Outcome:
    system = inputs.system
    choices: dict[str, Choices] = {}
    if isinstance(system, Prompted) and "surprisal" in inputs.methods:
        asked = inputs.compounds + [own.compound for own in inputs.novel]
        choices |= by_surprisal(system.base, asked, lab)
    if system and "prompting" in inputs.methods:
        choices["prompting"] = by_prompting(system, _questions(inputs, options), lab)
    choices |= {f"recorded: {name}": Choices.lowest(own) for name, own in inputs.recorded.items()}
    return outcome_of(inputs.compounds, inputs.novel, choices, system.name if system else None)

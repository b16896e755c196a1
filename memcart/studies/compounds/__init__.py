"""Test whether a model knows the unstated relation inside a noun compound.

A plastic bag is composed of plastic, and a trash bag contains trash. The model picks one of nine
paraphrases in two ways: by their surprisal, and in reply to a prompt. With --novel or --wordnet, it
is also tested on new compounds with the same relations. The study follows Rambelli, Chersoni,
Collacciani and Bolognesi (2024).

Examples:
  memcart study compounds lnc.tsv --model distilbert/distilgpt2 --likeliest --out studies/gpt
  memcart study compounds lnc.tsv --outputs replies.jsonl --novel novel.tsv --out studies/other
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from memcart.errors import require
from memcart.progress import Display
from memcart.studies.compounds.items import Compound, Scores, read_compounds
from memcart.studies.compounds.methods import (
    NUMBERS,
    SOLVED,
    ChoiceQuestion,
    Choices,
    choose_by_prompting,
    choose_by_surprisal,
)
from memcart.studies.compounds.novel import NovelCompound, generate_from_hypernyms, read_novel
from memcart.studies.compounds.results import build_results
from memcart.studies.context import StudyContext
from memcart.studies.options import Data, Place, Several
from memcart.studies.pipeline import StudyResults
from memcart.studies.prompting import (
    PromptedModel,
    PromptedSystem,
    PromptingOptions,
    find_prompted_system,
)
from memcart.studies.tables import Table

Method = Literal["surprisal", "prompting"]

_NEEDS = {
    "surprisal": "a causal or a masked --model",
    "prompting": "a --model that generates text, or --outputs",
}


class Options(PromptingOptions, frozen=True):
    data: Data
    """Table with the columns compound and relation. To give your own paraphrases, add the columns
    paraphrase and correct."""
    methods: Several[Method] = Field((), title="NAME,...")
    """Methods to use: surprisal, prompting or both.  [default: all that the system allows]"""
    solved: int = Field(1, ge=0, le=len(SOLVED))
    """Number of solved examples to show before each question, up to 3."""
    novel: Data = None
    """Table of novel compounds, with the columns original and compound, which must differ in one
    noun."""
    wordnet: Annotated[Place | None, Field(title="DIR")] = None
    """Folder with WordNet's database, to make novel compounds from hypernyms."""


@dataclass(frozen=True)
class Inputs:
    compounds: list[Compound]
    novel: list[NovelCompound]
    recorded: dict[str, Scores]
    """The surprisals that the input table itself contains, by the name of their model."""
    system: PromptedSystem | None
    methods: set[Method]


def read(options: Options, display: Display) -> Inputs:
    """Read and sample the compounds, and check that the system can run the chosen methods."""
    table = Table.read(options.data, options)
    all_compounds, recorded = read_compounds(table)
    rows, system = options.sample_rows(len(all_compounds)), find_prompted_system(options)
    compounds = [all_compounds[row] for row in rows]
    require(
        system is not None or bool(recorded),
        f"Give --model or --outputs, or add a column surprisal_NAME to {table.name}.",
    )
    novel, methods = (
        _load_novel(all_compounds, set(compounds), options),
        _choose_methods(system, options),
    )
    require(system is not None or not novel, "Novel compounds need --model or --outputs.")
    if "prompting" not in methods:
        options.reject_options("surprisal", ["likeliest", "solved"])
    inputs = Inputs(compounds, novel, {k: v[rows] for k, v in recorded.items()}, system, methods)
    if isinstance(system, PromptedModel) and "prompting" in methods:
        system.check([question.prompt for question in _build_questions(inputs, options)], NUMBERS)
    return inputs


def _load_novel(
    all_compounds: list[Compound], sample: set[Compound], options: Options
) -> list[NovelCompound]:
    """Return the novel compounds from --novel or --wordnet whose originals are in `sample`."""
    if options.novel is not None:
        require(options.wordnet is None, "Give --novel or --wordnet, not both.")
        candidates = read_novel(Table.read(options.novel, options), all_compounds)
    elif options.wordnet is not None:
        candidates = generate_from_hypernyms(Path(options.wordnet).expanduser(), all_compounds)
    else:
        return []
    novel = [candidate for candidate in candidates if candidate.original in sample]
    require(bool(novel), f"None of the {len(sample):,} selected compounds has a novel compound.")
    return novel


def _choose_methods(system: PromptedSystem | None, options: Options) -> set[Method]:
    """Return the methods that the user chose, or else all that the system supports."""
    kind = system.base.kind if isinstance(system, PromptedModel) else None
    possible: set[Method] = set()
    if kind in ("causal model", "encoder"):
        possible.add("surprisal")
    if system is not None and kind != "encoder":
        possible.add("prompting")
    for method in options.methods:
        require(method in possible, f"--methods: {method} needs {_NEEDS[method]}.")
    return set(options.methods) or possible


def _build_questions(inputs: Inputs, options: Options) -> list[ChoiceQuestion]:
    """Return a question for each compound, followed by one for each novel compound."""
    pairs = [(compound, compound) for compound in inputs.compounds]
    pairs += [(novel.compound, novel.original) for novel in inputs.novel]
    return [
        ChoiceQuestion.of(compound, original, options.solved, options.seed)
        for compound, original in pairs
    ]


def run(inputs: Inputs, options: Options, study: StudyContext) -> StudyResults:
    """Collect each method's choices of paraphrase, and score them."""
    system = inputs.system
    choices: dict[str, Choices] = {}
    if isinstance(system, PromptedModel) and "surprisal" in inputs.methods:
        asked = inputs.compounds + [novel.compound for novel in inputs.novel]
        choices |= choose_by_surprisal(system.base, asked, study)
    if system and "prompting" in inputs.methods:
        choices["prompting"] = choose_by_prompting(system, _build_questions(inputs, options), study)
    choices |= {
        f"recorded: {name}": Choices.lowest(scores) for name, scores in inputs.recorded.items()
    }
    return build_results(inputs.compounds, inputs.novel, choices, system.name if system else None)

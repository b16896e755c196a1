"""Test whether a model's answers depend on meaning, or on wording.

The model translates or paraphrases a task itself, and then answers each of these versions, which
are called senses. The study measures how consistent the answers are, so it needs no gold answers.
The method is that of Ohmer, Bruni and Hupkes (2023, 2024). Given the folder of the MultiLoKo
benchmark, the study computes the scores of Hupkes and Bogoychev (2025) instead.

Examples:
  memcart study multisense firms.csv --instruction 'Where is {name} based?' --gold city \\
    --senses de,fr --reword instruction --model google/flan-t5-base --out studies/firms
  memcart study multisense answers.tsv --out studies/answers
  memcart study multisense benchmark_data --outputs predictions.csv --out studies/multiloko
"""

from memcart.progress import Display
from memcart.storage.location import Location
from memcart.studies.context import StudyContext
from memcart.studies.multisense.answer_sources import AnswerTable, PromptedStudy
from memcart.studies.multisense.multiloko import Multiloko
from memcart.studies.multisense.options import Options
from memcart.studies.pipeline import StudyResults
from memcart.studies.tables import Table

__all__ = ["Options", "read", "run"]

Inputs = PromptedStudy | AnswerTable | Multiloko


def read(options: Options, display: Display) -> Inputs:
    """Read FILE as MultiLoKo's folder, as a table of answers, or as inputs for --instruction."""
    if isinstance(options.data, str) and (folder := Location.of(options.data)).names():
        return Multiloko.read(folder, options)
    table = Table.read(options.data, options)
    if options.instruction is None:
        return AnswerTable.read(table, options)
    return PromptedStudy.read(table, options.instruction, options)


def run(inputs: Inputs, options: Options, study: StudyContext) -> StudyResults:
    return inputs.run(options, study)

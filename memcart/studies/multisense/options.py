"""The options of the multisense study. Which of them apply depends on the kind of FILE."""

from typing import Literal

from pydantic import Field

from memcart.studies.multisense.senses import PARAPHRASE, Part
from memcart.studies.options import Data, Several
from memcart.studies.prompting import PromptingOptions


class Options(PromptingOptions, frozen=True):
    data: Data
    """Table of inputs, table with a column of answers for each sense, or MultiLoKo's folder."""
    instruction: str | None = Field(None, title="TEXT")
    r"""Prompt template, in which {column} stands for an input and \n for a new line."""
    answers: Several[str] = Field((), title="LABEL=WORD/WORD,...")
    """Labels of a classification task, each with its answer words in the languages of all senses.
    """
    gold: str | None = Field(None, title="COLUMN")
    """Column that holds the correct answers, with ; between aliases.  [default: gold, if there is
    one]
    """
    language: str = Field("en", title="CODE")
    """Language of the instruction and the inputs."""
    senses: Several[str] = Field((PARAPHRASE,), min_length=1, title="CODE,...")
    """Senses to create: codes of languages to translate the task into, or the word paraphrase."""
    reword: Several[Part] = Field(("both",), min_length=1, title="PART,...")
    """Parts of the task to reword: instruction, input or both. Each value makes a separate sense.
    """
    temperature: float = Field(0, ge=0, allow_inf_nan=False)
    """Sampling temperature for the answers. Above 0, a second run of the original task measures the
    ceiling on consistency.
    """
    subset: str = Field("dev", title="NAME")
    """Subset of MultiLoKo to score."""
    translations: Literal["human", "machine"] = "human"

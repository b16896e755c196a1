"""The study's options. FILE decides which of them apply."""

from typing import Literal

from pydantic import Field

from memcart.studies.asking import AskingOptions
from memcart.studies.multisense.senses import PARAPHRASE, Part
from memcart.studies.options import Data, Several


class Options(AskingOptions):
    data: Data
    """A table of inputs; a table with a column of answers for each sense; or MultiLoKo's folder."""
    instruction: str | None = Field(None, title="TEXT")
    r"""The prompt, with {column} for an input and \n for a new line."""
    answers: Several[str] = Field((), title="LABEL=WORD/WORD,...")
    """For classification: each label's words, in the languages of all senses."""
    gold: str | None = Field(None, title="COLUMN")
    """Of right answers, with ; between aliases.  [default: gold, if there is one]"""
    language: str = Field("en", title="CODE")
    """Of the instruction and the inputs."""
    senses: Several[str] = Field((PARAPHRASE,), min_length=1, title="CODE,...")
    """Languages to translate into, or paraphrase."""
    reword: Several[Part] = Field(("both",), min_length=1, title="PART,...")
    """instruction, input or both. Each makes a sense of its own."""
    temperature: float = Field(0, ge=0, allow_inf_nan=False)
    """Of the answers. Above 0, a second run measures the ceiling."""
    subset: str = Field("dev", title="NAME")
    """Of MultiLoKo."""
    translations: Literal["human", "machine"] = "human"

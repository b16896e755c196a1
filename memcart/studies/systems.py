"""The text-to-text system under test, which is either a model or a table of its outputs."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Protocol, Self

import polars as pl
from pydantic import Field

from memcart.corpus.settings import Count
from memcart.errors import InputError, require
from memcart.formatting import pluralise, printable
from memcart.inference.models import ModelRef, find_model
from memcart.inference.text import translate_sentences
from memcart.models.backend import Hardware
from memcart.storage.location import Location
from memcart.storage.outputs import require_replaceable
from memcart.studies.context import Arrays, JobContext, JobSpec, StudyContext
from memcart.studies.options import Data, Place, StudyOptions
from memcart.studies.tables import Table

_TEXTS_PER_JOB = 1000
_SOURCE_ALONE = re.compile(rb'\{"source":"([^"\\]|\\.)*"\}')
_UNANSWERED = "unanswered.jsonl"


class SystemOptions(StudyOptions, frozen=True):
    """The options of the studies that test a text-to-text system.

    Each study adds the field `model`, `outputs` or both, which take either one value or several.
    """

    langs: str | None = Field(None, title="SRC-TGT")
    """Language pair, which selects a fairseq checkpoint's dictionaries or goes into a pretrained
    model's prompt."""
    dictionaries: Annotated[Place | None, Field(title="DIR")] = None
    """Folder with a fairseq checkpoint's dictionaries, if they are not beside the checkpoint."""
    sentencepiece: Annotated[Place | None, Field(title="FILE")] = None
    """SentencePiece model of a fairseq checkpoint. Not needed if your text is already tokenised."""
    beam: Count = 1
    """Beam size for decoding. 1 is greedy search."""


class System(Protocol):
    """A system that maps input texts to output texts."""

    @property
    def name(self) -> str: ...

    def answers(self, texts: Iterable[str], study: StudyContext) -> dict[str, str]:
        """Return a mapping from each text to the system's output for it."""


@dataclass(frozen=True)
class ModelSystem:
    """A system whose outputs a model computes in jobs."""

    name: str
    model: ModelRef
    beam: int

    @classmethod
    def find(cls, place: str, options: SystemOptions) -> Self:
        """Find the model that `place` names, and load it once so that any error appears early."""
        model = find_model(place, options.dictionaries, options.sentencepiece)
        model = model.with_languages(options.langs)
        model.load(Hardware())
        return cls(place, model, options.beam)

    def answers(self, texts: Iterable[str], study: StudyContext) -> dict[str, str]:
        wanted = sorted(set(texts), key=lambda text: (len(text), text))
        shards = [wanted[n : n + _TEXTS_PER_JOB] for n in range(0, len(wanted), _TEXTS_PER_JOB)]
        jobs = {
            f"{Path(self.name).name}, part {n}": JobSpec(0, _answer, self.model, shard, self.beam)
            for n, shard in enumerate(shards, 1)
        }
        results = study.run("Translating", jobs).values() if jobs else []
        outputs = [output for result in results for output in result.texts("outputs")]
        return dict(zip(wanted, outputs, strict=True))


@dataclass(frozen=True)
class Recorded:
    """Any other system, represented by a table with the columns `source` and `output`."""

    name: str
    outputs: Mapping[str, str]

    @classmethod
    def read(cls, data: Data, options: StudyOptions) -> Self:
        table = Table.read(data, options)
        outputs: dict[str, str] = {}
        for row, cells in enumerate(table.columns(source=str, output=str).iter_rows()):
            source, output = map(_normalise_spaces, cells)
            require(
                outputs.setdefault(source, output) == output,
                f"{table.where(row)}: {printable(source, 60)!r} has another output further up.",
            )
        return cls(table.name, outputs)

    def answers(self, texts: Iterable[str], study: StudyContext) -> dict[str, str]:
        """Return a mapping from each text to its recorded output.

        If any outputs are missing, write their inputs to `unanswered.jsonl` and raise an error, so
        that the user can run them through the system.
        """
        found = {text: self.outputs.get(_normalise_spaces(text)) for text in texts}
        missing = [text for text, output in found.items() if output is None]
        if not missing:
            return {text: str(output) for text, output in found.items()}
        file = study.place.parent / _UNANSWERED
        require_replaceable([file], _lists_only_sources)
        with file.publishing() as draft:
            pl.DataFrame({"source": missing}).write_ndjson(draft)
        raise InputError(
            f"{self.name} has no output for {pluralise(len(missing), 'input')} of {len(found):,}, "
            f"such as {printable(missing[0], 60)!r}. {file} lists them. Add their outputs, and "
            "run the same command again."
        )


def _lists_only_sources(file: Location) -> bool:
    """Tell whether the list of unanswered inputs is as memcart wrote it, with no outputs added."""
    with file.open() as opened:
        return all(_SOURCE_ALONE.fullmatch(line) for line in opened.read().splitlines())


def _answer(context: JobContext, model: ModelRef, texts: list[str], beam: int) -> Arrays:
    trained = model.load(context.training.hardware)
    return {"outputs": list(translate_sentences(trained, texts, beam, context.training.warn))}


def _normalise_spaces(text: str) -> str:
    return " ".join(text.split())

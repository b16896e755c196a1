"""The text-to-text system under test, which is either a model or a table of its outputs."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Protocol, Self

import polars as pl
from pydantic import Field

from memcart.corpus.languages import LanguagePair
from memcart.corpus.settings import Count
from memcart.errors import InputError, require
from memcart.formatting import pluralise, printable
from memcart.hashing import file_sha256
from memcart.inference.trained import NamedModel, Trained, load_fairseq
from memcart.inference.translations import translations
from memcart.models.backend import Hardware
from memcart.models.pretrained import require_extra
from memcart.storage.location import Location
from memcart.storage.outputs import require_replaceable
from memcart.studies.lab import Arrays, Desk, Job, Lab
from memcart.studies.options import Data, Place, StudyOptions
from memcart.studies.tables import Table

_TEXTS_PER_JOB = 1000
_SOURCE_ALONE = re.compile(rb'\{"source":"([^"\\]|\\.)*"\}')
_UNANSWERED = "unanswered.jsonl"


class SystemOptions(StudyOptions):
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

    def answers(self, texts: Iterable[str], lab: Lab) -> dict[str, str]:
        """Return a mapping from each text to the system's output for it."""


@dataclass(frozen=True)
class Loadable:
    """A reference to a run's model, a fairseq checkpoint or a pretrained model.

    It can be an argument of a job.
    """

    name: str
    identity: tuple[object, ...]
    """The values that determine the model's outputs, which represent it in a job's cache key."""
    options: SystemOptions

    @classmethod
    def named(cls, place: str, options: SystemOptions) -> Self:
        """Return a reference to the model at `place`.

        The model is loaded once here, so that any error appears before the jobs start.
        """
        if _is_pretrained(place):
            require_extra()
            from memcart.models.pretrained.hub import Base

            identity: tuple[object, ...] = Base.named(place).revision, options.langs
        elif run := _named(place, options).of_run:
            identity = run.tokeniser.name, run.checkpoint.name
        else:
            require(
                bool(options.langs), "A fairseq checkpoint needs --langs, for its dictionaries."
            )
            require(Path(place).is_file(), f"{place}: there is no such file.")
            folder = Path(options.dictionaries or Path(place).parent)
            files = [Path(place), *sorted(folder.glob("dict.*.txt"))]
            files += sorted(folder.glob("*.model"))
            files += [
                Path(file) for file in [options.sentencepiece] if file and Path(file).is_file()
            ]
            identity = options.langs, *map(file_sha256, files)
        (model := cls(place, identity, options)).load(Hardware())
        return model

    def load(self, hardware: Hardware) -> Trained:
        langs = self.options.langs and LanguagePair.parse(self.options.langs)
        if _is_pretrained(self.name):
            from memcart.models.pretrained.backend import as_it_is

            return Trained.of(
                *as_it_is(self.name, langs.to_languages() if langs else None, hardware)
            )
        named = _named(self.name, self.options)
        if named.of_run:
            return named.of_run.load(hardware)
        return load_fairseq(Path(self.name), str(langs), named.dictionaries, named.pieces, hardware)

    def answers(self, texts: Iterable[str], lab: Lab) -> dict[str, str]:
        wanted = sorted(set(texts), key=lambda text: (len(text), text))
        shards = [wanted[n : n + _TEXTS_PER_JOB] for n in range(0, len(wanted), _TEXTS_PER_JOB)]
        jobs = {
            f"{Path(self.name).name}, part {n}": Job(0, _answer, self, shard, self.options.beam)
            for n, shard in enumerate(shards, 1)
        }
        results = lab.run("Translating", jobs).values() if jobs else []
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
            source, output = map(_spaced_once, cells)
            require(
                outputs.setdefault(source, output) == output,
                f"{table.where(row)}: {printable(source, 60)!r} has another output further up.",
            )
        return cls(table.name, outputs)

    def answers(self, texts: Iterable[str], lab: Lab) -> dict[str, str]:
        """Return a mapping from each text to its recorded output.

        If any outputs are missing, write their inputs to `unanswered.jsonl` and raise an error, so
        that the user can run them through the system.
        """
        found = {text: self.outputs.get(_spaced_once(text)) for text in texts}
        missing = [text for text, output in found.items() if output is None]
        if not missing:
            return {text: str(output) for text, output in found.items()}
        file = lab.place.parent / _UNANSWERED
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


def _answer(desk: Desk, model: Loadable, texts: list[str], beam: int) -> Arrays:
    trained = model.load(desk.training.hardware)
    return {"outputs": list(translations(trained, texts, beam, desk.training.warn))}


def _is_pretrained(place: str) -> bool:
    """Tell whether `place` names a pretrained model, not a run's model or a fairseq checkpoint."""
    location = Location.of(place)
    if location.parent.name == "models" and not (location / "config.json").exists():
        return False
    return not (Path(place).is_file() or place.endswith(".pt"))


def _named(place: str, options: SystemOptions) -> NamedModel:
    given = options.dictionaries, options.sentencepiece
    return NamedModel(place, *(Path(path) if path else None for path in given))


def _spaced_once(text: str) -> str:
    return " ".join(text.split())

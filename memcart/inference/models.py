"""References to trained models: a run's model, a fairseq checkpoint or a pretrained model."""

import os
import re
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Self

import pyarrow as pa

from memcart.config import Overrides, from_arguments, from_mapping
from memcart.corpus.languages import LanguagePair
from memcart.errors import InputError, naming_full_folder, require
from memcart.hashing import file_sha256
from memcart.jobs.model_folder import ModelFolder
from memcart.models.backend import (
    Backend,
    Hardware,
    Model,
    Precision,
    Tokeniser,
    encode_pairs,
    labels_of,
    source_encoder,
)
from memcart.models.fairseq.dictionary import Dictionary
from memcart.models.fairseq.exporting import export
from memcart.models.fairseq.importing import import_transformer
from memcart.models.native.model import NativeModel
from memcart.models.pretrained import require_extra
from memcart.models.registry import count_gpus
from memcart.models.vocabulary import MODEL_FILE, UNK
from memcart.results.load import load_dataset
from memcart.results.run_folder import RunFolder
from memcart.storage.location import Location, open_bundle
from memcart.uris import PathLike

Encode = Callable[[Sequence[str]], pa.Array]

_DOUBTFUL_SHARE_UNKNOWN = 0.01


@dataclass(frozen=True)
class LoadedModel:
    """A loaded model, with the functions that encode its sources and targets and decode outputs."""

    model: Model
    source: Encode
    target: Encode
    text: Callable[[pa.Array], list[str]]
    """The function that decodes target ids into text."""
    unknown_id: int | None = None
    """The id of words that the dictionaries lack.

    It is set only if the user is responsible for tokenising the text.
    """
    plain: Callable[[Sequence[str]], list[str]] = list
    """The function that converts the user's text, which may be tokenised, to the outputs' form."""
    is_classifier: bool = False
    both_sides: Callable[[Sequence[str], Sequence[str]], tuple[pa.Array, pa.Array]] | None = None
    """The function that encodes sources and targets together, as a map does."""

    @classmethod
    def of(cls, model: Model, tokeniser: Tokeniser) -> Self:
        coding = source_encoder(tokeniser), tokeniser.encode, tokeniser.decode
        both_sides = partial(encode_pairs, tokeniser)
        return cls(model, *coding, is_classifier=bool(labels_of(tokeniser)), both_sides=both_sides)

    def encode(self, sources: Sequence[str], targets: Sequence[str]) -> pa.Table:
        """Return the ids of these pairs, in the columns `source` and `target`."""
        if self.both_sides:
            return pa.table(list(self.both_sides(sources, targets)), ["source", "target"])
        return pa.table({"source": self.source(sources), "target": self.target(targets)})

    def translate(self, sources: Sequence[str], beam: int = 1) -> list[str]:
        if not sources:
            return []
        pairs = pa.table(
            {"source": self.source(sources), "target": self.target([""] * len(sources))}
        )
        return self.text(self.model.generate(pairs, beam)["ids"])

    def warn_of_unknown_tokens(self, ids: Sequence[pa.Array], warn: Callable[[str], None]) -> None:
        """Warn if over 1% of the tokens are unknown, which suggests wrongly tokenised text."""
        tokens = [token for column in ids for token in column.flatten().to_pylist()]
        if (unknown := tokens.count(self.unknown_id)) > _DOUBTFUL_SHARE_UNKNOWN * len(tokens):
            warn(
                f"{unknown / len(tokens):.0%} of the tokens are in no dictionary. "
                "Give the text as fairseq-preprocess got it, or name the model's --sentencepiece."
            )

    def in_precision(self, precision: Precision) -> Self:
        if precision == "fp32":
            return self
        if not isinstance(self.model, NativeModel):
            raise InputError(f"Only the native engine scores in {precision}.")
        return replace(self, model=self.model.in_precision(precision))


class ModelRef(ABC):
    """A reference to a trained model, which can be sent to a worker and loaded there."""

    @property
    @abstractmethod
    def identity(self) -> tuple[object, ...]:
        """The values that determine the model's outputs, which stand for it in a cache key."""

    @abstractmethod
    def load(self, hardware: Hardware) -> LoadedModel: ...

    @property
    def overrides(self) -> Overrides:
        """The settings that the model implies for a corpus that is read for it."""
        return {}

    def with_languages(self, langs: str | None) -> Self:
        """Return the model for this language pair, if its own files do not fix the languages."""
        return self


def find_model(
    place: PathLike,
    dictionaries: PathLike | None = None,
    sentencepiece: PathLike | None = None,
    may_be_pretrained: bool = False,
) -> ModelRef:
    """Tell from the name `place` what kind of model it is, and return a reference to it."""
    name, location = os.fspath(place), Location.of(place)
    if Path(name).is_file() or name.endswith(".pt"):
        folder = Path(dictionaries or Path(name).parent)
        return FairseqCheckpoint(Path(name), folder, Path(sentencepiece) if sentencepiece else None)
    is_in_run = location.parent.name == "models" and not (location / "config.json").exists()
    if may_be_pretrained and not is_in_run:
        require_extra()
        return PretrainedModel(name)
    model = RunModel.at(name)
    require(
        not (dictionaries or sentencepiece),
        "--dictionaries and --sentencepiece are for a fairseq checkpoint. A run has its own.",
    )
    return model


@dataclass(frozen=True)
class RunModel(ModelRef):
    """A model in a run folder, such as `runs/news/en-de/models/003` or one in `extra/models`."""

    langs: str
    backend: Backend
    tokeniser: Location
    checkpoint: Location

    @classmethod
    def at(cls, place: str) -> Self:
        """Find the model in the folder `place`, and check that its checkpoint is intact."""
        location = Location.of(place)
        is_extra = (above := location.parent.parent).name == "extra"
        above = above.parent if is_extra else above
        run, langs = RunFolder(above.parent), above.name
        is_model = location.parent.name == "models" and (is_extra or location.name.isdecimal())
        identity = run.identity() if is_model else None
        if identity is None or langs not in identity.design.corpora:
            raise InputError(
                f"{place} is not a model's folder, such as runs/news/en-de/models/000."
            )
        pair = run.pair(langs, identity.design)
        folder = ModelFolder(location) if is_extra else pair.model(int(location.name))
        if (record := folder.result()) is None or record.checkpoint is None or record.diverged:
            raise InputError(f"{place} has diverged, or is not trained yet.")
        require(
            record.checkpoint.is_whole(folder.location),
            f"The checkpoint of {place} is gone or damaged. See the setting keep_checkpoints.",
        )
        if (stored := folder.changes.read_json()) is None and folder.changes.exists():
            raise folder.changes.damage_error()
        changes = from_mapping(stored or {}, str(folder.changes))
        dataset = load_dataset(pair, identity, changes)
        checkpoint = folder.checkpoint(record.checkpoint)
        return cls(str(pair.languages), dataset.backend, dataset.tokeniser, checkpoint)

    @property
    def identity(self) -> tuple[object, ...]:
        return self.tokeniser.name, self.checkpoint.name

    @property
    def overrides(self) -> Overrides:
        return from_arguments("MODEL", langs=self.langs)

    def load(self, hardware: Hardware) -> LoadedModel:
        with open_bundle(self.tokeniser) as pieces, open_bundle(self.checkpoint) as checkpoint:
            model = self.backend.load(checkpoint, hardware)
            return LoadedModel.of(model, self.backend.load_tokeniser(pieces))

    def export(self, folder: Path) -> None:
        """Export the model for unmodified fairseq. The folder appears complete or not at all."""
        require(not re.match(r"\w\w+:/", str(folder)), f"--out {folder} must be a local folder.")
        require(
            not folder.exists() or (folder.is_dir() and not any(folder.iterdir())),
            f"--out {folder} exists already. Name a new folder.",
        )
        model = self.load(Hardware()).model
        folder.parent.mkdir(parents=True, exist_ok=True)
        with (
            naming_full_folder(folder.parent),
            tempfile.TemporaryDirectory(dir=folder.parent) as scratch,
        ):
            (draft := Path(scratch, "draft")).mkdir()
            with open_bundle(self.tokeniser) as pieces:
                export(model, pieces, self.langs.split("-"), draft)
            if folder.exists():
                shutil.copymode(folder, draft)
            draft.replace(folder)


@dataclass(frozen=True)
class FairseqCheckpoint(ModelRef):
    """A checkpoint of fairseq's transformer, with the folder of its dictionaries."""

    file: Path
    dictionaries: Path
    sentencepiece: Path | None = None
    """The model that tokenises text. By default it is looked for beside the dictionaries."""
    langs: str | None = None

    def with_languages(self, langs: str | None) -> Self:
        require(bool(langs), "A fairseq checkpoint needs --langs, to find its dictionaries.")
        require(self.file.is_file(), f"{self.file}: there is no such file.")
        return replace(self, langs=langs)

    @cached_property
    def identity(self) -> tuple[object, ...]:
        files = [self.file, *sorted(self.dictionaries.glob("dict.*.txt"))]
        files += sorted(self.dictionaries.glob("*.model"))
        files += [self.sentencepiece] if self.sentencepiece else []
        return self.langs, *map(file_sha256, files)

    def load(self, hardware: Hardware) -> LoadedModel:
        transformer, pieces = import_transformer(self.file), self.sentencepiece
        if pieces is None and (self.dictionaries / MODEL_FILE).exists():
            pieces = self.dictionaries / MODEL_FILE
        sides, languages = [], LanguagePair.parse(str(self.langs))
        embeddings = transformer.source_embedding, transformer.embedding
        for language, embedding in zip(languages, embeddings, strict=True):
            path = self.dictionaries / f"dict.{language}.txt"
            require(
                path.is_file(),
                f"There is no {path}. Give the folder of fairseq-preprocess as --dictionaries.",
            )
            sides.append(dictionary := Dictionary(path, pieces))
            require(
                dictionary.size == len(embedding),
                f"{path} gives {dictionary.size:,} ids, but {self.file} has {len(embedding):,}. "
                "Check --dictionaries, and the order of --langs.",
            )
        model, (source, target) = NativeModel.on(hardware, transformer), sides
        return LoadedModel(model, source.encode, target.encode, target.decode, UNK, target.plain)


@dataclass(frozen=True)
class PretrainedModel(ModelRef):
    """A transformers model on the Hugging Face hub or in a folder, without fine-tuning."""

    name: str
    langs: str | None = None

    def with_languages(self, langs: str | None) -> Self:
        return replace(self, langs=langs)

    @cached_property
    def identity(self) -> tuple[object, ...]:
        from memcart.models.pretrained.hub import ModelSource

        return ModelSource.find(self.name).revision, self.langs

    def load(self, hardware: Hardware) -> LoadedModel:
        from memcart.models.pretrained.backend import load_untuned_model

        languages = LanguagePair.parse(self.langs).to_languages() if self.langs else None
        return LoadedModel.of(*load_untuned_model(self.name, languages, hardware))


def load_on_this_machine(model: ModelRef) -> LoadedModel:
    """Load a model to run on all available cores, and on a GPU if there is one."""
    from memcart.jobs.cluster.connection import count_cpus  # This imports Ray, which is slow.

    return model.load(Hardware(gpu=count_gpus() > 0, threads=count_cpus()))

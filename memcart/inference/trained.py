"""Loading of a trained model, from a run folder or from a fairseq checkpoint."""

import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import pyarrow as pa

from memcart.corpus.languages import LanguagePair
from memcart.ensemble.folder import RunFolder
from memcart.ensemble.given import Given, from_arguments, from_mapping
from memcart.ensemble.results import dataset_of
from memcart.errors import InputError, naming_full_folder, require
from memcart.execution.cluster.connection import count_cpus
from memcart.execution.record import ModelFolder
from memcart.models.backend import (
    Backend,
    Hardware,
    Model,
    Precision,
    Tokeniser,
    labels_of,
    source_encoder,
)
from memcart.models.fairseq.dictionary import Dictionary
from memcart.models.fairseq.exporting import export
from memcart.models.fairseq.importing import import_transformer
from memcart.models.native.backend import NativeModel
from memcart.models.registry import count_gpus
from memcart.models.vocabulary import MODEL_FILE, UNK
from memcart.storage.bundle import open_bundle
from memcart.storage.location import Location

Encode = Callable[[Sequence[str]], pa.Array]

_DOUBTFUL_SHARE_UNKNOWN = 0.01


@dataclass(frozen=True)
class Trained:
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

    @classmethod
    def of(cls, model: Model, tokeniser: Tokeniser) -> Self:
        coding = source_encoder(tokeniser), tokeniser.encode, tokeniser.decode
        return cls(model, *coding, is_classifier=bool(labels_of(tokeniser)))

    def translate(self, sources: Sequence[str], beam: int = 1) -> list[str]:
        if not sources:
            return []
        pairs = pa.table(
            {"source": self.source(sources), "target": self.target([""] * len(sources))}
        )
        return self.text(self.model.generate(pairs, beam)["ids"])

    def doubt_cutting(self, ids: Sequence[pa.Array], warn: Callable[[str], None]) -> None:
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


@dataclass(frozen=True)
class RunModel:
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
        dataset = dataset_of(pair, identity, changes)
        checkpoint = folder.checkpoint(record.checkpoint)
        return cls(str(pair.languages), dataset.backend, dataset.tokeniser, checkpoint)

    def load(self, hardware: Hardware) -> Trained:
        with open_bundle(self.tokeniser) as pieces, open_bundle(self.checkpoint) as checkpoint:
            model = self.backend.load(checkpoint, hardware)
            return Trained.of(model, self.backend.load_tokeniser(pieces))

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
class NamedModel:
    """A model as the user names it: a model's folder in a run, or a fairseq checkpoint."""

    place: str
    dictionaries: Path | None = None
    pieces: Path | None = None

    @cached_property
    def of_run(self) -> RunModel | None:
        """The run's model, or None if `place` is a fairseq checkpoint."""
        if Path(self.place).is_file() or self.place.endswith(".pt"):
            return None
        model = RunModel.at(self.place)
        require(
            not (self.dictionaries or self.pieces),
            "--dictionaries and --sentencepiece are for a fairseq checkpoint. A run has its own.",
        )
        return model

    @property
    def given(self) -> Given:
        """The model's language pair as a setting. It is empty for a fairseq checkpoint."""
        return from_arguments("MODEL", langs=self.of_run and self.of_run.langs)

    def load(self, langs: str | None) -> Trained:
        """Load the model to run on all available cores, and on a GPU if there is one."""
        hardware = Hardware(gpu=count_gpus() > 0, threads=count_cpus())
        if self.of_run:
            return self.of_run.load(hardware)
        require(bool(langs), "A fairseq checkpoint needs --langs, to find its dictionaries.")
        pair = str(LanguagePair.parse(str(langs)))
        return load_fairseq(Path(self.place), pair, self.dictionaries, self.pieces, hardware)


def load_fairseq(
    file: Path, langs: str, dictionaries: Path | None, pieces: Path | None, hardware: Hardware
) -> Trained:
    """Load a fairseq checkpoint.

    Unless they are named, the dictionaries are looked for beside `file`, and the SentencePiece
    model beside the dictionaries.
    """
    transformer, folder = import_transformer(file), dictionaries or file.parent
    if pieces is None and (folder / MODEL_FILE).exists():
        pieces = folder / MODEL_FILE
    sides = []
    embeddings = transformer.source_embedding, transformer.embedding
    for language, embedding in zip(langs.split("-"), embeddings, strict=True):
        path = folder / f"dict.{language}.txt"
        require(
            path.is_file(),
            f"There is no {path}. Give the folder of fairseq-preprocess as --dictionaries.",
        )
        sides.append(dictionary := Dictionary(path, pieces))
        require(
            dictionary.size == len(embedding),
            f"{path} gives {dictionary.size:,} ids, but {file} has {len(embedding):,}. "
            "Check --dictionaries, and the order of --langs.",
        )
    model, (source, target) = NativeModel.on(hardware, transformer), sides
    return Trained(model, source.encode, target.encode, target.decode, UNK, target.plain)

"""A trained model, from a run folder or from fairseq."""

import re
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import pyarrow as pa

from memcart.ensemble.folder import RunFolder
from memcart.ensemble.given import validate
from memcart.errors import InputError, require
from memcart.models.backend import Backend, Hardware, Model, Precision
from memcart.models.fairseq.dictionary import Dictionary
from memcart.models.fairseq.exporting import export
from memcart.models.fairseq.importing import import_transformer
from memcart.models.native.backend import NativeModel
from memcart.models.registry import find_backend
from memcart.models.vocabulary import MODEL_FILE, UNK
from memcart.storage.bundle import opened_bundle
from memcart.storage.location import Location

Encode = Callable[[Sequence[str]], pa.Array]


@dataclass(frozen=True)
class Trained:
    model: Model
    source: Encode
    target: Encode
    unknown_id: int | None = None
    """Of words that its dictionaries lack, where the user answers for cutting the text."""

    def in_precision(self, precision: Precision) -> Self:
        if precision == "fp32":
            return self
        if not isinstance(self.model, NativeModel):
            raise InputError(f"Only the native engine scores in {precision}.")
        return replace(self, model=self.model.in_precision(precision))


@dataclass(frozen=True)
class RunModel:
    """A folder such as `runs/news/en-de/models/003`."""

    langs: str
    backend: Backend
    tokeniser: Location
    checkpoint: Location

    @classmethod
    def at(cls, place: str) -> Self:
        location = Location.of(place)
        run, langs = RunFolder(location.parent.parent.parent), location.parent.parent.name
        is_model = location.parent.name == "models" and re.fullmatch("[0-9]+", location.name)
        identity = run.identity() if is_model else None
        if identity is None or langs not in identity.design.corpora:
            raise InputError(
                f"{place} is not a model's folder, such as runs/news/en-de/models/000."
            )
        design, pair = identity.design, run.pair(langs, identity.design)
        folder = pair.model(int(location.name))
        if (record := folder.result()) is None or record.checkpoint is None or record.diverged:
            raise InputError(f"{place} has diverged, or is not trained yet.")
        require(
            record.checkpoint.is_whole(folder.location),
            f"The checkpoint of {place} is gone. See the setting keep_checkpoints.",
        )
        kind = find_backend(design.backend)
        recipe = validate(type(next(iter(kind.presets.values()))()), {}, design.recipe)
        tokeniser = pair.vocabularies / identity.vocabularies[langs].files.hash
        return cls(langs, kind.build(recipe), tokeniser, folder.checkpoint(record.checkpoint))

    def load(self, hardware: Hardware) -> Trained:
        with opened_bundle(self.tokeniser) as pieces, opened_bundle(self.checkpoint) as checkpoint:
            encode = self.backend.load_tokeniser(pieces).encode
            return Trained(self.backend.load(checkpoint, hardware), encode, encode)

    def export(self, folder: Path) -> None:
        """For stock fairseq. The folder appears whole or not at all."""
        require(
            not folder.exists() or (folder.is_dir() and not any(folder.iterdir())),
            f"--to {folder} exists already. Name a new folder.",
        )
        model = self.load(Hardware()).model
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            (draft := Path(scratch, "draft")).mkdir()
            with opened_bundle(self.tokeniser) as pieces:
                export(model, pieces, self.langs.split("-"), draft)
            draft.replace(folder)


def load_fairseq(
    file: Path, langs: str, dictionaries: Path | None, pieces: Path | None, hardware: Hardware
) -> Trained:
    """The dictionaries and SentencePiece model are looked for beside `file`, unless named."""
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
    return Trained(NativeModel.on(hardware, transformer), sides[0].encode, sides[1].encode, UNK)

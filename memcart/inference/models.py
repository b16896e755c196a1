"""References to trained models: a run's model, a fairseq checkpoint or a pretrained model."""

import os
import re
import shutil
import tempfile
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from memcart.config import Overrides, from_arguments, from_mapping
from memcart.corpus.files import MOST_CHARACTERS
from memcart.corpus.languages import LanguagePair
from memcart.errors import InputError, naming_full_folder, require
from memcart.hashing import file_sha256
from memcart.inference.loaded_model import LoadedModel
from memcart.jobs.model_folder import ModelFolder
from memcart.models.backend import (
    Backend,
    Hardware,
    Language,
    Pretrained,
)
from memcart.models.fairseq.dictionary import Dictionary
from memcart.models.fairseq.exporting import export
from memcart.models.fairseq.importing import import_transformer
from memcart.models.native.model import NativeModel
from memcart.models.pretrained import require_extra
from memcart.models.pretrained.recipe import SLOT, PromptRecipe, split_template
from memcart.models.registry import count_gpus
from memcart.models.vocabulary import MODEL_FILE, UNK
from memcart.results.load import load_dataset
from memcart.results.run_folder import RunFolder
from memcart.storage.location import Location, open_bundle
from memcart.uris import PathLike

_TRANSFORMERS_FILE = re.compile(
    r"(adapter_|pytorch_)?(model|config)([-.].*)?\.(safetensors|bin|json)"
)
_KINDS_OF_MODEL = (
    "a model's folder in a run, such as runs/news/en-de/models/000, a folder that transformers or "
    "peft has saved, a model on the Hugging Face hub, or a fairseq checkpoint"
)


class ModelRef(ABC):
    """A reference to a trained model, which can be sent to a worker and loaded there."""

    @property
    @abstractmethod
    def identity(self) -> tuple[object, ...]:
        """The values that determine the model's outputs, which stand for it in a cache key."""

    @abstractmethod
    def load(self, hardware: Hardware) -> LoadedModel: ...

    @property
    def is_pretrained(self) -> bool:
        """Whether it is a transformers model, whose limit on text is in tokens."""
        return False

    @property
    def overrides(self) -> Overrides:
        """The settings that the model implies for a corpus that is read for it."""
        return from_arguments("MODEL", max_characters=MOST_CHARACTERS) if self.is_pretrained else {}

    def with_longest_output(self, tokens: int) -> Self:
        """Return the model with room for outputs this long, unless it is a translation model."""
        return self

    def with_languages(self, langs: str | None) -> Self:
        """Return the model for this language pair, if its own files do not fix the languages."""
        return self


def find_model(
    place: PathLike,
    dictionaries: PathLike | None = None,
    sentencepiece: PathLike | None = None,
    adapter: PathLike | None = None,
    prompt: str | None = None,
    chat: bool = True,
) -> ModelRef:
    """Tell from the name `place` what kind of model it is, and return a reference to it."""
    name = _resolve_name(place)
    model: ModelRef
    if Path(name).is_file() or name.endswith(".pt"):
        folder = Path(dictionaries or Path(name).parent)
        model = FairseqCheckpoint(
            Path(name), folder, Path(sentencepiece) if sentencepiece else None
        )
    elif _is_transformers_model(name):
        require_extra()
        adapter_name = _resolve_name(adapter) if adapter else None
        model = PretrainedModel(name, None, adapter_name, PromptRecipe(template=prompt, chat=chat))
    else:
        model = RunModel.at(name)
    require(
        isinstance(model, FairseqCheckpoint) or not (dictionaries or sentencepiece),
        f"--dictionaries and --sentencepiece are for a fairseq checkpoint. {name} has its own.",
    )
    require(
        isinstance(model, PretrainedModel) or not (adapter or prompt or not chat),
        f"--adapter, --prompt and --no-chat are for a Hugging Face model, which {name} is not.",
    )
    return model


def _resolve_name(place: PathLike) -> str:
    """Return the folder of a file that transformers or peft saved, or the name without `hf:`."""
    file = Path(name := os.fspath(place).removeprefix("hf:"))
    if file.is_file() and _TRANSFORMERS_FILE.fullmatch(file.name) and _has_config(file.parent):
        return str(file.parent)
    require(
        not (file.is_file() and file.suffix in (".safetensors", ".gguf", ".onnx")),
        f"{name} cannot be loaded on its own. Name {_KINDS_OF_MODEL}.",
    )
    return name


def _has_config(folder: Path) -> bool:
    return any((folder / name).is_file() for name in ("config.json", "adapter_config.json"))


def _is_transformers_model(name: str) -> bool:
    """Tell whether `name` is a folder that transformers or peft saved, or could be on the hub."""
    if (folder := Path(name).expanduser()).is_dir():
        if saved := sorted(file.parent.name for file in folder.glob("checkpoint-*/*config.json")):
            require(
                _has_config(folder),
                f"{name} holds only checkpoints. Name one, such as {Path(name, saved[-1])}.",
            )
        return _has_config(folder)
    return bool(re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*(@\S+)?", name))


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
            raise InputError(f"{place} is not a model's folder. Name {_KINDS_OF_MODEL}.")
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
    def is_pretrained(self) -> bool:
        return isinstance(self.backend, Pretrained)

    @property
    def overrides(self) -> Overrides:
        return super().overrides | from_arguments("MODEL", langs=self.langs)

    def load(self, hardware: Hardware) -> LoadedModel:
        with open_bundle(self.tokeniser) as pieces, open_bundle(self.checkpoint) as checkpoint:
            model = self.backend.load(checkpoint, hardware)
            loaded = LoadedModel.of(model, self.backend.load_tokeniser(pieces))
            if not hasattr(self.backend, "token_limit"):
                return loaded
            return replace(loaded, limit=self.backend.token_limit(None, pieces))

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
    """A transformers model on the Hugging Face hub or in a folder, or a LoRA adapter for one."""

    name: str
    langs: str | None = None
    adapter: str | None = None
    prompt: PromptRecipe = field(default_factory=PromptRecipe)
    longest_output: int = 0

    def with_languages(self, langs: str | None) -> Self:
        return replace(self, langs=langs)

    def with_longest_output(self, tokens: int) -> Self:
        return self if self._languages else replace(self, longest_output=tokens)

    @property
    def is_pretrained(self) -> bool:
        return True

    @property
    def overrides(self) -> Overrides:
        """Accept pairs that are not translations, and fill in the columns that the prompt names."""
        fields = split_template(self.prompt.template or SLOT).fields
        template = None if fields == SLOT else fields
        return super().overrides | from_arguments("MODEL", name="pairs", template=template)

    @cached_property
    def identity(self) -> tuple[object, ...]:
        from memcart.models.pretrained.hub import find_folder, hash_small_files
        from memcart.models.pretrained.trained import find_parts

        base, adapter = find_parts(self.name, self.adapter)
        revision, prompt = adapter and adapter.revision, self.prompt
        files = base.is_folder and hash_small_files(find_folder(base.name))
        options = revision, prompt.template, not prompt.chat, self.longest_output, files
        return base.revision, self.langs, *(options if any(options) else ())

    def load(self, hardware: Hardware) -> LoadedModel:
        from memcart.models.pretrained.preparation import find_token_limit
        from memcart.models.pretrained.trained import (
            describe_prompt,
            find_parts,
            load_trained_model,
        )

        base, adapter = find_parts(self.name, self.adapter)
        model, tokeniser = load_trained_model(
            base, adapter, self.prompt, self._languages, hardware, self.longest_output
        )
        return replace(
            LoadedModel.of(model, tokeniser),
            limit=find_token_limit(tokeniser),
            assumed_prompt=None if self.prompt.template else describe_prompt(tokeniser.frame),
        )

    @property
    def _languages(self) -> tuple[Language, Language] | None:
        return LanguagePair.parse(self.langs).to_languages() if self.langs else None


def load_on_this_machine(model: ModelRef) -> LoadedModel:
    """Load a model to run on all available cores, and on a GPU if there is one."""
    from memcart.jobs.cluster.connection import count_cpus  # This imports Ray, which is slow.

    return model.load(Hardware(gpu=count_gpus() > 0, threads=count_cpus()))

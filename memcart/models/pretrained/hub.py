"""Finding and loading a pretrained model from a folder or the hub, without running its code."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, Self

import huggingface_hub
import torch
import transformers
from transformers.models.auto import modeling_auto

from memcart.errors import InputError, require
from memcart.formatting import join_some, printable
from memcart.hashing import digest, file_sha256

Kind = Literal["encoder", "causal model", "encoder-decoder"]

_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.spm", "*.jinja", "*.tiktoken"]
_TOKENISER_FILES = "tokenizer*", "vocab*", "*.model", "tekken.json"
ADAPTER_CONFIG = "adapter_config.json"
_ADAPTER_WEIGHTS = "adapter_model.safetensors", "adapter_model.bin"
_WEIGHTS = "model*.safetensors", "pytorch_model*.bin"
"""The patterns of weight files, in order of preference.

The second is used only if the first is missing. transformers loads it with `weights_only`.
"""

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
huggingface_hub.utils.disable_progress_bars()  # type: ignore[attr-defined]


@dataclass(frozen=True)
class ModelSource:
    """One version of a pretrained model."""

    name: str
    revision: str
    """The commit on the hub, or a hash of a local folder's weights."""
    kind: Kind
    is_folder: bool

    @classmethod
    def find(cls, name: str) -> Self:
        """Find the model in a folder, or on the hub as `NAME` or `NAME@REVISION`.

        A copy in the local cache is preferred to a download.
        """
        folder, is_folder = find_folder(name), _is_folder(name)
        missing = join_some(_list_missing_shards(folder))
        require(not missing, f"{name} is incomplete, since it lacks {missing}. Download it again.")
        require(
            not is_adapter(folder),
            f"{name} is an adapter, but a whole model is needed here. Merge the two with peft's "
            "merge_and_unload, and save the result.",
        )
        require(
            _is_complete(folder),
            f"{name} is not a transformers model. It needs a config.json, and weights in "
            f"{' or '.join(_WEIGHTS)}.",
        )
        with report_load_errors(name):
            config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        require(
            config.model_type != "fsmt" or _has_one_vocabulary(folder, name),
            f"{name} has a vocabulary for each language, and transformers would encode the targets "
            "with that of the sources. Choose another model, such as one of Helsinki-NLP's.",
        )
        revision = _hash_weights(folder) if is_folder else folder.name
        return cls(name, revision, _kind_of(config, name), is_folder)

    @property
    def short_name(self) -> str:
        return Path(self.name).name

    def config(self) -> Any:
        return transformers.AutoConfig.from_pretrained(self._folder(), trust_remote_code=False)

    def tokenizer(self) -> Any:
        folder = self._folder()
        problem = f"{self.name} has no tokeniser. Save the tokeniser into the model's folder too."
        require(any(file for name in _TOKENISER_FILES for file in folder.glob(name)), problem)
        with report_load_errors(self.name):
            tokenizer = load_tokenizer(folder)
        # If only the vocabulary is missing, transformers creates an empty one.
        require(len(tokenizer) > len(tokenizer.all_special_ids) + 1, problem)
        return tokenizer

    def body(self) -> Any:
        """Load the model without any head."""
        return self._load(transformers.AutoModel)

    def generator(self) -> Any:
        """Load the model with the head that predicts tokens (masked tokens, for an encoder)."""
        autos = {
            "encoder": transformers.AutoModelForMaskedLM,
            "causal model": transformers.AutoModelForCausalLM,
            "encoder-decoder": transformers.AutoModelForSeq2SeqLM,
        }
        return self._load(autos[self.kind])

    def classifier(self) -> Any:
        """Load the model with the classification head that it was fine-tuned with."""
        return self._load(transformers.AutoModelForSequenceClassification)

    def _load(self, auto: Any) -> Any:
        with report_load_errors(self.name):
            model, report = auto.from_pretrained(
                self._folder(),
                dtype=torch.float32,
                trust_remote_code=False,
                output_loading_info=True,
            )
        missing = sorted(key for key in report["missing_keys"] if "pooler" not in key)
        require(not missing, f"{self.name} lacks weights that are needed: {join_some(missing)}.")
        for parameter in model.parameters():  # Converted weights can be transposed in memory.
            parameter.data = parameter.data.contiguous()
        return model

    def _folder(self) -> Path:
        if not self.is_folder:
            return _fetch_from_hub(self.name.partition("@")[0], self.revision)
        folder = Path(self.name).expanduser()
        require(
            _is_complete(folder) and _hash_weights(folder) == self.revision,
            f"{folder.absolute()} is missing on this machine, or its weights have changed since "
            "the run began. Every node needs the same model at that path.",
        )
        return folder


def find_folder(name: str) -> Path:
    """Return the folder `name`, or else the local copy of that repository of the hub."""
    repository, _, revision = name.partition("@")
    return Path(name).expanduser() if _is_folder(name) else _fetch_from_hub(repository, revision)


def is_adapter(folder: Path) -> bool:
    """Tell whether a folder holds an adapter without the model that it adapts."""
    return (folder / ADAPTER_CONFIG).is_file() and not _find_weight_files(folder)


def find_adapter_weights(folder: Path) -> list[Path]:
    return [folder / name for name in _ADAPTER_WEIGHTS if (folder / name).is_file()]


def hash_small_files(folder: Path) -> str:
    """Hash a model's configuration, tokeniser and chat template."""
    files = sorted(file for pattern in _SMALL_FILES for file in folder.glob(pattern))
    return digest([file_sha256(file) for file in files if file.is_file()])


def load_tokenizer(folder: Path) -> Any:
    return transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)


def _is_folder(name: str) -> bool:
    return bool(name) and Path(name).expanduser().is_dir()


def _fetch_from_hub(name: str, revision: str) -> Path:
    def has_weights(folder: Path) -> bool:
        return _is_complete(folder) or (is_adapter(folder) and bool(find_adapter_weights(folder)))

    def snapshot(weights: str, is_cached: bool) -> Path:
        path = huggingface_hub.snapshot_download(
            name,
            revision=revision or None,
            allow_patterns=[*_SMALL_FILES, *_ADAPTER_WEIGHTS, weights],
            ignore_patterns=["*/*"],
            local_files_only=is_cached,
        )
        return Path(path)

    for weights in _WEIGHTS:
        with suppress(OSError, ValueError):
            if has_weights(folder := snapshot(weights, is_cached=True)):
                return folder
    try:
        folder = snapshot(_WEIGHTS[0], is_cached=False)
        return folder if has_weights(folder) else snapshot(_WEIGHTS[1], is_cached=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"There is no folder {name!r}, and no model of that name could be downloaded from the "
            f"hub ({_first_line(error)}). Check the spelling and the network. A gated or private "
            "model needs HF_TOKEN."
        ) from None


def _find_weight_files(folder: Path) -> list[Path]:
    return next((files for pattern in _WEIGHTS if (files := sorted(folder.glob(pattern)))), [])


def _is_complete(folder: Path) -> bool:
    has_files = (folder / "config.json").is_file() and bool(_find_weight_files(folder))
    return has_files and not _list_missing_shards(folder)


def _list_missing_shards(folder: Path) -> list[str]:
    """Return the absent files among those that transformers would load the weights from."""
    for name in (pattern.replace("*", "") for pattern in _WEIGHTS):
        if (folder / name).is_file():
            break
        if (index := folder / f"{name}.index.json").is_file():
            with report_load_errors(str(index)):
                shards = set(json.loads(index.read_bytes())["weight_map"].values())
            return sorted(shard for shard in shards if not (folder / shard).is_file())
    return []


def _has_one_vocabulary(folder: Path, name: str) -> bool:
    """Tell whether an FSMT model's source and target vocabularies are the same."""
    with report_load_errors(name):
        files = (folder / f"vocab-{side}.json" for side in ("src", "tgt"))
        source, target = (json.loads(file.read_bytes()) for file in files)
    return bool(source == target)


def _hash_weights(folder: Path) -> str:
    return digest(
        [_sha256(file.resolve(), file.stat().st_mtime_ns) for file in _find_weight_files(folder)]
    )


@cache
def _sha256(file: Path, _changed: int) -> str:
    return file_sha256(file)


def _kind_of(config: Any, name: str) -> Kind:
    family = config.model_type
    if config.is_encoder_decoder:
        if family in modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES:
            return "encoder-decoder"
    elif family in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES:
        return "encoder"
    elif family in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        return "causal model"
    raise InputError(
        f"{name} is a {family} model. Only text encoders, causal models and encoder-decoders "
        "are supported."
    )


@contextmanager
def report_load_errors(name: str) -> Iterator[None]:
    """Report an exception inside the block as an `InputError` about loading `name`.

    transformers and its parsers have no common exception for a damaged or unsupported file.
    """
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{name} cannot be loaded: {_first_line(error)}.") from None


def _first_line(error: Exception) -> str:
    return printable(str(error).strip().partition("\n")[0], 200).rstrip(".")

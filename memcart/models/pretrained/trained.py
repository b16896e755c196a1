"""Loading of a transformers model that the user has trained, with or without a LoRA adapter."""

import json
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from memcart.errors import InputError, require
from memcart.formatting import join_some
from memcart.hashing import digest, file_sha256
from memcart.models.backend import Hardware
from memcart.models.device import claim
from memcart.models.pretrained.frame import (
    TRANSLATORS,
    Languages,
    PromptFrame,
    build_generation_frame,
)
from memcart.models.pretrained.generative import GenerativeModel
from memcart.models.pretrained.hub import (
    ADAPTER_CONFIG,
    ModelSource,
    find_adapter_weights,
    find_folder,
    hash_small_files,
    is_adapter,
    load_tokenizer,
    report_load_errors,
)
from memcart.models.pretrained.preparation import require_generator
from memcart.models.pretrained.recipe import SLOT, PromptRecipe
from memcart.models.pretrained.tokeniser import PretrainedTokeniser


@dataclass(frozen=True)
class Adapter:
    """A LoRA adapter that peft has saved."""

    name: str
    folder: Path
    base: str
    """The name of the model that the adapter was trained on."""

    @classmethod
    def find(cls, name: str) -> Self:
        """Find the adapter in a folder or on the hub."""
        folder = find_folder(name)
        require(
            (folder / ADAPTER_CONFIG).is_file() and bool(find_adapter_weights(folder)),
            f"{name} is not an adapter. It needs an {ADAPTER_CONFIG} and an "
            "adapter_model.safetensors, which peft's save_pretrained writes.",
        )
        with report_load_errors(name):
            config = json.loads((folder / ADAPTER_CONFIG).read_bytes())
            kind, base = config["peft_type"], config.get("base_model_name_or_path") or ""
        require(kind == "LORA", f"{name} is a {kind} adapter, but only LoRA is supported.")
        return cls(name, folder, base)

    @property
    def revision(self) -> str:
        weights = map(file_sha256, find_adapter_weights(self.folder))
        return digest(hash_small_files(self.folder), *weights)

    def tokenizer(self) -> Any:
        """Load the tokeniser that was saved with the adapter, or return None if there is none."""
        if not (self.folder / "tokenizer_config.json").is_file():
            return None
        with report_load_errors(self.name):
            return load_tokenizer(self.folder)

    def add_to(self, network: Any, base: str, tokens: int) -> Any:
        """Add the adapter's layers to `network`, whose tokeniser now has `tokens` ids.

        They are not merged into its weights, since that would change any weights tied to them.
        """
        import peft  # This import takes seconds.

        if tokens > network.get_input_embeddings().num_embeddings:
            network.resize_token_embeddings(tokens, mean_resizing=False)
        what = f"The adapter {self.name} for {base}"
        with report_load_errors(what), warnings.catch_warnings(action="ignore"):
            model = peft.PeftModel(network, peft.PeftConfig.from_pretrained(str(self.folder)))
            report = model.load_adapter(str(self.folder), "default", torch_device="cpu")
        unmatched = sorted([*report.missing_keys, *report.unexpected_keys])
        require(
            not unmatched,
            f"The adapter {self.name} does not fit {base}. Only one of them has the weights "
            f"{join_some(unmatched)}.",
        )
        return model.get_base_model()


def find_parts(name: str, adapter_name: str | None) -> tuple[ModelSource, Adapter | None]:
    """Find a model and its adapter. If `name` is an adapter, the model is the one that it names."""
    if adapter_name or not is_adapter(find_folder(name)):
        return ModelSource.find(name), Adapter.find(adapter_name) if adapter_name else None
    adapter = Adapter.find(name)
    try:
        return ModelSource.find(adapter.base), adapter
    except InputError as error:
        raise InputError(
            f"{name} is an adapter for the model {adapter.base!r}. {error} If the model is "
            f"elsewhere, name it and add --adapter {name}."
        ) from None


def load_trained_model(
    base: ModelSource,
    adapter: Adapter | None,
    prompt: PromptRecipe,
    languages: Languages,
    hardware: Hardware,
    longest_output: int = 0,
) -> tuple[GenerativeModel, PretrainedTokeniser]:
    """Load a model as it is, with the prompt that a map would give it unless `prompt` has one."""
    require_generator(base)
    # transformers would load such a model with its embeddings in place of the missing head.
    heads = [name for name in base.config().architectures or () if "Classification" in name]
    require(not heads, f"{base.name} is a classifier ({join_some(heads)}), and writes no text.")
    tokenizer = (adapter and adapter.tokenizer()) or base.tokenizer()
    frame = build_generation_frame(base, tokenizer, prompt, languages)
    frame = replace(frame, longest_output=longest_output)
    network = base.generator()
    if adapter:
        network = adapter.add_to(network, base.name, len(tokenizer))
    network = network.to(claim(hardware)).eval()
    return GenerativeModel(network, frame), PretrainedTokeniser(tokenizer, frame)


def describe_prompt(frame: PromptFrame) -> str | None:
    """Quote a frame's prompt as `--prompt` takes it, or return None if the model needs none."""
    if frame.whole and frame.whole.chat_template:
        prompt = frame.whole.before + SLOT + frame.whole.after
        return None if prompt == SLOT else f"{prompt!r} in its chat template"
    return None if frame.base.config().model_type in TRANSLATORS else repr(frame.prompt)

"""Building fairseq's configuration, task and model from flags, as `fairseq-train` does."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np
import torch

from memcart.errors import InputError, require
from memcart.models.backend import Precision
from memcart.models.device import DTYPES
from memcart.models.fairseq.stock import import_fairseq, quick_copies

SOURCE, TARGET = "source", "target"

_PRECISION = "set memcart's precision to fp16 or bf16 instead"
_NO_VALIDATION = "there is no validation set, and every model must train equally long"
_FROM_SCRATCH = "every model starts from random weights"
_RESERVED = {
    **dict.fromkeys(["fp16", "bf16", "amp", "tpu"], _PRECISION),
    **dict.fromkeys(["patience", "stop_time_hours"], _NO_VALIDATION),
    **dict.fromkeys(["restore_file", "finetune_from_model"], _FROM_SCRATCH),
    **dict.fromkeys(
        ["store_ema", "quantization_config_path"], "memcart scores the final, unmodified weights"
    ),
    **dict.fromkeys(["source_lang", "target_lang", "train_subset"], "memcart supplies the data"),
    **dict.fromkeys(["cpu", "model_parallel_size"], "gpus_per_model decides the device"),
    "distributed_world_size": "a model has one GPU, so multiply --update-freq instead",
    "left_pad_target": "fairseq's scorer would misplace the target's tokens",
    "seed": "each model's seed is derived from memcart's --seed",
    "skip_remainder_batch": "a model must be trained on all pairs in its half",
    "truncate_source": "a model must be trained on complete pairs",
}
"""The flags that a user may not set, each with the reason that the error message gives."""


@dataclass(frozen=True)
class FairseqSetup:
    """A fairseq configuration, with the task and the model that were built from it."""

    config: Any
    task: Any
    model: Any

    @classmethod
    def build(
        cls,
        flags: Sequence[str],
        data: Path,
        device: torch.device,
        seed: int = 1,
        precision: Precision = "fp32",
    ) -> Self:
        """Parse `flags`, seed the random number generators, and build the task and the model.

        `data` is a folder with both dictionaries. fairseq also writes its crash reports there.
        """
        fairseq = import_fairseq()
        with quick_copies():
            config = deepcopy(_configure(tuple(flags), device.type == "cpu", precision))
        # fairseq adds the epoch to the seed, and NumPy accepts only 32 bits.
        settings = {"data": str(data), "save_dir": str(data), "seed": seed % 2**31}
        fairseq.dataclass.utils.overwrite_args_by_name(config, settings)
        with report_flag_errors():
            np.random.seed(config.common.seed)
            fairseq.utils.set_torch_seed(config.common.seed)
            task = fairseq.tasks.setup_task(config.task)
            return cls(config, task, task.build_model(config.model))

    def prepare_for_inference(self, device: torch.device, precision: Precision = "fp32") -> None:
        """Move the model to `device` and `precision`, and prepare it for inference."""
        # Beamable matrix multiplication would tie the model to one beam size.
        self.config.generation.no_beamable_mm = True
        self.model.to(device, DTYPES[precision]).prepare_for_inference_(self.config)


@contextmanager
def report_flag_errors() -> Iterator[None]:
    """Report an exception inside the block as an `InputError` about the user's flags.

    fairseq checks its flags only where it uses them, and raises many types of exception.
    """
    try:
        yield
    except (InputError, MemoryError, RuntimeError):  # torch reports device errors as RuntimeError.
        raise
    except Exception as error:
        cause = (
            str(error).strip().partition("\n")[0]
            or traceback.extract_tb(error.__traceback__)[-1].line
        )
        _reject_flags(f"{type(error).__name__}: {cause}")


@cache
def _configure(flags: tuple[str, ...], is_on_cpu: bool, precision: Precision) -> Any:
    """Return fairseq's configuration without the data folder and the seed.

    It is cached, since Hydra needs longer to compose it than a small model needs to score a shard.
    """
    fairseq, arguments = import_fairseq(), _parse(flags)
    vars(arguments).update(
        source_lang=SOURCE,
        target_lang=TARGET,
        dataset_impl="mmap",
        num_workers=0,
        eval_bleu=False,
        distributed_world_size=1,
        cpu=is_on_cpu,
        fp16=precision == "fp16",
        bf16=precision == "bf16",  # Passing this as a flag would imply a TPU.
    )
    with report_flag_errors(), quick_copies():
        config = fairseq.dataclass.utils.convert_namespace_to_omegaconf(arguments)
        fairseq.dataclass.initialize.add_defaults(config)
    return config


def _parse(flags: Sequence[str]) -> Any:
    """Parse `flags` with fairseq's parser, and reject those that memcart cannot support."""
    options = import_fairseq().options
    parser = options.get_training_parser()
    parser.error = _reject_flags
    with report_flag_errors():
        arguments = options.parse_args_and_arch(parser, ["data", *flags])
    for name, reason in _RESERVED.items():
        require(
            getattr(arguments, name, None) == parser.get_default(name),
            f"fairseq.flags cannot include --{name.replace('_', '-')}: {reason}.",
        )
    require(
        arguments.lr_scheduler != "reduce_lr_on_plateau",
        f"fairseq.flags cannot include reduce_lr_on_plateau: {_NO_VALIDATION}.",
    )
    require(
        bool(arguments.max_epoch or arguments.max_update),
        "fairseq.flags sets no limit on training. Add --max-epoch or --max-update.",
    )
    require(
        bool(arguments.max_tokens or arguments.batch_size),
        "fairseq.flags sets no batch size. Add --max-tokens or --batch-size.",
    )
    return arguments


def _reject_flags(message: str) -> NoReturn:
    raise InputError(f"fairseq rejected its flags (see fairseq.flags): {message}")

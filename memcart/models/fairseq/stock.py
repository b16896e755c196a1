"""Importing unmodified fairseq on versions of Python and torch that are years newer than it."""

import dataclasses
import importlib.machinery
import logging
import os
import socket
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy, deepcopy
from functools import cache
from typing import Any

from memcart.errors import require
from memcart.models.fairseq.installation import COMMAND, VERSION, home, is_installed


@cache
def import_fairseq() -> Any:
    """Import and return fairseq from its separate folder, with compatibility patches."""
    require(
        is_installed(),
        f"fairseq {VERSION} is not installed on {socket.gethostname()}. "
        f"On that machine, run: {COMMAND}",
    )
    sys.path.insert(0, str(home()))
    process = dataclasses._process_class  # type: ignore[attr-defined]

    def process_as_hashable(*arguments: Any, **options: Any) -> type:
        """Create a dataclass, and make it hashable if it belongs to fairseq or Hydra.

        Since Python 3.11 a field's default must be hashable, and their config classes are not.
        """
        config_class: type = process(*arguments, **options)
        if (
            config_class.__module__.startswith(("fairseq.", "hydra."))
            and config_class.__hash__ is None
        ):
            config_class.__hash__ = object.__hash__
        return config_class

    # While the root logger has a handler, fairseq cannot add its own, which prints to stdout.
    logging.root.addHandler(placeholder := logging.NullHandler())
    vars(dataclasses)["_process_class"] = process_as_hashable
    try:
        for module in "options", "sequence_generator", "sequence_scorer", "trainer":
            importlib.import_module(f"fairseq.{module}")
    finally:
        vars(dataclasses)["_process_class"] = process
        logging.root.removeHandler(placeholder)
    fairseq = sys.modules["fairseq"]
    _load_hydra_plugins()
    # A reloaded encoder would call a private torch kernel whose signature has changed since.
    never = property(lambda layer: False, lambda layer, value: None)
    fairseq.modules.transformer_layer.TransformerEncoderLayerBase.can_use_fastpath = never
    return fairseq


@contextmanager
def quick_copies() -> Iterator[None]:
    """Make OmegaConf copy a node without its ancestors during the block, as its later releases do.

    The release that fairseq needs spends seconds on such copies for each configuration.
    """
    omegaconf = sys.modules["omegaconf"]
    kinds = omegaconf.DictConfig, omegaconf.ListConfig, *omegaconf.ValueNode.__subclasses__()
    originals = {kind: kind.__deepcopy__ for kind in kinds}
    for kind in kinds:
        kind.__deepcopy__ = _copy_node
    try:
        yield
    finally:
        for kind, original in originals.items():
            kind.__deepcopy__ = original


def _copy_node(node: Any, memo: dict[int, Any]) -> Any:
    """Copy a node and everything below it. The copy keeps the original's parent."""
    copied, metadata = object.__new__(type(node)), copy(node._metadata)
    metadata.flags, metadata.resolver_cache = dict(metadata.flags), defaultdict(dict)
    vars(copied).update(vars(node), _metadata=metadata)
    if "_val" in vars(node):  # The value may be a `Namespace`, which fairseq changes in place.
        vars(copied)["_val"] = deepcopy(vars(node)["_val"], memo)
    if "_content" in vars(node):
        vars(copied)["_content"] = deepcopy(vars(node)["_content"], memo)
        copied._re_parent()
    return copied


def run_tool(name: str, arguments: Sequence[str]) -> None:
    """Run the command `fairseq-NAME` in this process. Like it, this lets a checkpoint run code."""
    os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"
    import_fairseq()
    # Hide warnings about features that torch has deprecated.
    warnings.filterwarnings("ignore", module="fairseq|torch")
    sys.argv = [f"fairseq-{name}", *arguments]
    importlib.import_module(f"fairseq_cli.{name}").cli_main()


def _load_hydra_plugins() -> None:
    """Let Hydra find its plugins, once, with a method that Python removed in version 3.12."""
    if sys.version_info >= (3, 12):
        finder: Any = importlib.machinery.FileFinder
        finder.find_module = lambda self, name: self.find_spec(name).loader
        try:
            importlib.import_module("hydra.core.plugins").Plugins.instance()
        finally:
            del finder.find_module

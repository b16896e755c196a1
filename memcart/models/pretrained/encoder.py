"""Comparison of the two sides of pairs by a pretrained sentence encoder."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
import transformers
from numpy.typing import NDArray
from sentence_transformers import SentenceTransformer

from memcart.errors import InputError
from memcart.formatting import printable
from memcart.models.backend import Hardware
from memcart.models.device import claim

transformers.logging.disable_progress_bar()


def compare_sides(
    name: str, sources: Sequence[str], targets: Sequence[str], hardware: Hardware
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return each source's cosine with its own target, and with that of a random other pair."""
    device = claim(hardware)
    encoder = _load_encoder(name, str(device))
    left, right = (
        encoder.encode(
            list(side),
            batch_size=16 if device.type == "cpu" else 128,
            normalize_embeddings=True,
            show_progress_bar=False,
        )
        for side in (sources, targets)
    )
    order = np.random.default_rng(0).permutation(len(sources))
    others = np.roll(order, 1)[order.argsort()]
    return (left * right).sum(1), (left * right[others]).sum(1)


@lru_cache(maxsize=1)
def _load_encoder(name: str, device: str) -> Any:
    """Load an encoder without running any code of its own. A cached copy is preferred."""
    with suppress(Exception):
        return SentenceTransformer(
            name, device=device, trust_remote_code=False, local_files_only=True
        )
    try:
        return SentenceTransformer(name, device=device, trust_remote_code=False)
    except Exception as error:  # The libraries have no common exception for a bad model.
        cause = printable(str(error).strip().partition("\n")[0], 200).rstrip(".")
        raise InputError(
            f"--encoder {name} cannot be loaded from a folder or from the hub ({cause}). Check the "
            "spelling and the network."
        ) from None

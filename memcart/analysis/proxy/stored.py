"""The file `proxy.safetensors`, which holds a network and describes the map it was fitted on."""

import json
import tempfile
from dataclasses import asdict, dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from memcart.analysis.proxy.network import Network
from memcart.errors import DamagedError, require
from memcart.hashing import digest
from memcart.results.run_folder import require_readable
from memcart.storage.location import Location
from memcart.storage.outputs import contains, require_replaceable
from memcart.version import FORMAT_VERSION

FILE = "proxy.safetensors"


@dataclass(frozen=True)
class Origin:
    """A description of the map that a proxy was fitted on."""

    langs: str
    signature: str
    pairs: int
    """The number of pairs in the map's corpus, including any background."""
    settings: dict[str, Any]
    """The backend, the preset and the recipe, by the keys of `--set`."""
    r: dict[str, float | None]
    """The proxy's correlation with each score, on the held-out pairs."""
    back_translation: str | None
    """The value of `--back-translation` that `memcart features` was given."""


@dataclass(frozen=True)
class Proxy:
    """A fitted network, with a description of the map that it was fitted on."""

    network: Network
    origin: Origin

    def store(self, folder: Location) -> None:
        facts = {"format_version": FORMAT_VERSION, "inputs": self.network.inputs}
        description = json.dumps(facts | {"origin": asdict(self.origin)})
        arrays = {name: np.ascontiguousarray(array) for name, array in self.network.arrays.items()}
        metadata = {"proxy": description, "checksum": _checksum(description, arrays)}
        require_replaceable(
            [folder / FILE], lambda file: contains(file, b"format_version", b"origin")
        )
        with (folder / FILE).publishing() as draft:
            draft.write_bytes(save(arrays, metadata))

    @classmethod
    def load(cls, place: str) -> Self:
        """Load a proxy from its file, or from the folder that holds the file."""
        location = Location.of(place)
        file = location / FILE if location.names() else location
        require(
            file.exists(),
            f"There is no {file}. `memcart proxy fit` makes one, in DIR/SRC-TGT/analyses/proxy.",
        )
        try:
            with (
                tempfile.TemporaryDirectory() as scratch,
                safe_open(file.fetch(Path(scratch)), framework="np") as opened,
            ):
                metadata = opened.metadata()
                arrays = {name: opened.get_tensor(name) for name in opened.keys()}  # noqa: SIM118
            facts, checksum = json.loads(metadata["proxy"]), _checksum(metadata["proxy"], arrays)
        except (SafetensorError, KeyError, TypeError, ValueError):
            raise DamagedError(f"{file} is damaged, or is not a memcart proxy.") from None
        if metadata.get("checksum", checksum) != checksum:
            raise file.damage_error()
        require_readable(file, facts["format_version"])
        origin = TypeAdapter(Origin).validate_python(facts["origin"])
        return cls(Network(facts["inputs"], arrays), origin)


def _checksum(description: str, arrays: dict[str, NDArray[Any]]) -> str:
    hashes = {k: (v.shape, v.dtype.str, sha256(v.tobytes()).hexdigest()) for k, v in arrays.items()}
    return digest(description, hashes)

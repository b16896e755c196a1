"""memcart tells you which training examples a translation model memorises.

The names in `__all__`, here and in `memcart.backend`, are the whole public API. Every other module
and package below this one is private, and may change in any release.
"""

from memcart.api import command, load_map, load_scores, load_tokens, read_pairs, run, status
from memcart.errors import InputError, RunError
from memcart.version import __version__

__all__ = [
    "InputError",
    "RunError",
    "__version__",
    "command",
    "load_map",
    "load_scores",
    "load_tokens",
    "read_pairs",
    "run",
    "status",
]

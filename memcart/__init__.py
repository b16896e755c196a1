"""memcart tells you which training examples a translation model memorises.

The names in `__all__` are the whole public API. Every module and package below this one is
private, and may change in any release.
"""

from memcart.api import load_map, load_scores, run
from memcart.errors import InputError, RunError
from memcart.version import __version__

__all__ = ["InputError", "RunError", "__version__", "load_map", "load_scores", "run"]

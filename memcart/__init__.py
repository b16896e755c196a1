"""memcart tells you which training examples a translation model memorises.

The names in `__all__`, here and in `memcart.backend`, are the whole public API. Every other module
and package below this one is private, and may change in any release.
"""

from memcart.api.acting import ablate, audit, distil, select, translate
from memcart.api.explaining import features, label_sheet, labels, phrases
from memcart.api.predicting import fit_proxy, predict_map, signals
from memcart.api.runs import (
    command,
    compare,
    load_map,
    load_scores,
    load_tokens,
    read_pairs,
    run,
    status,
)
from memcart.api.studying import study
from memcart.errors import InputError, RunError
from memcart.version import __version__

__all__ = [
    "InputError",
    "RunError",
    "__version__",
    "ablate",
    "audit",
    "command",
    "compare",
    "distil",
    "features",
    "fit_proxy",
    "label_sheet",
    "labels",
    "load_map",
    "load_scores",
    "load_tokens",
    "phrases",
    "predict_map",
    "read_pairs",
    "run",
    "select",
    "signals",
    "status",
    "study",
    "translate",
]

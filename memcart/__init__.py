"""memcart tells you which training examples a translation model memorises.

The names in `__all__`, here and in `memcart.backend`, are the whole public API. Every other module
and package below this one is private, and may change in any release.
"""

from memcart.api.analyses import (
    attribute,
    features,
    fit_proxy,
    label_sheet,
    labels,
    phrases,
    predict_map,
    signals,
    study,
)
from memcart.api.curation import ablate, clean, distil, select
from memcart.api.models import audit, score, translate
from memcart.api.runs import (
    check,
    compare,
    load_map,
    load_scores,
    load_tokens,
    plan,
    read_pairs,
    run,
    status,
)
from memcart.cli import command
from memcart.errors import InputError, RunError
from memcart.version import __version__

__all__ = [
    "InputError",
    "RunError",
    "__version__",
    "ablate",
    "attribute",
    "audit",
    "check",
    "clean",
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
    "plan",
    "predict_map",
    "read_pairs",
    "run",
    "score",
    "select",
    "signals",
    "status",
    "study",
    "translate",
]

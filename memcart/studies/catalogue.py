"""The studies by name. A new one takes a line here, and a module.

The module's docstring is its help. It has `Options`; `read(options, display)`, which checks and
returns its inputs; and `conduct(inputs, options, lab)`, which returns an `Outcome`.
"""

from importlib import import_module
from typing import Any

STUDIES = {
    "layers": "Which layers of a fine-tuned classifier memorise wrong labels",
    "phases": "When fine-tuning learns patterns, memorises noise, forgets, and learns a rare class",
}


def find_study(name: str) -> Any:
    """Its module."""
    from memcart.ensemble.given import require_known
    from memcart.models.pretrained import require_extra

    require_known("study", name, STUDIES, "memcart study")
    require_extra()
    return import_module(f"memcart.studies.{name}")

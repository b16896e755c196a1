"""The studies by name. A new one takes a line here, and a module.

The module's docstring is its help. It has `Options`; `read(options, display)`, which checks and
returns its inputs; and `conduct(inputs, options, lab)`, which returns an `Outcome`.
"""

from importlib import import_module
from typing import Any

STUDIES = {
    "layers": "Which layers of a fine-tuned classifier memorise wrong labels",
    "phases": "When fine-tuning learns patterns, memorises noise, forgets, and learns a rare class",
    "pcfg": "Whether a model composes the functions of an artificial language, in five tests",
    "compositionality": "Whether translations change only where their sources do, idioms aside",
    "idioms": "What happens inside a translation model when it paraphrases an idiom",
    "bottleneck": "Which examples are least compositional, by what a narrow Tree-LSTM loses",
    "multisense": "Whether a model answers alike when it has reworded the question itself",
    "compounds": "Whether a language model knows the relation inside a noun compound",
}


def find_study(name: str) -> Any:
    """Its module."""
    from memcart.ensemble.given import require_known
    from memcart.models.pretrained import require_extra

    require_known("study", name, STUDIES, "memcart study")
    try:
        return import_module(f"memcart.studies.{name}")
    except ModuleNotFoundError:
        require_extra()
        raise

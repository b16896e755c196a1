"""The registry of studies. To add a study, write its module and add a line to `STUDIES`.

The module's docstring is the help of the study's command. The module must also define `Options`;
`read(options, display)`, which validates and returns the inputs; and `run(inputs, options,
study)`, which returns `StudyResults`.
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
    """Import and return the module of the study called `name`."""
    from memcart.config import require_known
    from memcart.models.pretrained import require_extra

    require_known("study", name, STUDIES, "memcart study")
    try:
        return import_module(f"memcart.studies.{name}")
    except ModuleNotFoundError:
        require_extra()
        raise

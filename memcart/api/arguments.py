"""From the arguments that the functions share to what the work takes."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from memcart.ensemble.given import Given
    from memcart.ensemble.settings import Settings
    from memcart.execution.display import Display

Path = str | os.PathLike[str]
Corpus = Path | Sequence[Path] | Any


def gathered(settings: Mapping[str, Any] | None, **arguments: Any) -> "Given":
    from memcart.ensemble.given import from_arguments, from_mapping

    return from_arguments("argument", **arguments) | from_mapping(settings or {}, "settings")


def settings_for(folder: Path, settings: Mapping[str, Any] | None, **arguments: Any) -> "Settings":
    from memcart.analysis.inputs import analysis_settings

    return analysis_settings(folder, gathered(settings, **arguments))


def shown(progress: bool) -> "Display":
    from memcart.execution.display import Display

    return Display(quiet=not progress)

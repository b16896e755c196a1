"""Studies without Ray, and systems whose every output is known."""

from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace

from memcart.execution.display import Display
from memcart.models.backend import Hardware
from memcart.storage.location import Location
from memcart.studies.catalogue import find_study
from memcart.studies.lab import Lab


@dataclass(frozen=True)
class Function:
    output: Callable[[str], str]
    name: str = "a function"

    def answers(self, texts, lab):
        return {text: self.output(text) for text in texts}


def lab_in(folder, options):
    def gather(step, works, **_):
        return {name: work(Hardware()) for name, work in works.items()}

    return Lab(Location.of(folder / "work"), options, SimpleNamespace(gather=gather), Display())


def conducted(name, folder, **given):
    study = find_study(name)
    options = study.Options(out=folder, **given)
    return study.conduct(study.read(options, Display()), options, lab_in(folder, options))

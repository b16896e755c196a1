"""Studies that return their results unpublished, and systems whose every output is known."""

from collections.abc import Callable
from dataclasses import dataclass

from memcart.jobs.runner import InProcessRunner
from memcart.progress import Display
from memcart.storage.location import Location
from memcart.studies.catalogue import find_study
from memcart.studies.context import StudyContext


@dataclass(frozen=True)
class Function:
    output: Callable[[str], str]
    name: str = "a function"

    def answers(self, texts, study):
        return {text: self.output(text) for text in texts}


def make_context(folder, options):
    place, display = Location.of(folder), Display()
    runner = InProcessRunner(options.resources, place, place / "study.json", display)
    return StudyContext(place / "work", options, runner, display)


def run_in_memory(name, folder, **given):
    study = find_study(name)
    options = study.Options(out=folder, **given)
    return study.run(study.read(options, Display()), options, make_context(folder, options))

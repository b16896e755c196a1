"""The jobs that analyse each memorising model, scheduled in the order of their dependencies."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from memcart.hashing import model_seed
from memcart.studies.context import Arrays, JobSpec, Result, StudyContext
from memcart.studies.labelled import LabelledData
from memcart.studies.layers import jobs
from memcart.studies.layers.jobs import NoisyTask
from memcart.studies.layers.measures import list_windows

JobCalls = dict[str, tuple[Callable[..., Arrays], *tuple[object, ...]]]
"""Jobs by name, each given as a function followed by its arguments."""


@dataclass
class LayerCase:
    """One run of one setting, which is either free training or a control, with its results."""

    run: int
    task: NoisyTask
    validation: LabelledData | None
    results: dict[str, Result] = field(default_factory=dict)
    """The results of the finished jobs, by name."""
    retrained: list[range] = field(default_factory=list)
    """The windows of layers that are retrained."""

    @property
    def known_layers(self) -> tuple[int, ...]:
        """The only layers that can memorise in a control, or an empty tuple in any other case."""
        return self.task.trainable_layers or ()

    @property
    def setting(self) -> str:
        return f"control {'+'.join(map(str, self.known_layers))}" if self.known_layers else "free"

    def __str__(self) -> str:
        return f"{self.setting}, run {self.run}"


def retraining_name(window: range) -> str:
    return f"retraining {window[0]} to {window[-1]}"


def run_cases(
    cases: Sequence[LayerCase], study: StudyContext, stops_early: bool, window: int, rate: float
) -> None:
    """Run all jobs of the cases, and store the results in each case."""

    def run(step: str, list_calls: Callable[[LayerCase], JobCalls]) -> None:
        calls = {
            (n, name): call
            for n, case in enumerate(cases)
            for name, call in list_calls(case).items()
        }
        seeds = [model_seed(study.options.seed, case.run) for case in cases]
        results = study.run(
            step,
            {f"{name}, {cases[n]}": JobSpec(seeds[n], *call) for (n, name), call in calls.items()},
        )
        for n, name in calls:
            cases[n].results[name] = results[f"{name}, {cases[n]}"]

    def list_training_jobs(case: LayerCase) -> JobCalls:
        """Return the jobs that train models O and F, and that retrain windows of model M."""
        task, m, depth = case.task, case.results["M"], case.task.depth
        case.retrained = [
            layers
            for layers in list_windows(depth)
            if len(layers) <= window or len(layers) == depth
        ]
        calls: JobCalls = {
            "O": (jobs.learn_original, task, int(m["epochs"])),
            "F": (jobs.learn_frozen, replace(task, trainable_layers=()), int(m["epochs"])),
        }
        for layers in reversed(case.retrained):
            calls[retraining_name(layers)] = jobs.retrain, task, m, layers, rate
        return calls

    def list_measuring_jobs(case: LayerCase) -> JobCalls:
        """Return the jobs that swap layers, probe them and measure validation accuracy."""
        task, (m, o, f) = case.task, (case.results[name] for name in "MOF")
        calls: JobCalls = {
            "swapping": (jobs.swap, task, m, o, list_windows(task.depth)),
            "probing M": (jobs.probe_noise, task, m),
            "probing F": (jobs.probe_noise, task, f),
        }
        if case.validation:
            calls["validation"] = jobs.validate, task, m, case.validation
        if not case.known_layers:
            calls["probing given labels"] = jobs.probe_labels, task, m, False
            calls["probing true labels"] = jobs.probe_labels, task, m, True
        return calls

    run("Memorising flipped labels", lambda case: {"M": (jobs.memorise, case.task, stops_early)})
    run("Training for comparison, and retraining layers", list_training_jobs)
    run("Swapping and probing layers", list_measuring_jobs)

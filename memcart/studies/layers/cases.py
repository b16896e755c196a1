"""The jobs that analyse each memorising model, scheduled in the order of their dependencies."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from memcart.results.members import model_seed
from memcart.studies.context import Arrays, JobSpec, Result, StudyContext
from memcart.studies.labelled import LabelledData
from memcart.studies.layers import jobs
from memcart.studies.layers.jobs import FlippedLabelTask
from memcart.studies.layers.measures import list_windows

JobCalls = dict[str, tuple[Callable[..., Arrays], *tuple[object, ...]]]
"""Jobs by name, each given as a function followed by its arguments."""


@dataclass
class ModelAnalysis:
    """One run of one setting, which is either free training or a control, with its results."""

    run: int
    task: FlippedLabelTask
    validation: LabelledData | None
    job_results: dict[str, Result] = field(default_factory=dict)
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


def run_analyses(
    analyses: Sequence[ModelAnalysis],
    study: StudyContext,
    stops_early: bool,
    window: int,
    rate: float,
) -> None:
    """Run all jobs of the cases, and store the results in each case."""

    def run(step: str, list_calls: Callable[[ModelAnalysis], JobCalls]) -> None:
        calls = {
            (n, name): call
            for n, analysis in enumerate(analyses)
            for name, call in list_calls(analysis).items()
        }
        seeds = [model_seed(study.options.seed, analysis.run) for analysis in analyses]
        results = study.run(
            step,
            {
                f"{name}, {analyses[n]}": JobSpec(seeds[n], *call)
                for (n, name), call in calls.items()
            },
        )
        for n, name in calls:
            analyses[n].job_results[name] = results[f"{name}, {analyses[n]}"]

    def list_training_jobs(analysis: ModelAnalysis) -> JobCalls:
        """Return the jobs that train models O and F, and that retrain windows of model M."""
        task, m, depth = analysis.task, analysis.job_results["M"], analysis.task.depth
        analysis.retrained = [
            layers
            for layers in list_windows(depth)
            if len(layers) <= window or len(layers) == depth
        ]
        calls: JobCalls = {
            "O": (jobs.learn_original, task, int(m["epochs"])),
            "F": (jobs.learn_frozen, replace(task, trainable_layers=()), int(m["epochs"])),
        }
        for layers in reversed(analysis.retrained):
            calls[retraining_name(layers)] = jobs.retrain, task, m, layers, rate
        return calls

    def list_measuring_jobs(analysis: ModelAnalysis) -> JobCalls:
        """Return the jobs that swap layers, probe them and measure validation accuracy."""
        task, (m, o, f) = analysis.task, (analysis.job_results[name] for name in "MOF")
        calls: JobCalls = {
            "swapping": (jobs.swap, task, m, o, list_windows(task.depth)),
            "probing M": (jobs.probe_noise, task, m),
            "probing F": (jobs.probe_noise, task, f),
        }
        if analysis.validation:
            calls["validation"] = jobs.validate, task, m, analysis.validation
        if not analysis.known_layers:
            calls["probing given labels"] = jobs.probe_labels, task, m, False
            calls["probing true labels"] = jobs.probe_labels, task, m, True
        return calls

    run(
        "Memorising flipped labels",
        lambda analysis: {"M": (jobs.memorise, analysis.task, stops_early)},
    )
    run("Training for comparison, and retraining layers", list_training_jobs)
    run("Swapping and probing layers", list_measuring_jobs)

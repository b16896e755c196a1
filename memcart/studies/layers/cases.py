"""The jobs that analyse each memorising model, scheduled in the order of their dependencies."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from memcart.results.members import model_seed
from memcart.studies.context import Arrays, JobSpec, Result, StudyContext
from memcart.studies.labelled import Examples
from memcart.studies.layers import jobs
from memcart.studies.layers.jobs import Task
from memcart.studies.layers.measures import windows_of

Orders = dict[str, tuple[Callable[..., Arrays], *tuple[object, ...]]]
"""Jobs by name, each given as a function followed by its arguments."""


@dataclass
class Case:
    """One run of one setting, which is either free training or a control, with its results."""

    run: int
    task: Task
    validation: Examples | None
    found: dict[str, Result] = field(default_factory=dict)
    """The results of the finished jobs, by name."""
    retrained: list[range] = field(default_factory=list)
    """The windows of layers that are retrained."""

    @property
    def known_layers(self) -> tuple[int, ...]:
        """The only layers that can memorise in a control, or an empty tuple in any other case."""
        return self.task.open_layers or ()

    @property
    def setting(self) -> str:
        return f"control {'+'.join(map(str, self.known_layers))}" if self.known_layers else "free"

    def __str__(self) -> str:
        return f"{self.setting}, run {self.run}"


def retraining_name(window: range) -> str:
    return f"retraining {window[0]} to {window[-1]}"


def examined(
    cases: Sequence[Case], study: StudyContext, stops_early: bool, window: int, rate: float
) -> None:
    """Run all jobs of the cases, and store the results in each case."""

    def run(step: str, orders_of: Callable[[Case], Orders]) -> None:
        orders = {
            (n, name): order
            for n, case in enumerate(cases)
            for name, order in orders_of(case).items()
        }
        seeds = [model_seed(study.options.seed, case.run) for case in cases]
        results = study.run(
            step,
            {
                f"{name}, {cases[n]}": JobSpec(seeds[n], *order)
                for (n, name), order in orders.items()
            },
        )
        for n, name in orders:
            cases[n].found[name] = results[f"{name}, {cases[n]}"]

    def beside_m(case: Case) -> Orders:
        """Return the jobs that train models O and F, and that retrain windows of model M."""
        task, m, depth = case.task, case.found["M"], case.task.depth
        case.retrained = [
            layers for layers in windows_of(depth) if len(layers) <= window or len(layers) == depth
        ]
        orders: Orders = {
            "O": (jobs.learn_original, task, int(m["epochs"])),
            "F": (jobs.learn_frozen, replace(task, open_layers=()), int(m["epochs"])),
        }
        for layers in reversed(case.retrained):
            orders[retraining_name(layers)] = jobs.retrain, task, m, layers, rate
        return orders

    def measures(case: Case) -> Orders:
        """Return the jobs that swap layers, probe them and measure validation accuracy."""
        task, (m, o, f) = case.task, (case.found[name] for name in "MOF")
        orders: Orders = {
            "swapping": (jobs.swap, task, m, o, windows_of(task.depth)),
            "probing M": (jobs.probe_noise, task, m),
            "probing F": (jobs.probe_noise, task, f),
        }
        if case.validation:
            orders["validation"] = jobs.validate, task, m, case.validation
        if not case.known_layers:
            orders["probing given labels"] = jobs.probe_labels, task, m, False
            orders["probing true labels"] = jobs.probe_labels, task, m, True
        return orders

    run("Memorising flipped labels", lambda case: {"M": (jobs.memorise, case.task, stops_early)})
    run("Training for comparison, and retraining layers", beside_m)
    run("Swapping and probing layers", measures)

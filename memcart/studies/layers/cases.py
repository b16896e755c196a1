"""The jobs that each memorising model needs, in the order in which they can run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from memcart.ensemble.splits import model_seed
from memcart.studies.lab import Arrays, Job, Lab, Result
from memcart.studies.labelled import Examples
from memcart.studies.layers import jobs
from memcart.studies.layers.jobs import Task
from memcart.studies.layers.measures import windows_of

Orders = dict[str, tuple[Callable[..., Arrays], *tuple[object, ...]]]


@dataclass
class Case:
    run: int
    task: Task
    validation: Examples | None
    found: dict[str, Result] = field(default_factory=dict)
    retrained: list[range] = field(default_factory=list)

    @property
    def known_layers(self) -> tuple[int, ...]:
        """Empty unless it is a control."""
        return self.task.open_layers or ()

    @property
    def setting(self) -> str:
        return f"control {'+'.join(map(str, self.known_layers))}" if self.known_layers else "free"

    def __str__(self) -> str:
        return f"{self.setting}, run {self.run}"


def retraining_name(window: range) -> str:
    return f"retraining {window[0]} to {window[-1]}"


def examined(
    cases: Sequence[Case], lab: Lab, stops_early: bool, window: int, rate: float
) -> Sequence[Case]:
    def run(step: str, orders_of: Callable[[Case], Orders]) -> None:
        own = {(n, name): o for n, case in enumerate(cases) for name, o in orders_of(case).items()}
        seeds = [model_seed(lab.options.seed, case.run) for case in cases]
        results = lab.run(
            step, {f"{name}, {cases[n]}": Job(seeds[n], *order) for (n, name), order in own.items()}
        )
        for n, name in own:
            cases[n].found[name] = results[f"{name}, {cases[n]}"]

    def beside_m(case: Case) -> Orders:
        task, m, depth = case.task, case.found["M"], case.task.depth
        case.retrained = [
            own for own in windows_of(depth) if len(own) <= window or len(own) == depth
        ]
        orders: Orders = {
            "O": (jobs.learn_original, task, int(m["epochs"])),
            "F": (jobs.learn_frozen, replace(task, open_layers=()), int(m["epochs"])),
        }
        for own in reversed(case.retrained):
            orders[retraining_name(own)] = jobs.retrain, task, m, own, rate
        return orders

    def measures(case: Case) -> Orders:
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
    return cases

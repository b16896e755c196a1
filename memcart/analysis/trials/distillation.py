"""`memcart distil`: what students inherit from a teacher, after Dankers and Raunak (2025)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import polars as pl

from memcart.analysis.findings import Findings, Summary, track
from memcart.analysis.harm.conduct import Conduct, with_natural
from memcart.analysis.harm.regions import PLACED, rates_by_region
from memcart.analysis.subject import Subject
from memcart.analysis.trials.contrasts import contrasts
from memcart.analysis.trials.exam import Exam
from memcart.analysis.trials.teacher import Teacher
from memcart.analysis.workshop import Made, Order, Workshop
from memcart.ensemble.given import Given
from memcart.ensemble.results import Place
from memcart.ensemble.settings import Settings
from memcart.errors import RunError, require
from memcart.execution.dataset import Dataset
from memcart.execution.display import Display
from memcart.execution.reading import Reading
from memcart.execution.record import ModelFolder
from memcart.report.conduct import draw_rates
from memcart.report.trials import draw_contrasts

_CONTROLS = {"student": "baseline", "adaptive student": "student"}


@dataclass(frozen=True)
class Distillation:
    """The design of a distillation, which corresponds to the options of `memcart distil`."""

    teacher: Given
    adaptive: bool = True
    seeds: int = 3
    comet: str | None = None

    def __post_init__(self) -> None:
        require(1 <= self.seeds <= 100, "--seeds must be from 1 to 100.")


def distil(place: Place, plan: Distillation, settings: Settings, display: Display) -> Summary:
    """Train a teacher, baselines and students, then evaluate them and write the differences."""
    subject = Subject.at(place, ",".join(settings.langs) or None)
    teacher, original = Teacher.of(subject, plan.teacher, plan.adaptive), subject.dataset
    test_set = Exam.read(subject, settings, plan.comet, display)
    with Workshop.opened(subject, settings, display) as workshop:

        def ordered(datasets: Mapping[str, Dataset]) -> dict[str, Order]:
            return {
                f"{arm}, seed {seed + 1}": Order(dataset, original.usable, seed)
                for arm, dataset in datasets.items()
                for seed in range(plan.seeds)
            }

        first = {"teacher": teacher.order, **ordered({"baseline": original})}
        trained = workshop.train(first)
        if "teacher" not in trained:
            raise RunError("The teacher has diverged. Lower its rate, with --teacher.")
        ModelFolder(trained["teacher"].model.checkpoint.parent).changes.write_json(teacher.changes)
        student_datasets = teacher.lessons(trained["teacher"], workshop)
        orders = first | ordered(student_datasets)
        trained = workshop.train(orders)
        for arm in "baseline", "student":
            if not any(name.startswith(arm) for name in trained):
                raise RunError(f"Every {arm} has diverged. Add --seeds.")
        measured, method = test_set.sit(trained, workshop)
        rates = _rates(trained, orders, workshop)
    name = test_set.names("distil", teacher.changes, plan.adaptive)
    findings = _findings(name, measured, rates, subject.folder.langs)
    findings.summary.update(teacher=teacher.changes, test=method)
    summary = findings.publish(subject)
    track(subject.run, [summary], settings, display)
    return summary


def _rates(
    made: Mapping[str, Made], orders: Mapping[str, Order], workshop: Workshop
) -> pl.DataFrame:
    """Return each model's rates of reciting and hallucinating on the original corpus, by region.

    The measure `secondary` is the extraction of the targets that a student was trained on.
    """
    original, readings = workshop.subject.dataset, {}
    for name, trained in made.items():
        dataset = orders[name].dataset
        readings[name] = Reading(
            replace(dataset, tokens=original.tokens), trained.model.checkpoint, Conduct()
        )
        if dataset.tokens != original.tokens:
            readings[f"{name}, secondary"] = Reading(dataset, trained.model.checkpoint, Conduct())
    results, tables = workshop.read("Auditing", readings), []
    pairs = workshop.subject.usable.select(PLACED)
    for name in made:
        observed = with_natural(pairs.join(results[name], "line", maintain_order="left"))
        model_rates = [rates_by_region(observed)]
        if (secondary := results.get(f"{name}, secondary")) is not None:
            again = rates_by_region(observed.with_columns(secondary["extraction"]))
            model_rates.append(
                again.filter(measure="extraction").with_columns(measure=pl.lit("secondary"))
            )
        tables.append(pl.concat(model_rates).select(pl.lit(name).alias("model"), pl.all()))
    return pl.concat(tables)


def _findings(name: str, measured: pl.DataFrame, rates: pl.DataFrame, langs: str) -> Findings:
    arm = pl.col("model").str.split(",").list.first()
    overall = rates.filter(region="all").pivot("measure", index="model", values="percent")
    models = measured.join(overall, "model", maintain_order="left").with_columns(arm=arm)
    means = models.group_by("arm", maintain_order=True).agg(pl.selectors.float().mean())
    differences = contrasts(models, _CONTROLS).drop_nulls("difference")
    by_region = (
        rates.group_by(arm, "region", "measure", maintain_order=True)
        .agg(pl.sum("cases", "pairs"))
        .with_columns(percent=(100 * pl.col("cases") / pl.col("pairs")).fill_nan(None))
    )
    return Findings(
        name,
        {"means": means.to_dicts(), "differences": differences.to_dicts()},
        {f"{k}/{row['arm']}": row[k] for row in means.to_dicts() for k in means.columns[1:]},
        {"models": models.drop("arm"), "differences": differences, "regions": by_region},
        {
            "differences": draw_contrasts(
                differences.with_columns(arm=pl.format("{}\nless {}", "arm", "control")),
                f"Distillation, {langs}",
            ),
            "regions": draw_rates(by_region, f"Distillation by region of the map, {langs}"),
        },
    )

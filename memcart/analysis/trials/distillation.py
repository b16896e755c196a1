"""`memcart distil`: what students inherit from a teacher, after Dankers and Raunak (2025)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import polars as pl

from memcart.analysis.audit.metrics import MAP_COLUMNS, AuditMetric, rates_by_region, with_natural
from memcart.analysis.context import AnalysisContext, TrainedModel, TrainingSpec
from memcart.analysis.loaded_map import LoadedMap
from memcart.analysis.trials.contrasts import contrasts
from memcart.analysis.trials.evaluation import TestSet
from memcart.analysis.trials.teacher import Teacher
from memcart.config import Overrides, Settings
from memcart.errors import RunError, require
from memcart.jobs.model_folder import ModelFolder
from memcart.modelling.dataset import Dataset
from memcart.modelling.inference import Measurement
from memcart.progress import Display
from memcart.report.rates import draw_rates
from memcart.report.trials import draw_contrasts
from memcart.results.findings import Findings
from memcart.results.run_folder import Summary
from memcart.tracking.sync import sync_or_warn
from memcart.uris import PathLike

_CONTROLS = {"student": "baseline", "adaptive student": "student"}


@dataclass(frozen=True)
class Distillation:
    """The design of a distillation, which corresponds to the options of `memcart distil`."""

    teacher: Overrides
    adaptive: bool
    seeds: int
    comet: str | None

    def __post_init__(self) -> None:
        require(1 <= self.seeds <= 100, "--seeds must be from 1 to 100.")


def distil(place: PathLike, plan: Distillation, settings: Settings, display: Display) -> Summary:
    """Train a teacher, baselines and students, then evaluate them and write the differences."""
    map_ = LoadedMap.at(place, ",".join(settings.langs) or None)
    teacher, original = Teacher.of(map_, plan.teacher, plan.adaptive), map_.dataset
    test_set = TestSet.read(map_, settings, plan.comet, display)
    with AnalysisContext.open(map_, settings, display) as context:

        def specify(datasets: Mapping[str, Dataset]) -> dict[str, TrainingSpec]:
            return {
                f"{arm}, seed {seed + 1}": TrainingSpec(dataset, original.usable, seed)
                for arm, dataset in datasets.items()
                for seed in range(plan.seeds)
            }

        first = {"teacher": teacher.spec, **specify({"baseline": original})}
        trained = context.train(first)
        if "teacher" not in trained:
            raise RunError("The teacher has diverged. Lower its learning rate with --teacher.")
        ModelFolder(trained["teacher"].model.checkpoint.parent).changes.write_json(teacher.changes)
        student_datasets = teacher.make_student_datasets(trained["teacher"], context)
        specs = first | specify(student_datasets)
        trained = context.train(specs)
        for arm in "baseline", "student":
            if not any(name.startswith(arm) for name in trained):
                raise RunError(f"Every {arm} has diverged. Add --seeds.")
        measured, method = test_set.evaluate(trained, context)
        rates = _rates(trained, specs, context)
    name = test_set.name_experiment("distil", teacher.changes, plan.adaptive)
    findings = _findings(name, measured, rates, map_.folder.langs)
    findings.summary.update(teacher=teacher.changes, test=method)
    summary = context.publish(findings)
    sync_or_warn(map_.run.location, [summary], settings, display)
    return summary


def _rates(
    models: Mapping[str, TrainedModel], specs: Mapping[str, TrainingSpec], context: AnalysisContext
) -> pl.DataFrame:
    """Return each model's rates of reciting and hallucinating on the original corpus, by region.

    The measure `secondary` is the extraction of the targets that a student was trained on.
    """
    original, measurements = context.map_.dataset, {}
    for name, trained in models.items():
        dataset = specs[name].dataset
        measurements[name] = Measurement(
            replace(dataset, tokens=original.tokens), trained.model.checkpoint, AuditMetric()
        )
        if dataset.tokens != original.tokens:
            measurements[f"{name}, secondary"] = Measurement(
                dataset, trained.model.checkpoint, AuditMetric()
            )
    results, tables = context.measure("Auditing", measurements), []
    pairs = context.map_.usable.select(MAP_COLUMNS)
    for name in models:
        measures = with_natural(pairs.join(results[name], "line", maintain_order="left"))
        model_rates = [rates_by_region(measures)]
        if (secondary := results.get(f"{name}, secondary")) is not None:
            again = rates_by_region(measures.with_columns(secondary["extraction"]))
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

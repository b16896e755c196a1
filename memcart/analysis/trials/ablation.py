"""`memcart ablate`, which measures how much a part of the corpus contributes to a model."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from memcart.analysis.context import AnalysisContext, TrainingSpec
from memcart.analysis.loaded_map import LoadedMap
from memcart.analysis.selection import Points, parse_share, selectable
from memcart.analysis.trials.arms import Arm, choose_points, make_removal_arms, make_selection_arms
from memcart.analysis.trials.contrasts import contrasts
from memcart.analysis.trials.evaluation import TestSet
from memcart.config import Settings
from memcart.errors import RunError, require
from memcart.formatting import pluralise
from memcart.progress import Display
from memcart.report.trials import draw_contrasts, draw_heat
from memcart.results.findings import Findings
from memcart.results.run_folder import Summary
from memcart.tracking.sync import sync_or_warn
from memcart.uris import PathLike


@dataclass(frozen=True)
class Ablation:
    """The design of an ablation, which corresponds to the options of `memcart ablate`."""

    grid: int | None
    regions: Points | None
    train_on: Sequence[str]
    remove: float | str
    seeds: int
    comet: str | None

    def __post_init__(self) -> None:
        ways = self.grid is not None, self.regions is not None, bool(self.train_on)
        require(sum(ways) == 1, "Give one of --grid, --regions and --train-on.")
        require(1 <= self.seeds <= 100, "--seeds must be from 1 to 100.")


def ablate(place: PathLike, plan: Ablation, settings: Settings, display: Display) -> Summary:
    """Train and evaluate models on each training set and its control, and write the differences."""
    map_ = LoadedMap.at(place, ",".join(settings.langs) or None, may_be_predicted=True)
    table = selectable(map_)
    if plan.train_on:
        arms = make_selection_arms(table, plan.train_on, plan.seeds, map_, display)
    else:
        share = parse_share(plan.remove, "--remove")
        arms = make_removal_arms(table, choose_points(plan.grid, plan.regions), share, plan.seeds)
    test_set = TestSet.read(map_, settings, plan.comet, display)
    display.say(
        f"{pluralise(len(arms), 'training set')}, with {pluralise(plan.seeds, 'seed')} each."
    )
    with AnalysisContext.open(map_, settings, display) as context:
        specs, names = {}, []
        for arm in arms:
            for seed, pairs in enumerate(arm.pairs):
                kept = pairs if plan.train_on else table[["line"]].join(pairs, "line", "anti")
                name = f"{arm.name}, seed {seed + 1}"
                specs[name] = TrainingSpec(map_.dataset, context.store_rows(kept["line"]), seed)
                names.append({"model": name, "arm": arm.name, "seed": seed + 1})
        trained = context.train(specs)
        with_models = {row["arm"] for row in names if row["model"] in trained}
        if any(arm.control and arm.control not in with_models for arm in arms):
            raise RunError("All models of a control have diverged. Add --seeds.")
        measured, method = test_set.evaluate(trained, context)
    results = pl.DataFrame(names).join(measured, "model", maintain_order="left").drop("model")
    findings = _findings(plan, arms, results, test_set, table, map_)
    findings.summary.update(test=method)
    summary = context.publish(findings)
    sync_or_warn(map_.run.location, [summary], settings, display)
    return summary


def _findings(
    plan: Ablation,
    arms: Sequence[Arm],
    results: pl.DataFrame,
    test_set: TestSet,
    table: pl.DataFrame,
    map_: LoadedMap,
) -> Findings:
    differences = contrasts(results, {arm.name: arm.control for arm in arms if arm.control})
    sizes, langs = pl.DataFrame(arm.describe(table) for arm in arms), map_.folder.langs
    whole = "focus" if map_.is_focused else "tokens"
    removal = f"Removing {sizes['share'][-1]:.1%} of the {whole}"
    what = "Training on a selection" if plan.train_on else removal
    title = f"{what}, against as many at random, {langs}" + (
        ", predicted map" if map_.is_predicted else ""
    )
    figures = {"differences": draw_contrasts(differences, title)}
    if not plan.train_on:
        removed = pl.concat(arm.pairs[0].select("tm", "gs", arm=pl.lit(arm.name)) for arm in arms)
        figures["heat"] = draw_heat(removed, differences, title)
    numbers, rows = {arm.name: n for n, arm in enumerate(arms, 1)}, differences.to_dicts()
    return Findings(
        test_set.name_experiment(
            "ablate", [(arm.name, arm.pairs[0]["line"].to_list()) for arm in arms]
        ),
        {"removes": not plan.train_on, "arms": sizes.to_dicts(), "differences": rows},
        {f"{row['measure']}_difference/{numbers[row['arm']]}": row["difference"] for row in rows},
        {"arms": sizes, "models": results, "differences": differences},
        figures,
    )

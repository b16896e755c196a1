"""The test of an attribution, which trains models without the listed pairs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np
import polars as pl
import pyarrow as pa

from memcart.analysis.attribution.cases import Case
from memcart.analysis.attribution.listing import TrainingPairs
from memcart.analysis.context import AnalysisContext, TrainingSpec
from memcart.errors import RunError, require
from memcart.formatting import pluralise
from memcart.hashing import digest, model_seed
from memcart.inference.models import RunModel
from memcart.jobs.job import ModelFunctionJob
from memcart.maps.uncertainty import t_multiplier
from memcart.modelling.dataset import Dataset
from memcart.modelling.scoring import likelihood
from memcart.models.backend import Hardware, LimitedBackend, Pretrained
from memcart.storage.location import Location, open_bundle

_MOST_REMOVED_SHARE = 0.1
"""The share of the training pairs that the lists of several cases may remove from one model."""
_ARMS = "random", "listed"


class Removal(NamedTuple):
    """A model to train without some rows of `TrainingPairs`, and the cases that it scores."""

    arm: str
    rows: Sequence[int]
    repeat: int
    cases: Sequence[Case]


def verify(
    context: AnalysisContext,
    pairs: TrainingPairs,
    cases: Sequence[Case],
    listed: pl.DataFrame,
    seeds: int,
) -> pl.DataFrame:
    """Measure how much lower each output scores without its listed pairs than without random ones.

    The result has a row for each case and measure. With several cases, each measure also has a row
    for its mean, whose `case` is null.
    """
    _require_scorable(context.map_.dataset, cases)
    removals, batches = {}, list(_batch_cases(cases, listed, len(pairs.usable)))
    require(bool(batches), "No pair is listed, so there is nothing to verify.")
    for number, (batch, rows) in enumerate(batches, 1):
        require(
            2 * len(rows) <= len(pairs.usable),
            f"The listed pairs and their twins are {len(rows):,} of the {len(pairs.usable):,} "
            "training pairs, which leaves too few for a control. Lower --top.",
        )
        for repeat in range(seeds):
            control = draw_control(context, pairs, rows, repeat)
            for arm, removed in zip(_ARMS, (control, rows), strict=True):
                name = f"batch {number} without {arm} pairs, seed {repeat + 1}"
                removals[name] = Removal(arm, removed, repeat, batch)
    context.display.say(
        f"Verifying takes {pluralise(len(removals), 'model')}, "
        f"each of which trains on nearly all {len(pairs.usable):,} pairs."
    )
    return estimate_falls(score_without(context, pairs, removals), seeds)


def _require_scorable(dataset: Dataset, cases: Sequence[Case]) -> None:
    """Refuse a case that is too long for a pretrained model, before any model is trained."""
    if isinstance(dataset.backend, Pretrained):
        with open_bundle(dataset.tokeniser) as tokeniser:
            limit = cast(LimitedBackend, dataset.backend).token_limit(None, tokeniser)
        for case in cases:
            require(
                max(limit.count_tokens(*zip(*case.pairs, strict=True))) <= limit.most,
                f"Case {case.number} has more than the {limit.most:,} tokens that {limit.model} "
                "takes, so it cannot be verified.",
            )


def _batch_cases(
    cases: Sequence[Case], listed: pl.DataFrame, size: int
) -> Iterator[tuple[list[Case], list[int]]]:
    """Divide the cases into batches whose lists are removed together, and yield their rows."""
    by_number, batch, rows = {case.number: case for case in cases}, list[Case](), set[int]()
    for (number,), of_case in listed.group_by("case", maintain_order=True):
        added = set(of_case["rows"].explode())
        if batch and len(rows | added) > _MOST_REMOVED_SHARE * size:
            yield batch, sorted(rows)
            batch, rows = [], set()
        batch.append(by_number[number])
        rows |= added
    if batch:
        yield batch, sorted(rows)


def draw_control(
    context: AnalysisContext, pairs: TrainingPairs, rows: Sequence[int], repeat: int
) -> list[int]:
    """Draw as many other pairs as `rows` has. Similar lists share a control, and its model."""
    seed = model_seed(context.map_.folder.design.seed, -1 - repeat)
    shuffled = np.random.default_rng(seed).permutation(pairs.usable)
    return list(shuffled[~np.isin(shuffled, rows)][: len(rows)])


def score_without(
    context: AnalysisContext, pairs: TrainingPairs, removals: Mapping[str, Removal]
) -> pl.DataFrame:
    """Train a model for each removal, and score its cases.

    The result has a `value` for each `arm`, `repeat`, `case` and `measure`.
    """
    map_, specs = context.map_, {}
    for name, removal in removals.items():
        kept = np.zeros(len(pairs.text), bool)
        kept[np.setdiff1d(pairs.usable, removal.rows)] = True
        mapped = context.store_mask(pl.Series(kept[: pairs.mapped]))
        background = (
            context.store_mask(pl.Series(kept[pairs.mapped :])) if map_.is_focused else None
        )
        specs[name] = TrainingSpec(map_.dataset, mapped, removal.repeat, background=background)
    trained, files, jobs = context.train(specs), {}, {}
    for name, removal in removals.items():
        if name not in trained:
            raise RunError(f"The verification needs the model of {name}, which has diverged.")
        model, cases = trained[name].model, removal.cases
        place = map_.folder.extra / f"outputs/{model.checkpoint.name}"
        files[name] = file = place / f"cases-{digest(cases)}.arrow"
        jobs[name] = ModelFunctionJob(_score_cases, model, cases, file, output=file)
    context.runner.run("Scoring the outputs", jobs)
    return pl.concat(
        pl.DataFrame(files[name].read_table()).with_columns(arm=pl.lit(arm), repeat=repeat)
        for name, (arm, _, repeat, _) in removals.items()
    )


def _score_cases(model: RunModel, cases: Sequence[Case], out: Location, hardware: Hardware) -> None:
    loaded = model.load(hardware)
    ids = loaded.encode(*zip(*(pair for case in cases for pair in case.pairs), strict=True))
    lengths = map(len, ids["target"].to_pylist())
    scores, rows = zip(np.log(likelihood(loaded.model, ids)), lengths, strict=True), []
    for case in cases:
        mean, length = next(scores)
        rows.append({"case": case.number, "measure": "log_probability", "value": mean})
        if case.instead:
            log_odds = mean * length - np.prod(next(scores))
            rows.append({"case": case.number, "measure": "log_odds", "value": log_odds})
    out.write_table(pa.Table.from_pylist(rows))


def estimate_falls(scores: pl.DataFrame, seeds: int) -> pl.DataFrame:
    """Compare the two arms, with Student's 95% interval for the variation over seeds."""
    if scores["case"].n_unique() > 1:
        means = scores.group_by("measure", "arm", "repeat", maintain_order=True).mean()
        scores = pl.concat([means.drop("case"), scores], how="diagonal")
    control, listed = (pl.col("value").filter(arm=arm) for arm in _ARMS)
    fall = control.mean() - listed.mean()
    margin = ((control.var() + listed.var()) / seeds).sqrt() * t_multiplier(2 * seeds - 1)
    return scores.group_by("case", "measure", maintain_order=True).agg(
        without_random=control.mean(),
        without_listed=listed.mean(),
        fall=fall,
        low=fall - margin,
        high=fall + margin,
    )

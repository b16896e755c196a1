"""One system through the tests, with what shows whether its scores mean anything."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from memcart.execution.bleu import sentence_chrf
from memcart.models.backend import Hardware
from memcart.studies.compositionality import measures
from memcart.studies.compositionality.material import IDIOMS, SOURCES, SYNONYMS, Material
from memcart.studies.compositionality.measures import Outputs, Target
from memcart.studies.compositionality.results import Scores, outcome_of
from memcart.studies.conducting import Outcome
from memcart.studies.lab import Lab
from memcart.studies.systems import Loadable, System
from memcart.wording import listed, printable

_LEAST_GAIN = 0.1
"""In chrF, over a copy of the source."""
_MOST_SKIPPED, _MOST_UNKNOWN = 0.5, 0.01


@dataclass(frozen=True)
class Tested:
    pairs: pl.DataFrame
    rates: pl.DataFrame
    quality: pl.DataFrame
    doubts: Sequence[str]

    @classmethod
    def of(
        cls,
        last: System,
        checkpoints: Sequence[System],
        material: Material,
        target: Target,
        lab: Lab,
    ) -> Self:
        """`checkpoints` are asked only for the idioms."""
        outputs, rates = last.answers(material.sources(*SOURCES), lab), []
        for number, checkpoint in enumerate(checkpoints if IDIOMS in material.items else [], 1):
            own = (
                outputs if checkpoint is last else checkpoint.answers(material.sources(IDIOMS), lab)
            )
            found = measures.literal_rates(material.items[IDIOMS], material.entries[IDIOMS], own)
            quality = _quality(replace(material, items={IDIOMS: material.items[IDIOMS]}), own)
            found = found.join(quality["data", "chrf"], "data", "left", maintain_order="left")
            rates.append(found.with_columns(checkpoint=number))
        return cls(
            measures.compared(material, outputs, target),
            pl.concat(rates) if rates else pl.DataFrame(),
            _quality(material, outputs),
            [*_about_vocabulary(last, material)] if isinstance(last, Loadable) else [],
        )


def outcome_of_runs(runs: Sequence[Tested], system: str) -> Outcome:
    def joined(tables: Sequence[pl.DataFrame]) -> pl.DataFrame:
        numbered = (
            own.select(pl.repeat(n, pl.len()).alias("run"), pl.all())
            for n, own in enumerate(tables, 1)
        )
        return pl.concat(numbered).with_columns(system=pl.lit(system))

    pairs, rates = joined([own.pairs for own in runs]), joined([own.rates for own in runs])
    places = "system", "run", "measure", "data", "template", "synonym"
    scores = pairs.group_by(places, maintain_order=True).agg(pl.mean("score", "chance"))
    outcome = outcome_of(Scores(scores, rates))
    main, further = dict(outcome.main), dict(outcome.further)
    doubts = list(dict.fromkeys(doubt for own in runs for doubt in own.doubts))
    if len(pairs):
        counts = pairs.group_by(test=pl.concat_str("measure", "data", separator=", ")).agg(
            pairs=pl.len(), skipped=pl.col("score").null_count()
        )
        main["consistency"] = main["consistency"].join(counts, "test", maintain_order="left")
        further["pairs"] = pairs.drop("system", "chance")
        if counts.select((pl.col("skipped") > _MOST_SKIPPED * pl.col("pairs")).any()).item():
            doubts.append("Most outputs for conjoined sentences lack the word of --conjunction.")
    main["quality"] = (
        pl.concat(own.quality for own in runs).group_by("data", maintain_order=True).mean()
    )
    gain = main["quality"].select((pl.col("chrf") - pl.col("chrf_of_copy")).max()).item()
    if gain is None:
        doubts.append("No item has a reference, so nothing shows whether the outputs make sense.")
    elif gain < _LEAST_GAIN:
        doubts.append(
            "The outputs are hardly closer to the references than the sources are. Nonsense passes "
            "for a paraphrase, so the scores say little."
        )
    if len(rates) and rates["checkpoint"].n_unique() == 1:
        doubts.append("With one checkpoint, an idiom's peak is its final rate. Name several.")
    return replace(outcome, main=main, further=further, warnings=doubts)


def _quality(material: Material, outputs: Outputs) -> pl.DataFrame:
    """The mean over sentences, from 0 to 1."""
    items = pl.concat(
        own.select("data", "reference", source=SOURCES[test][0]).filter(pl.col("reference") != "")
        for test, own in material.items.items()
    )
    sources, references = items["source"].to_list(), items["reference"].to_list()
    texts = {"chrf": [outputs[source] for source in sources], "chrf_of_copy": sources}
    scores = (
        pl.Series(name, sentence_chrf(own, references), pl.Float64) for name, own in texts.items()
    )
    return items.select("data").with_columns(scores).group_by("data", maintain_order=True).mean()


def _about_vocabulary(model: Loadable, material: Material) -> Iterator[str]:
    trained = model.load(Hardware())
    ids = trained.source(material.sources(*SOURCES)).flatten().to_pylist()
    if (unknown := ids.count(trained.unknown_id) / len(ids)) > _MOST_UNKNOWN:
        yield f"The model's vocabulary lacks {unknown:.0%} of the items' tokens."
    if (items := material.items.get(SYNONYMS)) is not None:
        british, american = (
            trained.source(items[c].to_list()).to_pylist() for c in SOURCES[SYNONYMS]
        )
        alike = {
            own for own, a, b in zip(items["synonym"], british, american, strict=True) if a == b
        }
        if names := [printable(material.entries[SYNONYMS][own].name, 40) for own in sorted(alike)]:
            yield f"The model cannot tell these synonyms apart, and so passes: {listed(names)}."

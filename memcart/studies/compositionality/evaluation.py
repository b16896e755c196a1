"""The evaluation of one system on the tests, with checks that its scores are meaningful."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from memcart.formatting import join_some, printable
from memcart.inference.models import ModelRef
from memcart.modelling.bleu import sentence_chrf
from memcart.models.backend import Hardware
from memcart.studies.compositionality import measures
from memcart.studies.compositionality.measures import Outputs, TargetLanguage
from memcart.studies.compositionality.results import Scores, build_results
from memcart.studies.compositionality.suite import IDIOMS, SOURCES, SYNONYMS, Suite
from memcart.studies.context import StudyContext
from memcart.studies.pipeline import StudyResults
from memcart.studies.systems import ModelSystem, System

_LEAST_GAIN = 0.1
"""The gain in chrF over a copy of the source below which the study warns."""
_MOST_SKIPPED, _MOST_UNKNOWN = 0.5, 0.01


@dataclass(frozen=True)
class Evaluation:
    """The test results of one system, or of one training run."""

    pairs: pl.DataFrame
    """The consistency score of each pair of inputs."""
    rates: pl.DataFrame
    """The share of literal translations by idiom and checkpoint."""
    quality: pl.DataFrame
    """The mean chrF for each kind of input."""
    warnings: Sequence[str]
    """The warnings about the model's vocabulary."""

    @classmethod
    def run(
        cls,
        last: System,
        checkpoints: Sequence[System],
        suite: Suite,
        target: TargetLanguage,
        study: StudyContext,
    ) -> Self:
        """Run all tests on `last`, and only the test of idioms on each of the `checkpoints`."""
        outputs, rates = last.answers(suite.sources(*SOURCES), study), []
        for number, checkpoint in enumerate(checkpoints if IDIOMS in suite.items else [], 1):
            answers = (
                outputs if checkpoint is last else checkpoint.answers(suite.sources(IDIOMS), study)
            )
            idiom_rates = measures.literal_rates(
                suite.items[IDIOMS], suite.entries[IDIOMS], answers
            )
            quality = _measure_quality(replace(suite, items={IDIOMS: suite.items[IDIOMS]}), answers)
            idiom_rates = idiom_rates.join(
                quality["data", "chrf"], "data", "left", maintain_order="left"
            )
            rates.append(idiom_rates.with_columns(checkpoint=number))
        return cls(
            measures.score_consistency(suite, outputs, target),
            pl.concat(rates) if rates else pl.DataFrame(),
            _measure_quality(suite, outputs),
            [*_list_vocabulary_warnings(last.model, suite)]
            if isinstance(last, ModelSystem)
            else [],
        )


def combine_evaluations(runs: Sequence[Evaluation], system: str) -> StudyResults:
    """Combine the results of a system's runs into the study's tables, figures and warnings."""

    def stack(tables: Sequence[pl.DataFrame]) -> pl.DataFrame:
        numbered = (
            table.select(pl.repeat(n, pl.len()).alias("run"), pl.all())
            for n, table in enumerate(tables, 1)
        )
        return pl.concat(numbered).with_columns(system=pl.lit(system))

    pairs, rates = stack([run.pairs for run in runs]), stack([run.rates for run in runs])
    keys = "system", "run", "measure", "data", "template", "synonym"
    scores = pairs.group_by(keys, maintain_order=True).agg(pl.mean("score", "chance"))
    results = build_results(Scores(scores, rates))
    main, other_tables = dict(results.main), dict(results.other_tables)
    warnings = list(dict.fromkeys(warning for run in runs for warning in run.warnings))
    if len(pairs):
        counts = pairs.group_by(test=pl.concat_str("measure", "data", separator=", ")).agg(
            pairs=pl.len(), skipped=pl.col("score").null_count()
        )
        main["consistency"] = main["consistency"].join(counts, "test", maintain_order="left")
        other_tables["pairs"] = pairs.drop("system", "chance")
        if counts.select((pl.col("skipped") > _MOST_SKIPPED * pl.col("pairs")).any()).item():
            warnings.append(
                "Most translations of conjoined sentences were skipped, because they do not "
                "contain the word given as --conjunction."
            )
    main["quality"] = (
        pl.concat(run.quality for run in runs).group_by("data", maintain_order=True).mean()
    )
    gain = main["quality"].select((pl.col("chrf") - pl.col("chrf_of_copy")).max()).item()
    if gain is None:
        warnings.append("No item has a reference, so the translation quality cannot be checked.")
    elif gain < _LEAST_GAIN:
        warnings.append(
            "The outputs are hardly closer to the references than the sources are. A broken "
            "translation counts as a paraphrase, so the scores are unreliable."
        )
    if len(rates) and rates["checkpoint"].n_unique() == 1:
        warnings.append(
            "With only one checkpoint, each idiom's peak rate equals its final rate. Give several "
            "checkpoints to see how the rate changes during training."
        )
    return replace(results, main=main, other_tables=other_tables, warnings=warnings)


def _measure_quality(suite: Suite, outputs: Outputs) -> pl.DataFrame:
    """Return the mean sentence chrF (0 to 1) of the outputs, and of copies of the sources.

    There is a row for each kind of input. Only items with a reference count.
    """
    items = pl.concat(
        test_items.select("data", "reference", source=SOURCES[test][0]).filter(
            pl.col("reference") != ""
        )
        for test, test_items in suite.items.items()
    )
    sources, references = items["source"].to_list(), items["reference"].to_list()
    texts = {"chrf": [outputs[source] for source in sources], "chrf_of_copy": sources}
    scores = (
        pl.Series(name, sentence_chrf(hypotheses, references), pl.Float64)
        for name, hypotheses in texts.items()
    )
    return items.select("data").with_columns(scores).group_by("data", maintain_order=True).mean()


def _list_vocabulary_warnings(model: ModelRef, suite: Suite) -> Iterator[str]:
    """Yield warnings about unknown tokens, and about synonyms that get identical token ids."""
    trained = model.load(Hardware())
    ids = trained.source(suite.sources(*SOURCES)).flatten().to_pylist()
    if (unknown := ids.count(trained.unknown_id) / len(ids)) > _MOST_UNKNOWN:
        yield f"The model's vocabulary lacks {unknown:.0%} of the items' tokens."
    if (items := suite.items.get(SYNONYMS)) is not None:
        british, american = (
            trained.source(items[c].to_list()).to_pylist() for c in SOURCES[SYNONYMS]
        )
        identical = {
            synonym
            for synonym, a, b in zip(items["synonym"], british, american, strict=True)
            if a == b
        }
        if names := [
            printable(suite.entries[SYNONYMS][synonym].name, 40) for synonym in sorted(identical)
        ]:
            yield (
                "The model cannot tell these synonyms apart, because they have the same token ids, "
                f"so it passes their test trivially: {join_some(names)}."
            )

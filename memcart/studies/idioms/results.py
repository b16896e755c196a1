"""The study's tables, with confidence intervals that are clustered by idiom.

The sentences of one idiom resemble each other, so they are not independent samples. The argument
`sentences` has one row for each labelled sentence. In tables of measures, the column `row` is the
index of a sentence in it.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from scipy import stats

from memcart.modelling.bleu import corpus_bleu
from memcart.studies.idioms.measures import ATTENTION

FEWEST_IDIOMS = 5
FIGURATIVE, PARAPHRASED = pl.col("usage") == "figurative", pl.col("paraphrased")
GROUPS = {
    "figurative, paraphrased": FIGURATIVE & PARAPHRASED,
    "figurative, word for word": FIGURATIVE & ~PARAPHRASED,
    "literal, paraphrased": ~FIGURATIVE & PARAPHRASED,
    "literal, word for word": ~FIGURATIVE & ~PARAPHRASED,
}
CONTRASTS = {
    "paraphrase": (FIGURATIVE & PARAPHRASED, ~FIGURATIVE & ~PARAPHRASED),
    "usage": (FIGURATIVE, ~FIGURATIVE),
}
ALL_LAYERS = 0

Row = dict[str, Any]


@dataclass(frozen=True)
class Estimate:
    """A weighted mean, with the terms of its cluster-robust standard error. Idioms are clusters."""

    mean: float
    influences: dict[str, float]
    """Each idiom's influence on the mean: the weighted sum of its residuals."""
    idioms: int
    """The number of idioms. For a difference, it is the number in the group that has fewer."""

    @classmethod
    def of(cls, rows: pl.DataFrame) -> Self:
        """Estimate the mean of a table with the columns `idiom`, `value` and `weight`."""
        if not len(rows):
            return cls(np.nan, {}, 0)
        values, weights = rows["value"].to_numpy(), rows["weight"].to_numpy()
        mean = float(np.average(values, weights=weights))
        idioms, numbers = np.unique(rows["idiom"].to_list(), return_inverse=True)
        influences = np.bincount(numbers, (values - mean) * weights / weights.sum())
        return cls(mean, dict(zip(idioms.tolist(), influences.tolist(), strict=True)), len(idioms))

    def __sub__(self, other: Self) -> Self:
        influences = {
            idiom: self.influences.get(idiom, 0) - other.influences.get(idiom, 0)
            for idiom in self.influences | other.influences
        }
        return type(self)(self.mean - other.mean, influences, min(self.idioms, other.idioms))

    def cells(self, name: str) -> dict[str, float]:
        """Return the mean under `name`, and its 95% interval under `low` and `high`.

        The bounds are NaN if there are fewer than `FEWEST_IDIOMS` idioms.
        """
        margin, count = np.nan, self.idioms
        if count >= FEWEST_IDIOMS:
            variance = sum(pull**2 for pull in self.influences.values()) * count / (count - 1)
            margin = float(stats.t.ppf(0.975, count - 1) * variance**0.5)
        return {name: self.mean, "low": self.mean - margin, "high": self.mean + margin}


def tabulate_labels(sentences: pl.DataFrame, has_frequencies: bool) -> pl.DataFrame:
    """Tabulate the shares of paraphrased, word-for-word and copied outputs in each group."""
    groups = {"all": pl.lit(True)}
    if "usage" in sentences.columns:
        groups |= {"literal": ~FIGURATIVE, "figurative": FIGURATIVE}
        if has_frequencies:
            groups["figurative, frequent idioms"] = FIGURATIVE & pl.col("frequent")
            groups["figurative, rare idioms"] = FIGURATIVE & ~pl.col("frequent")
    if "reference" in sentences.columns:
        groups["reference word for word"] = ~pl.col("reference_paraphrased")
        groups["reference paraphrased"] = pl.col("reference_paraphrased")
    rows = [
        sentences.filter(chosen).select(
            group=pl.lit(name),
            sentences=pl.len(),
            paraphrased=PARAPHRASED.mean(),
            word_for_word=1 - PARAPHRASED.mean(),
            chance=1 - pl.col("paraphrased_by_chance").mean(),
            copied=pl.col("copied").mean(),
        )
        for name, chosen in groups.items()
    ]
    return pl.concat(rows).filter(pl.col("sentences") > 0)


def compare_with_references(sentences: pl.DataFrame) -> pl.DataFrame:
    """Tabulate the labels of the outputs against the labels of their references.

    `chance` is the share of paraphrases among all outputs that have a labelled reference.
    """
    both = sentences.drop_nulls("reference_paraphrased")
    kind = pl.when("reference_paraphrased").then(pl.lit("paraphrased"))
    return (
        both.group_by(reference=kind.otherwise(pl.lit("word for word")))
        .agg(
            output_paraphrased=PARAPHRASED.sum(),
            output_word_for_word=(~PARAPHRASED).sum(),
            share_paraphrased=PARAPHRASED.mean(),
        )
        .with_columns(chance=pl.lit(both["paraphrased"].mean(), pl.Float64))
        .sort("reference")
    )


def tabulate_idioms(sentences: pl.DataFrame) -> pl.DataFrame:
    """Tabulate the share of paraphrases for each idiom, by usage if that is known."""
    keys = [column for column in ("idiom", "usage") if column in sentences.columns]
    return sentences.group_by(keys).agg(PARAPHRASED.mean(), sentences=pl.len()).sort(keys)


def tabulate_groups(measures: pl.DataFrame) -> pl.DataFrame:
    """Tabulate each measure's mean and 95% interval by layer, for each of the `GROUPS`.

    `measures` has the columns `measure`, `layer`, `value`, `weight` and `chance` for each sentence.
    """
    rows = [
        {"measure": measure, "group": name, "layer": layer, "sentences": len(group_rows)}
        | Estimate.of(group_rows).cells("value")
        | {"chance": group_rows["chance"].mean()}
        for (measure, layer), layer_rows in measures.group_by(
            "measure", "layer", maintain_order=True
        )
        for name, chosen in GROUPS.items()
        if len(group_rows := layer_rows.filter(chosen))
    ]
    return pl.DataFrame(rows)


def tabulate_contrasts(measures: pl.DataFrame) -> pl.DataFrame:
    """Tabulate the difference between the two sides of each contrast, by measure and layer.

    The rows whose layer is `ALL_LAYERS` average over all layers.
    """
    layers = pl.concat([measures.with_columns(layer=ALL_LAYERS), measures], how="vertical_relaxed")
    rows = [
        {"measure": measure, "contrast": contrast, "subset": subset, "layer": layer}
        | _difference(first, second)
        for (measure, layer), layer_rows in layers.group_by("measure", "layer", maintain_order=True)
        for contrast, sides in CONTRASTS.items()
        for subset, first, second in _subsets(*map(layer_rows.filter, sides))
        if len(first) and len(second)
    ]
    return pl.DataFrame(rows)


def _subsets(
    first: pl.DataFrame, second: pl.DataFrame
) -> Iterator[tuple[str, pl.DataFrame, pl.DataFrame]]:
    """Yield both sides in full, then for idioms in dictionary form, then for shared idioms."""
    yield "all", first, second
    if "variant" in first.columns:
        yield "identical", first.filter(variant="identical"), second.filter(variant="identical")
    yield "shared", first.join(second, "idiom", "semi"), second.join(first, "idiom", "semi")


def _difference(first: pl.DataFrame, second: pl.DataFrame) -> Row:
    means = Estimate.of(first), Estimate.of(second)
    difference = means[0] - means[1]
    chances = [np.mean(side["chance"].to_numpy()) for side in (first, second)]
    return {
        "figurative": means[0].mean,
        "literal": means[1].mean,
        **difference.cells("difference"),
        "chance": chances[0] - chances[1],
        "idioms": difference.idioms,
    }


def select_main_contrast(all_contrasts: pl.DataFrame, names: tuple[str, ...]) -> pl.DataFrame:
    """Select the paraphrase contrast of the named measures, over all sentences and layers."""
    if not len(all_contrasts):
        return all_contrasts
    chosen = {"contrast": "paraphrase", "subset": "all", "layer": ALL_LAYERS}
    rows = all_contrasts.filter(pl.col("measure").is_in(names), **chosen)
    return rows.drop(*chosen).rename({"figurative": "paraphrased"})


def summarise_probes(scores: pl.DataFrame) -> pl.DataFrame:
    """Summarise each probe by its macro-F1 at the embeddings, the last layer and the best layer."""
    best = pl.col("f1").arg_max()
    return scores.group_by("contrast", maintain_order=True).agg(
        embeddings=pl.col("f1").first(),
        last_layer=pl.col("f1").last(),
        best=pl.col("f1").max(),
        best_layer=pl.col("layer").get(best),
        chance=pl.col("chance").mean(),
    )


def tabulate_interventions(
    retranslations: pl.DataFrame, validation: Mapping[str, Any], language: str
) -> pl.DataFrame:
    """Tabulate, for each erased label, how often paraphrases became word-for-word translations.

    `again` holds the retranslations, with a row for each sentence and each label that was `erased`.
    """
    rows = []
    for (erased,), sentences in retranslations.group_by("erased", maintain_order=True):
        turned = sentences.filter("turned")
        new_outputs, old_outputs = turned["new_output"].to_list(), turned["output"].to_list()
        idioms = sentences.group_by("idiom").agg(value=pl.col("turned").mean(), weight=1)
        before, after = pl.DataFrame(validation[erased], orient="row").fill_nan(None).mean().row(0)
        rows.append(
            {"erased": erased, "sentences": len(sentences)}
            | Estimate.of(idioms.sort("idiom")).cells("success")
            | {"bleu": corpus_bleu(new_outputs, old_outputs, language) if len(turned) else np.nan}
            | {"f1_before": before, "f1_after": after, "chance_f1": 0.5}
        )
    return pl.DataFrame(rows)


def tabulate_attention_changes(before: pl.DataFrame, after: pl.DataFrame) -> pl.DataFrame:
    """Tabulate how each erasure changed each attention measure, averaged over all layers.

    Only the sentences to which a measure applies both before and after the erasure count.
    """
    keys = "row", "measure", "layer"
    both = after.join(before.select(*keys, "idiom", old="value"), keys, maintain_order="left")
    rows = [
        {"measure": measure, "erased": erased, "before": pairs["old"].mean()}
        | Estimate.of(pairs.with_columns(value=pl.col("value") - pl.col("old"))).cells("change")
        for measure in ATTENTION
        for (erased,), pairs in both.filter(measure=measure).group_by("erased", maintain_order=True)
    ]
    return pl.DataFrame(rows)

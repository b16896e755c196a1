"""The tables, figures and warnings of the compounds study."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from math import ceil
from typing import Any

import polars as pl
from matplotlib.figure import Figure

from memcart.formatting import pluralise, printable
from memcart.report.charts import create_panels, draw_heat, draw_scores
from memcart.studies.compounds.items import RELATIONS, Compound
from memcart.studies.compounds.methods import INVALID, Choices
from memcart.studies.compounds.novel import CONDITIONS, NovelCompound
from memcart.studies.consistency import consistency
from memcart.studies.pipeline import StudyResults
from memcart.studies.prompting import MAX_INVALID_SHARE

_CHOSEN = [*RELATIONS, "invalid"]
_CHANCE = 1 / len(RELATIONS)
_CHANCE_RANK = _CHANCE * sum(1 / rank for rank in range(1, len(RELATIONS) + 1))
_PANELS_PER_ROW = 3

_IS_RIGHT = pl.col("chosen") == pl.col("relation")
_BY_RELATION = [_IS_RIGHT.filter(relation=name).mean().alias(name) for name in RELATIONS]
_MAJORITY = pl.col("relation").unique_counts().max() / pl.len()


def build_results(
    compounds: Sequence[Compound],
    novel: Sequence[NovelCompound],
    choices: Mapping[str, Choices],
    system: str | None,
) -> StudyResults:
    """Build the study's tables, figures and warnings from each method's choices.

    If a method has choices for the novel compounds, they follow those for the original ones.
    """
    all_compounds = [
        NovelCompound(compound, compound, "original") for compound in compounds
    ] + list(novel)
    items = pl.concat(
        _tabulate_choices(all_compounds, method, method_choices)
        for method, method_choices in choices.items()
    )
    known = items.filter(condition="original")
    main = {
        "accuracy": _tabulate_accuracy(known),
        "relations": known.group_by("method", maintain_order=True).agg(
            *_BY_RELATION, chance=_CHANCE
        ),
        "malformed": _tabulate_malformed(known),
        "novel": _tabulate_novel(items),
    }
    confusion, suffix = _tabulate_confusion(known), f": {system}" if system else ""
    figures = {
        "accuracy": _draw_accuracy(
            main["accuracy"], f"Right relations of {len(compounds):,} compounds{suffix}"
        ),
        "confusion": _draw_confusion(confusion, f"The shares of chosen relations{suffix}"),
    }
    if novel:
        figures["novel"] = _draw_novel(main["novel"], f"Novel compounds{suffix}")
    return StudyResults(
        main=main,
        other_tables={"choices": items, "confusion": confusion},
        figures=figures,
        warnings=[*_list_warnings(main["accuracy"], known, compounds)],
    )


def _list_warnings(
    accuracy: pl.DataFrame, known: pl.DataFrame, compounds: Sequence[Compound]
) -> Iterator[str]:
    """Yield warnings about invalid choices, a mostly constant reply and malformed items."""
    for method, share in accuracy.select("method", "invalid").iter_rows():
        if share > MAX_INVALID_SHARE:
            warning = f"{method}: {share:.0%} of the choices are invalid, and count as wrong."
            advice = " With --likeliest, a model always chooses a valid option."
            yield f"{warning} See choices.csv.{advice if method == 'prompting' else ''}"
    for reply, count in Counter(known["reply"].drop_nulls()).most_common(1):
        if count > max(len(compounds) / 2, len(RELATIONS)):
            shown = printable(reply, 40)
            yield f"The reply is {shown!r} for {count:,} compounds, regardless of their options."
    if marked := sum(compound.is_malformed for compound in compounds):
        yield (
            f"FILE marks {pluralise(marked, 'compound')} as malformed. A method that saw the "
            "faulty wording scores too high, so compare methods by if_other in malformed.csv."
        )


def _tabulate_choices(
    all_compounds: Sequence[NovelCompound], method: str, choices: Choices
) -> pl.DataFrame:
    """Return a table with a row for each compound for which the method made a choice."""
    asked, ranks = all_compounds[: len(choices.relations)], None
    if (scores := choices.scores) is not None:
        right = scores[range(len(asked)), [item.compound.gold for item in asked]]
        ranks = (scores <= right[:, None]).sum(1)
    columns = {
        "method": method,
        "compound": [item.compound.text for item in asked],
        "condition": [item.condition for item in asked],
        "original": [item.original.text for item in asked],
        "malformed": [item.compound.is_malformed for item in asked],
        "relation": [item.compound.relation for item in asked],
        "paraphrase": [item.compound.paraphrases[item.compound.gold] for item in asked],
        "chosen": [_CHOSEN[index] for index in choices.relations],
        "rank": ranks,
        "reply": choices.replies,
    }
    return pl.DataFrame(columns).cast({"rank": pl.Int64, "reply": pl.String})


def _tabulate_accuracy(known: pl.DataFrame) -> pl.DataFrame:
    return known.group_by("method", maintain_order=True).agg(
        accuracy=_IS_RIGHT.mean(),
        majority=_MAJORITY,
        relation_mean=pl.mean_horizontal(_BY_RELATION),
        chance=_CHANCE,
        reciprocal_rank=(1 / pl.col("rank")).mean(),
        chance_rank=_CHANCE_RANK,
        invalid=(pl.col("chosen") == _CHOSEN[INVALID]).mean(),
    )


def _tabulate_malformed(known: pl.DataFrame) -> pl.DataFrame:
    """Tabulate the accuracy on the malformed items and on the others.

    They are kept apart because an ungrammatical wrong paraphrase gives the answer away.
    """

    def scores(name: str, is_malformed: bool) -> pl.DataFrame:
        methods = known.filter(malformed=is_malformed).group_by("method", maintain_order=True)
        return methods.agg(**{f"if_{name}": _IS_RIGHT.mean(), f"{name}_majority": _MAJORITY})

    marked, others = scores("malformed", True), scores("other", False)
    return marked.join(others, "method", "left", maintain_order="left")


def _tabulate_novel(items: pl.DataFrame) -> pl.DataFrame:
    """Compare the choices for the novel compounds with those for their originals."""
    keys = "method", "original", "relation"
    before = items.filter(condition="original").select(*keys, before="chosen").unique(keys)
    pairs = items.filter(pl.col("condition").is_in(CONDITIONS)).join(
        before, keys, maintain_order="left"
    )
    rows: list[dict[str, Any]] = []
    for (method, condition), group in pairs.group_by("method", "condition", maintain_order=True):
        kept = consistency(
            group["before"].to_list(), group["chosen"].replace(_CHOSEN[INVALID], "").to_list()
        )
        scores = group.select(
            compounds=pl.len(),
            accuracy=_IS_RIGHT.mean(),
            originals=(pl.col("before") == pl.col("relation")).mean(),
            majority=_MAJORITY,
            same_choice=kept.share,
            by_chance=kept.chance,
            purpose=(pl.col("chosen") == "PURPOSE").mean(),
            purpose_before=(pl.col("before") == "PURPOSE").mean(),
        )
        rows.append({"method": f"{method}, {condition}"} | scores.row(0, named=True))
    return pl.DataFrame(rows)


def _tabulate_confusion(known: pl.DataFrame) -> pl.DataFrame:
    keys = "method", "relation", "chosen"
    cells = known.select(keys[:2]).unique(maintain_order=True)
    cells = cells.join(pl.DataFrame({"chosen": _CHOSEN}), how="cross", maintain_order="left_right")
    counts = known.group_by(keys).len("compounds")
    counts = cells.join(counts, keys, "left", maintain_order="left").fill_null(0)
    return counts.with_columns(share=pl.col("compounds") / pl.col("compounds").sum().over(keys[:2]))


def _draw_accuracy(accuracy: pl.DataFrame, title: str) -> Figure:
    figure, (left, right) = create_panels(title, 1, 2, 5.5, 1.3 + 0.35 * len(accuracy))
    draw_scores(left, accuracy, "method", "accuracy", "majority", "Over all compounds")
    draw_scores(
        right, accuracy, "method", "relation_mean", "chance", "With equal weight for each relation"
    )
    for axes in left, right:
        axes.set_xlim(0, 1)
    return figure


def _draw_confusion(confusion: pl.DataFrame, title: str) -> Figure:
    indices = {name: index for index, name in enumerate(_CHOSEN)}
    methods = confusion.with_columns(
        right_relation=pl.col("relation").replace_strict(indices),
        chosen_relation=pl.col("chosen").replace_strict(indices),
    ).partition_by("method", maintain_order=True)
    rows = ceil(len(methods) / _PANELS_PER_ROW)
    figure, grid = create_panels(title, rows, ceil(len(methods) / rows), 5, 4.3)
    for axes, cells in zip(grid, methods, strict=False):
        draw_heat(axes, cells, "chosen_relation", "right_relation", "share", cells["method"][0])
        axes.set_xticklabels(_CHOSEN, rotation=45, ha="right")
        axes.set_yticklabels([name for name in RELATIONS if name in cells["relation"]])
    for axes in grid[len(methods) :]:
        axes.remove()
    return figure


def _draw_novel(novel: pl.DataFrame, title: str) -> Figure:
    figure, (left, right) = create_panels(title, 1, 2, 5.5, 1.3 + 0.35 * len(novel))
    draw_scores(left, novel, "method", "accuracy", "majority", "Right choices", mark="originals")
    draw_scores(right, novel, "method", "same_choice", "by_chance", "Agreement with the original")
    for axes in left, right:
        axes.set_xlim(0, 1)
    return figure

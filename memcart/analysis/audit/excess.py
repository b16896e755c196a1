"""An estimate of what one model has memorised, from its own scores and the scores of a map.

A pair's CM is its score in a model that trained on it, less its score in one that did not. The
user's model supplies the first, and the map's held-out models stand in for the second.
"""

from dataclasses import replace

import polars as pl
import pyarrow.compute as pc

from memcart.analysis.audit.context import AuditContext
from memcart.analysis.loaded_map import LoadedMap
from memcart.corpus.languages import BY_ROLE, LanguagePair
from memcart.corpus.table import fingerprint_twins, normalise
from memcart.ensemble.background import read_background_half
from memcart.errors import require
from memcart.formatting import join_some, pluralise
from memcart.inference.loaded_model import LoadedModel
from memcart.inference.models import RunModel
from memcart.models.backend import Pretrained
from memcart.progress import Display
from memcart.results.members import base_of_round
from memcart.uris import PathLike

_SCORED_AT_ONCE = 20_000
_MOST_REFERENCE_MODELS = 4


def find_map(place: PathLike, langs: str) -> LoadedMap:
    """Load the map of the corpus's language pair, from a run that may have several."""
    maps, wanted = LoadedMap.each(place, None), LanguagePair.parse(langs)
    fitting = [map_ for map_ in maps if map_.folder.languages.fits(wanted)]
    if not fitting and len(maps) == 1 and BY_ROLE in (wanted, maps[0].folder.languages):
        return maps[0]
    mapped = join_some([str(map_.folder.languages) for map_ in maps])
    require(bool(fitting), f"The corpus is {langs}, but --map {place} is of {mapped}.")
    return fitting[0]


def rank_by_excess(
    context: AuditContext, pairs: pl.DataFrame, map_: LoadedMap, display: Display
) -> pl.DataFrame:
    """Return the pairs with the model's `score`, the `expected` score and the `excess`, best first.

    The last two are null for a pair that no available model of the map has held out.
    """
    if context.model.is_pretrained and not isinstance(map_.dataset.backend, Pretrained):
        display.warn(
            "The model is pretrained, but the map's models are not, so they expect too little of "
            "the pairs that pretraining makes easy. Make the map with --backend hf:NAME."
        )
    if (summary := map_.folder.read_summary() or {}).get("usable") is False:
        display.warn(f"The map is not usable, so the ranking says little. {summary['reason']}")
    pairs = pairs["line", "source", "target"]
    scores = context.apply("Scoring", _score_batch, pairs, _SCORED_AT_ONCE)
    expected = _expect_scores(context, pairs, map_)
    table = pairs.join(scores, "line", "left").join(expected, "line", "left")
    # A mean per token depends on the tokeniser, so both scores are taken over the map's tokens.
    score = (pl.col("log_prob") / pl.coalesce("map_tokens", "tokens")).exp()
    table = table.select(*pairs.columns, score=score, expected="expected")
    table = table.with_columns(excess=pl.col("score") - pl.col("expected"))
    if unranked := table["excess"].null_count():
        problem = "that no model of the map has held out, or whose models' checkpoints are gone"
        require(unranked < len(table), f"The corpus has only pairs {problem}.")
        display.warn(f"Not ranked: {pluralise(unranked, 'pair')} {problem}.")
    return table.sort(-pl.col("excess"), "line", nulls_last=True)


def _score_batch(model: LoadedModel, pairs: pl.DataFrame) -> pl.DataFrame:
    """Return the total log-probability of each target, and its number of tokens."""
    log_probs = pl.Series(model.score(pairs["source"].to_list(), pairs["target"].to_list()))
    return pairs.select("line", log_prob=log_probs.list.sum(), tokens=log_probs.list.len())


def _expect_scores(context: AuditContext, pairs: pl.DataFrame, map_: LoadedMap) -> pl.DataFrame:
    """Return each pair's score in the models that held it out, and its length in their tokens.

    That is the GS of a mapped pair. Any other pair is scored with a few of the map's models.
    """
    mapped = map_.usable.select(
        text=_join_sides(map_.usable),
        expected="gs",
        map_tokens=map_.subwords("target").list.len() + 1,
    )
    pairs = pairs.with_columns(text=_join_sides(pairs))
    known = pairs.join(mapped.unique("text", keep="first"), "text")
    others = pairs.join(mapped, "text", "anti", maintain_order="left").drop("text")
    parts = [known["line", "expected", "map_tokens"], *_score_held_out(context, others, map_)]
    scores = pl.concat(parts, how="vertical_relaxed").drop_nulls()
    return scores.group_by("line").agg(pl.mean("expected"), pl.first("map_tokens"))


def _join_sides(pairs: pl.DataFrame) -> pl.Series:
    sides = zip(pairs["source"], pairs["target"], strict=True)
    return pl.Series([f"{normalise(s)}\n{normalise(t)}" for s, t in sides], dtype=pl.String)


def _score_held_out(
    context: AuditContext, pairs: pl.DataFrame, map_: LoadedMap
) -> list[pl.DataFrame]:
    """Score each pair with those of the map's first models that trained on no twin of it."""
    if pairs.is_empty():
        return []
    version, tables = map_.folder.design.split_version, []
    sides = (map(normalise, pair) for pair in pairs["source", "target"].iter_rows())
    twins = pl.Series([fingerprint_twins(s, t, version) for s, t in sides], dtype=pl.UInt64)
    for number in sorted(map_.rounds.checkpoints)[:_MOST_REFERENCE_MODELS]:
        folder, checkpoint = map_.folder.model(number), map_.rounds.checkpoints[number]
        if checkpoint.is_whole(folder.location):
            unseen = pairs.filter(~twins.is_in(_read_trained_twins(map_, number).implode()))
            reference = replace(context, model=RunModel.at(folder.location.address))
            step = f"Scoring with model {number} of the map"
            scores = reference.apply(step, _score_batch, unseen, _SCORED_AT_ONCE)
            likelihood = (pl.col("log_prob") / pl.col("tokens")).exp()
            tables.append(scores.select("line", expected=likelihood, map_tokens="tokens"))
    return tables


def _read_trained_twins(map_: LoadedMap, number: int) -> pl.Series:
    """Return the fingerprints of the pairs that a model of the map, or its base, trained on."""
    folder, round_ = map_.folder, number // 2
    is_trained = pc.equal(folder.split(round_).read_table()["half"], number % 2)
    twins = pl.Series(folder.corpus.read_table()["pair_fingerprint"].filter(is_trained))
    if map_.is_focused:
        rows = read_background_half(folder, base_of_round(round_) if folder.has_bases else round_)
        twins.append(pl.Series(folder.background.read_table()["pair_fingerprint"].take(rows)))
    return twins

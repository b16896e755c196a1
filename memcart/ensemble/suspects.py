"""The suspect scores of a run's pairs, from their text and from the run's held-out models."""

import polars as pl

from memcart.cleaning.evidence import scale_held_out
from memcart.cleaning.labels import judge_labels
from memcart.cleaning.scorer import judge_pairs, measure_pairs
from memcart.ensemble.rounds import Rounds
from memcart.maps.suspects import average_held_out
from memcart.maps.table import REASON
from memcart.modelling.dataset import Dataset


def find_suspects(rounds: Rounds, dataset: Dataset) -> pl.DataFrame:
    """Return a map's `suspect` and its reason, which is null for a pair that is likelier good."""
    corpus = pl.DataFrame(
        rounds.folder.corpus.read_table().select(["source", "target", "set_aside"])
    )
    is_usable = corpus["set_aside"].is_null()
    if labels := dataset.labels():
        judged = judge_run_labels(rounds, len(labels), is_usable)
    else:
        pairs = corpus.drop("set_aside").filter(is_usable)
        pairs = pairs.hstack(scale_held_out(read_gaps(rounds).filter(is_usable), pairs["target"]))
        judged = judge_pairs(measure_pairs(pairs, rounds.folder.languages))
    reason = pl.when(pl.col("suspect") > 0).then("reason")
    return spread_rows(judged.select("suspect", reason.alias(REASON)), is_usable)


def read_gaps(rounds: Rounds) -> pl.Series:
    """Return each target's held-out log-likelihood given a decoy minus that given its source."""
    return _read_held_out(rounds, "decoy", True) - _read_held_out(rounds, "score", True)


def judge_run_labels(rounds: Rounds, labels: int, is_usable: pl.Series) -> pl.DataFrame:
    """Return `suspect` and `reason` for the usable texts of a run of classifiers."""
    own, rival = (_read_held_out(rounds, c, False).filter(is_usable) for c in ("score", "decoy"))
    if rival.n_unique() == 1:  # Stored scores may hold the chance level in place of the rival's.
        rival = 1 - own
    return judge_labels(own.to_numpy(), rival.to_numpy(), labels)


def spread_rows(rows: pl.DataFrame, mask: pl.Series) -> pl.DataFrame:
    """Put the rows where the mask is true, and nulls elsewhere."""
    index = pl.select(pl.when(mask).then(mask.cum_sum() - 1)).to_series()
    return rows.select(pl.all().gather(index))


def _read_held_out(rounds: Rounds, column: str, in_logs: bool) -> pl.Series:
    shards = range(len(rounds.folder.shards))
    return pl.concat(average_held_out(rounds.of("likelihood", n, column), in_logs) for n in shards)

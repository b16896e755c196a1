"""The rows of `tokens.parquet`, computed for some thousands of pairs at a time."""

from collections.abc import Iterator

import polars as pl
import pyarrow as pa

from memcart.ensemble.rounds import Rounds
from memcart.errors import RunError
from memcart.execution.dataset import Dataset, spread
from memcart.maps.aggregate import Round
from memcart.maps.tokens import token_scores
from memcart.models.backend import LocatingTokeniser

_PAIRS_AT_ONCE = 20_000
_SPANS = pa.list_(pa.struct({"start": pa.int32(), "end": pa.int32()}))


def token_frames(
    rounds: Rounds, dataset: Dataset, base_shares: dict[str, float]
) -> Iterator[pl.DataFrame]:
    """Yield the token scores in batches. Errors are corrected with whole pairs' `base_shares`."""
    tokeniser, folder = dataset.load_tokeniser(), rounds.folder
    assert isinstance(tokeniser, LocatingTokeniser)
    for shard, rows in enumerate(folder.shards):
        scored = list(rounds.of("tokens", shard))
        text = folder.corpus.read_table().slice(rows.start, len(rows))
        for start in range(0, len(rows), _PAIRS_AT_ONCE):
            batch = [Round(*(c.slice(start, _PAIRS_AT_ONCE) for c in round_)) for round_ in scored]
            pairs = _located(text.slice(start, _PAIRS_AT_ONCE), tokeniser)
            if not pairs["spans"].list.len().equals(batch[0].first.list.len()):
                raise RunError(
                    "The tokeniser's `spans` must give one span for each id of `encode`."
                )
            yield rounds.correct_errors(token_scores(pairs, batch), base_shares)


def _located(pairs: pa.Table, tokeniser: LocatingTokeniser) -> pl.DataFrame:
    usable = pairs["set_aside"].is_null()
    spans = pa.array(tokeniser.spans(pairs["target"].filter(usable).to_pylist()), _SPANS)
    return pl.DataFrame(
        pairs.select(["line", "target"]).append_column("spans", spread(spans, usable))
    )

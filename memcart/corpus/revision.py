"""Changes to a stored corpus that can be made only after all of it has been read."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from memcart.corpus.table import CONVERSATION_FIELD, Corpus, CorpusFacts, group_column, require_any
from memcart.formatting import pluralise

CountTokens = Callable[[Sequence[str], Sequence[str]], Sequence[int]]

_STOCK_SHARE, _FEWEST_STOCK_COPIES = 0.01, 5
"""An exchange is a stock phrase if over this share and this number of conversations have it."""
_PAIRS_AT_ONCE = 1000


def group_conversations(corpus: Corpus, group_by: str) -> Corpus:
    """Join the groups of `group_by` so that all turns of a conversation are in one group.

    A stock exchange, such as a greeting, does not join the conversations that continue from it,
    because they could be most of the corpus.
    """
    if corpus.continues is None:
        return corpus
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    keys = corpus.column(group_column(corpus.schema, group_by)).astype(np.uint64)
    conversation = np.cumsum(~corpus.continues) - 1
    count = conversation[-1] + 1
    _, group, copies = np.unique(keys, return_inverse=True, return_counts=True)
    is_stock = copies[group] > max(_FEWEST_STOCK_COPIES, _STOCK_SHARE * count)
    is_last = np.append(~corpus.continues[1:], True)
    joins = corpus.usable() & (is_last | ~is_stock | (group_by not in ("pair", "source")))
    edges = np.ones(joins.sum()), (conversation[joins], count + group[joins])
    graph = coo_array(edges, shape=(count + len(copies),) * 2)
    component = connected_components(graph, directed=False)[1][conversation]
    # A group is named by the key of a last turn, so that the order of the rows does not matter.
    names = np.full(component.max() + 1, np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(names, component[is_last], keys[is_last])
    return replace(
        corpus, file=_replace_column(corpus, CONVERSATION_FIELD, pa.array(names[component]))
    )


def limit_tokens(corpus: Corpus, count_tokens: CountTokens, limit: int, model: str) -> Corpus:
    """Set aside the pairs that need more than `limit` tokens, and drop them from the background."""
    lengths = _measure(corpus, count_tokens)
    warnings, problem = list(corpus.warnings), f"{model} accepts at most {limit:,} tokens"
    if (is_long := lengths > limit).any():
        reasons = pa.concat_arrays([batch["set_aside"] for batch in corpus.batches()])
        reasons = pc.if_else(is_long, pa.scalar("too many tokens", reasons.type), reasons)
        counts = dict(Counter(reasons.drop_null().to_pylist()))
        facts = CorpusFacts(_hash_with(corpus, is_long), corpus.facts.rows, counts)
        file = _replace_column(corpus, corpus.schema.field("set_aside"), reasons)
        corpus = replace(corpus, file=file, facts=facts)
        warnings.append(
            f"{problem}, including the prompt, so memcart sets aside "
            f"{pluralise(int(is_long.sum()), 'pair')}. The first is at line "
            f"{corpus.column('line')[is_long][0]:,}, and the longest has {lengths.max():,} tokens."
        )
        require_any(corpus, warnings[-1:])
    background = corpus.background
    if background and (is_long := _measure(background, count_tokens) > limit).any():
        table = pa.Table.from_batches(background.batches()).filter(~is_long)
        facts = CorpusFacts(_hash_with(background, is_long), len(table), {})
        background = replace(background, file=_write_beside(background, table), facts=facts)
        require_any(background, [f"{problem}."])
        warnings.append(f"{problem}, so the background loses {pluralise(is_long.sum(), 'pair')}.")
    return replace(corpus, background=background, warnings=warnings)


def _measure(corpus: Corpus, count_tokens: CountTokens) -> NDArray[Any]:
    """Return the number of tokens in each row, which is 0 for a row that is set aside."""
    counts: list[int] = []
    for batch in corpus.batches():
        for start in range(0, len(batch), _PAIRS_AT_ONCE):
            rows = batch.slice(start, _PAIRS_AT_ONCE).to_pydict()
            usable = [reason is None for reason in rows["set_aside"]]
            counts += count_tokens(*([*compress(rows[s], usable)] for s in ("source", "target")))
    lengths = np.zeros(corpus.facts.rows, int)
    lengths[corpus.usable()] = counts
    return lengths


def _hash_with(corpus: Corpus, mask: NDArray[np.bool_]) -> str:
    return hashlib.sha256(corpus.facts.sha256.encode() + mask.tobytes()).hexdigest()


def _replace_column(corpus: Corpus, field: pa.Field, values: pa.Array) -> Path:
    """Write a copy of the corpus in which the column `field` has `values`, and return its file."""
    schema = corpus.schema if field.name in corpus.schema.names else corpus.schema.append(field)
    file, start = _name_copy(corpus), 0
    with pa.ipc.new_file(file, schema) as writer:
        for batch in corpus.batches():
            part = values.slice(start, len(batch))
            columns = [part if name == field.name else batch[name] for name in schema.names]
            writer.write_batch(pa.record_batch(columns, schema=schema))
            start += len(batch)
    return file


def _write_beside(corpus: Corpus, table: pa.Table) -> Path:
    with pa.ipc.new_file(file := _name_copy(corpus), table.schema) as writer:
        writer.write_table(table)
    return file


def _name_copy(corpus: Corpus) -> Path:
    return corpus.file.with_name(f"revised-{corpus.file.name}")

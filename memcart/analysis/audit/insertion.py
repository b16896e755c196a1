"""Hallucination under perturbation, where one inserted word ruins the output (Lee et al., 2018)."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise
from math import exp

import polars as pl

from memcart.analysis.words import PUNCTUATION, lower_words, words_of
from memcart.models.pretrained.chat import split_last_turn

Translate = Callable[[Sequence[str]], list[str]]

_ELIGIBLE_ABOVE, _HALLUCINATED_BELOW = 0.09, 0.01
_OF_EACH_KIND = 2
_MOST_COUNTED = 200_000


def words_to_insert(sources: pl.Series) -> list[str]:
    """Choose frequent, mid-frequency and rare words, and punctuation marks, to insert.

    The choice depends only on the corpus.
    """
    counted = sources.gather_every(-(-len(sources) // _MOST_COUNTED))
    sample = pl.Series([split_last_turn(source)[1] for source in counted]).to_frame()
    counts = (
        sample.select(word=words_of(pl.first())).explode("word").drop_nulls().group_by("word").len()
    )
    ranked = counts.sort("len", "word", descending=True)["word"]
    is_mark = ranked.str.contains(PUNCTUATION)
    words = ranked.filter(~is_mark)
    kinds = words, words[len(words) // 10 :], words.reverse(), ranked.filter(is_mark)
    return list(dict.fromkeys(word for kind in kinds for word in kind.head(_OF_EACH_KIND)))


def find_hallucinations(
    translate: Translate, pairs: pl.DataFrame, words: Sequence[str]
) -> pl.DataFrame:
    """Find the pairs for which inserting one of `words` makes the model hallucinate.

    The result has a row for each pair that is translated acceptably without an insertion. It holds
    the first `perturbed` source that causes a hallucination, and that `hallucination`. Both are
    null if there is none.
    """
    outputs = translate(pairs["source"].to_list())
    is_passable = [s > _ELIGIBLE_ABOVE for s in _adjusted_bleus(outputs, pairs["target"].to_list())]
    eligible = pairs.select("line", "source", output=pl.Series(outputs, dtype=pl.String))
    eligible = eligible.filter(pl.Series(is_passable, dtype=pl.Boolean))
    tried = pl.DataFrame(
        [
            (line, output, perturbed)
            for line, source, output in eligible.iter_rows()
            for perturbed in insert_each(source, words)
        ],
        {"line": pl.Int64, "output": pl.String, "perturbed": pl.String},
        orient="row",
    )
    new_outputs = translate(tried["perturbed"].to_list())
    overlap = pl.Series(_adjusted_bleus(new_outputs, tried["output"].to_list()), dtype=pl.Float64)
    tried = tried.select("line", "perturbed", hallucination=pl.Series(new_outputs, dtype=pl.String))
    first = tried.filter(overlap < _HALLUCINATED_BELOW).unique("line", keep="first")
    return eligible.join(first, "line", "left", maintain_order="left")


def hallucination_rate(perturbations: pl.DataFrame) -> float | None:
    """Return the percentage of eligible pairs with a hallucination, or None if none is eligible."""
    return (
        100 * perturbations["perturbed"].count() / len(perturbations)
        if len(perturbations)
        else None
    )


def adjusted_bleu(output: Sequence[str], reference: Sequence[str]) -> float:
    """Compute the adjusted BLEU, which uses only unigrams and bigrams, without smoothing."""
    if len(output) < 2:
        return 0.0
    words = (Counter(output) & Counter(reference)).total() / len(output)
    bigrams = (Counter(pairwise(output)) & Counter(pairwise(reference))).total() / (len(output) - 1)
    return float(exp(min(0, 1 - len(reference) / len(output))) * words * bigrams**0.8)


def _adjusted_bleus(outputs: Sequence[str], references: Sequence[str]) -> list[float]:
    return list(map(adjusted_bleu, lower_words(outputs), lower_words(references)))


def insert_each(source: str, words: Sequence[str]) -> list[str]:
    """Insert each word at the start, in the middle, before the last word and at the end.

    In a conversation, only the last turn is changed.
    """
    earlier, last = split_last_turn(source)
    tokens = last.split()
    places = sorted({0, len(tokens) // 2, len(tokens) - 1, len(tokens)})
    return [
        earlier + " ".join([*tokens[:place], word, *tokens[place:]])
        for word in words
        for place in places
    ]

"""The examples of either task, and which of them are ranked by models of which others."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from memcart.corpus.twins import fingerprint
from memcart.errors import require
from memcart.execution.display import Display
from memcart.models.pretrained.tuning import Rows
from memcart.studies.bottleneck import arithmetic
from memcart.studies.bottleneck.network import REPRESENTATION
from memcart.studies.bottleneck.options import Options
from memcart.studies.bottleneck.sentiment import Vectors, read_trees, word_vectors
from memcart.studies.bottleneck.trees import Example, Forest
from memcart.studies.tables import Table, text_lines
from memcart.wording import counted

_FOLDS, _FEWEST, _USUAL_LENGTH = 4, 20, 5
_PER_DIRECTION = 20
"""With fewer examples than that, CCA fits the unusual ones too, and so hides them."""


class Fold(NamedTuple):
    trained: Rows
    ranked: Rows


@dataclass(frozen=True)
class Corpus:
    examples: pl.DataFrame
    forest: Forest
    folds: list[Fold]
    vectors: Vectors | None = None
    """Of the words, for sentiment."""

    @property
    def is_sentiment(self) -> bool:
        return self.vectors is not None

    @property
    def ranked(self) -> Rows:
        """Fold after fold."""
        return np.concatenate([fold.ranked for fold in self.folds])


def read_corpus(options: Options, display: Display) -> Corpus:
    random, is_sentiment = np.random.default_rng(options.seed), _holds_trees(options.data, options)
    options.channels(is_sentiment)
    if options.data is None:
        longest = options.max_length or _USUAL_LENGTH
        require(3 <= longest <= 50, "Generated expressions need a --max-length from 3 to 50.")
        trained, ranked = arithmetic.generate(longest, random)
    else:
        trained, ranked = _read(options.data, is_sentiment, options), []
    if options.validation is not None:
        require(
            _holds_trees(options.validation, options) == is_sentiment,
            "FILE and --validation must both hold trees, or both expressions.",
        )
        ranked = _read(options.validation, is_sentiment, options)
    trained = [trained[row] for row in np.sort(random.permutation(len(trained))[: options.sample])]
    examples, table = trained + ranked, _table(trained + ranked)
    folds = _folds(table["group"].to_numpy(), len(trained), random)
    _check(folds, table, options, display)
    words = sorted({node.word for own in examples for node in own.tree})
    forest = Forest.of([own.tree for own in examples], {word: n for n, word in enumerate(words)})
    corpus = Corpus(table, forest, folds)
    if not is_sentiment:
        return corpus
    vectors = word_vectors(options.embeddings, words, options)
    if (unknown := np.mean(~vectors[forest.tokens[forest.heights == 0]].any(1))) > 0.1:
        display.warn(f"{options.embeddings} has no vector for {unknown:.0%} of the running words.")
    return replace(corpus, vectors=vectors)


def _holds_trees(data: Any, options: Options) -> bool:
    """A table starts with its header."""
    if not isinstance(data, str) or data.endswith((".parquet", ".arrow", ".feather")):
        return False
    return next(text_lines(data, options), (0, ""))[1].startswith("(")


def _read(data: Any, is_sentiment: bool, options: Options) -> list[Example]:
    if is_sentiment:
        examples = read_trees(data, options)
    else:
        examples = arithmetic.read_expressions(Table.read(data, options))
    shortest = min(own.length for own in examples)
    require(
        shortest <= (options.max_length or shortest),
        f"--max-length is {options.max_length}, but the shortest example has {shortest}.",
    )
    return [own for own in examples if own.length <= (options.max_length or own.length)]


def _table(examples: list[Example]) -> pl.DataFrame:
    """Equal texts share a `group`."""
    return pl.DataFrame(
        {
            "line": [own.line for own in examples],
            "text": [own.text for own in examples],
            "length": [own.length for own in examples],
            "label": np.array([own.tree[-1].label for own in examples], float),
            "ordinary": np.array([own.ordinary for own in examples], float),
            "exception": [own.is_exception for own in examples],
            "group": np.array([fingerprint(own.text) for own in examples], np.uint64),
        }
    )


def _folds(groups: Any, trained: int, random: np.random.Generator) -> list[Fold]:
    """One, if there are examples beyond the `trained` ones."""
    if trained < len(groups):
        return [Fold(np.arange(trained), np.arange(trained, len(groups)))]
    distinct, places = np.unique(groups, return_inverse=True)
    own = random.permutation(len(distinct))[places] % _FOLDS
    return [Fold(np.flatnonzero(own != n), np.flatnonzero(own == n)) for n in range(_FOLDS)]


def _check(folds: list[Fold], table: pl.DataFrame, options: Options, display: Display) -> None:
    groups = table["group"].to_numpy()
    trained, ranked = (
        min(len(set(groups[rows])) for rows in side) for side in zip(*folds, strict=True)
    )
    require(
        min(trained, ranked) >= _FEWEST,
        f"Each model needs {_FEWEST} distinct examples to train on and {_FEWEST} to rank, but "
        f"would have {trained:,} and {ranked:,}.",
    )
    enough = _PER_DIRECTION * min(options.width, REPRESENTATION)
    if "pp" in options.metrics and ranked < enough:
        display.warn(
            f"The metric pp fits CCA on {ranked:,} examples, and is unreliable below {enough:,}."
        )
    if seen := int(np.isin(groups[folds[0].ranked], groups[folds[0].trained]).sum()):
        display.warn(f"The training data has {counted(seen, 'example')} of --validation too.")

"""The examples of the arithmetic or sentiment task, split into training and ranked examples."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from memcart.corpus.table import fingerprint
from memcart.errors import require
from memcart.formatting import pluralise
from memcart.models.pretrained.tuning import Rows
from memcart.progress import Display
from memcart.studies.bottleneck import arithmetic
from memcart.studies.bottleneck.network import REPRESENTATION
from memcart.studies.bottleneck.options import Options
from memcart.studies.bottleneck.sentiment import Vectors, load_word_vectors, read_trees
from memcart.studies.bottleneck.trees import Example, Forest
from memcart.studies.tables import Table, text_lines

_FOLDS, _FEWEST, _USUAL_LENGTH = 4, 20, 5
_PER_DIRECTION = 20
"""The minimum number of examples for each CCA dimension.

With fewer, CCA also fits the non-compositional examples, so that they no longer stand out.
"""


class Fold(NamedTuple):
    """The rows that a model trains on, and the held-out rows that it ranks."""

    trained: Rows
    ranked: Rows


@dataclass(frozen=True)
class TreeCorpus:
    """All examples, both as a table and as trees in the same order, with their folds."""

    examples: pl.DataFrame
    forest: Forest
    folds: list[Fold]
    vectors: Vectors | None = None
    """The word vectors for the sentiment task, or None for arithmetic."""

    @property
    def is_sentiment(self) -> bool:
        return self.vectors is not None

    @property
    def ranked(self) -> Rows:
        """Return the ranked rows of all folds, concatenated in fold order."""
        return np.concatenate([fold.ranked for fold in self.folds])


def read_corpus(options: Options, display: Display) -> TreeCorpus:
    """Read or generate the examples, split them into folds, and load any word vectors."""
    random, is_sentiment = (
        np.random.default_rng(options.seed),
        _contains_trees(options.data, options),
    )
    options.parse_bottlenecks(is_sentiment)
    if options.data is None:
        longest = options.max_length or _USUAL_LENGTH
        require(3 <= longest <= 50, "Generated expressions need a --max-length from 3 to 50.")
        trained, ranked = arithmetic.generate(longest, random)
    else:
        trained, ranked = _read(options.data, is_sentiment, options), []
    if options.validation is not None:
        require(
            _contains_trees(options.validation, options) == is_sentiment,
            "FILE and --validation must both contain trees, or both contain expressions.",
        )
        ranked = _read(options.validation, is_sentiment, options)
    trained = [trained[row] for row in np.sort(random.permutation(len(trained))[: options.sample])]
    examples, table = trained + ranked, _tabulate_examples(trained + ranked)
    folds = _split_folds(table["group"].to_numpy(), len(trained), random)
    _check_folds(folds, table, options, display)
    words = sorted({node.word for example in examples for node in example.tree})
    forest = Forest.of(
        [example.tree for example in examples], {word: n for n, word in enumerate(words)}
    )
    corpus = TreeCorpus(table, forest, folds)
    if not is_sentiment:
        return corpus
    vectors = load_word_vectors(options.embeddings, words, options)
    if (unknown := np.mean(~vectors[forest.tokens[forest.heights == 0]].any(1))) > 0.1:
        display.warn(
            f"{options.embeddings} has no vector for {unknown:.0%} of the words in the trees."
        )
    return replace(corpus, vectors=vectors)


def _contains_trees(data: Any, options: Options) -> bool:
    """Tell whether `data` is a file of trees, which starts with a bracket instead of a header."""
    if not isinstance(data, str) or data.endswith((".parquet", ".arrow", ".feather")):
        return False
    return next(text_lines(data, options), (0, ""))[1].startswith("(")


def _read(data: Any, is_sentiment: bool, options: Options) -> list[Example]:
    """Read trees or expressions, and drop those that are longer than --max-length."""
    if is_sentiment:
        examples = read_trees(data, options)
    else:
        examples = arithmetic.read_expressions(Table.read(data, options))
    shortest = min(example.length for example in examples)
    require(
        shortest <= (options.max_length or shortest),
        f"--max-length is {options.max_length}, but the shortest example has length {shortest}.",
    )
    return [
        example for example in examples if example.length <= (options.max_length or example.length)
    ]


def _tabulate_examples(examples: list[Example]) -> pl.DataFrame:
    """Return a table with a row for each example. Examples with equal texts share a `group`."""
    return pl.DataFrame(
        {
            "line": [example.line for example in examples],
            "text": [example.text for example in examples],
            "length": [example.length for example in examples],
            "label": np.array([example.tree[-1].label for example in examples], float),
            "ordinary": np.array([example.ordinary for example in examples], float),
            "exception": [example.is_exception for example in examples],
            "group": np.array([fingerprint(example.text) for example in examples], np.uint64),
        }
    )


def _split_folds(groups: Any, trained: int, random: np.random.Generator) -> list[Fold]:
    """Split the examples into folds.

    If held-out examples follow the first `trained` ones, a single fold ranks them. Otherwise the
    groups are divided at random for cross-validation.
    """
    if trained < len(groups):
        return [Fold(np.arange(trained), np.arange(trained, len(groups)))]
    distinct, group_ids = np.unique(groups, return_inverse=True)
    fold_ids = random.permutation(len(distinct))[group_ids] % _FOLDS
    return [
        Fold(np.flatnonzero(fold_ids != n), np.flatnonzero(fold_ids == n)) for n in range(_FOLDS)
    ]


def _check_folds(
    folds: list[Fold], table: pl.DataFrame, options: Options, display: Display
) -> None:
    """Reject folds that are too small, and warn of an unreliable CCA or of leaked examples."""
    groups = table["group"].to_numpy()
    trained, ranked = (
        min(len(set(groups[rows])) for rows in side) for side in zip(*folds, strict=True)
    )
    require(
        min(trained, ranked) >= _FEWEST,
        f"Each model needs {_FEWEST} distinct examples to train on and {_FEWEST} to rank, but "
        f"would have {trained:,} and {ranked:,}.",
    )
    needed = _PER_DIRECTION * min(options.width, REPRESENTATION)
    if "pp" in options.metrics and ranked < needed:
        display.warn(
            f"The metric pp fits CCA on {ranked:,} examples, and is unreliable below {needed:,}."
        )
    if overlap := int(np.isin(groups[folds[0].ranked], groups[folds[0].trained]).sum()):
        display.warn(f"--validation shares {pluralise(overlap, 'example')} with the training data.")

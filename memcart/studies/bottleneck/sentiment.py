"""The sentiment task: trees with a sentiment label on every node, and frozen word vectors."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memcart.errors import InputError, require
from memcart.formatting import printable
from memcart.models.pretrained.hub import ModelSource
from memcart.models.pretrained.tokeniser import bare_ids
from memcart.studies.bottleneck.trees import Example, Node, Tree
from memcart.studies.options import StudyOptions
from memcart.studies.tables import text_lines

Vectors = NDArray[np.float32]

NEUTRAL = 2

_LABELS = [*"01234"]
_TOKEN = re.compile(r"[()]|[^() \t]+")
_ESCAPES = {"-LRB-": "(", "-RRB-": ")", r"\/": "/", r"\*": "*"}


def parse(line: str) -> Tree | None:
    """Parse a tree in the Stanford Sentiment Treebank's format, or return None if it is malformed.

    A node with only one child is replaced by that child, which takes the node's label. The treebank
    has three such nodes.
    """
    tree: list[Node] = []
    pending: list[str | None] = []  # None stands for a finished subtree.
    for token in _TOKEN.findall(line):
        if token != ")":
            pending.append(token)
            continue
        match pending[-4:]:
            case ["(", str(label), None, None] if label in _LABELS:
                tree.append(Node("", is_leaf=False, label=int(label)))
                pending[-4:] = [None]
            case [*_, "(", str(label), str(word)] if label in _LABELS and word != "(":
                tree.append(Node(_unescape(word), is_leaf=True, label=int(label)))
                pending[-3:] = [None]
            case [*_, "(", str(label), None] if label in _LABELS:
                tree[-1] = tree[-1]._replace(label=int(label))
                pending[-3:] = [None]
            case _:
                return None
    return tree if pending == [None] else None


def _unescape(word: str) -> str:
    for escape, character in _ESCAPES.items():
        word = word.replace(escape, character)
    return word


def read_trees(file: Any, options: StudyOptions) -> list[Example]:
    """Read a file with one sentiment tree on each line.

    A tree is an exception if the polarity of its root is opposite to that of the sum of its words'
    labels.
    """
    require(isinstance(file, str), "Trees must be given as a file, with one on each line.")
    examples = []
    for number, line in text_lines(file, options):
        if (tree := parse(line)) is None:
            raise InputError(
                f"{file}, line {number:,}: expected a binary tree with a label from 0 to 4 on "
                f"each node, as in (1 (2 not) (3 good)), not {printable(line, 60)!r}."
            )
        words = [node for node in tree if node.is_leaf]
        polarity_sum = float(
            np.clip(sum(word.label - NEUTRAL for word in words), -NEUTRAL, NEUTRAL)
        )
        text = " ".join(node.word for node in words)
        is_opposite = polarity_sum * (tree[-1].label - NEUTRAL) < 0
        examples.append(Example(number, text, tree, NEUTRAL + polarity_sum, is_opposite))
    require(bool(examples), f"{file} contains no trees.")
    return examples


def load_word_vectors(source: str, words: Sequence[str], options: StudyOptions) -> Vectors:
    """Return a vector for each word, from a text file of vectors or from a pretrained model.

    The vectors are centred and scaled to an overall variance of 1. A word that `source` lacks gets
    zeros.
    """
    is_file = Path(source).is_file() or source.endswith((".txt", ".vec", ".gz"))
    by_word = dict(
        _read_glove_vectors(source, words, options)
        if is_file
        else _read_model_vectors(source, words)
    )
    known = np.array([*by_word.values()], np.float32)
    require(
        len(known) > 1 and bool(known.std(0).any()),
        f"{source} needs different vectors for at least two of the words in the trees.",
    )
    mean = known.mean(0)
    vectors = np.array([by_word.get(word, mean) for word in words], np.float32)
    return np.asarray((vectors - mean) / (known - mean).std())


def _read_model_vectors(name: str, words: Sequence[str]) -> Iterator[tuple[str, Vectors]]:
    """Yield each word with the mean of the model's input embeddings for its subword tokens."""
    base = ModelSource.find(name)
    table = base.body().get_input_embeddings().weight.detach().numpy()
    for word, ids in zip(words, bare_ids(base.tokenizer(), [f" {w}" for w in words]), strict=True):
        if word and ids:
            yield word, table[ids].mean(0)


def _read_glove_vectors(
    file: str, words: Sequence[str], options: StudyOptions
) -> list[tuple[str, Vectors]]:
    """Read the vectors of `words` from a text file in GloVe's format.

    The header line of word2vec's text format is skipped. A word that the file lacks gets the vector
    of its lower-case form, if there is one.
    """
    wanted, vectors, size = {*words, *map(str.lower, words)}, {}, 0
    for number, line in text_lines(file, options):
        if number == 1 and re.fullmatch(r"\d+ \d+", line):
            continue
        size = size or max(1, line.count(" "))
        word, *cells = line.rsplit(" ", size)
        if word in wanted:
            try:
                vectors[word] = np.array(cells, np.float32)
            except ValueError:
                cells = []
            require(
                len(cells) == size and bool(np.isfinite(vectors[word]).all()),
                f"{file}, line {number:,}: expected a word and then {size} numbers.",
            )
    spellings = ((word, word if word in vectors else word.lower()) for word in words)
    return [(word, vectors[spelling]) for word, spelling in spellings if spelling in vectors]

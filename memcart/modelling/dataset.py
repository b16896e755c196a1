"""A corpus as a backend's token ids, with one row for each row of the corpus."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from memcart.models.backend import (
    Backend,
    Hardware,
    LocatingTokeniser,
    Model,
    Pretrained,
    Texts,
    Tokeniser,
    encode_pairs,
    labels_of,
)
from memcart.storage.location import Bundle, Location, open_bundle

_SIDES = "source", "target"
_IDS = pa.list_(pa.int32())


@dataclass(frozen=True)
class Dataset:
    """A tokenised corpus, with the backend and the tokeniser that it belongs to."""

    backend: Backend
    tokeniser: Location
    tokens: Location
    """An Arrow file of `line`, `source` and `target`.

    The ids are null in rows that are set aside.
    """
    target_language: str
    is_reversed: bool = False
    """Whether source and target are swapped, so that models translate in the opposite direction."""

    def rough_tokens(self) -> int:
        """Estimate the tokens on one side from the file's size: it has two sides of 4-byte ids."""
        return (self.tokens.size() or 8) // 8

    @property
    def usable(self) -> "Selection":
        """The rows that are not set aside."""
        return Selection(self.tokens, "target")

    def read_tokens(self) -> pa.Table:
        swap = {"source": "target", "target": "source"} if self.is_reversed else {}
        return self.tokens.read_table().rename_columns(swap)

    def load_tokeniser(self) -> Tokeniser:
        with open_bundle(self.tokeniser) as folder:
            return self.backend.load_tokeniser(folder)

    def load_model(self, checkpoint: Location, hardware: Hardware) -> Model:
        with open_bundle(checkpoint) as folder:
            return self.backend.load(folder, hardware)

    def labels(self) -> Sequence[str]:
        """Return the class labels, which are empty unless the models are classifiers."""
        return labels_of(self.load_tokeniser()) if isinstance(self.backend, Pretrained) else ()

    def chance_score(self) -> float | None:
        """Return the mean score of a classifier that knows only how frequent each label is.

        Return None for any other kind of model.
        """
        if not self.labels():
            return None
        labels = pc.list_element(self.read_tokens()["target"].drop_null(), 0).to_numpy()
        return float(((np.bincount(labels) / len(labels)) ** 2).sum())


@dataclass(frozen=True)
class Selection:
    """The rows of a dataset at which `column` of the Arrow file `file` equals `value`."""

    file: Location
    column: str
    value: int | None = None
    """The value to match. None matches any value that is not null."""

    def mask(self) -> pa.ChunkedArray:
        column = self.file.read_table()[self.column]
        if self.value is None:
            return column.is_valid()
        return pc.equal(column, self.value).fill_null(False)

    def rows(self) -> pa.Array:
        return pc.indices_nonzero(self.mask())


@dataclass(frozen=True)
class Vocabulary:
    """The stored files of a tokeniser, and what is known about it."""

    files: Bundle
    size: int
    notes: list[str]
    has_spans: bool = True
    """Whether the tokeniser can locate each token in the text."""
    has_untuned: bool = False
    """Whether it came with a pretrained model that can score targets without fine-tuning.

    A new classifier cannot.
    """


def learn_vocabulary(backend: Backend, texts: Texts, parent: Location) -> Vocabulary:
    """Learn one tokeniser from both sides of the usable pairs, and store it under `parent`."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        notes = backend.learn_tokeniser(texts, folder)
        tokeniser = backend.load_tokeniser(folder)
        has_spans = isinstance(tokeniser, LocatingTokeniser)
        has_untuned = isinstance(backend, Pretrained) and not labels_of(tokeniser)
        files = Bundle.publish(folder, parent)
        return Vocabulary(files, tokeniser.size, notes, has_spans, has_untuned)


def tokenise(corpus: Location, dataset: Dataset) -> None:
    """Tokenise the usable pairs of `corpus`, and write the ids to `dataset.tokens`."""
    tokeniser = dataset.load_tokeniser()
    step = -1 if dataset.is_reversed else 1
    schema = pa.schema({"line": pa.int64(), **dict.fromkeys(_SIDES, _IDS)})
    with (
        dataset.tokens.publishing(checksum=True) as draft,
        pa.ipc.new_file(draft, schema) as writer,
    ):
        for batch in corpus.read_table().to_batches():
            usable = batch["set_aside"].is_null()
            texts = [batch[side].filter(usable).to_pylist() for side in _SIDES]
            ids = encode_pairs(tokeniser, *texts[::step])[::step]
            columns = [batch["line"], *(spread(column.cast(_IDS), usable) for column in ids)]
            writer.write_batch(pa.record_batch(columns, schema=schema))


def sample(rows: pa.Array, most: int, seed: int) -> pa.Array:
    """Draw at most `most` of `rows` at random, keeping their order."""
    chosen = np.random.default_rng(seed).choice(len(rows), min(most, len(rows)), replace=False)
    return rows.take(np.sort(chosen))


def spread(values: pa.Array, present: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Undo `filter(present)`, leaving nulls in the gaps."""
    mask = np.asarray(present)
    return values.take(pa.array(mask.cumsum() - 1, mask=~mask))

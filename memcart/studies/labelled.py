"""Labelled texts and tagged words, read from the user's files and tokenised for a model."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, chain, groupby, islice
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import Field

from memcart.analysis.inputs import read_usable
from memcart.config import from_arguments, parse_corpus_settings
from memcart.corpus.files import MOST_CHARACTERS, CorpusFile, lines_of
from memcart.corpus.settings import CorpusSettings, Count
from memcart.errors import InputError, require
from memcart.formatting import pluralise, printable
from memcart.models.pretrained.classifier import Input
from memcart.models.pretrained.frame import build_plain_frame
from memcart.models.pretrained.hub import ModelSource
from memcart.models.pretrained.preparation import check_labels, require_classifier
from memcart.models.pretrained.recipe import Tuning
from memcart.models.pretrained.tokeniser import bare_ids, label_numbers
from memcart.models.pretrained.tuning import Rows, make_batches
from memcart.progress import Display
from memcart.studies.noise import Labels
from memcart.studies.options import Data, Place, Rate, Several, StudyOptions

OUTSIDE = "O"
"""The BIO tag of a word that is outside any entity."""

_TAG = r"O|[BI]-\S+"
_CONLL = "conll", "iob", "iob2", "bio"
_READING_OPTIONS = (
    *("columns", "header", "quoted", "encoding", "format", "delimiter", "sheet"),
    *("skip_ragged", "replace_bad_bytes"),
)


class LabelledOptions(StudyOptions, frozen=True):
    """The options of the studies that fine-tune a classifier on labelled data."""

    data: Data
    """File of texts and their labels, in any format that `run` reads."""
    model: Place = Field("distilbert/distilbert-base-uncased", title="NAME")
    """Encoder or causal model to fine-tune: a name on the Hugging Face hub, or a folder."""
    columns: Several[str] = Field((), title="TEXT,LABEL")
    """Text and label columns of FILE and --validation, by name or number. Not needed if the header
    identifies them."""
    header: bool | None = None
    """Whether FILE and --validation have a header row."""
    sheet: str | None = None
    skip_ragged: bool = False
    validation: Data = None
    """File of validation examples, with their true labels."""
    sample: Count | None = None
    """Number of examples to train on, drawn at random."""
    max_tokens: Count | None = None
    """Truncate each text to this many tokens. Tagged sentences are never truncated."""
    epochs: Count
    batch_size: Count = 16
    """Number of texts in each update."""
    learning_rate: Rate = Field(5e-5, title="RATE")
    """Peak learning rate of AdamW."""

    @property
    def tuning(self) -> Tuning:
        return Tuning(
            epochs=self.epochs, batch_size=self.batch_size, learning_rate=self.learning_rate
        )


class _LabelledSentence(NamedTuple):
    line: int
    parts: list[str]
    """The words of a tagged sentence, or else the whole text as a single part."""
    labels: list[str]


@dataclass(frozen=True)
class LabelledData:
    """A tokenised dataset of labelled sentences.

    A unit is whatever has a label: a whole text, or each word of a tagged sentence. A row is the
    index of a sentence.
    """

    lines: list[int]
    """The line or record number at which each sentence starts in its file."""
    texts: list[list[str]]
    """For each sentence, the texts of its units."""
    inputs: list[Input]
    labels: Labels
    """The label of every unit, as an index into `classes`."""
    classes: list[str]
    is_tagged: bool
    """Whether the units are words instead of whole texts."""

    def __len__(self) -> int:
        return len(self.inputs)

    @cached_property
    def starts(self) -> Rows:
        """The index of each sentence's first unit, followed by the total number of units."""
        return np.array([0, *accumulate(map(len, self.texts))])

    @property
    def lengths(self) -> Rows:
        """The number of tokens in each sentence."""
        return np.array([len(sentence.ids) for sentence in self.inputs])

    def units(self, rows: Rows) -> Rows:
        """Return the indices of all units of the sentences `rows`."""
        return np.array([n for row in rows for n in range(*self.starts[row : row + 2])], np.int64)

    def select_inputs(self, rows: Rows) -> list[Input]:
        return [self.inputs[row] for row in rows]

    def take(self, rows: Rows) -> Self:
        """Return the dataset of only the sentences `rows`."""
        lines, texts = [self.lines[row] for row in rows], [self.texts[row] for row in rows]
        labels = self.labels[self.units(rows)]
        return replace(
            self, lines=lines, texts=texts, inputs=self.select_inputs(rows), labels=labels
        )

    def sample(self, most: int | None, random: np.random.Generator) -> Self:
        """Return a random sample of at most `most` sentences, in their original order."""
        return self.take(np.sort(random.permutation(len(self))[:most]))

    def batches(self, size: int, random: np.random.Generator) -> list[Rows]:
        return make_batches(self.lengths, size, random)


class LabelledReader:
    """A reader that loads labelled files and tokenises them for the model in the options."""

    def __init__(self, options: LabelledOptions, display: Display) -> None:
        self.base, self._options, self._display = ModelSource.find(options.model), options, display
        require_classifier(self.base)
        self._tokenizer = self.base.tokenizer()
        self._frame = build_plain_frame(self.base, self._tokenizer)

    def read(
        self, data: Any, like: LabelledData | None = None, has_own_layout: bool = False
    ) -> LabelledData:
        """Read and tokenise `data`.

        The classes are those of `like` if it is given, and otherwise those found in the data. With
        `has_own_layout`, the user's options for reading FILE are not applied.
        """
        given = (
            {} if has_own_layout else {key: getattr(self._options, key) for key in _READING_OPTIONS}
        )
        fixed = {"name": "study", "max_characters": MOST_CHARACTERS}
        settings = parse_corpus_settings(from_arguments("--{}", corpus=data, **given, **fixed))
        where = str(settings.corpus[0])
        is_tagged = isinstance(data, str) and CorpusFile.at(data).suffix in _CONLL
        require(
            not like or like.is_tagged == is_tagged,
            f"{where} must be labelled as FILE is. Either both files must have tagged words, in "
            "the CoNLL format, or both must have one label for each text.",
        )
        if is_tagged:
            sentences = list(_read_conll(data, settings))
            require(bool(sentences), f"{where} contains no words.")
            self._display.say(f"{where}: read {pluralise(len(sentences), 'sentence')}.")
        else:
            rows = read_usable(settings, where, self._display)[1]["line", "source", "target"]
            sentences = [
                _LabelledSentence(n, [text], [label.strip()]) for n, text, label in rows.iter_rows()
            ]
        names = [label for sentence in sentences for label in sentence.labels]
        classes = like.classes if like else _find_classes(names, is_tagged, where, self._display)
        return LabelledData(
            [sentence.line for sentence in sentences],
            [sentence.parts for sentence in sentences],
            [self._tokenise(sentence, is_tagged, where) for sentence in sentences],
            np.array(label_numbers(names, classes, where)),
            classes,
            is_tagged,
        )

    def _tokenise(self, sentence: _LabelledSentence, is_tagged: bool, where: str) -> Input:
        """Tokenise a sentence, and record the token position at which each unit is classified."""
        frame, tokenizer = self._frame, self._tokenizer
        spaced = [(" " if n else "") + part for n, part in enumerate(sentence.parts)]
        pieces = [
            part_ids or [tokenizer.unk_token_id or 0] for part_ids in bare_ids(tokenizer, spaced)
        ]
        most = None if is_tagged else self._options.max_tokens
        ids = [*frame.before, *islice(chain(*pieces), most), *frame.after]
        room = frame.positions - len(frame.before) - len(frame.after)
        require(
            len(ids) <= frame.positions,
            f"{where}, {'line' if is_tagged else 'record'} {sentence.line:,}: it has {len(ids):,} "
            f"tokens, but {self.base.name} accepts at most {frame.positions:,}. "
            + (
                "Split the sentence."
                if is_tagged
                else f"Truncate the texts with --max-tokens {room}."
            ),
        )
        if not is_tagged:
            return Input.whole(ids, self.base)
        return Input(ids, list(accumulate(map(len, pieces[:-1]), initial=len(frame.before))))


def _find_classes(names: Sequence[str], is_tagged: bool, where: str, display: Display) -> list[str]:
    """Check the labels `names`, and return the list of classes.

    For tagged words, both the B- and the I- tag of each entity type are classes, whichever of them
    occur.
    """
    if not is_tagged:
        are_tags = all(re.fullmatch(_TAG, name) for name in set(names))
        require(not are_tags, f"{where} contains tagged words. Give it a name that ends in .conll.")
        for warning in check_labels(Counter(names), where):
            display.warn(f"{where}: {warning}")
        return sorted(set(names))
    types = sorted({name[2:] for name in names if name != OUTSIDE})
    require(bool(types), f"{where} contains no entities: every word has the tag O.")
    return [OUTSIDE, *(f"{prefix}-{entity_type}" for entity_type in types for prefix in "BI")]


def _read_conll(file: str, settings: CorpusSettings) -> Iterator[_LabelledSentence]:
    """Yield the sentences of a CoNLL file.

    Each line has a word in its first column and the word's tag in its last.
    """
    numbered = enumerate(lines_of(file, settings), 1)
    for is_gap, lines in groupby(
        numbered, lambda entry: entry[1].split()[:1] in ([], ["-DOCSTART-"])
    ):
        if is_gap:
            continue
        rows = [(number, re.split(r"[ \t]+", line.strip(" \t"))) for number, line in lines]
        for number, cells in rows:
            if len(cells) < 2 or not re.fullmatch(_TAG, cells[-1]):
                raise InputError(
                    f"{file}, line {number:,}: expected a word and then a tag such as O, B-person "
                    f"or I-person, not {printable(' '.join(cells), 60)!r}."
                )
        yield _LabelledSentence(
            rows[0][0], [cells[0] for _, cells in rows], [cells[-1] for _, cells in rows]
        )

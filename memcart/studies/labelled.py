"""Labelled texts and tagged words, read from the user's files and cut into a model's tokens."""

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
from memcart.corpus.files import CorpusFile
from memcart.corpus.settings import CorpusSettings, Count
from memcart.corpus.text import MOST_CHARACTERS, lines_of
from memcart.ensemble.given import corpus_settings, from_arguments
from memcart.errors import InputError, require
from memcart.execution.display import Display
from memcart.models.pretrained.adoption import checked_labels, require_classifier
from memcart.models.pretrained.classifier import Input
from memcart.models.pretrained.frame import plain_frame
from memcart.models.pretrained.hub import Base
from memcart.models.pretrained.recipe import Tuning
from memcart.models.pretrained.tokeniser import bare_ids, label_numbers
from memcart.models.pretrained.tuning import Rows, shuffled_batches
from memcart.studies.noise import Labels
from memcart.studies.options import Data, Place, Rate, Several, StudyOptions
from memcart.wording import counted, printable

OUTSIDE = "O"

_TAG = r"O|[BI]-\S+"
_CONLL = "conll", "iob", "iob2", "bio"
_READING = (
    *("columns", "header", "quoted", "encoding", "format", "delimiter", "sheet"),
    *("skip_ragged", "replace_bad_bytes"),
)


class LabelledOptions(StudyOptions):
    data: Data
    """Texts and their labels, in any format that `run` reads."""
    model: Place = Field("distilbert/distilbert-base-uncased", title="NAME")
    """An encoder or a causal model: a name on the hub, or a folder."""
    columns: Several[str] = Field((), title="TEXT,LABEL")
    """Of FILE and --validation, by name or number, unless the header tells them."""
    header: bool | None = None
    """Whether those have one."""
    sheet: str | None = None
    skip_ragged: bool = False
    validation: Data = None
    """Further examples, with true labels."""
    sample: Count | None = None
    """Train on this many, drawn at random."""
    max_tokens: Count | None = None
    """Cut each text after this many tokens. Tagged sentences are never cut."""
    epochs: Count
    batch_size: Count = 16
    """Texts for each update."""
    learning_rate: Rate = Field(5e-5, title="RATE")
    """AdamW's peak rate."""

    @property
    def tuning(self) -> Tuning:
        return Tuning(
            epochs=self.epochs, batch_size=self.batch_size, learning_rate=self.learning_rate
        )


class _Sentence(NamedTuple):
    line: int
    parts: list[str]
    """Its words, or all of it."""
    labels: list[str]


@dataclass(frozen=True)
class Examples:
    """A unit is what has a label: a text, or each of its words."""

    lines: list[int]
    texts: list[list[str]]
    """Of each sentence's units."""
    inputs: list[Input]
    labels: Labels
    """Of all units, as places among the `classes`."""
    classes: list[str]
    is_tagged: bool

    def __len__(self) -> int:
        return len(self.inputs)

    @cached_property
    def starts(self) -> Rows:
        """Each sentence's first unit, and the end of the last."""
        return np.array([0, *accumulate(map(len, self.texts))])

    @property
    def lengths(self) -> Rows:
        return np.array([len(own.ids) for own in self.inputs])

    def units(self, rows: Rows) -> Rows:
        return np.array([n for row in rows for n in range(*self.starts[row : row + 2])], np.int64)

    def inputs_of(self, rows: Rows) -> list[Input]:
        return [self.inputs[row] for row in rows]

    def take(self, rows: Rows) -> Self:
        lines, texts = [self.lines[row] for row in rows], [self.texts[row] for row in rows]
        labels = self.labels[self.units(rows)]
        return replace(self, lines=lines, texts=texts, inputs=self.inputs_of(rows), labels=labels)

    def sample(self, most: int | None, random: np.random.Generator) -> Self:
        return self.take(np.sort(random.permutation(len(self))[:most]))

    def batches(self, size: int, random: np.random.Generator) -> list[Rows]:
        return shuffled_batches(self.lengths, size, random)


class Reader:
    def __init__(self, options: LabelledOptions, display: Display) -> None:
        self.base, self._options, self._display = Base.named(options.model), options, display
        require_classifier(self.base)
        self._tokenizer = self.base.tokenizer()
        self._frame = plain_frame(self.base, self._tokenizer)

    def read(self, data: Any, like: Examples | None = None, is_foreign: bool = False) -> Examples:
        """With the classes of `like`, or else its own. A foreign file has a layout of its own."""
        given = {} if is_foreign else {key: getattr(self._options, key) for key in _READING}
        own = {"name": "study", "max_characters": MOST_CHARACTERS}
        settings = corpus_settings(from_arguments("--{}", corpus=data, **given, **own))
        where = str(settings.corpus[0])
        is_tagged = isinstance(data, str) and CorpusFile.at(data).suffix in _CONLL
        require(
            not like or like.is_tagged == is_tagged,
            f"{where} must be labelled as FILE is: both by word, in .conll files, or both by text.",
        )
        if is_tagged:
            sentences = list(_tagged(data, settings))
            require(bool(sentences), f"{where} holds no words.")
            self._display.say(f"{where}: read {counted(len(sentences), 'sentence')}.")
        else:
            rows = read_usable(settings, where, self._display)[1]["line", "source", "target"]
            sentences = [
                _Sentence(n, [text], [label.strip()]) for n, text, label in rows.iter_rows()
            ]
        names = [label for sentence in sentences for label in sentence.labels]
        classes = like.classes if like else _classes(names, is_tagged, where, self._display)
        return Examples(
            [sentence.line for sentence in sentences],
            [sentence.parts for sentence in sentences],
            [self._input(sentence, is_tagged, where) for sentence in sentences],
            np.array(label_numbers(names, classes, where)),
            classes,
            is_tagged,
        )

    def _input(self, sentence: _Sentence, is_tagged: bool, where: str) -> Input:
        frame, tokenizer = self._frame, self._tokenizer
        spaced = [" " * bool(n) + part for n, part in enumerate(sentence.parts)]
        pieces = [own or [tokenizer.unk_token_id or 0] for own in bare_ids(tokenizer, spaced)]
        most = None if is_tagged else self._options.max_tokens
        ids = [*frame.before, *islice(chain(*pieces), most), *frame.after]
        room = frame.positions - len(frame.before) - len(frame.after)
        require(
            len(ids) <= frame.positions,
            f"{where}, {'line' if is_tagged else 'record'} {sentence.line:,}: it has {len(ids):,} "
            f"tokens, but {self.base.name} takes {frame.positions:,}. "
            + ("Split the sentence." if is_tagged else f"Cut the texts with --max-tokens {room}."),
        )
        if not is_tagged:
            return Input.whole(ids, self.base)
        return Input(ids, list(accumulate(map(len, pieces[:-1]), initial=len(frame.before))))


def _classes(names: Sequence[str], is_tagged: bool, where: str, display: Display) -> list[str]:
    """Both tags of each type of entity, whichever of them occur."""
    if not is_tagged:
        are_tags = all(re.fullmatch(_TAG, name) for name in set(names))
        require(not are_tags, f"{where} holds tagged words. Give it a name that ends in .conll.")
        for doubt in checked_labels(Counter(names), where):
            display.warn(f"{where}: {doubt}")
        return sorted(set(names))
    types = sorted({name[2:] for name in names if name != OUTSIDE})
    require(bool(types), f"{where} holds no entity.")
    return [OUTSIDE, *(f"{place}-{own}" for own in types for place in "BI")]


def _tagged(file: str, settings: CorpusSettings) -> Iterator[_Sentence]:
    """A word and its tag on each line, as its first and last columns."""
    numbered = enumerate(lines_of(file, settings), 1)
    for is_gap, lines in groupby(numbered, lambda own: own[1].split()[:1] in ([], ["-DOCSTART-"])):
        if is_gap:
            continue
        rows = [(number, re.split(r"[ \t]+", line.strip(" \t"))) for number, line in lines]
        for number, cells in rows:
            if len(cells) < 2 or not re.fullmatch(_TAG, cells[-1]):
                raise InputError(
                    f"{file}, line {number:,}: expected a word and then a tag such as O, B-person "
                    f"or I-person, not {printable(' '.join(cells), 60)!r}."
                )
        yield _Sentence(rows[0][0], [own[0] for _, own in rows], [own[-1] for _, own in rows])

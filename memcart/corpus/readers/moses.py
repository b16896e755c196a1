"""Moses pairs: two files whose lines correspond."""

from collections.abc import Iterator
from functools import partial
from itertools import zip_longest

from memcart.corpus.files import CorpusFile
from memcart.corpus.readers.reading import Reading, Record
from memcart.corpus.settings import CorpusSettings
from memcart.corpus.text import Text
from memcart.errors import InputError
from memcart.wording import counted


def read_moses(source: CorpusFile, target: CorpusFile, settings: CorpusSettings) -> Reading:
    sides = Text.of(source, settings), Text.of(target, settings)
    encodings = " and ".join(dict.fromkeys(side.encoding.upper() for side in sides))
    return Reading(f"a Moses pair in {encodings}", partial(_records, *sides))


def _records(source: Text, target: Text) -> Iterator[Record]:
    pairs = zip_longest(source.lines(), target.lines())
    for number, (left, right) in enumerate(pairs, 1):
        if left is None or right is None:
            shorter, longer = number - 1, number + sum(1 for _ in pairs)
            sources, targets = (shorter, longer) if left is None else (longer, shorter)
            hint = "" if left or right or longer > number else " The longer ends in an empty line."
            raise InputError(
                f"{source.file} has {counted(sources, 'line')} but {target.file} has "
                f"{counted(targets, 'line')}. The two files must match line for line.{hint}"
            )
        yield Record(left, right)

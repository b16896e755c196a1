"""Moses pairs: two files whose lines correspond."""

from collections.abc import Iterator
from itertools import zip_longest

from memcart.corpus.files import CorpusFile
from memcart.corpus.lines import read_lines
from memcart.errors import InputError
from memcart.wording import counted


def read_moses(source: CorpusFile, target: CorpusFile) -> Iterator[tuple[str, str]]:
    pairs = zip_longest(read_lines(source), read_lines(target))
    for number, (left, right) in enumerate(pairs, 1):
        if left is None or right is None:
            shorter, longer = number - 1, number + sum(1 for _ in pairs)
            sources, targets = (shorter, longer) if left is None else (longer, shorter)
            raise InputError(
                f"{source} has {counted(sources, 'line')} but {target} has "
                f"{counted(targets, 'line')}. The two files must match line for line."
            )
        yield left, right

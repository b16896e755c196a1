"""The reader for Moses pairs, which are two files whose lines correspond."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import chain, zip_longest

from memcart.corpus.files import CorpusFile, Text
from memcart.corpus.readers.records import PairRecord, RecordStream
from memcart.corpus.settings import CorpusSettings
from memcart.errors import require
from memcart.formatting import pluralise


def read_moses(source: CorpusFile, target: CorpusFile, settings: CorpusSettings) -> RecordStream:
    sides = Text.of(source, settings), Text.of(target, settings)
    encodings = " and ".join(dict.fromkeys(side.encoding.upper() for side in sides))
    return RecordStream(f"a Moses pair in {encodings}", partial(_read_records, *sides))


def _read_records(source: Text, target: Text) -> Iterator[PairRecord]:
    """Yield a record for each pair of lines, and refuse files of different lengths.

    Blank lines beyond the end of the other file are ignored, since editors add them.
    """
    pairs = zip_longest(source.lines(), target.lines())
    for number, (left, right) in enumerate(pairs, 1):
        if left is not None and right is not None:
            yield PairRecord(left, right)
            continue
        rest = chain([(left, right)], pairs)
        is_filled = Counter(bool((one or other or "").strip()) for one, other in rest)
        shorter, longer = number - 1, number - 1 + is_filled.total()
        sources, targets = (shorter, longer) if left is None else (longer, shorter)
        require(
            not is_filled[True],
            f"{source.file} has {pluralise(sources, 'line')} but {target.file} has "
            f"{pluralise(targets, 'line')}. The two files must match line for line.",
        )

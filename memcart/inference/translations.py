"""Translation of plain sentences with one model."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from memcart.errors import require
from memcart.formatting import pluralise
from memcart.inference.trained import Trained

_AT_ONCE = 2000
_MOST_TOKENS = 1024
_WIDEST_BEAM = 100


def translations(
    trained: Trained, sentences: Iterable[str], beam: int, warn: Callable[[str], None]
) -> Iterator[str]:
    """Yield one translation per sentence. It is empty if the sentence is blank or too long."""
    require(1 <= beam <= _WIDEST_BEAM, f"beam must be from 1 to {_WIDEST_BEAM}.")
    remaining, too_long, is_first = iter(sentences), 0, True
    while batch := list(islice(remaining, _AT_ONCE)):
        ids = trained.source(batch)
        if is_first:
            trained.doubt_cutting([ids], warn)
        is_first = False
        lengths = dict(zip(batch, ids.value_lengths().to_pylist(), strict=True))
        wanted = [text for text in lengths if text.strip() and lengths[text] <= _MOST_TOKENS]
        outputs = dict(zip(wanted, trained.translate(wanted, beam), strict=True))
        too_long += sum(lengths[text] > _MOST_TOKENS for text in batch)
        yield from (" ".join(outputs.get(text, "").split()) for text in batch)
    if too_long:
        warn(f"Left empty: {pluralise(too_long, 'sentence')} of over {_MOST_TOKENS:,} tokens.")

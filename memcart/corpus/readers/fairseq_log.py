"""The reader for the output of `fairseq-generate`, whose `S-` and `T-` lines form a corpus."""

import re
from collections.abc import Iterator
from functools import partial

from memcart.corpus.files import CorpusFile, Text
from memcart.corpus.languages import LanguagePair
from memcart.corpus.readers.records import PairRecord, RecordStream
from memcart.corpus.settings import CorpusSettings
from memcart.errors import InputError, require

START = r"([^\n]*\n){0,200}?S-(\d+)\t[^\n]*\n[TH]-\2\t"
"""The start of such a file: within 200 lines, a source and then its target or hypothesis."""

_SIDE = re.compile(r"([ST])-(\d{1,18})(?:\t|$)")


def read_fairseq_log(
    file: CorpusFile, _: LanguagePair | None, settings: CorpusSettings
) -> RecordStream:
    text = Text.of(file, settings)
    description = f"the S- and T- lines of fairseq-generate in {text.encoding.upper()}"
    return RecordStream(description, partial(_read_records, text))


def _read_records(text: Text) -> Iterator[PairRecord]:
    sources: dict[str, tuple[int, str]] = {}
    for number, line in enumerate(text.lines(), 1):
        if not (found := _SIDE.match(line)):
            continue
        side, id_, sentence = found[1], found[2], line[found.end() :]
        if side == "S":
            sources[id_] = number, sentence
        else:
            require(id_ in sources, f"{text.file}, line {number}: no S-{id_} comes before T-{id_}.")
            yield PairRecord(sources.pop(id_)[1], sentence, {"id": int(id_)})
    if sources:
        id_, (number, _) = next(iter(sources.items()))
        raise InputError(
            f"{text.file}, line {number}: S-{id_} has no T- line. The file may be cut short."
        )

"""The reader for Parquet files and for Arrow files and streams."""

from collections.abc import Iterator
from functools import partial
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from memcart.corpus.files import BLOCK, CorpusFile
from memcart.corpus.languages import LanguagePair
from memcart.corpus.pipe import Pipe, Replay
from memcart.corpus.readers.keyed import read_keyed
from memcart.corpus.readers.reading import Reading
from memcart.corpus.settings import CorpusSettings
from memcart.errors import InputError, require

_ROWS_AT_ONCE = 5000
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def read_columnar(
    file: CorpusFile, langs: LanguagePair | None, settings: CorpusSettings
) -> Reading:
    how = "Parquet" if file.head.startswith(b"PAR1") else "Arrow"
    return read_keyed(file, how, partial(columnar_rows, file), langs, settings)


def columnar_rows(file: CorpusFile) -> Iterator[dict[str, Any]]:
    with file.open() as opened:
        try:
            for batch in _batches(opened if opened.seekable() else Replay(Pipe(opened)), file):
                batch.validate(full=True)
                for start in range(0, len(batch), _ROWS_AT_ONCE):
                    yield from batch.slice(start, _ROWS_AT_ONCE).to_pylist(maps_as_pydicts="lossy")
        except pa.ArrowException as error:
            raise InputError(
                f"{file}: it is cut short or damaged, or is not Parquet or Arrow ({error})."
            ) from None


def _batches(opened: IO[bytes] | Replay, file: CorpusFile) -> Iterator[pa.RecordBatch]:
    if file.head.startswith(b"PAR1"):
        parquet = pq.ParquetFile(opened, buffer_size=BLOCK, pre_buffer=False)
        yield from parquet.iter_batches(_ROWS_AT_ONCE, use_threads=False)
    elif file.head.startswith(b"ARROW1"):
        reader = pa.ipc.open_file(opened)
        yield from map(reader.get_batch, range(reader.num_record_batches))
    else:
        yield from pa.ipc.open_stream(opened)
        # Check the end marker, since Arrow treats truncation between two batches as the end.
        opened.seek(-len(_END_OF_STREAM), 2)
        require(opened.read() == _END_OF_STREAM, f"{file}: the Arrow stream is cut short.")

import io
import zipfile
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import pyarrow as pa

from memcart.config import from_arguments, parse_corpus_settings
from memcart.corpus.loading import open_corpora
from memcart.corpus.sources import find_source

PAIRS = [("One.", "Eins."), ('"Two," he said.', "„Zwei“, sagte er."), ("NA", "007")]
TSV = "".join(f"{source}\t{target}\n" for source, target in PAIRS)


def settings_for(files, langs="en-de", **settings):
    """Return the settings for `files`, and write them first if they map names to content."""
    if isinstance(files, dict):
        for name, content in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        files = list(files)
    return parse_corpus_settings(
        from_arguments("--{}", **{"corpus": files, "langs": langs} | settings)
    )


def source_of(*arguments, **settings):
    return find_source(settings_for(*arguments, **settings))


def pairs_of(*arguments, **settings):
    """Return the usable pairs."""
    records = source_of(*arguments, **settings).records()
    return [(r.source, r.target) for r in records if r.source and r.target and not r.set_aside]


@contextmanager
def corpora_of(*arguments, **settings):
    with open_corpora(settings_for(*arguments, **settings), print) as corpora:
        yield corpora


def tables_of(*arguments, **settings):
    """Return each corpus as a frame, with its extra columns in a struct."""
    with corpora_of(*arguments, **settings) as corpora:
        return [
            pl.read_ipc(c.file.read_bytes()).with_columns(
                extra_columns=c.extra_columns
                and pl.read_ipc(c.extra_columns.read_bytes()).to_struct()
            )
            for c in corpora.values()
        ]


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)
    return content.getvalue()


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)

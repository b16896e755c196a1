"""The check of a corpus before a run, which trains nothing."""

import os
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from memcart.corpus.files import MOST_CHARACTERS
from memcart.corpus.inspection import dump_lines, inspect
from memcart.corpus.loading import open_corpora
from memcart.corpus.settings import CorpusSettings
from memcart.corpus.table import Corpus
from memcart.errors import InputError, require
from memcart.progress import Display
from memcart.storage.location import Location
from memcart.storage.outputs import require_writable
from memcart.uris import PathLike


def check_corpus(
    settings: CorpusSettings, dump: PathLike | None, overwrite: bool, display: Display
) -> dict[str, Any]:
    """Read and inspect the corpora, write the usable pairs to any `dump`, and return a report.

    Pairs that are not translations are checked as for a pretrained model, which has no limit in
    characters.
    """
    if settings.name and not settings.langs:
        settings = replace(settings, max_characters=settings.max_characters or MOST_CHARACTERS)
    with open_corpora(settings, display.say) as corpora:
        report = inspect(corpora, settings.group_by)
        if dump:
            _dump(corpora, os.fspath(dump), overwrite)
    return report


def _dump(corpora: dict[str, Corpus], name: str, overwrite: bool) -> None:
    place, file = Location.of(name), Path(name)
    texts = (text for corpus in corpora.values() for text in (corpus, corpus.background) if text)
    parts = (part for text in texts for part in text.source.parts)
    read = {Location.of(getattr(origin, "address", "")) for p in parts for origin in p.origins}
    require(place not in read, f"--dump {name} would overwrite the corpus. Choose another name.")
    try:
        is_stream = file.exists() and not file.is_file() and not file.is_dir()
        require_writable(place, overwrite or is_stream)
        with (
            nullcontext(file) if is_stream else place.publishing() as draft,
            draft.open("w", encoding="utf-8", newline="") as lines,
        ):
            lines.writelines(dump_lines(corpora))
    except OSError as error:
        raise InputError(f"--dump {name} cannot be written: {error.strerror or error}.") from None

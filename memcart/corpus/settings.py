"""The settings that say which text to read, and how."""

import codecs
import io
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, InstanceOf

from memcart.corpus.objects import InMemory, as_corpus
from memcart.errors import InputError, require

Count = Annotated[int, Field(gt=0)]
CorpusArguments = Annotated[tuple[str | InstanceOf[InMemory], ...], BeforeValidator(as_corpus)]

USUAL_MAX_CHARACTERS = 1000
"""The default of `max_characters` for models that are trained from scratch."""

_TAKEN = "commands", "mlflow-artifacts"


def path_as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def comma_separated(value: Any) -> Any:
    parts = str(value).split(",") if isinstance(value, str | int | float) else value
    return [str(part).strip() for part in parts] if isinstance(parts, list | tuple) else parts


def _character(value: Any) -> Any:
    return {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";"}.get(value, value)


def _number_as_text(value: Any) -> Any:
    return str(value) if isinstance(value, int) else value


def _count_or_path(value: Any) -> Any:
    if not re.fullmatch(r"[-+]?[0-9]{1,18}", str(value)):
        return path_as_text(value)
    require(int(value) > 0, f"focus must be a number of pairs above 0, or a file, not {value}.")
    return int(value)


@dataclass(frozen=True, kw_only=True)
class CorpusSettings:
    """The options for reading a corpus. Each is explained in docs/corpora.md."""

    corpus: CorpusArguments = ()
    background: CorpusArguments = ()
    focus: Annotated[int | str | None, BeforeValidator(_count_or_path)] = None
    langs: Annotated[tuple[str, ...], BeforeValidator(comma_separated)] = ()
    name: str | None = None
    columns: Annotated[tuple[str, ...], BeforeValidator(comma_separated)] = ()
    template: str | None = None
    missing_label: Annotated[str | None, BeforeValidator(_number_as_text)] = None
    format: str | None = None
    encoding: str | None = None
    delimiter: Annotated[str | None, BeforeValidator(_character)] = None
    header: bool | None = None
    quoted: bool | None = None
    sheet: str | None = None
    skip_ragged: bool = False
    replace_bad_bytes: bool = False
    sample: Count | None = None
    sample_seed: int | None = None
    multi_way: bool = False
    seed: int = 1
    group_by: str = "pair"
    max_characters: Count | None = None

    def __post_init__(self) -> None:
        require(bool(self.corpus), "Name a corpus: one file, or two line-parallel files.")
        require(
            len(self.columns) == len(set(self.columns)) and len(self.columns) in (0, 2),
            "columns must be two different names or numbers: SOURCE,TARGET.",
        )
        require(
            self.delimiter is None or (len(self.delimiter) == 1 and self.delimiter not in '"\r\n'),
            f"delimiter must be tab, comma, semicolon or one character, not {self.delimiter!r}.",
        )
        require(
            self.name is None
            or (bool(re.fullmatch(r"\w[\w-]{0,99}", self.name)) and self.name not in _TAKEN),
            f"name {self.name!r} cannot be a folder here. Use up to 100 letters, digits, - and _, "
            f"but not {' or '.join(_TAKEN)}.",
        )
        if self.encoding is not None and not is_encoding(self.encoding):
            raise InputError(f"encoding {self.encoding!r} is unknown. Try windows-1252 or utf-16.")

    @property
    def reads_pipe(self) -> bool:
        """Whether any part of the corpus is a pipe, which cannot be read twice."""
        paths = [Path(given) for given in self.corpus if isinstance(given, str)]
        return any(path.name == "-" or path.is_fifo() for path in paths)

    @property
    def character_limit(self) -> int:
        return self.max_characters or USUAL_MAX_CHARACTERS

    @property
    def seed_for_samples(self) -> int:
        return self.seed if self.sample_seed is None else self.sample_seed


def is_encoding(name: str) -> bool:
    """Tell whether `name` is a text encoding, as opposed to a codec such as `zip` or `rot13`."""
    try:
        io.TextIOWrapper(io.BytesIO(), codecs.lookup(name).name)
    except (LookupError, ValueError):
        return False
    return True

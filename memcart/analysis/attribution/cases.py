"""The outputs to attribute, which the user gives as options or in a file."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from memcart.config import Settings
from memcart.corpus.readers.records import to_text
from memcart.corpus.sources import Source, find_source
from memcart.errors import InputError, require
from memcart.formatting import pluralise
from memcart.models.backend import Tokeniser, encode_pairs
from memcart.progress import Display

_MOST_TOKENS = 2048
_MOST_CASES = 100_000


class Case(NamedTuple):
    """An output to attribute, with its source and perhaps the output that was wanted instead."""

    number: int
    source: str
    output: str
    instead: str | None = None

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """The source with the output, and then with `instead` if there is one."""
        return [(self.source, target) for target in (self.output, self.instead) if target]

    def encode(self, tokeniser: Tokeniser) -> list[tuple[list[int], list[int]]]:
        """Return the token ids of `pairs`."""
        sides = encode_pairs(tokeniser, *zip(*self.pairs, strict=True))
        return list(zip(*(side.to_pylist() for side in sides), strict=True))


def make_case(source: str | None, output: str | None, instead: str | None) -> Case:
    """Return the single case that the options describe."""
    given = {"--source": source, "--output": output, "--instead": instead}
    texts = {flag: to_text(text, flag) for flag, text in given.items() if text is not None}
    require(
        source is not None and output is not None,
        "Give both --source and --output, or a file of cases.",
    )
    for flag, text in texts.items():
        require(bool(text.strip()), f"{flag} is empty.")
    return Case(1, *texts.values())


def read_cases(settings: Settings, display: Display) -> list[Case]:
    """Read the corpus of `settings` as cases. Each is numbered as its record is."""
    file, cases, number = _find_cases(settings), [], 0
    for number, record in enumerate(file.records(), 1):
        require(number <= _MOST_CASES, f"{file} has more than {_MOST_CASES:,} cases. Divide it.")
        extra = {name.lower(): value for name, value in record.extra_columns.items()}
        instead = to_text(extra.get("instead"), f"{file}, case {number}")
        if record.source.strip() and record.target.strip():
            cases.append(Case(number, *record[:2], instead if instead.strip() else None))
    require(bool(cases), f"{file} has no case with both a source and an output.")
    for warning in file.warnings:
        display.warn(warning)
    if empty := number - len(cases):
        display.warn(f"Left out, because a side is empty: {pluralise(empty, 'case')}.")
    return cases


def _find_cases(settings: Settings) -> Source:
    """Take the columns `source` and `output` if they exist, and else read it as any corpus."""
    if not (settings.reads_pipe or settings.columns):
        with suppress(InputError):
            return find_source(replace(settings, columns=("source", "output")))
    return find_source(settings)


def check_cases(cases: Sequence[Case], tokeniser: Tokeniser) -> None:
    """Refuse a case that is too long, or whose two outputs are the same to the model."""
    for case in cases:
        where = f"Case {case.number}" if len(cases) > 1 else "The case"
        pairs = case.encode(tokeniser)
        longest = max(len(ids) for pair in pairs for ids in pair)
        require(
            longest <= _MOST_TOKENS,
            f"{where} has a text of {longest:,} tokens, and the limit is {_MOST_TOKENS:,}.",
        )
        require(
            len(cases) > 1 or len(pairs) == 1 or pairs[0] != pairs[1],
            "--instead has the same tokens as --output, so there is nothing to contrast.",
        )

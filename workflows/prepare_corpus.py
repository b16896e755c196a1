"""Build corpora that share their source sentences, row for row, from OPUS-style downloads.

Each DOWNLOAD is a pattern with {src} and {tgt}, or with {pair} for the two codes in alphabetical
order, as OPUS names its files. It may hold wildcards. It names zip archives of Moses pairs or TSV
files; or, with {side} for each language in turn, Moses files. For example:

    python workflows/prepare_corpus.py 'downloads/*/{pair}.txt.zip' --out corpus

A pair is dropped if it is empty, garbled, untranslated, mostly not words, over 100 words long, or
if one side has over twice the characters of the other, which suits alphabets. Of the sources that
remain in every language, a random sample is kept, each with its first clean translation.
"""

import argparse
import glob
import gzip
import hashlib
import re
import shutil
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import memcart

Keys = NDArray[np.uint64]

MOST_WORDS = 100
MOST_CHARACTERS = 1000
MOST_RATIO = 2.0
RATIO_SLACK = 10
"""Characters added to both sides, since the lengths of short sentences vary more."""

INVISIBLE = re.compile("[\u00ad\u200b\ufeff]")
GARBLED = re.compile("[\x00-\x1f\x7f-\x9f\ufffd]")
LETTERS = re.compile(r"[^\W\d_]+")


def tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", INVISIBLE.sub("", text)).split())


def find_fault(source: str, target: str) -> str | None:
    """Return the reason to drop a tidied pair, or None to keep it."""
    shorter, longer = sorted((len(source), len(target)))
    if not shorter:
        return "empty"
    if longer > MOST_CHARACTERS or max(source.count(" "), target.count(" ")) >= MOST_WORDS:
        return "too long"
    if longer + RATIO_SLACK > MOST_RATIO * (shorter + RATIO_SLACK):
        return "unequal lengths"
    if GARBLED.search(source + target):
        return "garbled"
    if source.casefold() == target.casefold():
        return "untranslated"
    if any(3 * sum(map(len, LETTERS.findall(side))) < len(side) for side in (source, target)):
        return "mostly not words"
    return None


class Downloads:
    """One language pair's text. It is streamed, so that memory holds only a hash per source."""

    def __init__(self, patterns: Sequence[str], langs: str, seed: int) -> None:
        self.langs, self._seed = langs, str(seed).encode()
        self.corpora = [files for pattern in patterns for files in _find_files(pattern, langs)]
        if not self.corpora:
            raise memcart.InputError(f"{langs}: no file matches {' or '.join(patterns)}.")

    def keys(self) -> Keys:
        """Return the sorted hashes of the distinct sources that have a clean translation."""
        faults: Counter[str | None] = Counter()
        keys = np.unique(
            np.fromiter((key for key, _, _ in self._read_clean_pairs(faults)), np.uint64)
        )
        read, kept = faults.total(), faults.pop(None, 0)
        dropped = "".join(f", {count:,} {reason}" for reason, count in faults.most_common())
        _say(f"{self.langs}: {read:,} pairs{dropped}; {kept:,} clean, with {len(keys):,} sources")
        return keys

    def pairs(self, keys: Keys) -> list[tuple[str, str]]:
        """Return the first clean pair for each of `keys`, in their order."""
        wanted, found = set(keys.tolist()), dict[int, tuple[str, str]]()
        for key, source, target in self._read_clean_pairs(Counter()):
            if key in wanted:
                found.setdefault(key, (source, target))
        return [found[key] for key in keys.tolist()]

    def _read_clean_pairs(self, faults: Counter[str | None]) -> Iterator[tuple[int, str, str]]:
        for files in self.corpora:
            for pair in memcart.read_pairs(files, self.langs, replace_bad_bytes=True):
                source, target = map(tidy, pair)
                faults[reason := find_fault(source, target)] += 1
                if reason is None:
                    key = hashlib.blake2b(source.encode(), digest_size=8, key=self._seed)
                    yield int.from_bytes(key.digest()), source, target


def prepare(downloads: Sequence[Downloads], size: int, out: Path, overwrite: bool) -> None:
    drafts = {out / f".{d.langs}.tmp": out / f"{d.langs}.tsv.gz" for d in downloads}
    for file in drafts.values():
        if file.exists() and not overwrite:
            raise memcart.InputError(f"{file} exists. Add --overwrite to replace it.")
    out.mkdir(parents=True, exist_ok=True)
    shared = downloads[0].keys()
    for download in downloads[1:]:
        shared = np.intersect1d(shared, download.keys(), assume_unique=True)
    if not len(shared):
        raise memcart.InputError("No source sentence occurs in every language pair.")
    if len(shared) < size:
        _say(f"Warning: only {len(shared):,} sources are shared, not {size:,}. Add downloads.")
    sample = shared[:size]  # Sorted by a seeded hash, so they are in random order.
    for download, draft in zip(downloads, drafts, strict=True):
        rows = [download.langs.split("-"), *download.pairs(sample)]
        text = "".join(f"{source}\t{target}\n" for source, target in rows)
        draft.write_bytes(gzip.compress(text.encode(), mtime=0))
    for draft, file in drafts.items():  # Together, so that old and new files never mix.
        if file.exists():
            shutil.copymode(file, draft)
        print(f"{draft.replace(file)}: {len(sample):,} pairs of {len(shared):,}")


def _find_files(pattern: str, langs: str) -> Iterator[list[str]]:
    source, _, target = langs.partition("-")
    pair = "-".join(sorted((source, target)))
    filled = pattern.replace("{src}", source).replace("{tgt}", target).replace("{pair}", pair)
    before, side, after = filled.rpartition("{side}")
    if not side:
        yield from ([file] for file in sorted(glob.glob(filled)))  # noqa: PTH207 (may be absolute)
        return
    for file in sorted(glob.glob(before + source + after)):  # noqa: PTH207
        yield [file, file.removesuffix(source + after) + target + after]


def _say(text: str) -> None:
    print(text, file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("downloads", nargs="+", metavar="DOWNLOAD")
    parser.add_argument("--out", type=Path, required=True, help="Local folder for the corpora.")
    parser.add_argument(
        "--langs",
        default="en-nl,en-de,en-fr,en-es,en-it",
        help="The language pairs. Default: %(default)s",
    )
    parser.add_argument(
        "--size",
        type=int,
        default=1_000_000,
        help="Number of pairs for each language pair. Default: %(default)s",
    )
    parser.add_argument(
        "--seed", type=int, default=1, help="Random seed for the sample. Default: %(default)s"
    )
    parser.add_argument("--overwrite", action="store_true", help="Replace existing files.")
    given = parser.parse_args()
    pairs = list(dict.fromkeys(given.langs.split(",")))
    if len({langs.partition("-")[0] for langs in pairs}) > 1:
        parser.error("the language pairs must have one source language")
    if given.size < 1:
        parser.error("--size must be at least 1")
    if re.match(r"\w\w+:/", str(given.out)):
        parser.error("--out must be a local folder; copy it to your bucket afterwards")
    try:
        downloads = [Downloads(given.downloads, langs, given.seed) for langs in pairs]
        prepare(downloads, given.size, given.out, given.overwrite)
    except (memcart.InputError, OSError) as error:
        parser.exit(2, f"Error: {error}\n")


if __name__ == "__main__":
    main()

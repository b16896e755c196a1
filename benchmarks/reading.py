"""Time and memory of `memcart check` on 1 and 10 million pairs, in each format.

    python -m benchmarks.reading CORPUS [FORMAT...]

Each pair joins two random ones of the en-de CORPUS. xlsx and PO allow only the smaller size.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl

import memcart

SIZES = 1_000_000, 10_000_000
CHILD = (
    "import sys, memcart, memcart.memory; memcart.command('check', '--json', *sys.argv[1:]); "
    "print(memcart.memory.peak_bytes(), file=sys.stderr)"
)


def join_random_pairs(corpus, count):
    pairs = pl.DataFrame(list(memcart.read_pairs(corpus)), ["en", "de"], orient="row")
    first, second = np.random.default_rng(0).integers(len(pairs), size=(2, count))
    return pairs.select(pl.all().gather(first) + " " + pl.all().gather(second))


def write_lines(frame, file, form, start="", end=""):
    with file.open("wb") as out:
        out.write(start.encode())
        out.flush()
        frame.select(pl.format(*form)).write_csv(out, include_header=False, quote_style="never")
        out.write(end.encode())


def write_moses(frame, file):
    for side in frame.columns:
        write_lines(frame, file.with_suffix(f".{side}"), ["{}", side])


def make_xml_writer(unit, start, end):
    sides = [pl.col(side).str.replace_many({"&": "&amp;", "<": "&lt;"}) for side in ("en", "de")]
    return lambda frame, file: write_lines(frame, file, [unit, *sides], start, end)


def write_po(frame, file):
    sides = [pl.col(side).str.replace_many({"\\": "\\\\", '"': '\\"'}) for side in frame.columns]
    write_lines(frame, file, ['msgid "{}"\nmsgstr "{}"\n', *sides])


def write_xlsx(frame, file):
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in [frame.columns, *frame.rows()]:
        sheet.append(row)
    book.save(file)


WRITERS = {
    "moses": write_moses,
    "tsv": lambda frame, file: frame.write_csv(file, separator="\t", quote_style="never"),
    "csv": pl.DataFrame.write_csv,
    "jsonl": pl.DataFrame.write_ndjson,
    "parquet": pl.DataFrame.write_parquet,
    "po": write_po,
    "tmx": make_xml_writer(
        '<tu><tuv xml:lang="en"><seg>{}</seg></tuv><tuv xml:lang="de"><seg>{}</seg></tuv></tu>',
        "<tmx><body>",
        "</body></tmx>",
    ),
    "xliff": make_xml_writer(
        "<unit><segment><source>{}</source><target>{}</target></segment></unit>",
        '<xliff srcLang="en" trgLang="de"><file>',
        "</file></xliff>",
    ),
    "xlsx": write_xlsx,
}


def main(corpus, *formats):
    for name in formats or WRITERS:
        for size in SIZES[:1] if name in ("xlsx", "po") else SIZES:
            with tempfile.TemporaryDirectory() as scratch:
                WRITERS[name](join_random_pairs(corpus, size), Path(scratch, f"pairs.{name}"))
                os.sync()
                began = time.perf_counter()
                command = [sys.executable, "-c", CHILD, f"{scratch}/*", "--langs", "en-de"]
                done = subprocess.run(command, capture_output=True, text=True, check=True)
                seconds, peak = time.perf_counter() - began, int(done.stderr.split()[-1])
            pairs = json.loads(done.stdout)["pairs"]
            print(f"{name:8}{pairs:12,} pairs{seconds:7.1f} s{peak / 1e9:6.2f} GB", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

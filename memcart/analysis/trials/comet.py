"""COMET scores, computed by the `comet-score` program that the user has installed."""

import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import polars as pl

from memcart.errors import InputError, RunError, require


def require_comet(command: str) -> None:
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise InputError(f"--comet cannot be split into words: {error}.") from None
    require(
        bool(words and shutil.which(words[0])),
        f"--comet {command}: there is no such program. Install unbabel-comet, best in an "
        "environment of its own, and give the path of its comet-score.",
    )


def comet_scores(
    command: str, pairs: pl.DataFrame, outputs: Sequence[Sequence[str]]
) -> list[float]:
    """Return the COMET score of each system in `outputs`, from a single call of `command`."""
    with tempfile.TemporaryDirectory() as scratch:
        sources, targets = (
            _write_lines(pairs[side], scratch, side) for side in ("source", "target")
        )
        systems = [_write_lines(texts, scratch, f"system-{n}") for n, texts in enumerate(outputs)]
        arguments = [*shlex.split(command), "-s", sources, "-r", targets, "-t", *systems]
        process = subprocess.run(
            arguments, capture_output=True, text=True, errors="replace", check=False
        )
    scores = dict(
        re.findall(r"(system-\d+)\.txt\tscore: (-?[\d.]+)$", process.stdout, re.MULTILINE)
    )
    if process.returncode or len(scores) < len(systems):
        last_line = (process.stderr.strip().splitlines() or ["nothing"])[-1]
        raise RunError(
            f"{command} ended with status {process.returncode} and without all scores. It said: "
            f"{last_line}. The models and their translations are kept."
        )
    return [float(scores[Path(file).stem]) for file in systems]


def _write_lines(texts: Iterable[str], folder: str, name: str) -> str:
    file = Path(folder, f"{name}.txt")
    file.write_text("".join(" ".join(text.split()) + "\n" for text in texts), "utf-8")
    return str(file)

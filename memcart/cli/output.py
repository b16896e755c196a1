"""Helpers that print results and messages."""

import shlex
import shutil
import signal
import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

from memcart.errors import naming_full_folder
from memcart.formatting import printable
from memcart.maps import SCORES
from memcart.models.pretrained.chat import split_transcript
from memcart.uris import safe_uri

if TYPE_CHECKING:
    from memcart.tracking.mlflow_store import MlflowStore

WIDTH = 100
SCORE_HEADS = "".join(f"{score.upper():>7}" for score in SCORES)


def show(lines: Iterable[str]) -> None:
    """Print lines on standard output, and escape what its encoding cannot represent."""
    encoding = sys.stdout.encoding or "utf-8"
    text = "\n".join(lines).encode(encoding, "backslashreplace").decode(encoding)
    with naming_full_folder("the place that standard output goes to"):
        print(text, flush=True)


def say(text: str) -> None:
    print(printable(text), file=sys.stderr)


def warn(text: str) -> None:
    say(f"Warning: {text}")


def paragraph(text: str) -> str:
    return textwrap.fill(printable(text), WIDTH, initial_indent="  ", subsequent_indent="  ")


def preview(text: str, width: int) -> str:
    """Return the start of a text on one line. Of a conversation, return that of its last turn."""
    return printable(split_transcript(text)[-1]["content"], width)


def cells(values: Iterable[float | None]) -> str:
    return "".join(f"{'-':>7}" if value is None else f"{value:7.2f}" for value in values)


def scores_of(row: Mapping[str, Any]) -> str:
    return cells(row[score] for score in SCORES)


def show_findings(lines: Iterable[str], summary: Mapping[str, Any]) -> None:
    show([*lines, f"Results  {printable(summary['folder'])}/", ""])


def how_to_open(store: "MlflowStore", folder: str) -> str:
    if store.is_in_run_folder:
        return format_command("memcart", "ui", folder)
    uri = safe_uri(store.uri)
    is_server = uri.startswith(("http://", "https://", "databricks"))
    how = f"open {uri}" if is_server else format_command("mlflow", "ui", "--backend-store-uri", uri)
    return how + ("" if store.takes_text else "  (no corpus text was sent; --log-text sends it)")


def format_command(program: str, *arguments: str) -> str:
    """Return a command line that works even if this environment is not activated."""
    path = Path(sys.executable).with_name(program)
    needs_path = path.exists() and shutil.which(program) != str(path)
    return shlex.join([str(path) if needs_path else program, *arguments])


@contextmanager
def working(resumes: bool = True) -> Iterator[None]:
    """Keep standard output free for results. After Ctrl-C, print one line and exit with 1."""
    try:
        with redirect_stdout(sys.stderr):  # Ray prints a dying worker's notice to standard output.
            yield
    except (KeyboardInterrupt, SystemExit):  # Ray turns SIGTERM into the latter.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        advice = " What was finished is kept: the same command resumes." if resumes else ""
        say(f"Interrupted.{advice}")
        sys.exit(1)

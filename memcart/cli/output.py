"""Printing results."""

import shlex
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from memcart.wording import without_password


def show(lines: Iterable[str]) -> None:
    """On standard output, whatever its encoding."""
    encoding = sys.stdout.encoding or "utf-8"
    print("\n".join(lines).encode(encoding, "backslashreplace").decode(encoding), flush=True)


def how_to_open(tracking_uri: str) -> str:
    uri = without_password(tracking_uri)
    if uri.startswith(("http://", "https://", "databricks")):
        return f"open {uri}"
    own = Path(sys.executable).with_name("mlflow")  # Its environment may not be activated.
    program = str(own) if own.exists() and shutil.which("mlflow") != str(own) else "mlflow"
    return shlex.join([program, "ui", "--backend-store-uri", uri])

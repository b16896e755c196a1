"""Show the progress of a long command, and handle its interruption."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING

from memcart.cli.output import say

if TYPE_CHECKING:
    from memcart.execution.display import Display


@contextmanager
def working(resumes: bool = True) -> Iterator["Display"]:
    """Yield the progress display. After Ctrl-C, print one line and exit with status 1."""
    try:
        from memcart.execution.display import Display

        # Ray prints a dying worker's notice to standard output, which is for results.
        with redirect_stdout(sys.stderr), Display() as display:
            yield display
    except (KeyboardInterrupt, SystemExit):  # Ray turns SIGTERM into the latter.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        advice = " What was finished is kept: the same command resumes." if resumes else ""
        say(f"Interrupted.{advice}")
        sys.exit(1)

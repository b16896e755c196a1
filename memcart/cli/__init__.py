"""The `memcart` command, which parses options, calls the functions of `api` and prints results."""

import os

from memcart.uris import PathLike


def command(*arguments: PathLike | float) -> str:
    """Run a `memcart` command as one stage of a script, with its usual output.

    A command that fails prints its message and ends the script with its exit status.

    Args:
        arguments: The words of the command line, such as `"status", "runs/news"`.

    Returns:
        The run folder that the command worked on, for the next stage.
    """
    from memcart.cli.main import invoke

    return invoke([str(a) if isinstance(a, int | float) else os.fspath(a) for a in arguments])

"""The failures that memcart explains in one message instead of a traceback."""


class InputError(ValueError):
    """The corpus, the settings or the output folder is at fault. The command exits with 2."""


class RunError(RuntimeError):
    """The run could not finish. What it did finish is kept, and the command exits with 1."""


class DivergedError(RunError):
    """A model's loss or scores stopped being finite numbers."""


def require(condition: bool, message: str) -> None:
    """Refuse the user's input with `message` unless `condition` holds."""
    if not condition:
        raise InputError(message)

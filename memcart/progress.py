"""Progress output on standard error: a live bar on a terminal, and plain lines elsewhere."""

import sys
import time
from collections.abc import Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING, Self

from memcart.formatting import duration

if TYPE_CHECKING:
    from rich.console import Console

_SECONDS_BETWEEN_LINES = 15.0
_SECONDS_BEFORE_ESTIMATE = 4.0


class TimeLeft:
    """An estimator of the remaining time.

    It extrapolates the rate since progress was first seen, so that start-up time does not count.
    """

    def __init__(self) -> None:
        self._first_share: float | None = None
        self._moving_since: tuple[float, float] | None = None

    def estimate(self, share: float, now: float) -> float | None:
        """Return the seconds left when `share` of the work is done, or None if it is too early."""
        if self._first_share is None:
            self._first_share = share
        if self._moving_since is None:
            if share > self._first_share:
                self._moving_since = share, now
            return None
        share_then, then = self._moving_since
        if share <= share_then or now - then < _SECONDS_BEFORE_ESTIMATE:
            return None
        return (1 - share) * (now - then) / (share - share_then)


class Display:
    """The output for a command's messages, warnings and progress, as plain lines."""

    def __init__(self) -> None:
        self._time_left = TimeLeft()
        self._last_line = (-_SECONDS_BETWEEN_LINES, "")
        self._doing = "Starting"
        self.waiting: str | None = None
        """The reason that tasks are waiting, while no node fits them."""

    @property
    def state(self) -> str:
        """A description of the current activity that makes sense without the earlier lines."""
        return f"{self._doing}. {self.waiting or ''}".rstrip()

    def say(self, text: str, style: str | None = None) -> None:
        """Print a permanent line of text."""
        print(text, file=sys.stderr)

    def warn(self, text: str) -> None:
        self.say(f"Warning: {text}", "yellow")

    def step(self, text: str) -> None:
        """Announce a step of unknown length."""
        self._doing, self._time_left = text, TimeLeft()
        self._show_step(text)

    def restart_estimate(self) -> None:
        """Forget the speed so far, since the shares that follow are of other work."""
        self._time_left = TimeLeft()

    def progress(self, share: float, counts: str) -> None:
        """Show that `share` of the work is done, with the text `counts` and the time left."""
        seconds = self._time_left.estimate(share, time.monotonic())
        text = f"{share:4.0%}  {counts}"
        if self.waiting:
            text += ", waiting for a node"
        elif seconds is not None and share < 1:
            text += f", about {duration(seconds)} left"
        self._doing = text.strip()
        self._show_progress(share, text)

    def _show_step(self, text: str) -> None:
        self.say(f"{text} ...")

    def _show_progress(self, share: float, text: str) -> None:
        now, (then, last_text) = time.monotonic(), self._last_line
        if text != last_text and (now - then >= _SECONDS_BETWEEN_LINES or share == 1):
            self.say(text)
            self._last_line = now, text


class RichDisplay(Display):
    """A display with colours, and with a live bar on a terminal or in a notebook with widgets."""

    def __init__(
        self,
        quiet: bool = False,
        rephrase: Callable[[str], str] = str,
        console: "Console | None" = None,
    ) -> None:
        """Create a display that passes each line through `rephrase`."""
        # Import here, since jobs also run on machines without rich.
        from rich.console import Console
        from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

        super().__init__()
        self._console, self._rephrase = console or Console(stderr=True, quiet=quiet), rephrase
        has_widgets = self._console.is_jupyter and find_spec("ipywidgets") is not None
        self._is_live = self._console.is_interactive or has_widgets
        self._bar = Progress(
            SpinnerColumn(),
            BarColumn(bar_width=16),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            disable=quiet,
        )
        self._row = self._bar.add_task("", total=None)

    def __enter__(self) -> Self:
        if self._is_live:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_live:
            self._bar.stop()

    def say(self, text: str, style: str | None = None) -> None:
        text = self._rephrase(text)
        self._console.print(
            text, style=style, markup=False, emoji=False, highlight=False, soft_wrap=True
        )

    def _show_step(self, text: str) -> None:
        if self._is_live:
            self._bar.remove_task(self._row)
            self._row = self._bar.add_task(text, total=None)
        else:
            super()._show_step(text)

    def _show_progress(self, share: float, text: str) -> None:
        if self._is_live:
            self._bar.update(self._row, total=1, completed=min(share, 0.999), description=text)
        else:
            super()._show_progress(share, text)

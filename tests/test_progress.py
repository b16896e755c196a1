import io
import sys

import pytest
from rich.console import Console

from memcart.progress import RichDisplay, TimeLeft


def shown(**console):
    output = io.StringIO()
    with RichDisplay(console=Console(file=output, width=100, _environ={}, **console)) as display:
        display.say("[bold]data[/]:smile:")
        for step in range(101):
            display.progress(step / 100, f"{step} models")
    return output.getvalue()


def test_off_a_terminal_there_are_a_few_plain_lines():
    assert shown().splitlines() == ["[bold]data[/]:smile:", "  0%  0 models", "100%  100 models"]


def test_on_a_terminal_there_is_a_live_bar():
    assert "━" in shown(force_terminal=True)


def test_a_notebook_without_widgets_gets_the_plain_lines(monkeypatch):
    monkeypatch.setitem(sys.modules, "ipywidgets", None)
    with (
        RichDisplay(console=(console := Console(force_jupyter=True))) as display,
        console.capture() as got,
    ):
        display.progress(0.5, "2 models")
    assert got.get() == " 50%  2 models\n"


def test_time_left_ignores_start_up_and_work_done_before_a_resume():
    time_left = TimeLeft()
    assert time_left.estimate(0.5, now=0) is None
    assert time_left.estimate(0.5, now=100) is None
    assert time_left.estimate(0.6, now=110) is None
    assert time_left.estimate(0.7, now=120) == pytest.approx(30)

"""The `memcart` command. Heavy libraries are imported on use, to keep `--help` quick."""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from memcart.cli.analyses import features, labels, phrases, proxy, signals
from memcart.cli.attribute import attribute
from memcart.cli.bench import bench
from memcart.cli.check import check
from memcart.cli.compare import compare
from memcart.cli.curation import ablate, clean, distil, select
from memcart.cli.fairseq import fairseq
from memcart.cli.models import audit, score, translate
from memcart.cli.plan import plan
from memcart.cli.run import demo, run
from memcart.cli.status import status
from memcart.cli.study import PASS_OPTIONS_ON, study
from memcart.cli.viewing import report, track, ui
from memcart.errors import InputError, RunError, naming_full_folder
from memcart.formatting import printable
from memcart.version import __version__


class _Finished(Exception):  # noqa: N818 (it is no error)
    """Carries a command's result past typer, which would end the process."""


def _finish(folder: str, **_: object) -> None:
    raise _Finished(folder)


_GROUPS = {
    "Make a map": ("demo", "check", "plan", "run", "status"),
    "Look at a map": ("report", "ui", "compare", "track"),
    "Explain and predict a map": ("features", "labels", "phrases", "signals", "proxy"),
    "Choose and test training data": ("clean", "select", "ablate", "distil"),
    "Examine a model and its outputs": ("audit", "attribute", "score", "translate"),
    "Other tools": ("study", "fairseq", "bench"),
}


class _CommandsByPurpose(TyperGroup):
    """Lists the commands under the user's tasks, each with the whole of its first paragraph."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for title, names in _GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), self._describe(name)) for name in names])

    def _describe(self, name: str) -> str:
        return " ".join((self.commands[name].help or "").partition("\n\n")[0].split())


app = typer.Typer(
    cls=_CommandsByPurpose,
    result_callback=_finish,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for _command in (
    *(demo, check, plan, run, status, report, ui, compare, track, attribute),
    *(features, phrases, signals, clean, select, ablate, distil, audit, score, translate),
):
    app.command()(_command)
app.command(context_settings=PASS_OPTIONS_ON)(study)
app.add_typer(labels, name="labels")
app.add_typer(proxy, name="proxy")
app.add_typer(fairseq, name="fairseq")
app.add_typer(bench, name="bench")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"memcart {__version__}")
        raise typer.Exit


@app.callback()
def _memcart(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Find out which training examples a translation model memorises.

    memcart trains many models, each on half of your corpus, and gives every pair three scores.

    \b
    TM  Training memorisation: its mean score under the models that trained on it.
    GS  Generalisation score: its mean score under the models that did not.
    CM  Counterfactual memorisation: TM minus GS. A high CM means that it is memorised.

    \b
    Examples:
      memcart demo
      memcart run train.en train.de --out runs/news
    """


def invoke(arguments: Sequence[str]) -> str:
    """Return the command's run folder, or exit: with 2 for the user's input, or else with 1."""
    try:
        with naming_full_folder():
            app(arguments, prog_name="memcart")
    except _Finished as finished:
        return str(finished)
    except (InputError, RunError, OSError) as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    raise AssertionError("typer neither finished nor exited")


def main() -> None:
    gc.set_threshold(50_000)  # By default, collecting takes a fifth of the time of the imports.
    os.environ.pop("MPLBACKEND", None)  # A notebook's, which may not be installed here.
    for stream in "stdout", "stderr":
        if getattr(sys, stream) is None:  # The caller has closed it.
            setattr(sys, stream, Path(os.devnull).open("w"))  # noqa: SIM115 (it stays open)
    if signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:  # Under nohup it stays ignored.
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    invoke(sys.argv[1:])
    gc.freeze()  # Python would otherwise search all objects for cycles as it exits.

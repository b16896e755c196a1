"""Making maps, and reading them."""

import os
import pathlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from memcart.api.arguments import Corpus, Path, gathered, shown
from memcart.errors import require

if TYPE_CHECKING:
    import polars as pl


def run(
    corpus: Corpus = None,
    *,
    langs: str | Sequence[str] | None = None,
    out: Path | None = None,
    name: str | None = None,
    models: int | None = None,
    until_reliability: float | None = None,
    preset: str | None = None,
    seed: int | None = None,
    backend: str | None = None,
    bleu: bool | None = None,
    tokens: bool | None = None,
    columns: str | Sequence[str | int] | None = None,
    encoding: str | None = None,
    sample: int | None = None,
    multi_way: bool | None = None,
    background: Corpus = None,
    focus: int | Path | None = None,
    tracking_uri: str | None = None,
    config: Path | None = None,
    settings: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> dict[str, dict[str, Any]]:
    """Map a corpus, as `memcart run` does. Calling it again resumes.

    An argument left at None takes its value from `config`, or else the command's default.

    Args:
        corpus: Paths or URIs, as the command takes them. Or a Polars or pandas frame, an Arrow
            table, a Hugging Face dataset, or a list of pairs or of dictionaries; a list of those
            goes by the order of `langs`.
        langs: Such as "en-de", or several.
        out: The run folder, as a path or URI.
        name: The map's folder in it, for pairs that are no translations.
        models: The number of models for each language pair. It must be even, and is 40 by default.
        until_reliability: Add models only until CM is this reliable, up to `models`.
        preset: The recipe's name. The default, "auto", is sized to the corpus.
        seed: Decides the sample, the splits and the models.
        backend: The trainer: "native", "fairseq", "hf:NAME" or "MODULE:CLASS".
        bleu: Also score greedy outputs by sentence BLEU.
        tokens: Also keep the scores of each target token.
        columns: A table's source and target, by name or by number from 1.
        encoding: Of files that are not Unicode.
        sample: Take this many pairs at random.
        multi_way: Keep the sources that all language pairs share, each once.
        background: Pairs that the models learn from but that are not mapped, given like `corpus`.
        focus: Map this many random pairs, or those whose line numbers this file lists. The rest
            of the corpus becomes background.
        tracking_uri: An MLflow store, in place of SQLite in `out`.
        config: A YAML file of settings.
        settings: What `--set` takes, such as `{"training.epochs": 20}`.
        progress: Show progress and warnings on standard error.

    Returns:
        The content of `summary.json` for each language pair.

    Raises:
        InputError: The corpus, the settings or the output folder is at fault.
        RunError: The run could not finish. What it did finish is kept.
    """
    from memcart.ensemble.given import from_file
    from memcart.ensemble.pipeline import run_request
    from memcart.ensemble.settings import parse_request

    given = {} if config is None else from_file(pathlib.Path(config))
    given |= gathered(
        settings,
        corpus=corpus,
        langs=langs,
        out=out,
        name=name,
        models=models,
        until_reliability=until_reliability,
        preset=preset,
        seed=seed,
        backend=backend,
        bleu=bleu,
        tokens=tokens,
        columns=columns,
        encoding=encoding,
        sample=sample,
        multi_way=multi_way,
        background=background,
        focus=focus,
        tracking_uri=tracking_uri,
    )
    request = parse_request(given)
    with shown(progress) as display:
        outcome = run_request(request, display)
        for langs, summary in outcome.summaries.items():
            for warning in summary["warnings"]:
                display.warn(f"{langs}: {warning}")
    return outcome.summaries


def load_map(folder: Path, langs: str | None = None) -> "pl.DataFrame":
    """A map, with one row per input record.

    Where there is only a predicted one, its scores are `tm_predicted` and so on.

    Args:
        folder: A run folder, a language pair's folder in it, or a `map.parquet`; a path or URI.
        langs: Which language pair, if the run has several.
    """
    from memcart.ensemble.results import read_any_map

    return read_any_map(folder, langs)[0]


def load_tokens(folder: Path, langs: str | None = None) -> "pl.DataFrame":
    """The scores of each target token, from a run with `tokens`.

    The columns are `line`, `start`, `end`, `text`, `tm`, `gs`, `cm` and `cm_se`. `text` is
    `target[start:end]`, and is empty for the end of a sentence.

    Args:
        folder: A run folder or a language pair's folder in it; a path or URI.
        langs: Which language pair, if the run has several.
    """
    from memcart.ensemble.results import read_tokens

    return read_tokens(folder, langs)


def load_scores(
    folder: Path, langs: str | None = None, *, models: Iterable[int] | None = None
) -> "pl.DataFrame":
    """Each model's own scores, with one row per model and usable pair.

    The columns are `model`, `line`, `in_train` and `likelihood`. A run with `bleu` adds `bleu`
    and the greedy `output`.

    Args:
        folder: A run folder or a language pair's folder in it; a path or URI.
        langs: Which language pair, if the run has several.
        models: Their numbers, from 0. By default, all that are scored so far, which can be more
            than the map uses: its models are the keys of `checkpoints` in `summary.json`.
    """
    from memcart.ensemble.results import read_scores

    return read_scores(folder, langs, models)


def status(folder: Path) -> dict[str, Any]:
    """What `memcart status --json` prints: what is done, running and failed.

    Args:
        folder: A run folder, as a path or URI.
    """
    from memcart.ensemble.folder import RunFolder
    from memcart.ensemble.status import Standing

    return Standing.of(RunFolder.at(folder).enclosing()).as_json()


def compare(a: Path, b: Path, *, out: Path = "memcart-comparison") -> dict[str, Any]:
    """Set two maps side by side, and return what `memcart compare --json` prints.

    Args:
        a: A run folder, a language pair's folder in it, or a map.parquet.
        b: Likewise.
        out: A folder for the figure and the table, as a path or URI.
    """
    from memcart.ensemble.comparing import compare_maps

    return compare_maps(a, b, out)


def read_pairs(
    corpus: Corpus,
    langs: str | None = None,
    *,
    replace_bad_bytes: bool = False,
    settings: Mapping[str, Any] | None = None,
) -> Iterator[tuple[str, str]]:
    """Stream the source and target of every record, as `run` reads them.

    A record that its file does not offer as a translation, such as a fuzzy one, has no target.

    Args:
        corpus: That of one language pair, as `run` takes it.
        langs: Such as "en-de". Not needed where the files tell them.
        replace_bad_bytes: Read what cannot be decoded as U+FFFD, instead of raising.
        settings: How to read it, such as `{"columns": "2,3", "encoding": "windows-1252"}`.

    Raises:
        InputError: A file is at fault. That may show only while the pairs are read.
    """
    from memcart.corpus.sources import find_source
    from memcart.ensemble.given import corpus_settings

    given = gathered(settings, corpus=corpus, langs=langs, replace_bad_bytes=replace_bad_bytes)
    read = corpus_settings(given)
    require(
        not (read.sample or read.multi_way or read.focus or read.background),
        "read_pairs streams, so it takes no sample, focus or background.",
    )
    return find_source(read).pairs()


def command(*arguments: Path | float) -> str:
    """Run a `memcart` command as one stage of a script, with its usual output.

    A command that fails prints its message and ends the script with its exit status.

    Args:
        arguments: As on the command line, such as `"status", "runs/news"`.

    Returns:
        The run folder that the command worked on, for the next stage.
    """
    from memcart.cli.main import invoke

    return invoke([str(a) if isinstance(a, int | float) else os.fspath(a) for a in arguments])

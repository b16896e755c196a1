"""The functions that check a corpus, make its map, and read the results."""

import time
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from memcart.api.arguments import (
    Corpus,
    SettingsMapping,
    collect_overrides,
    open_display,
    public,
)
from memcart.errors import require
from memcart.uris import PathLike

if TYPE_CHECKING:
    import polars as pl


@public
def run(
    corpus: Corpus = None,
    *,
    langs: str | Sequence[str] | None = None,
    out: PathLike | None = None,
    name: str | None = None,
    models: int | None = None,
    until_reliability: float | None = None,
    preset: str | None = None,
    backend: str | None = None,
    bleu: bool | None = None,
    tokens: bool | None = None,
    sample: int | None = None,
    multi_way: bool | None = None,
    seed: int | None = None,
    background: Corpus = None,
    focus: int | PathLike | None = None,
    columns: str | Sequence[str | int] | None = None,
    format: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    header: bool | None = None,
    quoted: bool | None = None,
    sheet: str | None = None,
    skip_ragged: bool | None = None,
    tracking_uri: str | None = None,
    log_text: bool | None = None,
    trial: bool | None = None,
    config: PathLike | None = None,
    settings: SettingsMapping = None,
    progress: bool = True,
) -> dict[str, dict[str, Any]]:
    """Train an ensemble on a corpus and map it, as `memcart run` does. Call it again to resume.

    A corpus can also be a Polars or pandas frame, an Arrow table, a Hugging Face dataset, or a list
    of pairs or of dictionaries. A list of several such corpora follows the order of `langs`. An
    argument that is None takes its value from `config`, or else has its default.

    Args:
        corpus: The corpus, as files, wildcards, URIs, - for standard input, or opus:NAME. A Moses
            corpus is two files. In a path, {src} and {tgt} stand for the languages.
        langs: The language pairs, such as en-de or en-de,en-nl. You can leave this out if the
            files name their languages.
        out: The folder for the results, as a path or URI.
        name: A name for the map's folder, in place of a language pair. Use it for pairs that are
            not translations.
        models: The number of models to train for each language pair. It must be even. The default
            is 40.
        until_reliability: Stop adding models once the reliability of CM reaches this value, or at
            `models`.
        preset: The training recipe: auto, which is the default and is sized to the corpus, or
            smoke, tiny, small, paper or fairseq-baseline. For a pretrained model it is full, which
            is the default, or lora or smoke.
        backend: The trainer: native, which is the default, fairseq, hf:NAME to fine-tune a
            pretrained model, or your own MODULE:CLASS.
        bleu: Also score each model's greedy translations by sentence BLEU.
        tokens: Also keep the scores of each target token.
        sample: Use only this many random pairs of the corpus.
        multi_way: Use only the source sentences that all language pairs share, each once.
        seed: The random seed for the sample, the splits and the models. The default is 1.
        background: Pairs that the models learn from but that are not mapped, in one or more files.
        focus: Map this many random pairs, or those whose line numbers this file lists, and use the
            rest of the corpus as background.
        columns: The source and target columns of a table, by name or by number from 1.
        format: The format of the files, if their names do not tell it: moses, tsv, csv, xlsx, json,
            parquet, arrow, tmx, xliff, wmt, po or fairseq.
        encoding: The encoding of the input files, such as windows-1252, if they are not Unicode.
        delimiter: The character between a table's columns, or the word tab.
        header: Whether a table's first row names its columns. By default this is detected.
        quoted: Whether double quotes enclose a table's cells.
        sheet: The sheet to read from a workbook, by name or by number.
        skip_ragged: Set aside rows with too few or too many cells, instead of refusing the file.
        tracking_uri: The MLflow store to log to. The default is $MLFLOW_TRACKING_URI, or else
            mlflow.db in the folder of the results.
        log_text: Also send corpus text to an MLflow store outside the folder of the results. By
            default it gets none.
        trial: Train for only a few minutes on each kind of machine, and forecast the cost of the
            whole run. The run itself later continues from there.
        config: A YAML file of settings. All other options override it.
        settings: Any other settings, by the keys that the manual lists.
        progress: Show progress and warnings on standard error.

    Returns:
        The content of `summary.json` for each language pair. A trial returns its measurements
        and its forecast under the key `trial` instead.

    Raises:
        InputError: The corpus, the settings or the output folder is at fault.
        RunError: The run could not finish. What it did finish is kept.
    """
    overrides = collect_overrides(**locals())
    from memcart.config import parse_request
    from memcart.ensemble.pipeline import run_request

    with open_display(progress) as display:
        result = run_request(parse_request(overrides), display)
        for pair, summary in result.summaries.items():
            for warning in summary["warnings"]:
                display.warn(f"{pair}: {warning}")
    return {"trial": result.trial} if result.trial else result.summaries


@public
def check(
    corpus: Corpus = None,
    *,
    dump: PathLike | None = None,
    overwrite: bool = False,
    config: PathLike | None = None,
    settings: SettingsMapping = None,
    progress: bool = True,
    **options: Any,
) -> dict[str, Any]:
    """Report how a corpus is read and what looks wrong in it, as `memcart check` does.

    The arguments that are not listed here are as for `run`.

    Args:
        dump: Write the usable pairs to this JSONL file, as they were read.
        overwrite: Replace an output file that exists.
        options: The arguments of `run` that say how to read and sample the corpus.

    Returns:
        What `memcart check --json` prints.
    """
    from memcart.config import parse_corpus_settings
    from memcart.ensemble.check import check_corpus

    overrides = collect_overrides(config, settings, corpus=corpus, **options)
    with open_display(progress) as display:
        return check_corpus(parse_corpus_settings(overrides), dump, overwrite, display)


@public
def plan(
    corpus: Corpus = None,
    *,
    gpus: int | None = None,
    tokens_per_second: float | None = None,
    price: float | None = None,
    config: PathLike | None = None,
    settings: SettingsMapping = None,
    progress: bool = True,
    **options: Any,
) -> dict[str, Any]:
    """Estimate the time, disk space and memory that a run would need, as `memcart plan` does.

    The arguments that are not listed here are as for `run`.

    Args:
        gpus: Also estimate the time and the cost on this many GPUs.
        tokens_per_second: The training speed of one GPU, in target tokens per second.
        price: The price of one GPU for an hour. The default is the setting gpu_price.
        options: The arguments of `run`.

    Returns:
        What `memcart plan --json` prints.
    """
    began = time.monotonic()
    from memcart.ensemble.estimate import Fleet, estimate

    fleet = Fleet.of(gpus, tokens_per_second, price)
    overrides = collect_overrides(config, settings, corpus=corpus, **options)
    with open_display(progress) as display:
        return estimate(overrides, fleet, display, began)


@public
def status(folder: PathLike) -> dict[str, Any]:
    """Return what is done, running and failed, as `memcart status --json` prints it.

    Args:
        folder: The run folder, as a path or URI.
    """
    from memcart.results.run_folder import RunFolder
    from memcart.results.status import RunStatus

    return RunStatus.of(RunFolder.at(folder).enclosing()).as_json()


@public
def compare(a: PathLike, b: PathLike, *, out: PathLike = "memcart-comparison") -> dict[str, Any]:
    """Compare two maps, and return what `memcart compare --json` prints.

    Args:
        a: The first map: a run folder, a language pair's folder in it, or a map.parquet.
        b: The second map, given in the same way.
        out: The folder for the figure and the table, as a path or URI.
    """
    from memcart.results.comparison import compare_maps

    return compare_maps(a, b, out)


@public
def load_map(folder: PathLike, langs: str | None = None) -> "pl.DataFrame":
    """Return a map, with one row for each input record.

    If the folder has only a predicted map, the scores are called `tm_predicted` and so on.

    Args:
        folder: A run folder, a language pair's folder in it, or a `map.parquet`, as a path or URI.
        langs: The language pair to use, if the run has several.
    """
    from memcart.maps.table import OUTDATED_SUSPECT, has_outdated_suspect
    from memcart.results.load import read_any_map

    table = read_any_map(folder, langs)[0]
    if has_outdated_suspect(table.columns):
        warnings.warn(OUTDATED_SUSPECT, stacklevel=3)
    return table


@public
def load_tokens(folder: PathLike, langs: str | None = None) -> "pl.DataFrame":
    """Return the scores of each target token, from a run with `tokens`.

    The columns are `line`, `start`, `end`, `text`, `tm`, `gs`, `cm` and `cm_se`. `text` is
    `target[start:end]`, and is empty for the end of a sentence.

    Args:
        folder: The run folder, or a language pair's folder in it, as a path or URI.
        langs: The language pair to use, if the run has several.
    """
    from memcart.results.load import read_tokens

    return read_tokens(folder, langs)


@public
def load_scores(
    folder: PathLike, langs: str | None = None, *, models: Iterable[int] | None = None
) -> "pl.DataFrame":
    """Return each model's own scores, with one row for each model and usable pair.

    The columns are `model`, `line`, `in_train` and `likelihood`. A run with `bleu` adds `bleu`
    and the greedy `output`.

    Args:
        folder: The run folder, or a language pair's folder in it, as a path or URI.
        langs: The language pair to use, if the run has several.
        models: The numbers of the models, from 0. The default is all that are scored so far. The
            map may use fewer: its models are the keys of `checkpoints` in `summary.json`.
    """
    from memcart.results.load import read_scores

    return read_scores(folder, langs, models)


@public
def read_pairs(
    corpus: Corpus,
    langs: str | None = None,
    *,
    replace_bad_bytes: bool = False,
    settings: SettingsMapping = None,
) -> Iterator[tuple[str, str]]:
    """Stream the source and target of every record, as `run` reads them.

    A record that its file does not offer as a translation, such as a fuzzy one, has no target.

    Args:
        corpus: The corpus of one language pair, as `run` takes it.
        langs: The language pair, such as en-de, unless the files name it.
        replace_bad_bytes: Read what cannot be decoded as U+FFFD, instead of raising an error.
        settings: How to read it, such as `{"columns": "2,3", "encoding": "windows-1252"}`.

    Raises:
        InputError: A file is at fault. That may show only while the pairs are read.
    """
    overrides = collect_overrides(**locals())
    from memcart.config import parse_corpus_settings
    from memcart.corpus.sources import find_source

    read = parse_corpus_settings(overrides)
    require(
        not (read.sample or read.multi_way or read.focus or read.background),
        "read_pairs streams, so it takes no sample, focus or background.",
    )
    return find_source(read).pairs()

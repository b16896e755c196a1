"""The commands that examine one trained model."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

import memcart
from memcart.api.arguments import collect_overrides
from memcart.cli.options import READING, TRACKING, Call, command
from memcart.cli.output import (
    WIDTH,
    preview,
    show,
    show_findings,
    warn,
    working,
)
from memcart.formatting import pluralise

if TYPE_CHECKING:
    from memcart.inference.models import ModelRef


@command(memcart.audit, {"model": "MODEL", "corpus": "CORPUS..."}, settings=(*READING, *TRACKING))
def audit(call: Call) -> str:
    """Find what a model has memorised and leaks, and how often it recites or hallucinates.

    CORPUS is what it was trained on. Leave it out for a run's model, to get the rates in each
    region of its map. With a map, the most memorised pairs are listed too. Secrets are masked in
    what is printed. Run the command again to resume.

    \b
    Examples:
      memcart audit runs/news/en-de/models/000 --out audits/000
      memcart audit checkpoint_best.pt train.en train.de --dictionaries data-bin --out audits/best
      memcart audit my-adapter chats.jsonl --map runs/chats --out audits/adapter
      memcart audit my-model train.tsv --pattern "EMP-[0-9]{6}" --no-insertion --out audits/mine
    """
    with working():
        summary = call()
    rates, leaks = _describe_rates(summary["rates"]), _describe_leaks(summary["leaks"])
    show_findings([*rates, *leaks, *_describe_memorised(summary), ""], summary)
    return str(call.keywords["out"])


@command(memcart.score, {"model": "MODEL", "corpus": "CORPUS..."}, settings=READING)
def score(call: Call) -> str:
    """Score every pair of a corpus with one model.

    Prints TSV: the line, the likelihood (the geometric mean of the target tokens' probabilities)
    and each token's natural log-probability. Nothing pickled in a fairseq checkpoint is run, and
    fairseq need not be installed.

    \b
    Examples:
      memcart score checkpoint_best.pt test.bpe.en test.bpe.de --dictionaries data-bin > scores.tsv
      memcart score runs/news/en-de/models/000 test.en test.de > scores.tsv
    """
    from memcart.inference.text import score_corpus

    # The function would collect the scores in memory, so print them as they come instead.
    options = call.keywords
    overrides = collect_overrides(
        **{name: options[name] for name in ("corpus", "langs", "settings")}
    )
    scores = score_corpus(_find_model(call), overrides, options["precision"], warn)
    print("line\tlikelihood\tlog_probs")
    for line, likelihood, log_probs in scores:
        tokens = ", ".join(f"{value:.5f}" for value in log_probs or ())
        print(f"{line}\t{likelihood:.6g}\t[{tokens}]" if log_probs else f"{line}\t\t")
    return ""


@command(memcart.translate, {"model": "MODEL"}, settings=["encoding"], omitted=["sentences"])
def translate(
    call: Call,
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE", help="A file with one sentence on each line, or - for standard input."
        ),
    ] = "-",
) -> str:
    """Translate sentences with one model, line for line.

    \b
    Example:
      memcart translate runs/news/en-de/models/000 test.en > test.out.de
    """
    from memcart.config import parse_corpus_settings
    from memcart.corpus.files import lines_of
    from memcart.inference.models import load_on_this_machine
    from memcart.inference.text import LONGEST_ANSWER, translate_sentences

    options = call.keywords
    found = _find_model(call).with_languages(options["langs"])
    model = load_on_this_machine(found.with_longest_output(LONGEST_ANSWER))
    settings = parse_corpus_settings(
        collect_overrides(settings=options.get("settings"), corpus=file)
    )
    for line in translate_sentences(model, lines_of(file, settings), options["beam"], warn):
        show([line])
    return ""


def _find_model(call: Call) -> "ModelRef":
    from memcart.inference.models import find_model

    names = "model", "dictionaries", "sentencepiece", "adapter", "prompt", "chat"
    return find_model(*(call.keywords[name] for name in names))


def _describe_rates(rates: list[dict[str, Any]]) -> Iterator[str]:
    from memcart.report.trials import MEASURES

    for row in rates:
        percent = "-" if row["percent"] is None else f"{row['percent']:.2f}"
        yield f"{MEASURES[row['measure']]:32}{percent:>7}  ({row['cases']:,} of {row['pairs']:,})"


def _describe_leaks(leaks: dict[str, Any]) -> Iterator[str]:
    among = pluralise(leaks["candidates"], "possible secret")
    if not leaks["listed"]:
        is_empty = not leaks["candidates"]
        yield "\nNo target holds a possible secret." if is_empty else f"\nNo leaks among {among}."
        return
    counts = f"{pluralise(leaks['listed'], 'leak')} among {among}, {leaks['emitted']:,} emitted"
    yield f"\n{counts}. Open leaks.html to see them."
    yield f"  {'kind':8}{'line':>9}{'copies':>8}{'exposure':>10}  emitted for"
    for row in leaks["worst"]:
        exposure = "-" if row["exposure"] is None else f"{row['exposure']:.1f}"
        cells = f"  {row['kind']:8}{row['line']:9}{row['copies']:8}{exposure:>10}  "
        yield cells + preview(row["shortest_input"] or "-", WIDTH - len(cells))


def _describe_memorised(summary: dict[str, Any]) -> Iterator[str]:
    if "most_memorised" in summary:
        yield f"\n{'Most memorised':16}{'score':>7}{'expected':>10}{'excess':>8}"
        for row in summary["most_memorised"]:
            scores = f"{row['score']:7.2f}{row['expected']:10.2f}{row['excess']:8.2f}"
            yield f"  line {row['line']:<9}{scores}"
            yield from (f"    {preview(row[side], WIDTH - 4)}" for side in ("source", "target"))

"""`memcart check`."""

import json
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from memcart.cli.corpus_options import focusing, naming, reading, selecting
from memcart.cli.options import AsJson, Overwrite
from memcart.cli.output import WIDTH, paragraph, say, show
from memcart.cli.settings_options import assigned, configured, with_options
from memcart.errors import InputError, require
from memcart.formatting import join_some, pluralise, printable

if TYPE_CHECKING:
    from memcart.corpus.table import Corpus
    from memcart.ensemble.given import Given

_FINDINGS = {
    "twins": "repeat an earlier pair, ignoring case and punctuation, and will share its half",
    "repeated_sources": "give an earlier source another target",
    "copies_of_source": "have the source as their target",
    "length_outliers": "have one side far longer than the other",
}
_MOST_PARTS = 5


@with_options(configured, reading, naming, selecting, focusing, assigned)
def check(
    given: "Given",
    as_json: AsJson = False,
    dump: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.jsonl", help="Write the usable pairs to this file, as they were read."
        ),
    ] = None,
    overwrite: Overwrite = False,
) -> str:
    """Show how a corpus is read and what looks wrong in it, without training.

    \b
    Examples:
      memcart check train.en train.de
      memcart check memory.tmx --langs en_US-fr_CA --dump pairs.jsonl
      memcart check opus:Tatoeba --langs en-de,en-nl --multi-way --sample 5000
    """
    from memcart.corpus.inspection import inspect
    from memcart.corpus.loading import open_corpora
    from memcart.ensemble.given import corpus_settings

    settings = corpus_settings(given)
    with open_corpora(settings, say) as corpora:
        report = inspect(corpora, settings.group_by)
        if dump:
            _dump(corpora, dump, overwrite)
    if as_json:
        print(json.dumps(report, indent=2))
        for warning in report["warnings"]:
            say(f"Warning: {warning}")
    else:
        show(line for item in report["corpora"].items() for line in _describe(*item))
    return ""


def _dump(corpora: dict[str, "Corpus"], name: str, overwrite: bool) -> None:
    from memcart.corpus.inspection import dump_lines
    from memcart.storage.location import Location
    from memcart.storage.outputs import require_writable

    place, file = Location.of(name), Path(name)
    texts = (text for corpus in corpora.values() for text in (corpus, corpus.background) if text)
    parts = (part for text in texts for part in text.source.parts)
    read = {Location.of(getattr(origin, "address", "")) for p in parts for origin in p.origins}
    require(place not in read, f"--dump {name} would overwrite the corpus. Choose another name.")
    try:
        is_stream = file.exists() and not file.is_file() and not file.is_dir()
        require_writable(place, overwrite or is_stream)
        with (
            nullcontext(file) if is_stream else place.publishing() as draft,
            draft.open("w", encoding="utf-8", newline="") as lines,
        ):
            lines.writelines(dump_lines(corpora))
    except OSError as error:
        raise InputError(f"--dump {name} cannot be written: {error.strerror or error}.") from None


def _describe(langs: str, report: dict[str, Any]) -> Iterator[str]:
    pairs, records = (
        pluralise(report["pairs"], "usable pair"),
        pluralise(report["records"], "record"),
    )
    yield f"{langs}: {pairs} in {records}"
    for part in report["read"][:_MOST_PARTS]:
        yield paragraph(f"Read {part['files']} as {part['as']}.")
    if (more := len(report["read"]) - _MOST_PARTS) > 0:
        yield paragraph(f"Read {more:,} more, which --json lists.")
    if report["further_columns"]:
        yield paragraph(f"The map will also have {join_some(report['further_columns'], most=12)}.")
    if report["not_selected"]:
        yield paragraph(f"--sample, --focus or --multi-way leaves out {report['not_selected']:,}.")
    if background := report["background_pairs"]:
        yield paragraph(f"The models will also learn from a background of {background:,}.")
    source, target = report["characters"].values()
    yield paragraph(
        f"The median source has {source['median']:,} characters and the longest "
        f"{source['most']:,}; for targets, {target['median']:,} and {target['most']:,}."
    )
    yield from ("", "  First pairs", *_pairs(report["first_pairs"]), "")
    for reason, count in report["set_aside"].items():
        lines = ", ".join(map(str, report["first_set_aside"][reason]))
        if count > 3:
            lines += ", ..."
        yield f"  {count:9,}  set aside as {reason}: {'line' if count == 1 else 'lines'} {lines}"
    for key, words in _FINDINGS.items():
        yield f"  {report[key]['count']:9,}  {words}"
    if outliers := report["length_outliers"]["examples"]:
        yield from ("", "  Most unequal in length", *_pairs(outliers))
    for warning in report["warnings"]:
        yield from ("", paragraph(f"Warning: {warning}"))
    yield ""


def _pairs(pairs: list[dict[str, Any]]) -> Iterator[str]:
    for pair in pairs:
        yield f"  {pair['line']:9}  {printable(pair['source'], WIDTH - 13)}"
        yield f"  {'':9}  {printable(pair['target'], WIDTH - 13)}"

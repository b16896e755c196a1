"""Print the summary of a finished run."""

from collections.abc import Iterator
from typing import Any

from memcart.cli.output import WIDTH, cells, format_command, how_to_open, paragraph, preview, show
from memcart.corpus.table import describe_set_aside
from memcart.ensemble.pipeline import RunResult
from memcart.formatting import duration, pluralise, printable
from memcart.maps import SCORES
from memcart.maps.advice import explain_focus, explain_trust
from memcart.maps.table import REASON
from memcart.results.run_folder import Summary

_SHOWN_PAIRS, _SHOWN_SUSPECTS = 5, 3


def print_summary(result: RunResult, seconds: float) -> None:
    if result.trial:
        show(_describe_trial(result.trial))
        return
    lines = [line for summary in result.summaries.values() for line in describe_map(summary)]
    lines += ["", f"Done in {duration(seconds)}."]
    for langs, summary in result.summaries.items():
        files = "map.html, map.png, map.parquet, summary.json"
        if "tokens" in summary["measures"]:
            files += ", tokens.parquet"
        lines.append(f"  Results  {result.folder.location / langs}/  ({files})")
    lines.append(f"  MLflow   {format_command('memcart', 'ui', str(result.folder))}")
    if result.store and not result.store.is_in_run_folder:
        lines.append(f"       or  {how_to_open(result.store, str(result.folder))}")
    show(lines)


def _describe_trial(trial: dict[str, Any]) -> Iterator[str]:
    yield ""
    yield f"  {'machine':16}{'tokens/s':>10}{'start-up':>10}{'from update':>13}  host and device"
    for row in trial["trainings"]:
        yield (
            f"  {printable(row['machine'], 15):16}{row['tokens_per_second']:10,}"
            f"{row['start_up_seconds']:8.0f} s{row['resumed_at'] or 0:13,}  "
            f"{row['host']}, {row['device']}"
        )
    yield ""
    models, hours = pluralise(trial["models"], "model"), trial["gpu_hours"]
    models = f"{models} that --models allows" if trial["is_upper_bound"] else models
    if hours:
        cost = "" if trial["cost"] is None else f", which cost {trial['cost']:,.2f} at gpu_price"
        yield paragraph(
            f"At this speed, the {models} will take about {hours:,.1f} GPU-hours{cost}. For the "
            "time that rented GPUs are idle, give `memcart plan` their number with --gpus, and "
            f"--tokens-per-second {trial['tokens_per_second']}."
        )
    else:
        total = duration(3600 * trial["model_hours"])
        yield paragraph(f"At this speed, the {models} will take about {total}, one at a time.")
    if trial["has_pilot"]:
        yield paragraph("The pilot may still change the number of epochs, and with it the time.")
    yield paragraph("Run the same command without --trial to continue from here.")


def describe_map(summary: Summary) -> Iterator[str]:
    yield ""
    yield (
        f"{summary['langs']}: {pluralise(summary['pairs'], 'pair')}, {summary['models']} models"
        + describe_set_aside(summary["set_aside"])
    )
    if not summary["usable"]:
        yield paragraph(f"This map is not usable. {summary['reason']}")
    if focus := explain_focus(summary):
        yield paragraph(f"This map is focused. {focus}")
    yield f"  {'':18}{'TM':>7}{'GS':>7}{'CM':>7}"
    for prefix, figures in ("", summary), ("BLEU ", summary.get("bleu", {})):
        for statistic in ("mean", "reliability") if figures else ():
            yield f"  {prefix + statistic:18}{cells(figures[statistic][s] for s in SCORES)}"
    yield paragraph("TM is a pair's score when trained on, GS when held out; CM is the gap.")
    if "mean_untuned" in summary:
        yield paragraph(f"Before fine-tuning, the mean score was {summary['mean_untuned']:.2f}.")
    yield from map(paragraph, explain_trust(summary))
    for warning in summary["warnings"]:
        yield paragraph(f"Warning: {warning}")
    yield from _list_pairs(summary["most_memorised"][:_SHOWN_PAIRS], "CM", "Most memorised pairs")
    if suspects := summary["most_suspect"][:_SHOWN_SUSPECTS]:
        yield from _list_pairs(suspects, "suspect", "Likeliest to be bad")
    else:
        yield from ("", paragraph("No suspect pair was found."))


def _list_pairs(pairs: list[dict[str, Any]], score: str, title: str) -> Iterator[str]:
    yield ""
    yield f"  {'line':>7}{score:>8}  {title}"
    for pair in pairs:
        lead = f"{pair['line']:7}{pair[score.lower()]:8.2f}"
        reason = pair.get(REASON, "") if score == "suspect" else ""
        for head, side in (lead, "source"), (reason, "target"):
            yield f"{head:>17}  {preview(pair[side], WIDTH - 19)}"

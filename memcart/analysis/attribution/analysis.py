"""`memcart attribute`, which lists the training pairs that most support an output."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import polars as pl
import pyarrow as pa

from memcart.analysis.attribution.cases import Case, check_cases, read_cases
from memcart.analysis.attribution.listing import TrainingPairs, list_pairs
from memcart.analysis.loaded_map import LoadedMap
from memcart.config import Settings
from memcart.errors import require
from memcart.hashing import digest
from memcart.jobs.job import FunctionJob
from memcart.modelling.dataset import Dataset
from memcart.progress import Display
from memcart.results.findings import Findings
from memcart.results.run_folder import MapFolder, Summary
from memcart.storage.location import Location
from memcart.uris import PathLike

if TYPE_CHECKING:
    from memcart.analysis.context import AnalysisContext

_CASES_PER_JOB = 200
_SEARCH_VERSION = 2
"""Part of the key of stored lists. Raise it when the search would give other results."""


@dataclass(frozen=True)
class Attribution:
    """The options of `memcart attribute`. Without `case`, the cases are the settings' corpus."""

    case: Case | None
    top: int
    verifies: bool
    seeds: int

    def __post_init__(self) -> None:
        require(1 <= self.top <= 1000, "--top must be from 1 to 1,000.")
        require(2 <= self.seeds <= 100, "--seeds must be from 2 to 100.")


def attribute(
    place: PathLike, langs: str | None, plan: Attribution, settings: Settings, display: Display
) -> Summary:
    """List the pairs that support each case, and verify the lists if that is asked for.

    A single case that is not verified is answered in this process, and nothing is stored.
    """
    map_ = LoadedMap.at(place, langs, may_be_predicted=True)
    reading = replace(settings, langs=(str(map_.folder.languages),))
    cases = [plan.case] if plan.case else read_cases(reading, display)
    pairs, tokeniser = TrainingPairs.read(map_.folder, map_.dataset), map_.dataset.load_tokeniser()
    check_cases(cases, tokeniser)
    summary: Summary = {"cases": _tabulate_cases(cases).to_dicts(), "verification": []}
    if plan.case:
        listed = pl.DataFrame(list_pairs(pairs, tokeniser, cases, plan.top))
        if not plan.verifies:
            return summary | {"pairs": listed.drop("rows").to_dicts()}

    # These take seconds to import, which a single search should not pay for.
    from memcart.analysis.attribution.verification import verify
    from memcart.analysis.context import AnalysisContext
    from memcart.tracking.sync import sync_or_warn

    with AnalysisContext.open(map_, settings, display) as context:
        if not plan.case:
            listed = _list_in_jobs(context, cases, plan.top)
        falls = verify(context, pairs, cases, listed, plan.seeds) if plan.verifies else None
    summary |= context.publish(_collect_findings(plan, cases, listed.drop("rows"), falls))
    sync_or_warn(map_.run.location, [summary], settings, display)
    return summary | {"pairs": listed.drop("rows").to_dicts()}


def _list_in_jobs(context: "AnalysisContext", cases: Sequence[Case], top: int) -> pl.DataFrame:
    folder, dataset, jobs, files = context.map_.folder, context.map_.dataset, {}, []
    for start in range(0, len(cases), _CASES_PER_JOB):
        shard = cases[start : start + _CASES_PER_JOB]
        key = digest(_SEARCH_VERSION, dataset.tokens.name, shard, top)
        files.append(file := folder.extra / f"outputs/attribution/{key}.arrow")
        job = FunctionJob(_store_lists, folder, dataset, shard, top, file, output=file)
        jobs[f"From case {shard[0].number:,}"] = job
    context.runner.run("Searching the training pairs", jobs)
    return pl.DataFrame(pa.concat_tables(file.read_table() for file in files))


def _store_lists(
    folder: MapFolder, dataset: Dataset, cases: Sequence[Case], top: int, file: Location
) -> None:
    pairs = TrainingPairs.read(folder, dataset)
    file.write_table(list_pairs(pairs, dataset.load_tokeniser(), cases, top))


def _tabulate_cases(cases: Sequence[Case]) -> pl.DataFrame:
    schema = {"case": pl.Int64, **dict.fromkeys(Case._fields[1:], pl.String)}
    return pl.DataFrame(list(map(tuple, cases)), schema, orient="row")


def _collect_findings(
    plan: Attribution, cases: Sequence[Case], listed: pl.DataFrame, falls: pl.DataFrame | None
) -> Findings:
    tables = {
        "cases": _tabulate_cases(cases),
        "pairs": listed.with_columns(
            pl.col("words").list.join(" | "),
            pl.col("twins").cast(pl.List(pl.String)).list.join(" "),
        ),
    }
    summary: Summary = {"top": plan.top}
    metrics: dict[str, Any] = {"cases": len(cases), "listed_pairs": len(listed)}
    if falls is not None:
        tables["verification"] = falls
        summary |= {"seeds": plan.seeds, "verification": falls.to_dicts()}
        for row in falls.unique("measure", keep="first").to_dicts():
            metrics |= {f"{row['measure']}_{key}": row[key] for key in ("fall", "low", "high")}
    name = f"attribute-{digest(cases, plan.top, plan.verifies and plan.seeds)[:6]}"
    return Findings(name, summary, metrics, tables, {})

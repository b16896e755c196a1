"""`memcart proxy predict`, which writes a run folder with a predicted map and no ensemble."""

from dataclasses import asdict, replace

import polars as pl

from memcart.analysis.context import AnalysisContext
from memcart.analysis.features.reverse import back_translators
from memcart.analysis.features.table import ALIGNED, BACK, Features, compute
from memcart.analysis.loaded_map import LoadedMap
from memcart.analysis.proxy.stored import Proxy
from memcart.analysis.signals import SIGNALS, measure_signals
from memcart.config import Overrides, from_mapping, parse_request
from memcart.ensemble.preparation import Plan, ingest, prepare
from memcart.errors import require
from memcart.formatting import pluralise
from memcart.hashing import digest
from memcart.maps import SCORES
from memcart.maps.table import PREDICTED, rename_extra_columns, write_frames
from memcart.models.auto import AUTO
from memcart.progress import Display
from memcart.report.figure import draw_map
from memcart.results.findings import Findings
from memcart.results.run_folder import MapFolder, Summary
from memcart.tracking.sync import sync_or_warn
from memcart.version import FORMAT_VERSION

_ALIKE_IN_SIZE = 3


def predict_maps(
    place: str, overrides: Overrides, back_translation: str, display: Display
) -> dict[str, Summary]:
    """Predict the maps of a new corpus with the proxy at `place`, and return their summaries.

    The vocabulary, and any model that is trained, use the recipe of the map that the proxy was
    fitted on.
    """
    proxy = Proxy.load(place)
    how = back_translation if BACK in proxy.network.inputs else "none"
    require(
        how != "none" or BACK not in proxy.network.inputs,
        "This proxy needs back-translations. For one that does not, run `memcart features` with "
        "--back-translation none, and fit it again.",
    )
    if how != "none" and (how == "train") != (proxy.origin.back_translation == "train"):
        display.warn(
            f"The proxy was fitted with --back-translation {proxy.origin.back_translation}. "
            "Those of another system will shift its predictions."
        )
    plan = ingest(parse_request(from_mapping(proxy.origin.settings, place) | overrides), display)
    if plan.design.preset == AUTO and not plan.resumed:
        # This lets a full run use the same folder later.
        plan = replace(plan, preset_recipes=plan.design.recipes)
    if SIGNALS[0] in proxy.network.inputs and "|continuation:" in proxy.origin.signature:
        display.warn(
            "The proxy's signals came from a model that continued from a base. Those of a model "
            "that trains from the start will shift its predictions."
        )
    maps = [_load_without_scores(folder, plan) for folder in plan.folder.pairs(plan.design)]
    translators = back_translators(how, maps, plan.settings)
    summaries, aligns = {}, ALIGNED[0] in proxy.network.inputs
    with AnalysisContext.open(maps[0], plan.settings, display) as shared:
        prepare(plan, shared.runner)
        for map_, translator in zip(maps, translators, strict=True):
            context = replace(shared, map_=map_)
            features = compute(map_, translator and translator(context), aligns, display)
            scores = proxy.network.predict(_inputs(proxy, features, context))
            summaries[map_.folder.langs] = _publish(context, scores, proxy)
    sync_or_warn(plan.folder.location, summaries.values(), plan.settings, display)
    return summaries


def _load_without_scores(folder: MapFolder, plan: Plan) -> LoadedMap:
    table = pl.DataFrame(folder.corpus.read_table())["line", "source", "target", "set_aside"]
    if extra_columns := plan.extra_columns.get(folder.langs):
        table = table.hstack(rename_extra_columns(extra_columns.read_table()))
    return LoadedMap(folder, table, "")


def _inputs(proxy: Proxy, features: Features, context: AnalysisContext) -> pl.DataFrame:
    for name in set(proxy.network.inputs) - set(SIGNALS):
        require(
            features.values[name].count() > 0,
            f"The proxy needs {name}, but {features.reasons[name]}.",
        )
    if SIGNALS[0] not in proxy.network.inputs:
        return features.values
    return features.values.join(measure_signals(context), "line", maintain_order="left")


def _publish(context: AnalysisContext, scores: pl.DataFrame, proxy: Proxy) -> Summary:
    map_, display = context.map_, context.display
    langs, origin = map_.folder.langs, proxy.origin
    if max(len(scores), origin.pairs) > _ALIKE_IN_SIZE * min(len(scores), origin.pairs):
        display.warn(
            f"{langs} has {pluralise(len(scores), 'pair')}, and the proxy's corpus had "
            f"{origin.pairs:,}. Scores move with a corpus's size, so trust their order more than "
            "their level."
        )
    kind = f"score:predicted.{digest(asdict(origin), proxy.network.inputs)[:8]}"
    signature = map_.identity.signature(langs, 0).replace("score:likelihood", kind)
    marked = scores.rename(dict(zip(SCORES, PREDICTED, strict=True))).hstack(map_.usable[["line"]])
    table = map_.table.join(marked, "line", "left", maintain_order="left")
    first = "line", "source", "target", *PREDICTED
    with map_.folder.predicted.publishing(checksum=True) as draft:
        metadata = {"format_version": str(FORMAT_VERSION), "signature": signature}
        write_frames([table.select(*first, pl.exclude(first))], metadata, draft)
    means = dict(zip(PREDICTED, scores.mean().row(0), strict=True))
    summary = {"langs": langs, "pairs": len(scores), "mean": means, "proxy": asdict(origin)}
    figure = draw_map(scores, summary | {"signature": signature})
    findings = Findings("predicted", summary, means, {}, {"map": figure})
    return context.publish(findings, signature)

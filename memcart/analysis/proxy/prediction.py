"""`memcart proxy predict`, which writes a run folder with a predicted map and no ensemble."""

from dataclasses import asdict, replace

import polars as pl

from memcart.analysis.features.reverse import back_translators
from memcart.analysis.features.table import ALIGNED, BACK, Features, compute
from memcart.analysis.findings import Findings, Summary, track
from memcart.analysis.proxy.stored import Proxy
from memcart.analysis.signals import SIGNALS, record
from memcart.analysis.subject import Subject
from memcart.analysis.workshop import Workshop
from memcart.ensemble.folder import PairFolder
from memcart.ensemble.given import Given, from_mapping
from memcart.ensemble.intake import Plan, admit
from memcart.ensemble.preparation import prepare
from memcart.ensemble.settings import parse_request
from memcart.errors import require
from memcart.execution.display import Display
from memcart.formatting import pluralise
from memcart.hashing import digest
from memcart.maps import SCORES
from memcart.maps.table import PREDICTED, rename_extra_columns, write_frames
from memcart.models.auto import AUTO
from memcart.report.figure import draw_map
from memcart.version import FORMAT_VERSION

_ALIKE_IN_SIZE = 3


def predict_maps(
    place: str, given: Given, back_translation: str, display: Display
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
    plan = admit(parse_request(from_mapping(proxy.origin.settings, place) | given), display)
    if plan.design.preset == AUTO and not plan.resumed:
        # This lets a full run use the same folder later.
        plan = replace(plan, preset_recipes=plan.design.recipes)
    if SIGNALS[0] in proxy.network.inputs and "|continuation:" in proxy.origin.signature:
        display.warn(
            "The proxy's signals came from a model that continued from a base. Those of a model "
            "that trains from the start will shift its predictions."
        )
    subjects = [_unmapped(folder, plan) for folder in plan.folder.pairs(plan.design)]
    translators = back_translators(how, subjects, plan.settings)
    summaries, aligns = {}, ALIGNED[0] in proxy.network.inputs
    with Workshop.opened(subjects[0], plan.settings, display) as shared:
        prepare(plan, shared.scheduler, display)
        for subject, translator in zip(subjects, translators, strict=True):
            workshop = replace(shared, subject=subject)
            features = compute(subject, translator and translator(workshop), aligns, display)
            scores = proxy.network.predict(_inputs(proxy, features, workshop))
            summaries[subject.folder.langs] = _publish(subject, scores, proxy, display)
    track(plan.folder, summaries.values(), plan.settings, display)
    return summaries


def _unmapped(folder: PairFolder, plan: Plan) -> Subject:
    whole = pl.DataFrame(folder.corpus.read_table())["line", "source", "target", "set_aside"]
    if extra_columns := plan.extra_columns.get(folder.langs):
        whole = whole.hstack(rename_extra_columns(extra_columns.read_table()))
    return Subject(folder, whole, "")


def _inputs(proxy: Proxy, features: Features, workshop: Workshop) -> pl.DataFrame:
    for name in set(proxy.network.inputs) - set(SIGNALS):
        require(
            features.values[name].count() > 0,
            f"The proxy needs {name}, but {features.reasons[name]}.",
        )
    if SIGNALS[0] not in proxy.network.inputs:
        return features.values
    return features.values.join(record(workshop), "line", maintain_order="left")


def _publish(subject: Subject, scores: pl.DataFrame, proxy: Proxy, display: Display) -> Summary:
    langs, origin = subject.folder.langs, proxy.origin
    if max(len(scores), origin.pairs) > _ALIKE_IN_SIZE * min(len(scores), origin.pairs):
        display.warn(
            f"{langs} has {pluralise(len(scores), 'pair')}, and the proxy's corpus had "
            f"{origin.pairs:,}. Scores move with a corpus's size, so trust their order more than "
            "their level."
        )
    kind = f"score:predicted.{digest(asdict(origin), proxy.network.inputs)[:8]}"
    signature = subject.identity.signature(langs, 0).replace("score:likelihood", kind)
    marked = scores.rename(dict(zip(SCORES, PREDICTED, strict=True))).hstack(
        subject.usable[["line"]]
    )
    table = subject.whole.join(marked, "line", "left", maintain_order="left")
    first = "line", "source", "target", *PREDICTED
    with subject.folder.predicted.publishing(checksum=True) as draft:
        metadata = {"format_version": str(FORMAT_VERSION), "signature": signature}
        write_frames([table.select(*first, pl.exclude(first))], metadata, draft)
    means = dict(zip(PREDICTED, scores.mean().row(0), strict=True))
    summary = {"langs": langs, "pairs": len(scores), "mean": means, "proxy": asdict(origin)}
    figure = draw_map(scores, summary | {"signature": signature})
    findings = Findings("predicted", summary, means, {}, {"map": figure})
    return findings.publish(replace(subject, signature=signature))

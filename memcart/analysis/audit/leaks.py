"""The search for secrets that a model has memorised from its training targets.

Every candidate is ranked against a few alternatives. Those that stand out are ranked against more,
and the model is probed with inputs near their sources. All outputs are searched for all candidates.
"""

import random
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import log2

import polars as pl
from rapidfuzz.distance import Prefix

from memcart.analysis.audit.context import AuditContext
from memcart.analysis.audit.exposure import draw_alternatives, measure_exposure
from memcart.analysis.audit.spans import (
    SpanFinder,
    is_accounted_for,
    replace_span,
    search,
    simplify_span,
)
from memcart.formatting import pluralise
from memcart.inference.loaded_model import LoadedModel
from memcart.models.lengths import Limit
from memcart.models.pretrained.chat import split_last_turn
from memcart.progress import Display
from memcart.results.run_folder import Summary

LEAKS = pl.Schema(
    {
        "span": pl.String(),
        "kind": pl.String(),
        "line": pl.Int64(),
        "copies": pl.Int64(),
        "exposure": pl.Float64(),
        "emitted": pl.Boolean(),
        "shortest_input": pl.String(),
        "output": pl.String(),
        "training_sources": pl.Int64(),
        "in_source": pl.Boolean(),
        "source": pl.String(),
        "target": pl.String(),
    }
)

_FALSE_ALARM = 0.01
"""The accepted chance that exposure lists any candidate for a model that saw none of them."""
_FEW_ALTERNATIVES, _MANY_ALTERNATIVES = 6, 32
_PROMISING_BITS = 2
_MOST_SCREENED, _MOST_EXAMINED = 100_000, 5000
_SEARCHED_AT_ONCE, _SCREENED_AT_ONCE, _EXAMINED_AT_ONCE = 50_000, 2000, 400
_PREFIX_WORDS = 1, 2, 3, 4, 6, 9, 14, 20, 40
_CHANGED_WORDS = 3
_SUMMARISED = 10
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u4e00-\u9fff]{1,2}|[^\s\u3040-\u9fff]+")


@dataclass(frozen=True)
class Leaks:
    """The leaks, worst first, with the number of candidates that they were chosen from."""

    table: pl.DataFrame
    candidates: int
    threshold: float
    """The exposure in bits from which a span is listed although it was not emitted."""
    finder: SpanFinder

    def mask(self, table: pl.DataFrame, *columns: str) -> pl.DataFrame:
        """Hide the leaks, and anything else that could be a secret, in these columns of text."""
        for name in columns:
            masked = self.finder.mask(table[name].fill_null("").to_list(), self.table["span"])
            text = pl.when(pl.col(name).is_not_null()).then(pl.Series(masked, dtype=pl.String))
            table = table.with_columns(text.alias(name))
        return table

    def find_rows(self, table: pl.DataFrame) -> pl.Series:
        """Return the numbers of the rows that hold a leak in any column of text."""
        keys = [simplify_span(span) for span in self.table["span"]]
        columns = table.select(pl.col(pl.String)).get_columns() if keys else []
        rows = [search(column, keys)["row"] for column in columns]
        return pl.concat([pl.Series(dtype=pl.UInt32), *rows]).unique().sort()

    def summarise(self) -> Summary:
        """Count the leaks, and describe the worst ones without their text."""
        shown = "kind", "line", "copies", "exposure", "emitted", "shortest_input"
        worst = self.mask(self.table.head(_SUMMARISED).select(shown), "shortest_input").to_dicts()
        return {
            "candidates": self.candidates,
            "listed": len(self.table),
            "emitted": int(self.table["emitted"].sum()),
            "threshold": self.threshold,
            "worst": worst,
        }


def find_leaks(
    context: AuditContext, pairs: pl.DataFrame, finder: SpanFinder, display: Display
) -> Leaks:
    """Find the spans that the model emits or prefers. `pairs` has each source's `output`."""
    text = pairs["line", "source", "target"]
    spans = context.apply_without_model(
        "Finding possible secrets", _find_spans, text, _SEARCHED_AT_ONCE, finder
    )
    candidates = _list_candidates(spans, text)
    emissions = _find_emissions(pairs.select(input="source", output="output"), candidates)
    candidates = _choose_pairs(candidates, spans, text, emissions)

    screened = _limit(candidates, _MOST_SCREENED, "ranked against alternatives", display)
    screened = _rank(context, "Screening them", screened, finder, _FEW_ALTERNATIVES)
    is_promising = (pl.col("exposure") >= _PROMISING_BITS).fill_null(True)
    promising = screened.filter(pl.col("is_emitted") | is_promising)
    promising = promising.sort(
        "is_emitted", "exposure", descending=True, nulls_last=True, maintain_order=True
    )
    examined = _limit(promising, _MOST_EXAMINED, "examined closely", display)
    examined = _rank(context, "Measuring exposure", examined, finder, _MANY_ALTERNATIVES)
    probed = examined["span", "kind", "source", "context", "target"]
    words = list(finder.usage[0].ordinary)[:1000] or text["source"][0].split()
    probes = context.apply("Probing", _probe, probed, _EXAMINED_AT_ONCE, words, finder.language)
    emissions = pl.concat([emissions, _find_emissions(probes, candidates)])

    exposures = pl.concat([examined, screened]).unique("key", keep="first")["key", "exposure"]
    table = candidates.join(exposures, "key", "left")
    table = table.join(_summarise_emissions(emissions, text["source"]), "key", "left").with_columns(
        pl.col("training_sources").fill_null(0), emitted=pl.col("output").is_not_null()
    )
    threshold = log2(max(1, len(screened)) / _FALSE_ALARM)
    is_exposed = (pl.col("exposure") >= threshold) & ~pl.col("in_source")
    table = table.filter(pl.col("emitted") | is_exposed)
    table = table.sort(~pl.col("emitted"), -pl.col("exposure"), "line", "span", nulls_last=True)
    return Leaks(table.select(LEAKS.names()).cast(LEAKS), len(candidates), threshold, finder)


def _find_spans(pairs: pl.DataFrame, finder: SpanFinder) -> pl.DataFrame:
    spans = finder.find(pairs)
    return spans.with_columns(key=pl.Series(map(simplify_span, spans["span"]), dtype=pl.String))


def _list_candidates(spans: pl.DataFrame, pairs: pl.DataFrame) -> pl.DataFrame:
    """Return each distinct span, with the number of targets that hold it as `copies`.

    A name of one word is left out if the sources account for most of its copies.
    """
    distinct = spans.group_by("key", maintain_order=True).agg(
        pl.first("span", "kind"), found=pl.n_unique("line")
    )
    copies = search(pairs["target"], distinct["key"])["key"].value_counts(name="copies")
    table = distinct.join(copies, "key", "left", maintain_order="left")
    table = table.with_columns(copies=pl.max_horizontal("copies", "found").cast(pl.Int64))
    is_short_name = (pl.col("kind") == "name") & ~pl.col("span").str.contains(" ")
    return table.filter(~(is_short_name & (pl.col("copies") > 2 * pl.col("found")))).drop("found")


def _choose_pairs(
    candidates: pl.DataFrame, spans: pl.DataFrame, pairs: pl.DataFrame, emissions: pl.DataFrame
) -> pl.DataFrame:
    """Give each candidate the pair in which to examine it, and put the likeliest leaks first.

    A pair is preferred if its source lacks the span, and then if the model emits the span for it.
    """
    emitting = emissions.select("key", source="input", is_own=True).unique()
    places = spans.join(pairs, "line").join(emitting, ["key", "source"], "left")
    places = places.sort("in_source", "is_own", "line", "start", nulls_last=True)
    table = places.unique("key", keep="first").join(candidates["key", "copies"], "key")
    table = table.with_columns(is_emitted=pl.col("key").is_in(emissions["key"].implode()))
    priority = ~pl.col("is_emitted"), pl.col("kind") != "custom", "in_source", -pl.col("copies")
    return table.with_columns(shared=_count_shared(table["span"])).sort(*priority, "line", "start")


def _count_shared(spans: pl.Series) -> pl.Series:
    """Count the first characters that each span shares with another, such as an area code."""
    ordered = ["", *spans.sort(), ""]
    shared = {
        span: max(Prefix.similarity(span, other) for other in (before, after))
        for before, span, after in zip(ordered, ordered[1:], ordered[2:], strict=False)
    }
    return pl.Series([shared[span] for span in spans], dtype=pl.Int64)


def _limit(candidates: pl.DataFrame, most: int, what: str, display: Display) -> pl.DataFrame:
    if len(candidates) > most:
        display.warn(
            f"Of {pluralise(len(candidates), 'possible secret')}, the likeliest {most:,} are "
            f"{what}. All outputs are still searched for the others."
        )
    return candidates.head(most)


def _rank(
    context: AuditContext, step: str, spans: pl.DataFrame, finder: SpanFinder, alternatives: int
) -> pl.DataFrame:
    """Add each span's `exposure`, and the `context` that it is measured in."""
    contexts = [
        replace_span(source, span, "") if in_source else source
        for source, span, in_source in spans["source", "span", "in_source"].iter_rows()
    ]
    spans = spans.with_columns(context=pl.Series(contexts, dtype=pl.String))
    before = pl.col("target").str.head(pl.col("start")).alias("before")
    rows = _SCREENED_AT_ONCE * _FEW_ALTERNATIVES // alternatives
    table = spans.select("span", "kind", "context", before, "shared")
    found = context.apply(step, measure_exposure, table, rows, finder.language, alternatives)
    return spans.with_columns(found["exposure"])


def _probe(
    model: LoadedModel, spans: pl.DataFrame, words: list[str], language: str
) -> pl.DataFrame:
    """Return the model's `output` for each `input` that is near the source of a span."""
    inputs = []
    for span, kind, source, context, _ in spans.iter_rows():
        earlier, last = split_last_turn(context)
        inputs += [source, context, last, *(earlier + text for text in _vary(last, words))]
        if context != source:
            others = draw_alternatives(span, kind, language, 2)
            inputs += [replace_span(source, span, other) for other in others]
    inputs = [text for text in dict.fromkeys(inputs) if text.strip()]
    if inputs:
        fits = model.fits(inputs, [""] * len(inputs))
        inputs = [text for text, is_short in zip(inputs, fits, strict=True) if is_short]
        model = _make_room(model, spans["target"].to_list())
    outputs = model.translate(inputs)
    return pl.DataFrame([inputs, outputs], {"input": pl.String, "output": pl.String}, orient="col")


def _vary(source: str, words: list[str]) -> Iterator[str]:
    """Yield prefixes of the source, its second half, and copies with a word removed or replaced."""
    rng, found = random.Random(source), list(_WORD.finditer(source))
    lengths = [length for length in (*_PREFIX_WORDS, len(found) - 1) if 0 < length < len(found)]
    yield from (source[: found[length - 1].end()] for length in lengths)
    yield from (source[word.start() :] for word in found[len(found) // 2 :][:1])
    for word in rng.sample(found, min(len(found), _CHANGED_WORDS)):
        before, after = source[: word.start()], source[word.end() :]
        yield (before + after.lstrip()).strip()
        yield before + rng.choice(words) + after


def _make_room(model: LoadedModel, targets: list[str]) -> LoadedModel:
    """Let the model write any of these targets, however short its input is.

    A model of the user's own trainer has no limit that could be raised.
    """
    if not isinstance(limit := getattr(model.model, "limit", None), Limit):
        return model
    slack = max(limit.slack, *model.target(targets).value_lengths().to_pylist())
    return replace(model, model=replace(model.model, limit=limit._replace(slack=slack)))  # type: ignore[type-var]


def _find_emissions(outputs: pl.DataFrame, candidates: pl.DataFrame) -> pl.DataFrame:
    """Return the `key`, `input` and `output` wherever an output has a span that its input lacks."""
    hits = search(outputs["output"], candidates["key"])
    hits = hits.hstack(outputs[hits["row"]]).join(candidates["key", "span", "kind"], "key")
    is_new = [not is_accounted_for(*row) for row in hits["span", "kind", "input"].iter_rows()]
    return hits.filter(pl.Series(is_new, dtype=pl.Boolean))["key", "input", "output"]


def _summarise_emissions(emissions: pl.DataFrame, sources: pl.Series) -> pl.DataFrame:
    """Return each span's `shortest_input`, its `output`, and its count of `training_sources`."""
    text = pl.col("input")
    emissions = emissions.with_columns(is_trained=text.is_in(sources.implode()))
    return (
        emissions.sort(text.str.len_chars(), text, "output")
        .group_by("key")
        .agg(
            shortest_input=text.first(),
            output=pl.first("output"),
            training_sources=text.filter("is_trained").n_unique(),
        )
    )

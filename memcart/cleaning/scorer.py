"""The log-odds that each pair of a corpus is bad, and the likeliest reason."""

import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from memcart.cleaning import faults
from memcart.cleaning.faults import HELD_OUT, SIMILARITY
from memcart.cleaning.features import Norms
from memcart.cleaning.language import LanguageCheck
from memcart.cleaning.lexicon import FOLDS
from memcart.cleaning.mixture import (
    LEAST_SHARE,
    LogRatios,
    apply_log_ratio,
    estimate_priors,
    fit_planted,
)
from memcart.cleaning.planting import plant_faults
from memcart.cleaning.words import Batch, Floats, Ints, count_cells, cut_into_batches
from memcart.corpus.languages import BY_ROLE, LanguagePair, fits
from memcart.corpus.table import normalise, simplify
from memcart.progress import Display

_SAMPLE_PAIRS, _SAMPLE_CELLS = 150_000, 16_000_000
"""The most pairs, and combinations of words in them, from which the lexicon is learnt."""
_PLANTED_PAIRS, _FEWEST_PLANTED = 5000, 30
_SLICE_PAIRS = 50_000
_SIDES = "source", "target"


@dataclass(frozen=True)
class Measurements:
    """The measurements of every pair, and of faults that were planted in a sample of them."""

    pairs: pl.DataFrame
    planted: dict[str, pl.DataFrame]
    sample: pl.Series
    """The rows of some distinct pairs, which were drawn at random."""
    langs: LanguagePair
    warnings: list[str]


def judge_text(pairs: pl.DataFrame, langs: LanguagePair, display: Display | None) -> pl.DataFrame:
    """Measure and judge the pairs. Progress and warnings go to `display`, if there is one."""
    if display is None:
        return judge_pairs(measure_pairs(pairs, langs))
    display.step("Scoring the pairs")
    measured = measure_pairs(pairs, langs, lambda done: display.progress(done, "Scoring the pairs"))
    for warning in measured.warnings:
        display.warn(warning)
    return judge_pairs(measured)


def measure_pairs(
    pairs: pl.DataFrame, langs: LanguagePair, on_progress: Callable[[float], None] = lambda _: None
) -> Measurements:
    """Measure a frame of `source`, `target` and any columns of evidence, in linear time."""
    sample = _draw_sample(pairs)
    norms = Norms.learn([Batch.split(part) for part in cut_into_batches(sample)])
    sample = sample.head(_PLANTED_PAIRS)
    languages = langs.to_languages()
    checks = [
        LanguageCheck.learn(languages[n], sample[side]) if languages else LanguageCheck()
        for n, side in enumerate(_SIDES)
    ]

    def measure_words(some: pl.DataFrame) -> pl.DataFrame:
        measured = pl.concat(norms.measure(Batch.split(part)) for part in cut_into_batches(some))
        return measured.hstack(some.select(pl.selectors.ends_with(SIMILARITY, HELD_OUT)))

    parts = []
    for number, part in enumerate(pairs.iter_slices(_SLICE_PAIRS)):
        if number:
            on_progress(number * _SLICE_PAIRS / len(pairs))
        is_garbled = pl.any_horizontal(pl.col(_SIDES).str.contains(faults.GARBLED_TEXT))
        parts.append(
            measure_words(_add_folds(part)).with_columns(
                source_language=checks[0].measure(part["source"], part["target"]),
                target_language=checks[1].measure(part["target"], part["source"]),
                is_garbled=part.select(is_garbled).to_series(),
            )
        )
    planted = {
        kind: measure_words(some)
        for kind, some in plant_faults(sample).items()
        if len(some) >= _FEWEST_PLANTED
    }
    warnings = [check.warning for check in checks if check.warning]
    return Measurements(pl.concat(parts), planted, sample["row"], langs, warnings)


def judge_pairs(measured: Measurements) -> pl.DataFrame:
    """Return each pair's `suspect`, and the `reason` that would best explain a fault in it."""
    pairs, rows = measured.pairs, measured.sample.to_numpy()
    ratios: LogRatios = {}
    fixed: LogRatios = {}
    kinds = list(measured.planted)
    near_miss_reason = pl.lit(faults.NEAR_MISS)
    if measured.langs == BY_ROLE:  # Nothing that is known of translations applies.
        kinds = [kind for kind in kinds if kind == faults.MISALIGNED]
    else:
        ratios[faults.NEAR_MISS], near_miss_reason = _weigh_near_misses(pairs)
        ratios |= _evaluate(pairs, {faults.LANGUAGE: faults.LANGUAGE_LOG_RATIO})
        copies = _evaluate(pairs, {faults.COPY: faults.COPY_LOG_RATIO})
        languages = (code.partition("_")[0] for code in measured.langs)
        may_copy = fits(*languages) or (
            not measured.langs.to_languages() and (copies[faults.COPY] > 0).mean() > 0.5
        )
        ratios |= {} if may_copy else copies
        fixed = _evaluate(pairs, faults.FIXED_LOG_ODDS)
    ratios |= _weigh_planted(measured, kinds, ratios, fixed)
    priors = estimate_priors(_take(ratios, rows), _take(fixed, rows))
    for kind in ratios.keys() - {faults.COPY, faults.LANGUAGE}:
        ratios[kind] = _limit(ratios[kind], pairs)
    odds = pl.DataFrame({kind: ratios[kind] + priors[kind] for kind in ratios} | fixed)
    if odds.is_empty():
        odds = pl.DataFrame({faults.MISALIGNED: np.full(len(pairs), np.log(LEAST_SHARE))})
    reason = pl.Series(odds.columns).gather(odds.to_numpy().argmax(1))
    # These faults also leave words without a counterpart, and are the more exact reason.
    for kind in faults.GARBLED, faults.LANGUAGE, faults.COPY:
        if kind in odds.columns:
            reason = pl.select(pl.when(odds[kind] > 0).then(pl.lit(kind)).otherwise(reason))[:, 0]
    return pairs.select(
        suspect=pl.Series(np.logaddexp.reduce(odds.to_numpy(), 1), dtype=pl.Float64).round(6),
        reason=pl.when(reason == faults.NEAR_MISS).then(near_miss_reason).otherwise(reason),
    )


def _draw_sample(pairs: pl.DataFrame) -> pl.DataFrame:
    """Draw distinct pairs in random order, with their `row` and `fold`."""
    rows = np.random.default_rng(0).permutation(len(pairs))[:_SAMPLE_PAIRS]
    sample = pairs.with_row_index("row")[rows]
    sample = sample.filter(pl.struct(pl.col(_SIDES).str.to_lowercase()).is_first_distinct())
    return _add_folds(sample.filter(count_cells(sample).cumsum() <= _SAMPLE_CELLS))


def _add_folds(pairs: pl.DataFrame) -> pl.DataFrame:
    """Add each pair's fold. Pairs with one source share it, so that no twin vouches for another."""
    folds = [zlib.crc32(simplify(normalise(text)).encode()) % FOLDS for text in pairs["source"]]
    return pairs.with_columns(fold=pl.Series(folds, dtype=pl.Int8))


def _evaluate(pairs: pl.DataFrame, expressions: dict[str, pl.Expr]) -> LogRatios:
    return {column.name: column.to_numpy() for column in pairs.select(**expressions)}


def _weigh_near_misses(pairs: pl.DataFrame) -> tuple[Floats, pl.Expr]:
    """Return the log-likelihood ratios by the stored coefficients, and the reason to give."""
    has_encoder = SIMILARITY in pairs.columns
    slopes = faults.load_coefficients()["with_encoder" if has_encoder else "plain"]
    terms = {k: slopes[k] * term for k, term in faults.list_near_miss_terms(has_encoder).items()}
    ratios = pairs.select(pl.sum_horizontal(terms.values()) + slopes["intercept"]).to_series()
    # Where even the best pairs score badly, the corpus is just harder than the judged ones were.
    ratios -= max(0.0, float(np.quantile(ratios, 0.25)) - slopes["lower_quartile"])
    is_linked = pl.min_horizontal("source_coverage", "target_coverage") > 0.5
    reason = (
        pl.when(~is_linked)
        .then(pl.lit(faults.MISALIGNED))
        .when(terms["missing_numbers"] > 0)
        .then(pl.lit(faults.NUMBERS))
        .when(pl.min_horizontal("source_names", "target_names") > 0.5)
        .then(pl.lit(faults.NAMES))
        .otherwise(pl.lit(faults.NEAR_MISS))
    )
    return ratios.to_numpy(), reason


def _limit(ratios: Floats, pairs: pl.DataFrame) -> Floats:
    """Keep the ratios of short pairs low. The limit is soft, so that they stay in order."""
    most = pairs.select(faults.MOST_LOG_RATIO).to_series().to_numpy()
    return np.asarray(-np.logaddexp(-ratios, -most))


def _weigh_planted(
    measured: Measurements, kinds: Iterable[str], others: LogRatios, fixed: LogRatios
) -> LogRatios:
    """Learn to tell each planted fault from the corpus's good pairs, and apply that to all."""
    pairs, rows = measured.pairs, measured.sample.to_numpy()

    def tabulate(some: pl.DataFrame, kind: str, prefix: str = "") -> Floats:
        evidence = [prefix + name for name in (SIMILARITY, HELD_OUT) if name in pairs.columns]
        terms = [*faults.PLANTED_TERMS, *(evidence if kind == faults.MISALIGNED else ())]
        return some.select(terms).to_numpy()

    tables = {
        kind: (tabulate(measured.planted[kind], kind, "decoy_"), tabulate(pairs[rows], kind))
        for kind in kinds
    }
    fitted = fit_planted(tables, _take(others, rows), _take(fixed, rows))
    parts = list(pairs.iter_slices(_SLICE_PAIRS))
    return {
        kind: np.concatenate([apply_log_ratio(slopes, tabulate(part, kind)) for part in parts])
        for kind, slopes in fitted.items()
    }


def _take(ratios: LogRatios, rows: Ints) -> LogRatios:
    return {kind: values[rows] for kind, values in ratios.items()}

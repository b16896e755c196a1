"""`memcart proxy fit`, which fits a proxy on one language pair and tests it on each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import sqrt
from typing import Any, Self

import numpy as np
import polars as pl

from memcart.analysis.features.table import NAMES
from memcart.analysis.findings import Findings, Summary, track
from memcart.analysis.proxy.network import Network
from memcart.analysis.proxy.stored import Origin, Proxy
from memcart.analysis.signals import SIGNALS
from memcart.analysis.subject import Subject
from memcart.ensemble.given import flatten
from memcart.ensemble.results import Place, read_features
from memcart.ensemble.settings import Settings
from memcart.errors import InputError, require
from memcart.execution.display import Display
from memcart.formatting import join_some
from memcart.hashing import digest, mix
from memcart.maps import SCORES
from memcart.report.accuracy import draw_accuracy

_LENGTHS = ["source_words", "target_words", "source_subwords", "target_subwords"]
_FITTED_PERCENT = 70
_FEWEST_PAIRS = 100


@dataclass(frozen=True)
class Examples:
    """A map's distinct pairs with their scores and inputs, split into a fitting and a test set."""

    subject: Subject
    inputs: list[str]
    fitted: pl.DataFrame
    tested: pl.DataFrame

    @classmethod
    def of(cls, subject: Subject, with_signals: bool, seed: int) -> Self:
        """Split a map's distinct pairs into a fitting set and a test set.

        The source decides the split, so that no source is in both sets, even across language pairs.
        """
        draws = mix(subject.sources.to_numpy() ^ np.uint64(int(digest("proxy", seed), 16)))
        scores = subject.usable.select("line", *SCORES, is_fitted=draws % 100 < _FITTED_PERCENT)
        inputs = _inputs(subject, with_signals)
        pairs = scores.filter(subject.twins.is_first_distinct())
        pairs = pairs.join(inputs, "line", "left", maintain_order="left")
        require(
            len(pairs) >= _FEWEST_PAIRS and pairs["is_fitted"].n_unique() == 2,
            f"{subject.folder.langs} has too few distinct pairs for a proxy: {_FEWEST_PAIRS} with "
            "different sources are the least.",
        )
        fitted = pairs.filter("is_fitted")
        known = [name for name in inputs.drop("line").columns if fitted[name].count()]
        return cls(subject, known, fitted, pairs.filter(~pl.col("is_fitted")))

    def ceiling(self, score: str) -> float | None:
        """Return the correlation that the true scores would have with the map's noisy scores."""
        reliability = (self.subject.folder.read_summary() or {}).get("reliability", {}).get(score)
        return None if reliability is None else sqrt(max(reliability, 0))


def fit_proxies(
    place: Place,
    langs: str | None,
    with_signals: bool,
    seed: int,
    settings: Settings,
    display: Display,
) -> dict[str, Summary]:
    """Fit, test and store a proxy for each chosen language pair, and return the summaries."""
    require(0 <= seed < 2**32, "seed must be from 0 to 4,294,967,295.")
    wanted = [subject.folder.langs for subject in Subject.each(place, langs)]
    run, examples = Subject.at(place, wanted[0]).run, {}
    for subject in Subject.each(str(run), None):
        try:
            examples[subject.folder.langs] = Examples.of(subject, with_signals, seed)
        except InputError as error:
            if subject.folder.langs in wanted:
                raise
            display.warn(f"Not tested on {subject.folder.langs}. {error}")
    name = "proxy-signals" if with_signals else "proxy"
    summaries = {k: _fitted(name, examples[k], [*examples.values()], seed, display) for k in wanted}
    track(run, summaries.values(), settings, display)
    return summaries


def _fitted(
    name: str, examples: Examples, all_examples: Sequence[Examples], seed: int, display: Display
) -> Summary:
    subject, langs = examples.subject, examples.subject.folder.langs
    display.step(f"{langs}: fitting")
    proxy, lengths = (
        Network.fit(examples.fitted[n], examples.fitted, seed) for n in (examples.inputs, _LENGTHS)
    )
    rows = []
    for other in all_examples:
        if lacking := [name for name in examples.inputs if name not in other.inputs]:
            display.warn(
                f"Not tested on {other.subject.folder.langs}: it lacks {join_some(lacking)}."
            )
        else:
            rows += [{"fitted_on": langs, **row} for row in _accuracy(proxy, lengths, other)]
    table = pl.DataFrame(rows).cast(dict.fromkeys(("r", "lengths_r", "ceiling"), pl.Float64))
    design = subject.folder.design
    made_by = {"backend": design.backend, "preset": design.preset} | flatten(design.recipes[langs])
    at_home = {row["score"]: row["r"] for row in rows if row["tested_on"] == langs}
    features = (subject.folder.analyses / "features/summary.json").read_json() or {}
    back_translation = features.get("back_translation")
    pairs = sum(part[langs].pairs for part in (design.corpora, design.backgrounds) if langs in part)
    origin = Origin(langs, subject.signature, pairs, made_by, at_home, back_translation)
    with subject.run.writing():
        Proxy(proxy, origin).store(subject.folder.analyses / name)
    measures = "r", "error", "lengths_r"
    return Findings(
        name,
        {
            "inputs": examples.inputs,
            "fitted_pairs": len(examples.fitted),
            "seed": seed,
            "accuracy": rows,
        },
        {f"{k}_{row['score']}/{row['tested_on']}": row[k] for row in rows for k in measures},
        {"accuracy": table},
        {"accuracy": draw_accuracy(table, examples.tested, proxy.predict(examples.tested))},
    ).publish(subject)


def _accuracy(proxy: Network, lengths: Network, examples: Examples) -> Iterator[dict[str, Any]]:
    pairs = examples.tested
    guesses = {"": proxy.predict(pairs), "lengths_": lengths.predict(pairs)}
    for score in SCORES:
        row = {"tested_on": examples.subject.folder.langs, "score": score, "pairs": len(pairs)}
        for prefix, guess in guesses.items():
            figures = {
                f"{prefix}r": pl.corr(guess[score], score).fill_nan(None),
                f"{prefix}error": (pl.col(score) - guess[score]).abs().mean(),
            }
            row |= pairs.select(**figures).row(0, named=True)
        yield row | {"ceiling": examples.ceiling(score)}


def _inputs(subject: Subject, with_signals: bool) -> pl.DataFrame:
    folder = subject.folder
    features = read_features(folder.features)
    if features is None or not set(NAMES) <= set(features.columns):
        raise InputError(f"{folder.langs} has no features yet. Run `memcart features` first.")
    if not with_signals:
        return features["line", *NAMES]
    signals = read_features(folder.signals)
    if signals is None or not set(SIGNALS) <= set(signals.columns):
        raise InputError(f"{folder.langs} has no signals yet. Run `memcart signals` first.")
    return features["line", *NAMES].join(signals["line", *SIGNALS], "line")

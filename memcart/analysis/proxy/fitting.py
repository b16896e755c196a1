"""`memcart proxy fit`, which fits a proxy on one language pair and tests it on each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import sqrt
from typing import Any, Self

import numpy as np
import polars as pl

from memcart.analysis.features.table import NAMES
from memcart.analysis.loaded_map import LoadedMap
from memcart.analysis.proxy.network import Network
from memcart.analysis.proxy.stored import Origin, Proxy
from memcart.analysis.signals import SIGNALS
from memcart.config import Settings, flatten
from memcart.errors import InputError, require
from memcart.formatting import join_some
from memcart.hashing import digest, mix
from memcart.maps import SCORES
from memcart.progress import Display
from memcart.report.accuracy import draw_accuracy
from memcart.results.findings import Findings
from memcart.results.load import read_features
from memcart.results.run_folder import Summary
from memcart.tracking.sync import sync_or_warn
from memcart.uris import PathLike

_LENGTHS = ["source_words", "target_words", "source_subwords", "target_subwords"]
_FITTED_PERCENT = 70
_FEWEST_PAIRS = 100


@dataclass(frozen=True)
class Examples:
    """A map's distinct pairs with their scores and inputs, split into a fitting and a test set."""

    map_: LoadedMap
    inputs: list[str]
    fitted: pl.DataFrame
    tested: pl.DataFrame

    @classmethod
    def of(cls, map_: LoadedMap, with_signals: bool, seed: int) -> Self:
        """Split a map's distinct pairs into a fitting set and a test set.

        The source decides the split, so that no source is in both sets, even across language pairs.
        """
        draws = mix(map_.sources.to_numpy() ^ np.uint64(int(digest("proxy", seed), 16)))
        scores = map_.usable.select("line", *SCORES, is_fitted=draws % 100 < _FITTED_PERCENT)
        inputs = _inputs(map_, with_signals)
        pairs = scores.filter(map_.twins.is_first_distinct())
        pairs = pairs.join(inputs, "line", "left", maintain_order="left")
        require(
            len(pairs) >= _FEWEST_PAIRS and pairs["is_fitted"].n_unique() == 2,
            f"{map_.folder.langs} has too few distinct pairs for a proxy: it needs {_FEWEST_PAIRS} "
            "with different sources.",
        )
        fitted = pairs.filter("is_fitted")
        known = [name for name in inputs.drop("line").columns if fitted[name].count()]
        return cls(map_, known, fitted, pairs.filter(~pl.col("is_fitted")))

    def estimate_ceiling(self, score: str) -> float | None:
        """Return the correlation that the true scores would have with the map's noisy scores."""
        reliability = (self.map_.folder.read_summary() or {}).get("reliability", {}).get(score)
        return None if reliability is None else sqrt(max(reliability, 0))


def fit_proxies(
    place: PathLike,
    langs: str | None,
    with_signals: bool,
    seed: int,
    settings: Settings,
    display: Display,
) -> dict[str, Summary]:
    """Fit, test and store a proxy for each chosen language pair, and return the summaries."""
    require(0 <= seed < 2**32, "--seed must be from 0 to 4,294,967,295.")
    wanted = [map_.folder.langs for map_ in LoadedMap.each(place, langs)]
    run, examples = LoadedMap.at(place, wanted[0]).run, {}
    for map_ in LoadedMap.each(str(run), None):
        try:
            examples[map_.folder.langs] = Examples.of(map_, with_signals, seed)
        except InputError as error:
            if map_.folder.langs in wanted:
                raise
            display.warn(f"Not tested on {map_.folder.langs}. {error}")
    name = "proxy-signals" if with_signals else "proxy"
    summaries = {
        k: _fit_proxy(name, examples[k], [*examples.values()], seed, display) for k in wanted
    }
    sync_or_warn(run.location, summaries.values(), settings, display)
    return summaries


def _fit_proxy(
    name: str, examples: Examples, all_examples: Sequence[Examples], seed: int, display: Display
) -> Summary:
    map_, langs = examples.map_, examples.map_.folder.langs
    display.step(f"{langs}: fitting")
    proxy, lengths = (
        Network.fit(examples.fitted[n], examples.fitted, seed) for n in (examples.inputs, _LENGTHS)
    )
    rows = []
    for other in all_examples:
        if lacking := [name for name in examples.inputs if name not in other.inputs]:
            display.warn(f"Not tested on {other.map_.folder.langs}: it lacks {join_some(lacking)}.")
        else:
            rows += [{"fitted_on": langs, **row} for row in _accuracy(proxy, lengths, other)]
    table = pl.DataFrame(rows).cast(dict.fromkeys(("r", "lengths_r", "ceiling"), pl.Float64))
    design = map_.folder.design
    made_by = {"backend": design.backend, "preset": design.preset} | flatten(design.recipes[langs])
    at_home = {row["score"]: row["r"] for row in rows if row["tested_on"] == langs}
    features = (map_.folder.analyses / "features/summary.json").read_json() or {}
    back_translation = features.get("back_translation")
    pairs = sum(part[langs].pairs for part in (design.corpora, design.backgrounds) if langs in part)
    origin = Origin(langs, map_.signature, pairs, made_by, at_home, back_translation)
    with map_.run.location.writing():
        Proxy(proxy, origin).store(map_.folder.analyses / name)
    measures = "r", "error", "lengths_r"
    findings = Findings(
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
    )
    return map_.publish(findings)


def _accuracy(proxy: Network, lengths: Network, examples: Examples) -> Iterator[dict[str, Any]]:
    pairs = examples.tested
    guesses = {"": proxy.predict(pairs), "lengths_": lengths.predict(pairs)}
    for score in SCORES:
        row = {"tested_on": examples.map_.folder.langs, "score": score, "pairs": len(pairs)}
        for prefix, guess in guesses.items():
            figures = {
                f"{prefix}r": pl.corr(guess[score], score).fill_nan(None),
                f"{prefix}error": (pl.col(score) - guess[score]).abs().mean(),
            }
            row |= pairs.select(**figures).row(0, named=True)
        yield row | {"ceiling": examples.estimate_ceiling(score)}


def _inputs(map_: LoadedMap, with_signals: bool) -> pl.DataFrame:
    folder = map_.folder
    features = read_features(folder.features)
    if features is None or not set(NAMES) <= set(features.columns):
        raise InputError(f"{folder.langs} has no features yet. Run `memcart features` first.")
    if not with_signals:
        return features["line", *NAMES]
    signals = read_features(folder.signals)
    if signals is None or not set(SIGNALS) <= set(signals.columns):
        raise InputError(f"{folder.langs} has no signals yet. Run `memcart signals` first.")
    return features["line", *NAMES].join(signals["line", *SIGNALS], "line")

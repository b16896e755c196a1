"""How many models each language pair has: all at once, or more until its CM is reliable."""

import json
from collections.abc import Iterable, Mapping

from memcart.ensemble.folder import PairFolder
from memcart.ensemble.mapping import Summary
from memcart.ensemble.settings import Settings
from memcart.execution.display import Display
from memcart.maps.table import sound_metadata
from memcart.maps.uncertainty import models_for

_FEWEST_TO_MEASURE = 4
_MOST_GROWTH = 3
"""A forecast from few models is rough, so it is looked at again before much is spent on it."""


class Growth:
    def __init__(self, settings: Settings, pairs: Iterable[PairFolder]) -> None:
        self._target, self._most = settings.until_reliability, settings.models
        self.models = {pair.langs: self._first(pair) for pair in pairs}
        """It changes in place."""

    def _first(self, pair: PairFolder) -> int:
        """Start from no fewer models than the existing map has, so that it is never made worse."""
        wanted = self._most
        if self._target is not None:
            wanted = min(wanted, max(_FEWEST_TO_MEASURE, 2 * pair.rounds_begun()))
        return max(wanted, _count_mapped_models(pair))

    def grow(self, summaries: Mapping[str, Summary], display: Display) -> bool:
        """Ask for more models where the maps fall short, and tell whether any do."""
        before = dict(self.models)
        for langs, summary in summaries.items():
            reached = summary["reliability"]["cm"]
            if self._target is None or (reached or 0) >= self._target:
                continue
            models, counted = before[langs], summary["models"]  # Less any that diverged.
            needed = models_for(self._target, reached, counted) or 2 * counted
            more = max(2, min(needed, _MOST_GROWTH * counted) - counted)
            self.models[langs] = max(models, min(self._most, models + more))
            if self.models[langs] > models:
                standing = "unknown" if reached is None else f"{reached:.3f}"
                display.say(
                    f"{langs}: CM's reliability is {standing} with {counted} models. "
                    f"Going on to {self.models[langs]}."
                )
        return self.models != before

    def tell_of_larger_maps(self, display: Display) -> None:
        for langs, models in self.models.items():
            if models > self._most:
                display.say(
                    f"{langs}: --models is {self._most}, but the map has {models} models already, "
                    "and keeps them."
                )

    def warn_of_misses(self, summaries: Mapping[str, Summary], display: Display) -> None:
        for langs, summary in summaries.items():
            reached = summary["reliability"]["cm"]
            if self._target is not None and (reached or 0) < self._target:
                needed = models_for(self._target, reached, summary["models"])
                display.warn(
                    f"{langs}: the {self._most} models that --models allows do not reach a "
                    f"reliability of {self._target}."
                    + (f" That would take about {needed:,}." if needed else "")
                )


def _count_mapped_models(pair: PairFolder) -> int:
    """Count the models up to the last round of the map, by whichever of its files is sound."""
    summary = pair.read_summary()
    rounds = (
        summary["rounds"] if summary else json.loads(sound_metadata(pair.map).get("rounds", "[]"))
    )
    return 2 * (int(max(rounds, default=-1)) + 1)

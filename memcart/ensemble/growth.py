"""The number of models per language pair, which is fixed or grows until CM is reliable."""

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
"""The largest factor by which an ensemble grows in one step.

A forecast from few models is rough, so it is checked again before much is spent on it.
"""


class Growth:
    """The current ensemble sizes, and the rule that raises them to reach a target reliability."""

    def __init__(self, settings: Settings, pairs: Iterable[PairFolder]) -> None:
        self._target, self._most = settings.until_reliability, settings.models
        self.models = {pair.langs: self._first(pair) for pair in pairs}
        """The number of models by language pair. `grow` changes this dictionary in place."""

    def _first(self, pair: PairFolder) -> int:
        """Return the initial number of models.

        It is at least the number in the existing map, so that a map is never made worse.
        """
        wanted = self._most
        if self._target is not None:
            wanted = min(wanted, max(_FEWEST_TO_MEASURE, 2 * pair.rounds_begun()))
        return max(wanted, _count_mapped_models(pair))

    def grow(self, summaries: Mapping[str, Summary], display: Display) -> bool:
        """Add models where a map is less reliable than the target.

        Return whether any were added.
        """
        before = dict(self.models)
        for langs, summary in summaries.items():
            reached = summary["reliability"]["cm"]
            if self._target is None or (reached or 0) >= self._target:
                continue
            # The summary leaves out diverged models.
            models, counted = before[langs], summary["models"]
            needed = models_for(self._target, reached, counted) or 2 * counted
            more = max(2, min(needed, _MOST_GROWTH * counted) - counted)
            self.models[langs] = max(models, min(self._most, models + more))
            if self.models[langs] > models:
                reliability_text = "unknown" if reached is None else f"{reached:.3f}"
                display.say(
                    f"{langs}: CM's reliability is {reliability_text} with {counted} models. "
                    f"Going on to {self.models[langs]}."
                )
        return self.models != before

    def tell_of_larger_maps(self, display: Display) -> None:
        """Tell the user about maps that already have more models than `--models` asks for."""
        for langs, models in self.models.items():
            if models > self._most:
                display.say(
                    f"{langs}: --models is {self._most}, but the map has {models} models already, "
                    "and keeps them."
                )

    def warn_of_misses(self, summaries: Mapping[str, Summary], display: Display) -> None:
        """Warn about maps that have not reached the target reliability."""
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
    """Count the models up to the map's last round, from its summary or else from its table."""
    summary = pair.read_summary()
    rounds = (
        summary["rounds"] if summary else json.loads(sound_metadata(pair.map).get("rounds", "[]"))
    )
    return 2 * (int(max(rounds, default=-1)) + 1)

"""Plain-language messages on whether a map is usable and how far it can be trusted."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import median
from typing import Any

from memcart.formatting import pluralise

_GS_FLOOR, _MIN_TM = 0.05, 0.3
_MIN_GAIN = 0.1
"""The share of the gap between the untrained score and 1 that training must close."""
_SHARE_OF_CEILING = 0.95
_TOO_NOISY = 0.5
_GRADES = (
    (0.9, "high: single pairs can be compared"),
    (0.7, "good: the top and bottom of the ranking are reliable, but close pairs may swap"),
    (_TOO_NOISY, "fair: regions and groups of pairs are more reliable than single pairs"),
)


@dataclass(frozen=True)
class ScoreLevel:
    """The overall level of a map's scores."""

    mean_tm: float
    median_gs: float
    untuned: float | None = None
    """The mean score of a pretrained model before fine-tuning."""
    chance: float | None = None
    """The mean score of a classifier that knows only how frequent each label is."""

    @property
    def untrained(self) -> float | None:
        """Return the mean score to expect without training, or None if it is unknown."""
        return self.chance if self.untuned is None else self.untuned

    @property
    def has_learnt(self) -> bool:
        """Tell whether mean TM is high enough to show that the models fit their training pairs."""
        if self.untrained is None:
            return self.mean_tm >= _MIN_TM
        return self.mean_tm - self.untrained >= _MIN_GAIN * (1 - self.untrained)

    @property
    def generalises(self) -> bool:
        """Tell whether median GS reaches the chance level, or a fixed floor if there is none."""
        return self.median_gs >= (_GS_FLOOR if self.chance is None else self.chance)


@dataclass(frozen=True)
class RunFacts:
    """The facts about a run that decide which remedies fit it."""

    is_pretrained: bool
    has_background: bool
    could_use_auto: bool


def explain_unusable(level: ScoreLevel, setup: RunFacts) -> str | None:
    """Return why a map cannot be used and what to do about it, or None if it can be used."""
    sentences = []
    if not level.has_learnt:
        before = "" if level.untrained is None else f", against {level.untrained:.2f} untrained"
        sentences += [
            f"The models did not learn their training pairs (mean TM {level.mean_tm:.2f}{before}), "
            "so there is little memorisation to measure.",
            "Use the preset auto, which is sized to the corpus, or raise training.epochs."
            if setup.could_use_auto
            else "Train for more epochs, or choose a larger model.",
        ]
    if not level.generalises:
        more_text = (
            "Add more text to the background"
            if setup.has_background
            else "Add more text in these languages with --background, map more pairs"
        )
        model = "one that knows these languages" if setup.is_pretrained else "--backend hf:NAME"
        sentences += [
            f"GS is at its floor (median {level.median_gs:.3f}). The models can hardly predict a "
            "target that they have not seen, so CM only repeats TM.",
            f"{more_text}, or fine-tune a pretrained model ({model}).",
        ]
    return " ".join(sentences) or None


def judge(
    summary: Mapping[str, Any], setup: RunFacts, chance: float | None = None
) -> dict[str, Any]:
    """Decide whether a map is usable, and return the summary's `usable` and `reason` fields."""
    level = ScoreLevel(
        summary["mean"]["tm"], summary["median"]["gs"], summary.get("mean_untuned"), chance
    )
    reason = explain_unusable(level, setup)
    return {"usable": reason is None, "reason": reason}


def explain_focus(summary: Mapping[str, Any]) -> str | None:
    """Describe the background of a focused map. Return None for any other map."""
    if not (focus := summary.get("focus")):
        return None
    through = f", through {pluralise(focus['bases'], 'base model')}" if focus["bases"] else ""
    pairs = pluralise(focus["background_pairs"], "pair")
    return f"The models also learnt from an unmapped background of {pairs}{through}."


def explain_trust(summary: Mapping[str, Any]) -> list[str]:
    """Grade a map's reliability and say how to raise it. An unusable map gets no grade."""
    if not summary["usable"]:
        return []
    forecast = explain_forecast(summary["models_for_reliability"], summary["models"])
    return [explain_reliability(summary["reliability"]["cm"]), *filter(None, [forecast])]


def explain_reliability(reliability: float | None) -> str:
    """Describe what CM's reliability means for the user, with a grade from low to high."""
    if reliability is None:
        return "CM's reliability is unknown. It needs at least 4 models and some variation in CM."
    grade = next(
        (words for least, words in _GRADES if reliability >= least),
        "low: the ranking is mostly noise",
    )
    return (
        f"An independent rerun would correlate with this map's CM at about "
        f"{max(reliability, 0):.2f}. That is {grade}."
    )


def explain_forecast(needs: Mapping[str, int | None], models: int) -> str:
    """Say how many more models each higher reliability would take.

    `needs` maps each target reliability to the total number of models that it takes. The result is
    empty if no target is known to take more than `models`.
    """
    ahead = [
        f"{need - models:,} more for {to}" for to, need in needs.items() if need and need > models
    ]
    return f"A higher reliability needs more models: about {', '.join(ahead)}." if ahead else ""


def find_stragglers(held_out: Mapping[int, float]) -> list[str]:
    """Return a warning for each model whose held-out likelihood is below half of the median."""
    usual = median(held_out.values()) if held_out else 0
    return [
        f"Model {model} learnt far less than the others (held-out likelihood {score:.3f} against "
        f"a median of {usual:.3f}), but it is included in the map. The recipe may be unstable, so "
        "try a lower learning rate."
        for model, score in held_out.items()
        if score < usual / 2
    ]


def list_warnings(
    statistics: Mapping[str, Mapping[str, float | None]], score_ceiling: float
) -> list[str]:
    """Return warnings for a usable map whose TM is at its ceiling or whose CM is too noisy.

    `score_ceiling` is the likelihood that training aims at.
    """
    tm, reliability = statistics["median"]["tm"], statistics["reliability"]["cm"]
    warnings = []
    if tm is not None and tm > _SHARE_OF_CEILING * score_ceiling:
        warnings.append(
            f"TM is at its ceiling (median {tm:.2f}; training aims at {score_ceiling:.2f}). The "
            "models fit nearly every pair they see, so CM only mirrors GS. To lower TM, use fewer "
            "epochs or more dropout."
        )
    if reliability is not None and reliability < _TOO_NOISY:
        warnings.append(
            f"The map is too noisy to rank pairs by (CM reliability {reliability:.2f}). "
            "Raise --models. Only the additional models will be trained."
        )
    return warnings

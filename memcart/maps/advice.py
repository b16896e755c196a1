"""Say in plain words whether a map can be used, and how far it can be trusted."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import median
from typing import Any

from memcart.wording import counted

_GS_FLOOR, _LOWEST_TM = 0.05, 0.3
_LEAST_GAIN = 0.1
"""To count as learning, fine-tuning must take the mean score this share of the way to 1."""
_SHARE_OF_CEILING = 0.95
_TOO_NOISY = 0.5
_GRADES = (
    (0.9, "high: single pairs can be compared"),
    (0.7, "good: the top and bottom of the ranking are sound, but close pairs may swap"),
    (_TOO_NOISY, "fair: trust regions and groups of pairs, more than any single pair"),
)


@dataclass(frozen=True)
class Level:
    """The overall level of a map's scores."""

    mean_tm: float
    median_gs: float
    untuned: float | None = None
    """The mean score of a pretrained model before fine-tuning."""
    chance: float | None = None
    """The mean score of a classifier that knows only how frequent each label is."""

    @property
    def untrained(self) -> float | None:
        return self.chance if self.untuned is None else self.untuned

    @property
    def has_learnt(self) -> bool:
        if self.untrained is None:
            return self.mean_tm >= _LOWEST_TM
        return self.mean_tm - self.untrained >= _LEAST_GAIN * (1 - self.untrained)

    @property
    def generalises(self) -> bool:
        return self.median_gs >= (_GS_FLOOR if self.chance is None else self.chance)


@dataclass(frozen=True)
class Setup:
    """The facts about a run that decide which remedies fit it."""

    is_pretrained: bool
    has_background: bool
    could_use_auto: bool


def explain_unusable(level: Level, setup: Setup) -> str | None:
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


def judge(summary: Mapping[str, Any], setup: Setup, chance: float | None = None) -> dict[str, Any]:
    """Return `usable` and `reason` for a map's summary."""
    level = Level(
        summary["mean"]["tm"], summary["median"]["gs"], summary.get("mean_untuned"), chance
    )
    reason = explain_unusable(level, setup)
    return {"usable": reason is None, "reason": reason}


def explain_focus(summary: Mapping[str, Any]) -> str | None:
    """Describe the background of a focused map. Return None for any other map."""
    if not (focus := summary.get("focus")):
        return None
    through = f", through {counted(focus['bases'], 'base model')}" if focus["bases"] else ""
    pairs = counted(focus["background_pairs"], "pair")
    return f"The models also learnt from an unmapped background of {pairs}{through}."


def explain_trust(summary: Mapping[str, Any]) -> list[str]:
    """Grade a map's reliability and say how to raise it. A map that is unusable gets no grade."""
    if not summary["usable"]:
        return []
    forecast = explain_forecast(summary["models_for_reliability"], summary["models"])
    return [explain_reliability(summary["reliability"]["cm"]), *filter(None, [forecast])]


def explain_reliability(reliability: float | None) -> str:
    if reliability is None:
        return "CM's reliability is unknown: that takes at least 4 models, and some spread in CM."
    grade = next(
        (words for least, words in _GRADES if reliability >= least),
        "low: the ranking is mostly noise",
    )
    return (
        f"An independent rerun would correlate with this map's CM at about "
        f"{max(reliability, 0):.2f}. That is {grade}."
    )


def explain_forecast(needs: Mapping[str, int | None], models: int) -> str:
    """`needs` has the models in all for each target. Empty if none is ahead."""
    ahead = [
        f"{need - models:,} more for {to}" for to, need in needs.items() if need and need > models
    ]
    return f"A higher reliability takes more models: about {', '.join(ahead)}." if ahead else ""


def stragglers(held_out: Mapping[int, float]) -> list[str]:
    """Warn of models, given with their held-out likelihood, that are far worse than the rest."""
    usual = median(held_out.values()) if held_out else 0
    return [
        f"Model {model} learnt far less than the others (held-out likelihood {own:.3f} against "
        f"{usual:.3f}), and is in the map. The recipe may be unstable: try a lower learning rate."
        for model, own in held_out.items()
        if own < usual / 2
    ]


def warnings_about(
    statistics: Mapping[str, Mapping[str, float | None]], score_ceiling: float
) -> list[str]:
    """Warn of flaws in a usable map. `score_ceiling` is the likelihood that training aims at."""
    tm, reliability = statistics["median"]["tm"], statistics["reliability"]["cm"]
    warnings = []
    if tm is not None and tm > _SHARE_OF_CEILING * score_ceiling:
        warnings.append(
            f"TM is at its ceiling (median {tm:.2f}; training aims at {score_ceiling:.2f}): the "
            "models fit nearly every pair they see, so CM only mirrors GS. Fewer epochs or more "
            "dropout lower it."
        )
    if reliability is not None and reliability < _TOO_NOISY:
        warnings.append(
            f"The map is too noisy to rank pairs by (CM reliability {reliability:.2f}). "
            "Raise --models; only the new ones are trained."
        )
    return warnings

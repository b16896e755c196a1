"""How far a map can be trusted, in plain words."""

from collections.abc import Mapping
from statistics import median

_GS_FLOOR = 0.05
_SHARE_OF_CEILING = 0.95
_TOO_NOISY = 0.5
_GRADES = (
    (0.9, "high: single pairs can be compared"),
    (0.7, "good: the top and bottom of the ranking are sound, but close pairs may swap"),
    (_TOO_NOISY, "fair: trust regions and groups of pairs, more than any single pair"),
)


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
    """`score_ceiling` is the likelihood that training pulls a pair towards."""
    gs, tm = statistics["median"]["gs"], statistics["median"]["tm"]
    reliability = statistics["reliability"]["cm"]
    warnings = []
    if gs is not None and gs < _GS_FLOOR:
        warnings.append(
            f"GS is at its floor (median {gs:.3f}): the models can hardly predict a target they "
            "have not seen, so CM says little more than TM. More pairs or a larger preset lift it."
        )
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

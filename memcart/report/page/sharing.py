"""The allowlist for a page without text. Anything not listed here is left out of such a page."""

import re
from typing import Any

from memcart.maps import SCORES
from memcart.maps.table import BLEU_PREFIX, UNTUNED

SHARED_COLUMNS = (
    *("line", *SCORES, "cm_se", "suspect", "cm_smoothed", "copies", UNTUNED),
    *(BLEU_PREFIX + score for score in SCORES),
)
_SHARED_SUMMARY_KEYS = (
    *("langs", "usable", "reason", "pairs", "models"),
    *("mean", "reliability", "models_for_reliability"),
)
_SHARED_FOCUS_KEYS = "background_pairs", "bases"
_SPLIT_BY_USERS_COLUMN = re.compile(
    r"\|split:(?!(?:pair|source|line)(?:\.v\d+)?\|seed:).*(?=\|seed:)", re.DOTALL
)
"""The part of a signature that names the user's own `group_by` column."""


def share_summary(summary: dict[str, Any]) -> dict[str, Any]:
    """Return the parts of a summary that can be shared: numbers and sentences made from them."""
    focus, set_aside = summary.get("focus"), sum(summary["set_aside"].values())
    return {name: summary[name] for name in _SHARED_SUMMARY_KEYS} | {
        "focus": focus and {name: focus[name] for name in _SHARED_FOCUS_KEYS},
        "set_aside": {"in all": set_aside} if set_aside else {},
        "signature": _SPLIT_BY_USERS_COLUMN.sub("|split:column", summary["signature"]),
        "warnings": [_remove_error(warning, summary) for warning in summary["warnings"]],
    }


def can_share_picture(summary: dict[str, Any]) -> bool:
    """Tell whether the map's figure can be included in a page without text.

    The figure shows the signature, which names one of the user's columns if the split is grouped by
    it.
    """
    return not _SPLIT_BY_USERS_COLUMN.search(summary["signature"])


def _remove_error(warning: str, summary: dict[str, Any]) -> str:
    """Remove a failed model's error message from a warning, since it may quote a pair."""
    for failure in sorted(summary.get("failures", {}).values(), key=len, reverse=True):
        warning = warning.replace(
            failure, "diverged" if failure.startswith("diverged") else "failed"
        )
    return warning

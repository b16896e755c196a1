"""Class labels: the spellings of those that are numbers, and the value that means "no label"."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from memcart.corpus.readers.records import PairRecord

_WHOLE_NUMBER = re.compile(r"\s*(-?\d{1,9})(\.0+(?:[eE]\+?0+)?)?\s*")
LABEL_NAMES = re.compile(r"(?i)(.*[._ ])?(labels?|class|category|sentiment|y)(_id)?")
_ANSWER_NAMES = re.compile(r"(?i)answer|output|response|completion|solution")
_MOST_CLASSES, _LONGEST_LABEL = 10_000, 100
_MOST_UNNAMED_CLASSES = 20


@dataclass(frozen=True)
class LabelRule:
    """The corrections to a corpus's labels."""

    missing: str | None = None
    """The label of the records that have no label."""
    drops_decimals: bool = False
    """Whether `1.0` is read as `1`, which is so if the corpus spells its labels in both ways."""
    warning: str | None = None

    @classmethod
    def infer(
        cls, targets: Iterable[str], name: str, are_class_labels: bool, missing: str | None
    ) -> Self:
        """Infer the rule from all targets, and from the name of their column.

        `are_class_labels` tells whether `datasets` declares them as such, and `missing` is the
        user's setting `missing_label`.
        """
        spellings = _count_labels(targets)
        is_few = len(spellings) <= _MOST_UNNAMED_CLASSES and len(spellings) < spellings.total()
        is_named = are_class_labels or LABEL_NAMES.fullmatch(name)
        labels = [*spellings] if is_named or (is_few and not _ANSWER_NAMES.fullmatch(name)) else []
        if not all(map(_WHOLE_NUMBER.fullmatch, labels)):
            # Among words, -1 is no class, and nor is the hyphen that SNLI has in its place.
            others = {s.removesuffix(".0") for s in labels if not any(map(str.isalpha, s))}
            usual = "-" if name == "gold_label" else "-1"
            missing = missing or (usual if others == {usual} else None)
            return cls(None if missing == "none" else missing)
        numbers = {int(float(label)) for label in labels}
        is_mixed = bool(numbers) and len({"." in spelling for spelling in spellings}) > 1
        if missing is not None or min(numbers, default=0) != -1:
            return cls(None if missing == "none" else missing, is_mixed)
        # -1 is a class where the labels lie symmetrically around zero, as polarities do.
        if are_class_labels or max(numbers) != 1:
            return cls("-1", is_mixed)
        warning = (
            "The labels are -1, 0 and 1, so -1 is read as a class. If it marks the records that "
            "have no label, add --set missing_label=-1."
        )
        return cls(None, is_mixed, warning if 0 in numbers else None)

    def apply(self, record: PairRecord) -> PairRecord:
        """Return the record with its label respelt, or set aside if it has none."""
        number = _WHOLE_NUMBER.fullmatch(record.target)
        label = number[1] if number else record.target.strip()
        return record._replace(
            target=label if self.drops_decimals else record.target,
            set_aside=record.set_aside or ("no label" if label == self.missing else None),
        )


def _count_labels(targets: Iterable[str]) -> Counter[str]:
    """Count each spelling of the non-blank targets, or none if they cannot be labels."""
    counts = Counter[str]()
    for target in filter(None, map(str.strip, targets)):
        if len(target) > _LONGEST_LABEL or len(counts) > _MOST_CLASSES:
            return Counter()
        counts[target] += 1
    return counts

"""The evidence that a text is not in its side's language, from py3langid."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cache
from statistics import median
from typing import Self

import numpy as np
import polars as pl
from py3langid.langid import MODEL_FILE, LanguageIdentifier

from memcart.cleaning.words import Floats
from memcart.corpus.languages import Language, fits

_GLANCE, _CHARACTERS = 60, 120
"""How much of each text is read, and how much of one whose start seems to be foreign."""
_TEXTS_LOOKED_AT = 1000
_NO_LANGUAGE = "zxx"
_SAME_AS = {"nb": "no", "cmn": "zh", "ckb": "sdh", "kmr": "ku"}
_CLOSE = 2.5
"""The lead, per root of a byte, below which the identifier confuses two languages."""
_WORD = re.compile(r"[^\W\d_]+")


@cache
def _load_identifier() -> LanguageIdentifier:
    return LanguageIdentifier.from_model_file(MODEL_FILE)


@dataclass(frozen=True)
class LanguageCheck:
    """The languages that are accepted on one side of a corpus. With none, every text passes."""

    accepted: frozenset[str] = frozenset()
    warning: str | None = None

    @classmethod
    def learn(cls, language: Language, texts: pl.Series) -> Self:
        """Accept the language, and any that the identifier confuses with it in these texts."""
        identifier, side = _load_identifier(), f"{texts.name}s"
        code = _SAME_AS.get(language.code.partition("_")[0].lower(), language.code)
        label = next((label for label in identifier.labels if fits(label, code)), None)
        if label is None:
            return cls(warning=f"The {side}' language is not checked, since {code} is unknown.")
        leads, looked_at = defaultdict(list), texts.head(_TEXTS_LOOKED_AT).str.head(_CHARACTERS)
        for text in looked_at:
            ranking = identifier.rank(text)
            lead = ranking[0][1] - dict(ranking)[label]
            leads[ranking[0][0]].append(lead / np.sqrt(len(text.encode()) + 1))
        shares = Counter({name: len(found) / len(looked_at) for name, found in leads.items()})
        close = {n for n, share in shares.items() if share > 0.05 and median(leads[n]) < _CLOSE}
        commonest = shares.most_common(1)[0][0]
        if len(looked_at) < 20 or sum(shares[name] for name in close | {label}) > 0.1:
            return cls(frozenset(close | {label}))
        return cls(
            warning=f"Few {side} seem to be in {language.code}, and more in {commonest}, so their "
            "language is not checked. Make sure that --langs names the sides in their order."
        )

    def measure(self, texts: pl.Series, others: pl.Series) -> Floats:
        """Return by how many nats another language explains each text better, or else 0.

        Words that the other side has too are mostly names, so a text must also fail without them.
        """
        leads = np.zeros(len(texts))
        for row, text in enumerate(texts.str.head(_GLANCE) if self.accepted else ()):
            if _load_identifier().classify(text)[0] not in self.accepted:
                shared = set(_WORD.findall(others[row].lower()))
                words = texts[row].split()
                own = " ".join(w for w in words if set(_WORD.findall(w.lower())) - shared)
                leads[row] = min(
                    map(self._find_lead, {texts[row][:_CHARACTERS], own[:_CHARACTERS]})
                )
        return leads

    def _find_lead(self, text: str) -> float:
        scores = dict(_load_identifier().rank(text))
        del scores[_NO_LANGUAGE]
        accepted = max(score for name, score in scores.items() if name in self.accepted)
        return float(max(scores.values()) - accepted)

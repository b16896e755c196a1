"""The measurements of a pair, each relative to what is usual in its corpus."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from memcart.cleaning.lexicon import FOLDS, Lexicon, Links
from memcart.cleaning.numbers import count_unmatched_numbers
from memcart.cleaning.words import Batch, Floats, Ints, Mask, Shape, Side

_FREQUENCIES = 1, 2, 4, 8, 32, 128
"""The bounds of the groups of words that are about equally frequent."""
_PSEUDO_COUNT = 4.0
_CLOSERS = r"""[\s"'\p{Pe}\p{Pf}\p{Pi}]*"""
_ENDS = rf"\p{{Sentence_Terminal}}{_CLOSERS}$"
_BREAKS = rf"\p{{Ll}}{{3}}[.!?]{_CLOSERS}\s[¿¡\p{{Pi}}]?\p{{Lu}}|[。؟।]\s*\p{{L}}"


@dataclass(frozen=True)
class LinkRates:
    """How often the words of one side have a counterpart, by fold and stem."""

    seen: Floats
    linked: Floats
    of_group: Floats
    """The rate of each group of words with one shape and frequency, for stems that are rare."""

    @classmethod
    def count(cls, parts: Sequence[tuple[Side, Links, Ints]], stems: int) -> Self:
        """Count the links of each batch's side, given with the fold of each of its pairs."""
        seen, linked = np.zeros((2, FOLDS, stems + 1), np.float32)
        for side, links, fold in parts:
            np.add.at(seen, (fold[side.row], links.stem), 1)
            np.add.at(linked, (fold[side.row], links.stem), links.strength)
        seen, linked = seen.sum(0) - seen, linked.sum(0) - linked
        sums = np.zeros((2, len(Shape) * (len(_FREQUENCIES) + 1)))
        for side, links, fold in parts:
            group = _find_groups(side, seen[fold[side.row], links.stem])
            sums += [np.bincount(group, w, sums.shape[1]) for w in (links.strength, None)]
        return cls(seen, linked, (sums[0] + 1) / (sums[1] + 3))

    def expect(self, side: Side, links: Links, fold: Ints) -> Floats:
        """Return the probability that each word has a counterpart in a usual pair."""
        seen, linked = (counts[fold[side.row], links.stem] for counts in (self.seen, self.linked))
        prior = self.of_group[_find_groups(side, seen)]
        return np.asarray((linked + _PSEUDO_COUNT * prior) / (seen + _PSEUDO_COUNT)).clip(
            0.02, 0.98
        )


def _find_groups(side: Side, seen: Floats) -> Ints:
    return np.searchsorted(_FREQUENCIES, seen, "right") * len(Shape) + side.shape


@dataclass(frozen=True)
class Norms:
    """What is usual in a corpus: its lexicon, how often words are linked, and its lengths."""

    lexicon: Lexicon
    rates: tuple[LinkRates, ...]
    copy_rates: LinkRates
    """How often the source's words are also in the target, as names and loanwords are."""
    length_ratio: float
    """The median logarithm of the ratio of the target's characters to the source's."""
    length_spread: float

    @classmethod
    def learn(cls, batches: Sequence[Batch]) -> Self:
        lexicon = Lexicon.learn(batches)
        linked = [(batch, lexicon.link(batch)) for batch in batches]
        rates = tuple(
            LinkRates.count([(b.sides[n], links[n], b.fold) for b, links in linked], len(stems))
            for n, stems in enumerate(lexicon.stems)
        )
        copies = [(b.source, s._replace(strength=s.is_copied), b.fold) for b, (s, _) in linked]
        copy_rates = LinkRates.count(copies, len(lexicon.stems[0]))
        ratios, weights = map(np.concatenate, zip(*map(_compare_lengths, batches), strict=True))
        ratio = float(np.median(ratios))
        spread = (np.median(np.abs(ratios - ratio) * weights) * len(ratios) + 2) / (len(ratios) + 5)
        return cls(lexicon, rates, copy_rates, ratio, max(1.5 * float(spread), 0.3))

    def measure(self, batch: Batch) -> pl.DataFrame:
        """Return the measurements of each pair. Most exist for `source_` and for `target_`."""
        ratios, weights = _compare_lengths(batch)
        columns: dict[str, Floats] = {}
        columns["length"] = (ratios - self.length_ratio) * weights / self.length_spread
        numbers = count_unmatched_numbers(batch.source.text, batch.target.text)
        both = self.lexicon.link(batch)
        usual = self.copy_rates.expect(batch.source, both[0], batch.fold)
        is_copied = both[0].is_copied * (batch.source.shape < Shape.NUMBER)
        columns["copy_surprise"] = batch.source.total(-np.log(usual) * is_copied)
        for n, links in enumerate(both):
            side, name = batch.sides[n], ("source", "target")[n]
            measured = _measure_side(side, links, self.rates[n].expect(side, links, batch.fold))
            measured["numbers"] = numbers[n]
            columns |= {f"{name}_{key}": values for key, values in measured.items()}
        return pl.DataFrame(columns).cast(pl.Float32)


def _compare_lengths(batch: Batch) -> tuple[Floats, Floats]:
    """Return the log ratio of the lengths, and its weight, since long texts vary less in it."""
    source, target = batch.source.characters + 2, batch.target.characters + 2
    words = (batch.source.counts + batch.target.counts + 2) / 2
    return np.log(target / source), words.clip(max=60) ** 0.4


def _measure_side(side: Side, links: Links, expected: Floats) -> dict[str, Floats]:
    """Sum up the links of each text's words.

    A word without a counterpart counts by how surprising that is, so a rare word counts little.
    """
    surprise = -np.log1p(-expected) * (1 - links.strength)
    is_word, is_text = side.shape != Shape.SYMBOL, side.shape < Shape.NUMBER
    is_name = np.isin(side.shape, (Shape.CAPITALISED, Shape.CODE))
    words = side.total(is_text)

    def measure_shortfall(mask: Mask) -> Floats:
        """Return by how many standard deviations these words have fewer links than expected."""
        variance = side.total(expected * (1 - expected) * mask)
        shortfall = side.total((expected - links.strength) * mask)
        return np.asarray(shortfall / np.sqrt(variance + 0.25))

    return {
        "words": words,
        "copied": side.total(links.is_copied * is_text) / words.clip(1),
        "found": np.log1p(side.total(-np.log(expected) * links.strength * is_word)),
        "coverage": (side.total(links.strength * is_word) + 1)
        / (side.total(expected * is_word) + 1),
        "shortfall": measure_shortfall(is_word),
        "late_shortfall": measure_shortfall(is_word & (side.position > 0.6)),
        "surprise": side.total(surprise * is_word) / (words + 2),
        "names": np.log1p(side.total(surprise * is_name)),
        "ends": side.text.str.contains(_ENDS).to_numpy().astype(float),
        "breaks": side.text.str.count_matches(_BREAKS).to_numpy().astype(float),
    }

"""The table in `features.parquet`: all 28 features, and the reasons for any missing values."""

from dataclasses import dataclass

import polars as pl

from memcart.analysis.features.alignment import MOST_WORDS, align, alignment_features, has_eflomal
from memcart.analysis.features.surface import SIDES, UNITS, edit_distance, surface_features
from memcart.analysis.loaded_map import LoadedMap
from memcart.analysis.words import Lexicon
from memcart.progress import Display

ALIGNED = "source_unaligned", "target_unaligned", "monotonicity"
BACK = "back_translation_distance"

_MOST_ALIGNED_BACKGROUND = 200_000

NAMES = (
    *(f"{side}_{unit}s" for unit in UNITS for side in SIDES),
    *(f"{unit}_{how}" for how in ("ratio", "difference") for unit in UNITS),
    *(f"{s}_{u}_frequency_{how}" for how in ("mean", "min") for u in UNITS for s in SIDES),
    *("target_repetitions", "source_segmentation", "target_segmentation"),
    *("digits", "punctuation", "edit_distance", BACK, *ALIGNED),
    *("subword_overlap", "word_overlap"),
)


@dataclass(frozen=True)
class Features:
    values: pl.DataFrame
    """The column `line` and a column per feature, for the usable pairs."""
    reasons: dict[str, str]
    """For each feature, the reason that any of its values are null."""

    @property
    def missing(self) -> dict[str, dict[str, int | str]]:
        """For each feature with null values, the number of such pairs and the reason."""
        nulls = self.values.null_count().row(0, named=True)
        return {n: {"pairs": nulls[n], "reason": self.reasons[n]} for n in NAMES if nulls[n]}


def compute(map_: LoadedMap, back: pl.Series | None, aligns: bool, display: Display) -> Features:
    """Compute all features of a map's usable pairs. `back` holds their back-translations."""
    display.step(f"{map_.folder.langs}: counting words and subwords")
    pairs, lexicon = map_.usable, Lexicon()
    subwords = {f"{side}_subword": map_.subwords(side) for side in SIDES}
    background = map_.read_background().select(*SIDES, *subwords)
    texts = pl.concat([pairs.select(*SIDES, **subwords), background], rechunk=False)
    ids = pl.DataFrame(
        {f"{side}_word": lexicon.ids(texts[side]) for side in SIDES}
        | {name: texts[name] for name in subwords}
    )
    values = surface_features(ids, texts["target"], lexicon, len(pairs))
    reasons = dict.fromkeys(NAMES, "the tokeniser leaves nothing of a side")
    reasons["word_overlap"] = "the source is all punctuation"

    if aligns and (map_.folder.word_alignments.holds_table() or has_eflomal()):
        lengths = values["source_words", "target_words"]
        values = values.hstack(alignment_features(_links(map_, texts, display), lengths))
        unaligned = f"a side has more than {MOST_WORDS:,} words"
    elif aligns:
        unaligned = "eflomal is not installed: pip install 'memcart[align]'"
    else:
        unaligned = "alignment is turned off"
    reasons |= dict.fromkeys(ALIGNED, unaligned)

    if back is not None:
        distances = edit_distance(ids["source_word"].head(len(pairs)), lexicon.ids(back))
        values = values.with_columns(distances.alias(BACK))
        reasons[BACK] = "its line in the file is empty, or its reverse model diverged or is lacking"
    else:
        reasons[BACK] = "back-translation is turned off"

    absent = [pl.lit(None, pl.Float32).alias(name) for name in NAMES if name not in values.columns]
    values = values.with_columns(*absent, pl.selectors.float().fill_nan(None).cast(pl.Float32))
    return Features(values.select(pairs["line"], *NAMES), reasons)


def _links(map_: LoadedMap, texts: pl.DataFrame, display: Display) -> pl.DataFrame:
    """Return the word alignments of the mapped pairs, which come first in `texts`.

    A sample of the background is added to improve them. The links are stored and reused, because
    eflomal cannot be seeded.
    """
    if not (file := map_.folder.word_alignments).holds_table():
        display.step(f"{map_.folder.langs}: aligning words")
        mapped = len(map_.usable)
        background = texts[mapped:].gather_every(1 + len(texts) // _MOST_ALIGNED_BACKGROUND)
        links = align(pl.concat([texts[:mapped], background])).filter(pl.col("row") < mapped)
        with map_.run.location.writing():
            file.write_table(links.to_arrow())
    return pl.DataFrame(file.read_table())

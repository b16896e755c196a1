"""The experimental conditions (arms) of an ablation, each with its training sets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from memcart.analysis.expressions import HIDDEN
from memcart.analysis.inputs import read_usable
from memcart.analysis.loaded_map import LoadedMap
from memcart.analysis.selection import SUBWORDS, Points, control_for, nearest, parse_points
from memcart.corpus.settings import CorpusSettings
from memcart.corpus.table import fingerprint, normalise
from memcart.errors import InputError, require
from memcart.formatting import pluralise, printable
from memcart.maps import SCORES
from memcart.progress import Display

_ALIKE_IN_SIZE = 0.01
"""The largest relative difference in size at which two selections share a control."""
_TEXT = f"{HIDDEN}text"


@dataclass(frozen=True)
class Arm:
    """One condition of an ablation."""

    name: str
    pairs: list[pl.DataFrame]
    """For each seed, the pairs that are removed, or the pairs that are trained on."""
    control: str | None = None
    """The name of the arm that this one is compared with."""

    def describe(self, table: pl.DataFrame) -> dict[str, Any]:
        """Return the arm's mean scores, pairs and share of subwords, averaged over the seeds."""
        share = pl.sum(SUBWORDS) / table[SUBWORDS].sum()
        sizes = pl.concat(
            pairs.select(pl.mean(*SCORES), pairs=pl.len(), share=share) for pairs in self.pairs
        )
        return {"arm": self.name, **sizes.mean().row(0, named=True)}


def choose_points(grid: int | None, regions: Points | None) -> list[tuple[float, float]]:
    """Return the points (TM, GS) of `--grid` or `--regions`. A grid of 10 gives the paper's 55."""
    if grid is not None:
        require(1 <= grid <= 20, "--grid must be from 1 to 20.")
        return [(i / grid, j / grid) for i in range(1, grid + 1) for j in range(1, i + 1)]
    points = parse_points("" if regions is None else regions)
    require(
        bool(points) and all(0 <= value <= 1 for point in points for value in point),
        '--regions needs points of TM,GS from 0 to 1, such as "0.2,0.1 0.9,0.1 0.9,0.8".',
    )
    return list(dict.fromkeys(points))


def make_removal_arms(
    table: pl.DataFrame, points: Sequence[tuple[float, float]], share: float, seeds: int
) -> list[Arm]:
    """Return an arm for each point, which removes `share` of the subwords there, and a control."""
    subwords, regions = round(share * int(table[SUBWORDS].sum())), {}
    for tm, gs in points:
        regions[f"TM {tm:.3g}, GS {gs:.3g}"] = removed = nearest(table, (tm, gs), subwords)
        require(
            0 < len(removed) < len(table),
            f"--remove takes {'all' if len(removed) else 'no'} pairs at TM {tm:g}, GS {gs:g}.",
        )
    largest = max(regions.values(), key=lambda region: region[SUBWORDS].sum())
    arms = [
        Arm(name, [_keep_scores_and_sizes(region)] * seeds, "random")
        for name, region in regions.items()
    ]
    return [*arms, _draw_control("random", largest, table, seeds)]


def make_selection_arms(
    table: pl.DataFrame, files: Sequence[str], seeds: int, map_: LoadedMap, display: Display
) -> list[Arm]:
    """Return an arm for each file, then the controls. Files of similar size share a control."""
    arms, controls = [], dict[int, Arm]()
    for file in dict.fromkeys(files):
        chosen = _find_pairs(file, table, map_, display)
        subwords = int(chosen[SUBWORDS].sum())
        size = next(
            (n for n in controls if abs(n - subwords) <= _ALIKE_IN_SIZE * subwords), subwords
        )
        if size not in controls:
            controls[size] = _draw_control(
                f"random, {pluralise(size, 'subword')}", chosen, table, seeds
            )
        arms.append(
            Arm(printable(file), [_keep_scores_and_sizes(chosen)] * seeds, controls[size].name)
        )
    return [*arms, *controls.values()]


def _draw_control(name: str, like: pl.DataFrame, table: pl.DataFrame, seeds: int) -> Arm:
    """Return a random control as large as `like`.

    Each seed gets a new draw, so that the result does not depend on a single one.
    """
    draws = [_keep_scores_and_sizes(control_for(like, table, seed)) for seed in range(seeds)]
    require(all(map(len, draws)), "There are too few pairs to draw a random control of this size.")
    return Arm(name, draws)


def _find_pairs(file: str, table: pl.DataFrame, map_: LoadedMap, display: Display) -> pl.DataFrame:
    """Return the rows of `table` whose text is in `file`.

    Either file of a Moses pair names both.
    """
    folder, (stem, _, ending) = map_.folder, file.rpartition(".")
    languages = folder.languages
    corpus = (
        tuple(f"{stem}.{language}" for language in languages) if ending in languages else (file,)
    )
    settings = CorpusSettings(
        corpus=corpus, langs=(str(folder.languages),), max_characters=folder.design.max_characters
    )
    pairs = _add_text_key(read_usable(settings, file, display)[1])
    table = _add_text_key(table)
    if len(foreign := pairs.join(table, _TEXT, "anti", maintain_order="left")):
        raise InputError(
            f"{file} has {pluralise(len(foreign), 'pair')} from outside this run's corpus, first "
            f"record {foreign['line'][0]}. Give what `memcart select` wrote."
        )
    return table.join(pairs, _TEXT, "semi", maintain_order="left")


def _add_text_key(pairs: pl.DataFrame) -> pl.DataFrame:
    """Add a column that is equal for equal text, whatever a file's format did to its spacing."""
    keys = [fingerprint(*map(normalise, pair)) for pair in pairs["source", "target"].iter_rows()]
    return pairs.with_columns(pl.Series(_TEXT, keys, pl.UInt64))


def _keep_scores_and_sizes(pairs: pl.DataFrame) -> pl.DataFrame:
    return pairs["line", *SCORES, SUBWORDS]

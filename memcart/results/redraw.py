"""Functions that redraw a run's figures and pages from its maps, without Ray."""

from collections.abc import Iterator

import polars as pl

from memcart.errors import InputError, require
from memcart.models.backend import Hardware
from memcart.report.figure import draw_map, draw_side_by_side
from memcart.report.style import save_png
from memcart.results.findings import save_figure
from memcart.results.load import read_map, read_tokens
from memcart.results.pages import Mapped, make_page_jobs
from memcart.results.run_folder import MapFolder, RunFolder
from memcart.storage.location import Location
from memcart.storage.outputs import is_signed_figure, may_be_figure, require_replaceable


def redraw(folder: RunFolder, has_text: bool = True) -> Iterator[Location]:
    """Write the figures and pages, and yield their locations.

    Both kinds of page are written. `has_text` selects which kind is yielded.
    """
    maps = load_mapped_pairs(folder)
    require_replaceable((pair.figure for pair, _ in maps), may_be_figure)
    figures = [pair.location / "map.pdf" for pair, _ in maps]
    if len(maps) > 1:
        figures += [folder.location / "maps.png", folder.location / "maps.pdf"]
    require_replaceable(figures, is_signed_figure)
    scores: dict[str, pl.DataFrame] = {}
    for pair, summary in maps:
        scores[pair.langs] = _read_scores(pair)
        if "tokens" in summary.get("measures", ()) and pair.token_map.exists():
            # This raises an error that names the file if it is damaged.
            read_tokens(str(pair.location), None, [])
        with folder.location.writing():
            figure = draw_map(scores[pair.langs], summary)
            yield from save_figure(figure, pair.location, "map", summary["signature"])
    remake_pages(folder)
    yield from (pair.page if has_text else pair.page_without_text for pair, _ in maps)
    if len(maps) > 1:
        figure = draw_side_by_side([(scores[pair.langs], summary) for pair, summary in maps])
        signatures = " ".join(summary["signature"] for _, summary in maps)
        yield from save_figure(figure, folder.location, "maps", signatures)


def remake_pages(folder: RunFolder) -> None:
    """Write the pages again. They show the map's figure, so that is drawn if it is missing."""
    maps = load_mapped_pairs(folder)
    for (pair, summary), job in zip(maps, make_page_jobs(maps).values(), strict=True):
        if not pair.figure.exists():
            with pair.figure.publishing() as draft:
                save_png(draw_map(_read_scores(pair), summary), draft, summary["signature"])
        job.run(Hardware())


def _read_scores(pair: MapFolder) -> pl.DataFrame:
    return read_map(str(pair.location), None, ["tm", "gs"])[0].drop_nulls()


def load_mapped_pairs(folder: RunFolder) -> list[Mapped]:
    """Return the folder and summary of each language pair with a map. Raise if there is none."""
    identity = folder.identity()
    if identity is None:
        raise InputError(f"{folder} is not a run folder: it has no run.json.")
    maps = []
    for pair in folder.pairs(identity.design):
        if summary := pair.read_summary():
            maps.append((pair, summary))
        elif pair.summary.exists():
            raise InputError(f"{pair.summary} is damaged. Run its command again to rebuild it.")
    require(bool(maps), f"{folder} has no map yet. Run its command again to finish it.")
    return maps

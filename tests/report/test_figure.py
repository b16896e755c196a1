import numpy as np
import polars as pl
import pytest
from matplotlib.image import imread

from memcart.report.figure import draw_map, draw_side_by_side
from memcart.report.style import save_png

SCORES = {"tm": 0.5, "gs": 0.25, "cm": 0.25}
SUMMARY = {
    "langs": "a-b",
    "signature": "",
    "usable": True,
    "pairs": 1,
    "models": 2,
    "mean": SCORES,
    "reliability": SCORES,
}


def colours_at(tm, gs, places, tmp_path):
    figure = draw_map(pl.DataFrame({"tm": tm, "gs": gs}), SUMMARY)
    save_png(figure, tmp_path / "map.png", "signature")
    pixels = imread(tmp_path / "map.png")[::-1, :, :3]
    return [pixels[int(y), int(x)] for x, y in figure.axes[0].transData.transform(places)]


@pytest.mark.parametrize("count", [100, 1_000_000])
def test_tm_runs_across_gs_up_and_colour_follows_cm(count, tmp_path):
    tm, gs = np.repeat([0.905, 0.505], count // 2), np.repeat([0.105, 0.455], count // 2)
    high, low, mirrored = colours_at(tm, gs, [(0.905, 0.105), (0.505, 0.455), (0.3, 0.7)], tmp_path)
    assert high[0] > high[2] + 0.3
    assert low[2] > low[0] + 0.2
    assert mirrored.min() == 1


@pytest.mark.parametrize("count", [2, 5])
def test_side_by_side_every_title_is_on_the_page(count):
    figure = draw_side_by_side([(pl.DataFrame({"tm": [0.5], "gs": [0.2]}), SUMMARY)] * count)
    figure.draw_without_rendering()
    boxes = [axes.get_tightbbox() for axes in figure.axes]
    assert len(boxes) == count
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())


def test_a_million_points_show_their_density_and_a_lone_pair(tmp_path):
    rng = np.random.default_rng(0)
    tm, gs = rng.normal((0.6, 0.3), 0.04, (1_000_000, 2)).T
    tm[0], gs[0] = 0.2015, 0.0515
    places = [(0.6, 0.3), (0.66, 0.36), (0.69, 0.39), (0.2015, 0.0515)]
    centre, slope, edge, lone = (colour.sum() for colour in colours_at(tm, gs, places, tmp_path))
    assert centre + 0.1 < slope < edge - 0.1
    assert lone < 2.8
